from typing import NamedTuple

import torch
from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.kernel import kernel
from glat_fast.ops.backends import forced
from glat_fast.ops.ngram_lm import NGramLM

MAX_BEAM = 1 << 16


class Labellings(NamedTuple):
    tokens: Tensor
    lengths: Tensor
    scores: Tensor


def ctc_beam_search(
    log_prob: Tensor,
    indices: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    blank: int,
    pad_id: int,
    beam: int = 10,
    n_best: int = 1,
    lm: NGramLM | None = None,
    lm_weight: float = 0.5,
    token_bonus: float = 0.0,
) -> Labellings:
    """The likeliest labellings under `log_prob` [B, T, V], or under `linear_topk`'s two results.

    It runs on the CPU's threads, so it waits for a GPU that holds its inputs.

    Returns:
        tokens [B, N, T], lengths [B, N] and scores [B, N], best first. A score is the log of the
        summed probability of a labelling's paths that stayed in the beam, plus `lm_weight` times
        `lm.score` of it and `token_bonus` for each token. A slot with no labelling has -inf.
    """
    device = check.device_of("log_prob", log_prob)
    backend = "reference" if forced() == "reference" else "native"
    check.floats("log_prob", log_prob, 3, device, backend)
    check.positions("log_prob", log_prob.shape[1])
    if indices is not None:
        indices = check.ids("indices", indices, log_prob.shape, device).cpu()
    if lengths is not None:
        lengths = check.ids("lengths", lengths, log_prob.shape[:1], device).cpu()
    blank, pad_id = check.integer("blank", blank), check.integer("pad_id", pad_id)
    if not 0 <= blank < (log_prob.shape[2] if indices is None else 2**31):
        raise ValueError(f"blank is {blank}, outside the vocabulary")
    beam, n_best = check.integer("beam", beam), check.integer("n_best", n_best)
    if not 1 <= n_best <= beam <= MAX_BEAM:
        raise ValueError(f"1 <= n_best <= beam <= {MAX_BEAM} must hold, not {n_best} and {beam}")
    if not (lm is None or isinstance(lm, NGramLM)):
        raise TypeError(f"lm must be an NGramLM, not {type(lm).__name__}")
    weights = check.number("lm_weight", lm_weight, low=0), check.number("token_bonus", token_bonus)
    frames = log_prob.detach().cpu().contiguous(), indices, lengths
    tables = (None,) * 3 if lm is None else lm.tables
    found = _ctc_beam_search(backend, *frames, blank, pad_id, beam, n_best, *tables, *weights)
    return Labellings(*[part.to(device) for part in found])


@kernel
def _ctc_beam_search(
    log_prob: Tensor,
    indices: Tensor | None,
    lengths: Tensor | None,
    blank: int,
    pad_id: int,
    beam: int,
    n_best: int,
    by_id: Tensor | None,
    links: Tensor | None,
    weights: Tensor | None,
    lm_weight: float,
    token_bonus: float,
) -> tuple[Tensor, Tensor, Tensor]:
    batch, frames, _ = log_prob.shape
    tokens = log_prob.new_empty((batch, n_best, frames), dtype=torch.int64)
    sizes = tokens.new_empty((batch, n_best))
    return tokens, sizes, torch.empty_like(sizes, dtype=torch.float32)
