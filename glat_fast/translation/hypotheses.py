"""A line's best translations, from the candidates for each of its sentences."""

import heapq
from typing import Any, NamedTuple

import numpy as np

from glat_fast.documents import records


class Hypothesis(NamedTuple):
    text: str
    score: float  # a natural log-probability


def json_line(hypotheses: list[Hypothesis]) -> str:
    return records.as_json({"hypotheses": [one._asdict() for one in hypotheses]})


def best_choices(
    texts: list[str], merits: np.ndarray, owners: np.ndarray, lines: int, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each rank up to `count`: every piece's candidate, and whether each line has that rank.

    `merits` is [pieces, candidates], best first, and `texts` the same in one list. `owners` has
    each piece's line. A line's merit is the sum of its pieces'.
    """
    pieces, kept = merits.shape
    choices, possible = np.zeros((count, pieces), np.int64), np.zeros((count, lines), bool)
    # For each line, its best ways so far: a merit, and a chain of (piece, candidate, earlier).
    ways: list[list[tuple[float, Any]]] = [[(0.0, None)] for _ in range(lines)]
    for piece, (line, row) in enumerate(zip(owners.tolist(), merits.tolist(), strict=True)):
        own = texts[piece * kept : (piece + 1) * kept]
        distinct = [
            n for n in range(kept) if n == 0 or (row[n] > -np.inf and own[n] not in own[:n])
        ]
        longer = (
            (merit + row[n], (piece, n, chain))
            for merit, chain in ways[line]
            for n in distinct[:count]
        )
        ways[line] = heapq.nlargest(count, longer, key=lambda way: way[0])
    for line, best in enumerate(ways):
        possible[: len(best), line] = True
        for rank, (_, chain) in enumerate(best):
            while chain is not None:
                piece, candidate, chain = chain
                choices[rank, piece] = candidate
    return choices, possible
