"""Interpolated modified Kneser-Ney (Chen and Goodman, 1998), on arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from glat_fast.ops.ngram_lm.trie import END, START, UNKNOWN, Trie

MOST_IDS = 1 << 26  # a table has an entry for each
USUAL_DISCOUNTS = 0, 0.5, 1, 1.5  # for a text too small to give its own
UNSEEN_SHARE = 0.8  # of one occurrence: what a count overstates, in choosing what to keep
NEVER = -99 * np.log(10)  # the start is not predicted


@dataclass
class _Order:
    """Distinct n-grams. `parents` and `suffixes` are places in the order below."""

    parents: np.ndarray
    words: np.ndarray
    suffixes: np.ndarray
    counts: np.ndarray
    opens: np.ndarray  # whether it begins with the start
    probs: np.ndarray
    worth: np.ndarray


def estimate(sentences: Iterable[Sequence[int] | np.ndarray], order: int, most: int | None) -> Trie:
    by_id, text = _words(sentences)
    orders = _counted(text, order)
    lower = np.array([1 / (len(orders[0].words) - 1)])
    for one, above in zip(orders, [*orders[1:], None], strict=True):
        counts = one.counts
        if above is not None:  # how many words it follows
            counts = np.where(one.opens, counts, np.bincount(above.suffixes, minlength=len(counts)))
        counts = np.where(one.words == START, 0, counts)
        taken = _discounts(counts)[counts.clip(max=3)]
        totals = np.bincount(one.parents, counts)[one.parents]
        backed_off = np.bincount(one.parents, taken)[one.parents] / totals * lower[one.suffixes]
        one.probs = lower = (counts - taken) / totals + backed_off
        one.worth = (one.counts - UNSEEN_SHARE) * np.log(one.probs / backed_off)
    return _trie(by_id, orders, _least_worth(orders, most))


def _words(sentences: Iterable[Sequence[int] | np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each id's word, and the text as words with its starts and ends."""
    rows = [np.asarray(ids) for ids in sentences]
    if any(row.ndim != 1 or (row.size and row.dtype.kind not in "iu") for row in rows):
        raise TypeError("sentences must each be a sequence of ids")
    ids = np.concatenate([np.zeros(0), *rows]).astype(np.int64)
    if not len(ids) or ids.min() < 0 or ids.max() >= MOST_IDS:
        raise ValueError(f"sentences must hold some ids, none negative and each below {MOST_IDS}")
    seen = np.bincount(ids) > 0
    by_id, ends = np.where(seen, END + seen.cumsum(), UNKNOWN), np.cumsum([len(r) for r in rows])
    text = np.insert(by_id[ids], ends.repeat(2), np.tile([END, START], len(ends)))
    return by_id, np.roll(text, 1)


def _counted(text: np.ndarray, order: int) -> list[_Order]:
    size, pending = int(text.max()) + 1, np.zeros(0)
    zeros, words = np.zeros(size, np.int64), np.arange(size)
    orders = [_Order(zeros, words, zeros, np.bincount(text), words == START, pending, pending)]
    ending = text  # the n-gram that ends at each place, or -1
    for _ in range(1, order):
        places = 1 + np.flatnonzero((ending[:-1] >= 0) & (text[1:] != START))
        if not len(places):
            break
        keys, which, counts = np.unique(
            ending[places - 1] * size + text[places], return_inverse=True, return_counts=True
        )
        (parents, words), suffixes = np.divmod(keys, size), np.empty_like(keys)
        suffixes[which] = ending[places]
        opens = orders[-1].opens[parents]
        orders.append(_Order(parents, words, suffixes, counts, opens, pending, pending))
        ending = np.full_like(text, -1)
        ending[places] = which
    return orders


def _discounts(counts: np.ndarray) -> np.ndarray:
    """For counts of 0, 1, 2, and 3 or more."""
    having, k = np.bincount(counts.clip(max=5), minlength=6), np.arange(1, 4)
    if having[1:4].all():
        found = k - (k + 1) * having[1] / (having[1] + 2 * having[2]) * having[2:5] / having[1:4]
        if (found > 0).all():
            return np.append(0, found)
    return np.array(USUAL_DISCOUNTS)


def _least_worth(orders: list[_Order], most: int | None) -> float:
    """An n-gram is first made worth as much as any that it begins or ends. Single words stay."""
    orders[0].worth[:] = np.inf
    for one, below in zip(orders[:0:-1], orders[-2::-1], strict=True):
        np.maximum.at(below.worth, one.parents, one.worth)
        np.maximum.at(below.worth, one.suffixes, one.worth)
    worth = np.concatenate([one.worth for one in orders])
    if most is None or (most := max(most, len(orders[0].words))) >= len(worth):
        return -np.inf
    return float(-np.partition(-worth, most)[most])


def _trie(by_id: np.ndarray, orders: list[_Order], least_worth: float) -> Trie:
    """A history backs off with the mass that its kept n-grams leave."""
    parents, words = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)]
    probs, lowers = [np.ones(1)], [np.zeros(1)]
    nodes, lower = np.zeros(1, np.int64), np.zeros(1)  # of the order below
    for one in orders:
        kept = one.worth > least_worth
        first = sum(map(len, parents))
        parents.append(nodes[one.parents[kept]])
        words.append(one.words[kept])
        probs.append(one.probs[kept])
        lowers.append(lower[one.suffixes[kept]])
        nodes, lower = first - 1 + kept.cumsum(), one.probs
    parent, prob = np.concatenate(parents), np.concatenate(probs)
    left, left_below = (
        (1 - np.bincount(parent, p, len(parent))).clip(min=1e-12)
        for p in (prob, np.concatenate(lowers))
    )
    log_probs, backoffs = np.log(prob), np.log(left / left_below)
    log_probs[1 + START], backoffs[0] = NEVER, 0
    return Trie(by_id, parent, np.concatenate(words), log_probs, backoffs)
