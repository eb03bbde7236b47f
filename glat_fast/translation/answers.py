"""From a window's translated batches back to its lines."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from glat_fast.documents.segments import Segments
from glat_fast.documents.sentence import Align
from glat_fast.translation.hypotheses import Hypothesis, best_choices
from glat_fast.translation.protocols import Codec, Running, Translated
from glat_fast.translation.splitting import Pieces


class Answers:
    def __init__(
        self,
        segments: Segments,
        pieces: Pieces,
        results: list[tuple[np.ndarray, Translated]],
        runner: Running,
        codec: Codec,
    ) -> None:
        """`results` has each batch with the indices of its pieces."""
        self._segments, self._pieces, self._results = segments, pieces, results
        self._runner, self._codec, self._kept = runner, codec, runner.kept
        self._texts = [""] * (len(pieces.sizes) * runner.kept)  # of each piece's candidates
        for batch, found in results:
            texts = codec.decode_padded(found.tokens, found.lengths)
            for place, text in zip(self._places(batch).tolist(), texts, strict=True):
                self._texts[place] = text

    def lines(self) -> list[Any]:
        if (count := self._runner.n_best) is None:
            return self._finished(self._texts, None)
        scores, merits = self._numbers()
        owners = np.array(self._pieces.each_with(self._segments.owners), np.int64)
        choices, possible = best_choices(self._texts, merits, owners, self._segments.lines, count)
        lines: list[dict[str, float]] = [{} for _ in range(self._segments.lines)]
        for choice, exists in zip(choices, possible, strict=True):
            places = np.arange(len(choice)) * self._kept + choice
            texts = self._finished([self._texts[place] for place in places.tolist()], choice)
            totals = np.bincount(owners, scores.flat[places], len(lines)).astype(float).tolist()
            for line in np.flatnonzero(exists).tolist():
                lines[line].setdefault(texts[line], totals[line])  # a repair may make two alike
        return [[Hypothesis(*pair) for pair in found.items()] for found in lines]

    def _places(self, batch: np.ndarray) -> np.ndarray:
        kept = self._kept
        return batch if kept == 1 else (batch[:, None] * kept + np.arange(kept)).ravel()

    def _numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """Scores and merits, [pieces, candidates]. A piece with no tokens costs nothing."""
        scores, merits = np.zeros((2, len(self._pieces.sizes), self._kept))
        for batch, found in self._results:
            scores.flat[self._places(batch)] = found.scores
            merits.flat[self._places(batch)] = (
                found.scores if found.merits is None else found.merits
            )
        return scores, merits

    def _finished(self, texts: list[str], choice: np.ndarray | None) -> list[str]:
        """From one text for each piece: its first candidate, or the one in `choice`."""
        has_paths = bool(self._results) and self._results[0][1].paths is not None

        def align(index: int) -> Align | None:
            if not (has_paths and self._pieces.sizes[index]):
                return None
            return partial(self._aligned, index, 0 if choice is None else int(choice[index]))

        return self._segments.finish(self._pieces.joined(texts), align)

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
        number, row = self._homes[index]
        found, at = self._results[number][1], row * self._kept + candidate
        assert found.paths is not None
        (read,) = self._codec.encode([self._segments.sentences[index][:offset]])
        so_far, in_all = (
            self._runner.written_by(found.paths[row], tokens)
            for tokens in (len(read), int(self._pieces.sizes[index]) + 1)
        )
        count = min(round(so_far * found.lengths[at] / max(1, in_all)), found.lengths[at])
        return len(self._codec.decode_padded(found.tokens[at, None], np.array([count]))[0])
