"""Some lines on their way through the model."""

import re
from collections.abc import Callable

from glat_fast.documents import records
from glat_fast.documents.alphabet import Alphabet, Speller
from glat_fast.documents.handling import Handling
from glat_fast.documents.layout import Cutter, Part
from glat_fast.documents.records import Record
from glat_fast.documents.sentence import Align, Sentence

DEFAULT_LANGUAGE = "en"
# Many programs end a line at these, so outside JSON they would put an output's lines out of step.
_STRAY_BREAKS = re.compile("\r(?!\n)|[\v\f\x1c-\x1e\x85\u2028\u2029]")


class Drafter:
    """One for a model and a handling: it remembers what the tokenizer can spell."""

    def __init__(self, handling: Handling, language: str | None, speller: Speller) -> None:
        self._handling, self._parse = handling, records.parser(handling)
        self._cutter = Cutter(handling, language or DEFAULT_LANGUAGE, Alphabet(speller))

    def draft(self, lines: list[str]) -> "Draft":
        found = None if self._parse is None else [self._parse(line) for line in lines]
        texts = lines if found is None else [record.text for record in found]
        return Draft([self._parts(text) if text.strip() else [] for text in texts], found)

    def _parts(self, text: str) -> list[Part]:
        handling = self._handling
        if not (handling.split or handling.protect or handling.field is not None):
            return [Sentence(text)]
        parts = self._cutter.parts(text)
        if handling.field is not None or not _STRAY_BREAKS.search(text):
            return parts
        return [_STRAY_BREAKS.sub(" ", part) if isinstance(part, str) else part for part in parts]


class Draft:
    def __init__(self, lines: list[list[Part]], found: list[Record] | None) -> None:
        self._lines, self._records = lines, found
        self.sentences: list[str] = []  # for the model
        self.owners: list[int] = []  # the line of each
        for index, parts in enumerate(lines):
            for part in parts:
                if isinstance(part, Sentence):
                    self.sentences.append(part.shown)
                    self.owners.append(index)

    def finish(
        self, translations: list[str], align: Callable[[int], Align | None] = lambda index: None
    ) -> list[str]:
        """A line for each line. `align` tells of a sentence, by its index, where its words went."""
        done = enumerate(translations)

        def written(part: Part) -> str:
            if isinstance(part, str):
                return part
            index, translation = next(done)
            return part.restored(translation, align(index))

        texts = ["".join(map(written, parts)) for parts in self._lines]
        if self._records is None:
            return texts
        return [record.with_text(text) for record, text in zip(self._records, texts, strict=True)]
