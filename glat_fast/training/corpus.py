"""The tokenised pairs, mapped from disk, and their order. Sources alone have empty targets."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from glat_fast.archs.config import GLATConfig
from glat_fast.model.packing import padded
from glat_fast.store.tokenised import ENDS, IDS

Part = tuple[int, float]  # how many pairs a file has, and its weight


class Corpus:
    def __init__(self, folder: Path, config: GLATConfig, parts: Sequence[Part] = ()) -> None:
        self._ids = np.asarray(np.memmap(folder / IDS, np.int32, "r"))
        self._ends = ends = np.asarray(np.memmap(folder / ENDS, np.int64, "r"))
        sources, targets = ends[1::2] - ends[:-1:2], ends[2::2] - ends[1::2]
        positions = config.positions(torch.from_numpy(sources)).numpy()
        self._costs = np.maximum(positions, targets).astype(np.int16)
        self._parts = parts or [(len(self._costs), 1)]

    def sample(self, most: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """At most `most` sources and targets, evenly spread over an epoch."""
        pairs = _drawn(self._parts, np.random.default_rng(0))
        for pair in pairs[:: -(-len(pairs) // most)].tolist():
            yield self._side(pair, 0), self._side(pair, 1)

    def stream(
        self, budget: int, seed: int, epoch: int, skip: int
    ) -> Iterator[tuple[int, int, np.ndarray]]:
        """Endless batches of pairs' numbers from the `skip`th of `epoch` on, each after the place
        to resume from.
        """
        for number in itertools.count(epoch):
            rng = np.random.default_rng([seed, number])
            pairs = _drawn(self._parts, rng)
            order = pairs[np.lexsort((rng.random(len(pairs)), self._costs[pairs]))]
            bounds = batch_bounds(self._costs[order], budget)
            turns = rng.permutation(len(bounds) - 1)
            for index in range(skip if number == epoch else 0, len(turns)):
                yield number, index + 1, order[bounds[turns[index]] : bounds[turns[index] + 1]]

    def target_tokens(self, pairs: np.ndarray) -> int:
        """Or the sources', if they are alone."""
        start, middle, end = (int(self._ends[2 * pairs + n].sum()) for n in range(3))
        return end - middle or middle - start

    def batch(self, pairs: np.ndarray) -> tuple[Tensor, Tensor]:
        source, target = (padded([self._side(i, side) for i in pairs.tolist()]) for side in (0, 1))
        return source, target

    def _side(self, pair: int, side: int) -> np.ndarray:
        return self._ids[self._ends[2 * pair + side] : self._ends[2 * pair + side + 1]]


def _drawn(parts: Sequence[Part], rng: np.random.Generator) -> np.ndarray:
    """An epoch holds each pair `weight` times. A fraction is a share of them, drawn afresh."""
    drawn, start = [], 0
    for size, weight in parts:
        copies, more = divmod(max(1, round(size * weight)), size)
        drawn.append(np.tile(np.arange(start, start + size), copies))
        if more:
            drawn.append(start + rng.choice(size, more, replace=False))
        start += size
    return np.concatenate(drawn)


def batch_bounds(costs: np.ndarray, budget: int) -> list[int]:
    """Cuts ascending costs into runs of one, or whose length times their last is in `budget`."""
    bounds = [0]
    while (start := bounds[-1]) < len(costs):
        ahead = costs[start : start + budget // int(costs[start])]
        fit = np.count_nonzero(ahead * np.arange(1, len(ahead) + 1) <= budget)
        bounds.append(start + max(1, int(fit)))
    return bounds
