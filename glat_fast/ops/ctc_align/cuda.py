import torch
from torch import Tensor

from glat_fast import _cuda
from glat_fast.ops._common.launch import stream_of


def best_path(
    scores: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    vocab: int,
    compact: bool,
    pad_id: int,
    *outputs: Tensor,
) -> None:
    assert not compact  # linear_ctc_align is not among this backend's ops
    (batch, size), frames = targets.shape, scores.shape[1]
    scratch = scores.new_empty((batch, _cuda.align_scratch(frames, size)), dtype=torch.float32)
    lattice = targets, input_lengths, target_lengths, blank, vocab
    _cuda.ctc_align(stream_of(scores), scores, *lattice, pad_id, scratch, *outputs)
