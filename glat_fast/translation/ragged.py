"""Rows of ids, laid end to end."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glat_fast.model.packing import PAD


class Ragged(NamedTuple):
    ids: np.ndarray
    offsets: np.ndarray  # one more than the rows

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> "Ragged":
        ids = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
        return cls(ids, np.cumsum([0, *map(len, rows)]))

    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def followed_by(self, other: "Ragged") -> "Ragged":
        offsets = np.concatenate([self.offsets, other.offsets[1:] + len(self.ids)])
        return Ragged(np.concatenate([self.ids, other.ids]), offsets)

    def padded(self, rows: np.ndarray, width: int) -> np.ndarray:
        """int64 [rows, width], where `width` is that of the longest of them."""
        if len(rows) == 1:
            start = self.offsets[rows[0]]
            return self.ids[None, start : start + width].astype(np.int64)
        places = self.offsets[rows, None] + np.arange(width)
        inside = places < self.offsets[rows + 1, None]
        return np.where(inside, self.ids.take(places, mode="clip"), PAD).astype(np.int64)
