"""Makes a CTC model's language model, and chooses how much its beam should heed it."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from glat_fast import ops
from glat_fast.archs import ctc
from glat_fast.archs.search import USUAL_BEAM, Fusion, Search
from glat_fast.errors import UserError
from glat_fast.hardware import resolve_device
from glat_fast.inference.codec import FlatCodec
from glat_fast.inference.translator import Translator
from glat_fast.model.packing import PAD
from glat_fast.store import folder, ngrams, pairing
from glat_fast.store.stored_model import StoredModel
from glat_fast.text.reading import open_lines
from glat_fast.text.scoring import bleu_metric
from glat_fast.training.run import Valid

log = logging.getLogger(__name__)

ORDER, MAX_NGRAMS = 4, 560_000  # about 3 MB beside int8 weights
MAX_TOKENS = 50_000_000  # bounds the memory that counting takes
MAX_VALID_LINES, BATCH_LINES = 1000, 32
STRIDES = (0.2, 1.0), (0.1, 0.5)  # of the weight and the bonus


def add(
    model: Path,
    texts: list[Path],
    arpa: Path | None,
    valid: Valid | None,
    device: str | None,
    encoding: str,
    **options: int,
) -> None:
    """To a folder, from `texts` with the `options` of `estimated`, or else from `arpa`."""
    where, parts = resolve_device(device), folder.read(model, with_teacher=False)
    if not pairing.can_draft(parts.config):
        raise UserError(f"a language model is for a CTC model, and this one is {parts.config.arch}")
    assert parts.tokenizer is not None
    if arpa is None:
        made = estimated(parts, _lines(texts, encoding), **options)
    else:
        made = Fusion(ops.NGramLM.from_arpa(arpa, parts.tokenizer.vocabulary))
    folder.save_fusion(model, made := tuned(parts, made, valid, where))
    use = "by default" if made.beam > 1 else "with --beam"
    log.info("%s has a language model, which its one pass uses %s", model, use)


def estimated(
    parts: StoredModel, lines: Iterable[str], order: int = ORDER, max_ngrams: int = MAX_NGRAMS
) -> Fusion:
    """From text in the target language. A compact model's is rounded, as it will be stored."""
    assert parts.tokenizer is not None
    rows, tokens, lines = list[np.ndarray](), 0, iter(lines)
    while chunk := list(itertools.islice(lines, 20_000)):
        if tokens > MAX_TOKENS:
            log.warning("the language model reads only the first %d lines", len(rows))
            break
        encoded = parts.tokenizer.encode_targets(chunk, torch.get_num_threads())
        new = [np.array(ids, np.int32) for ids in encoded if ids]
        rows, tokens = rows + new, tokens + sum(map(len, new))
    if not rows:
        raise UserError("there is no text to estimate a language model from")
    lm = ops.NGramLM.estimate(rows, order, max_ngrams=max_ngrams)
    log.info("the language model has %d n-grams, from %d tokens", len(lm), tokens)
    return Fusion(ngrams.rounded(lm) if parts.compact else lm)


def tuned(parts: StoredModel, start: Fusion, valid: Valid | None, device: torch.device) -> Fusion:
    """With the two weights of best BLEU. The beam becomes the default, unless greedy search wins.

    The network runs once. Then the search climbs from `start`'s weights, in ever shorter strides.
    """
    if valid is None:
        return start
    assert parts.tokenizer is not None
    codec, blank = FlatCodec(parts.tokenizer), parts.config.vocab_size
    sources, references = (side[:: -(-len(side) // MAX_VALID_LINES)] for side in valid)
    order, batches = _frames(parts, codec, sources, device)
    metric = bleu_metric([[references[index] for index in order]], force=True)

    @cache
    def bleu(weight: float, bonus: float, beam: int = USUAL_BEAM) -> float:
        texts = []
        for log_probs, lengths, ids in batches:
            tokens, sizes, _ = ops.ctc_beam_search(
                *(log_probs, ids) if beam > 1 else (log_probs[..., :1], ids[..., :1]),
                lengths,
                blank=blank,
                pad_id=PAD,
                beam=beam,
                lm=start.lm,
                lm_weight=weight,
                token_bonus=bonus,
            )
            texts += codec.decode_padded(tokens[:, 0].numpy(), sizes[:, 0].numpy())
        return metric.corpus_score(texts, None).score

    best = start.lm_weight, start.token_bonus
    for by_weight, by_bonus in STRIDES:
        here = None
        while here != best:
            here, turns = best, itertools.product((0, -1, 1), repeat=2)
            near = [(round(best[0] + a * by_weight, 3), best[1] + b * by_bonus) for a, b in turns]
            best = max((point for point in near if point[0] >= 0), key=lambda point: bleu(*point))
    greedy, found = bleu(0, 0, 1), bleu(*best)
    log.info(
        "valid BLEU is %.2f greedy, and %.2f with a beam (weight %g, bonus %g)",
        greedy,
        found,
        *best,
    )
    beam = USUAL_BEAM if found >= greedy else 1
    return replace(start, lm_weight=best[0], token_bonus=best[1], beam=beam)


@torch.inference_mode()
def _frames(
    parts: StoredModel, codec: FlatCodec, sources: list[str], device: torch.device
) -> tuple[list[int], list[tuple[torch.Tensor, ...]]]:
    """The lines that the model can read whole, and in that order their batches for a beam."""
    net = Translator.of(replace(parts, teacher=None), device, None).model
    ids = codec.encode_flat(sources)
    sizes = ids.lengths()
    order = [i for i in np.argsort(-sizes).tolist() if 0 < sizes[i] <= net.config.max_source]
    if not order:
        raise UserError("the valid text has no line that the model can read")
    batches = []
    for first in range(0, len(order), BATCH_LINES):
        rows = np.array(order[first : first + BATCH_LINES])
        source = net.encode(torch.from_numpy(ids.padded(rows, sizes[rows[0]])))
        packing = net.packing(net.config.positions(source.lengths))
        frames = ctc.decoded(net, source, packing, Search(beam=USUAL_BEAM))
        batches.append(tuple(part.cpu() for part in frames))
    return order, batches


def _lines(paths: list[Path], encoding: str) -> Iterator[str]:
    for path in paths:
        with open_lines(path, encoding) as reader:
            yield from reader
