"""The bigram loss for longer n-grams, in plain PyTorch.

Where a word takes several pieces, a bigram hardly sees that one of them is missing.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast.ops._common.frames import Frames
from glat_fast.ops._common.lattice import Lattice, before


def ngram_loss(frames: Frames, lattice: Lattice, order: int) -> Tensor:
    """1 less the batch's F1 between the n-grams expected in the output and those of the targets."""
    live = before(lattice.input_lengths, frames.picked.shape[1])
    probs = frames.picked.exp() * live[..., None]
    targets, blank = lattice.targets, probs[..., :1]
    starts = max(0, targets.shape[1] - order + 1)
    real = before(lattice.target_lengths - order + 1, starts)

    def nth(x: Tensor, n: int) -> Tensor:
        """For each n-gram of the targets, the column of its nth token."""
        return x[..., n : n + starts]

    # [B, T, starts]: the chance that an n-gram has been written up to its nth token, and that this
    # frame begins that token, holds it, or is a blank after it.
    begins = holds = nth(probs, 1)
    alike = nth(targets, 0)[:, :, None] == nth(targets, 0)[:, None]
    for n in range(1, order):
        token, own = nth(targets, n), nth(probs, n + 1)
        after = _scan(blank, _delayed(holds, 1) * blank)
        begins = _delayed(after + holds * (token != nth(targets, n - 1))[:, None], 1) * own
        holds = _scan(own, begins) if n < order - 1 else begins
        alike &= token[:, :, None] == token[:, None]

    share = begins.sum(1) / (alike & real[:, None]).sum(2).clamp(min=1)
    match = (share.clamp(max=1) * real).sum()
    written = ((1 - blank[..., 0] - frames.repeats) * live).sum(1)
    total = (written - order + 1).relu().sum() + real.sum()
    return torch.where(total == 0, 0, 1 - 2 * match / torch.where(total == 0, 1, total))


def _delayed(x: Tensor, frames: int) -> Tensor:
    return F.pad(x[:, :-frames], (0, 0, frames, 0))


def _scan(kept: Tensor, added: Tensor) -> Tensor:
    """y[t] = kept[t] y[t - 1] + added[t], over the frames in strides that double."""
    stride = 1
    while stride < added.shape[1]:
        added = torch.addcmul(added, kept, _delayed(added, stride))
        kept, stride = kept * _delayed(kept, stride), 2 * stride
    return added
