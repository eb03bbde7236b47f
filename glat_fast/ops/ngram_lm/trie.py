"""An n-gram model's nodes, in the layout of NGrams in kernels/cpu/kernels.h."""

from typing import NamedTuple

import numpy as np

UNKNOWN, START, END = range(3)  # the first words


class Trie(NamedTuple):
    """Node 0 is the empty history. The others are in the order of their parents, then words."""

    by_id: np.ndarray  # each token's word
    parents: np.ndarray
    words: np.ndarray
    log_probs: np.ndarray
    backoffs: np.ndarray

    def links(self) -> np.ndarray:
        """[3, nodes + 1]: words, first children and suffixes. A bad trie is a ValueError."""
        nodes, parents = len(self.parents), self.parents.astype(np.int64)
        children = 1 + np.concatenate([[0], np.bincount(parents[1:], minlength=nodes).cumsum()])
        size = int(children[1]) - 1  # of the vocabulary
        keys = parents[1:] * size + self.words[1:]
        sound = (
            {len(part) for part in self[1:]} == {nodes}
            and size > END
            and (parents[1:] < np.arange(1, nodes)).all()
            and (np.diff(keys) > 0).all()
            and all(((words >= 0) & (words < size)).all() for words in (self.words, self.by_id))
        )
        if not sound:
            raise ValueError("its n-grams are out of order, or out of range")
        suffixes = np.zeros(nodes + 1, np.int64)
        begin, end = children[1], children[children[1]]
        while begin < end:  # one order at a time
            waiting = np.arange(begin, end)
            history = suffixes[parents[waiting]]
            while len(waiting):
                found = find(keys, history * size + self.words[waiting])
                suffixes[waiting] = found
                waiting, history = waiting[found == 0], suffixes[history[found == 0]]
            begin, end = end, children[end]
        return np.stack([np.append(self.words, 0), children, suffixes]).astype(np.int32)


def find(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """1 plus the place of each among the sorted `keys`, or 0."""
    at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[at] == wanted, at + 1, 0)
