"""What else can do a case's job. Each builder imports its library only when it is called."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import torch

from glat_fast.bench import eager
from glat_fast.bench.cases import Case, Deferred
from glat_fast.bench.eager_graphs import dag_loss_on_probabilities
from glat_fast.bench.measure import Work


def peers(case: Case, device: torch.device, compiled: bool) -> dict[str, Callable[[], Work]]:
    if case.op == "ctc_beam_search":  # which stock PyTorch cannot vectorise
        installed = find_spec("flashlight") is not None
        return {"flashlight-text, 1 thread": partial(_flashlight, case)} if installed else {}
    if case.op == "dag_beam_search":
        return {}
    found = {"F.ctc_loss" if case.op == "ctc_loss" else "PyTorch": lambda: case.stock}
    if compiled:
        found["torch.compile"] = partial(_compiled, case)
    if case.op == "dag_loss":
        found["PyTorch, on probabilities"] = partial(case.work, dag_loss_on_probabilities)
    if case.op == "ctc_align" and find_spec("torchaudio"):
        found["torchaudio"] = partial(_torchaudio, case)
    if case.op == "edit_distance" and device.type == "cpu" and find_spec("rapidfuzz"):
        found["RapidFuzz"] = partial(_rapidfuzz, case, 1)
        found["RapidFuzz, threads"] = partial(_rapidfuzz, case, torch.get_num_threads())
    if case.op == "linear_cross_entropy" and device.type == "cuda" and find_spec("liger_kernel"):
        found["Liger"] = partial(_liger, case)
    return found


def _compiled(case: Case) -> Work:
    """Of a recursion only the step is compiled: unrolled, it would take minutes."""
    torch.compiler.reset()
    function = getattr(eager, case.op)
    if case.op not in eager.STEPS:
        return case.work(torch.compile(function, dynamic=False))
    return case.work(partial(function, step=torch.compile(eager.STEPS[case.op], dynamic=False)))


def _torchaudio(case: Case) -> Work:
    """It takes one row at a time, and no bf16."""
    from torchaudio.functional import forced_align

    scores, targets, *_ = case.args
    rows = list(zip(scores.float().split(1), targets.split(1), strict=True))
    return lambda: torch.cat([forced_align(*row)[0] for row in rows])


def _rapidfuzz(case: Case, workers: int) -> Work:
    """Making the lists is off the clock."""
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import cpdist

    a, b = (x.tolist() for x in case.args[:2])
    return lambda: cpdist(a, b, scorer=Levenshtein.distance, dtype="int64", workers=workers)


def _flashlight(case: Case) -> Work:
    """Its lexicon-free decoder takes dense scores, so each row gets a vocabulary of its own words.

    Making those, and collapsing the paths that it returns, are off the clock.
    """
    decoder = import_module("flashlight.lib.text.decoder")

    log_prob, indices = (x.cpu() for x in case.args[:2])
    (_, frames, k), rows = log_prob.shape, []
    for scores, ids in zip(log_prob, indices, strict=True):
        words, columns = ids.unique(return_inverse=True)  # the blank is the first
        rows.append((torch.full((frames, len(words)), -1e9).scatter_(1, columns, scores), words))
    options = decoder.LexiconFreeDecoderOptions(
        case.options["beam"], k, 1e9, 0.0, 0.0, True, decoder.CriterionType.CTC
    )
    search = decoder.LexiconFreeDecoder(options, decoder.ZeroLM(), 0, 0, [])

    def labellings(paths: list[list[int]]) -> tuple[torch.Tensor, torch.Tensor]:
        ids = torch.stack([words[path[1:-1]] for (_, words), path in zip(rows, paths, strict=True)])
        tokens, sizes = eager.ctc_collapse(ids.to(case.args[1]), case.args[2], 0, -100)
        return tokens[:, None], sizes[:, None]

    def work() -> Deferred:
        found = (search.decode(dense.data_ptr(), *dense.shape) for dense, _ in rows)
        paths = [max(results, key=lambda result: result.score).tokens for results in found]
        return Deferred(partial(labellings, paths))

    return work


def _liger(case: Case) -> Work:
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

    loss = LigerFusedLinearCrossEntropyLoss()
    return case.work(lambda hidden, weight, ids: loss(weight, hidden.flatten(0, 1), ids.flatten()))
