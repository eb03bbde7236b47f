"""From translated batches back to their sentences."""

import heapq
import re
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from glat_fast.inference.codec import Codec, Pieces
from glat_fast.inference.runners import Running, Translated
from glat_fast.text.edits import Align
from glat_fast.text.notes import LOOPED, Note

_LOOP = re.compile(r"(.{2,200}?)\1{2,}.{0,200}\Z")  # of a translation that never ended


class Hypothesis(NamedTuple):
    text: str
    score: float  # a natural log-probability


class Result(NamedTuple):
    text: str
    flags: list[str]  # of "cut", "copied", "repaired", "retried" and "doubtful"


def best_choices(
    texts: list[str], sort_keys: np.ndarray, owners: np.ndarray, lines: int, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each rank up to `count`: every piece's candidate, and whether each line has that rank.

    `sort_keys` is [pieces, candidates], best first, and `texts` the same in one list. `owners` has
    each piece's line. A line's key is the sum of its pieces'.
    """
    pieces, kept = sort_keys.shape
    choices, possible = np.zeros((count, pieces), np.int64), np.zeros((count, lines), bool)
    # For each line, its best ways so far: a key, and a chain of (piece, candidate, earlier).
    ways: list[list[tuple[float, Any]]] = [[(0.0, None)] for _ in range(lines)]
    for piece, (line, row) in enumerate(zip(owners.tolist(), sort_keys.tolist(), strict=True)):
        own = texts[piece * kept : (piece + 1) * kept]
        distinct = [
            n for n in range(kept) if n == 0 or (row[n] > -np.inf and own[n] not in own[:n])
        ]
        longer = (
            (key + row[n], (piece, n, chain)) for key, chain in ways[line] for n in distinct[:count]
        )
        ways[line] = heapq.nlargest(count, longer, key=lambda way: way[0])
    for line, best in enumerate(ways):
        possible[: len(best), line] = True
        for rank, (_, chain) in enumerate(best):
            while chain is not None:
                piece, candidate, chain = chain
                choices[rank, piece] = candidate
    return choices, possible


class Answers:
    """A `choice` has a candidate for each piece. By default that is its first."""

    def __init__(
        self,
        sentences: list[str],
        pieces: Pieces,
        results: list[tuple[np.ndarray, Translated]],
        runner: Running,
        codec: Codec,
        trims_loops: bool,
    ) -> None:
        """`results` has each batch with the indices of its pieces."""
        self.sentences, self._pieces, self._results = sentences, pieces, results
        self._runner, self._codec, self._kept = runner, codec, runner.kept
        self._texts = np.full(len(pieces.sizes) * runner.kept, "", object)  # of each candidate
        for batch, found in results:
            texts = codec.decode_padded(found.tokens, found.lengths)
            if found.cut is not None and trims_loops:
                for row in np.flatnonzero(found.cut) * self._kept:
                    texts[row] = _LOOP.sub(r"\1", texts[row])
            self._texts[self._places(batch)] = texts
        self._texts = self._texts[self._places(pieces.originals)]

    def texts(self, choice: np.ndarray | None = None) -> list[str]:
        """For each sentence."""
        return self._pieces.joined(self._texts[self._chosen(choice)].tolist())

    def scores(self, choice: np.ndarray) -> np.ndarray:
        """For each sentence."""
        count = len(self.sentences)
        owners = np.array(self._pieces.each_with([*range(count)]), np.int64)
        return np.bincount(owners, self._numbers[0].flat[self._chosen(choice)], count).astype(float)

    def ranked(
        self, owners: np.ndarray, lines: int, count: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each rank: a choice, and which lines have that rank. `owners` has each sentence's."""
        by_piece = np.array(self._pieces.each_with(owners.tolist()), np.int64)
        found = best_choices(self._texts.tolist(), self._numbers[1], by_piece, lines, count)
        return zip(*found, strict=True)

    def cuts(self) -> dict[int, list[Note]]:
        """By their indices, the sentences that were too long, or whose translations were."""
        pieces, notes = self._pieces, dict[int, list[Note]]()
        for index, cut in pieces.cuts.items():
            size = f"{cut.tokens} tokens, and the model takes {self._runner.max_source}"
            warning = f"has a sentence of {size}: translated in {len(cut.pieces)} pieces"
            notes[index] = [Note("cut", warning)]
        looped = [batch[found.cut] for batch, found in self._results if found.cut is not None]
        if any(map(len, looped)):
            sentences = pieces.each_with([*range(pieces.sentences)])
            for piece in np.flatnonzero(np.isin(pieces.originals, np.concatenate(looped))):
                notes.setdefault(sentences[piece], []).append(LOOPED)
        return notes

    def align(self, index: int, choice: np.ndarray | None = None) -> Align | None:
        """Of a sentence, if the model's frames tell."""
        has_paths = bool(self._results) and self._results[0][1].paths is not None
        if not (has_paths and self._pieces.sizes[original := int(self._pieces.originals[index])]):
            return None
        return partial(self._aligned, original, 0 if choice is None else int(choice[index]))

    def _chosen(self, choice: np.ndarray | None) -> np.ndarray | slice:
        kept = self._kept
        return slice(None, None, kept) if choice is None else np.arange(len(choice)) * kept + choice

    def _places(self, batch: np.ndarray) -> np.ndarray:
        kept = self._kept
        return batch if kept == 1 else (batch[:, None] * kept + np.arange(kept)).ravel()

    @cached_property
    def _numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """Scores and sort keys, [pieces, candidates]. A piece with no tokens costs nothing."""
        scores, sort_keys = np.zeros((2, len(self._pieces.sizes), self._kept))
        for batch, found in self._results:
            scores.flat[self._places(batch)] = found.scores
            sort_keys.flat[self._places(batch)] = (
                found.scores if found.sort_keys is None else found.sort_keys
            )
        return scores[self._pieces.originals], sort_keys[self._pieces.originals]

    @cached_property
    def _homes(self) -> np.ndarray:
        """Each piece's batch, and its row there."""
        homes = np.zeros((len(self._pieces.sizes), 2), np.int64)
        for number, (batch, _) in enumerate(self._results):
            homes[batch, 0], homes[batch, 1] = number, np.arange(len(batch))
        return homes

    def _aligned(self, index: int, candidate: int, offset: int) -> int:
        """Where the translation had come to, when the model's frames had read up to `offset`.

        A beam's translation is not the best path's, and is taken to keep pace with it.
        """
        number, row = self._homes[index].tolist()
        found, at = self._results[number][1], row * self._kept + candidate
        assert found.paths is not None
        read = self._codec.encode_flat([self.sentences[index][:offset]]).ids
        tokens = int(self._pieces.sizes[index]) + 1
        share = self._runner.share_written(found.paths[row], len(read), tokens)
        count = round(min(1, share) * int(found.lengths[at]))
        return len(self._codec.decode_padded(found.tokens[at, None], np.array([count]))[0])
