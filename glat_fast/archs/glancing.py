"""Decode without gradients, and put some of the reference into the inputs for each error."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from glat_fast import ops
from glat_fast.archs.objective import Counts, Objective
from glat_fast.model.network import Network
from glat_fast.model.packing import PAD, Packing, Source
from glat_fast.ops.nn import draw_seed


class Comparison(NamedTuple):
    """A first pass against the reference. All but `edits` are padded ids, one for each position."""

    guess: Tensor
    labels: Tensor
    reveal: Tensor | None = None  # what to show, if not the labels
    edits: Tensor | None = None  # each sentence's errors, if not the positions that differ


class Glance(NamedTuple):
    inputs: Tensor
    revealed: Tensor  # a mask
    counts: Counts


def glance(
    net: Network,
    inputs: Tensor,
    rows: Packing,
    source: Source,
    objective: Objective,
    compare: Callable[[Tensor], Comparison],
) -> Glance:
    """`compare` is given the first pass's packed states."""
    assert objective.ratio is not None
    device = inputs.device
    seed = draw_seed(device)  # now, so that nothing is drawn between the passes
    rewound = torch.random.fork_rng(
        [] if device.type == "cpu" else [device], objective.share_dropout, device_type=device.type
    )
    with torch.no_grad(), rewound:
        guess, labels, reveal, edits = compare(net.decode(inputs, rows, source))
    torch.clear_autocast_cache()  # weights cast without gradients must not be used again
    inputs, mask, _ = ops.glance(
        inputs,
        net.embedding,
        guess,
        labels,
        objective.ratio,
        pad_id=PAD,
        scale=net.scale,
        reveal=reveal,
        count=objective.count,
        seed=seed,
        distance=edits,
    )
    return Glance(inputs, mask, Counts((labels != PAD).sum(), (guess == labels).sum(), mask.sum()))
