"""Optimal Brain Surgeon (Hassibi and Stork, 1993) on a block's output matrix.

The matrix's inputs come in units: a neuron, or a head's channels. Dropping some, and fitting the
rest again by least squares, costs an error that can be told beforehand.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

RIDGE = 0.01  # of each input's own energy; it draws the fit towards the old weights


class Fit(NamedTuple):
    units: Tensor  # those that are kept, in order
    weight: Tensor  # [outputs, their inputs]
    error: float  # up to a constant


def channels(units: Tensor, size: int) -> Tensor:
    return (units[:, None] * size + torch.arange(size, device=units.device)).flatten()


def fits(
    inputs: Tensor, wanted: Tensor, old: Tensor, unit: int, step: int, importance: Tensor
) -> Iterator[Fit]:
    """With all the units, and then with `step` fewer each time, until at most `step` are left.

    Each row of `inputs` should give that of `wanted`. `unit` is the inputs in one, and `importance`
    weighs each output's squared error.
    """
    gram, moments = (inputs.T @ inputs).double(), (wanted.T @ inputs).double()
    energy = gram.diagonal()
    ridge = RIDGE * (energy + RIDGE * energy.mean()) + 1e-30
    gram, moments = gram + ridge.diag(), moments + old * ridge
    units, importance = torch.arange(len(gram) // unit, device=gram.device), importance[:, None]
    while True:
        own = channels(units, unit)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram[own][:, own]))
        weight = moments[:, own] @ inverse
        yield Fit(units, weight.float(), -float((importance * weight * moments[:, own]).sum()))
        if len(units) <= step:
            return
        blocks = inverse.reshape(len(units), unit, len(units), unit).diagonal(0, 0, 2)
        rows = (importance.sqrt() * weight).T.unflatten(0, (-1, unit))
        costs = (rows * torch.linalg.solve(blocks.movedim(2, 0), rows)).sum((1, 2))
        units = units[costs.argsort(stable=True)[step:].sort().values]
