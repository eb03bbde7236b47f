"""Some lines on their way through the model."""

import re
from collections.abc import Callable, Sequence

from glat_fast.errors import UserError
from glat_fast.text import plain, records
from glat_fast.text.alphabet import Alphabet, Speller
from glat_fast.text.layout import Cutter, Part
from glat_fast.text.options import TextOptions, language_code
from glat_fast.text.records import Record
from glat_fast.text.sentence import Align, Guarded, Sentence

DEFAULT_LANGUAGE = "en"
# Many programs end a line at these, so outside JSON they would put an output's lines out of step.
_STRAY_BREAKS = re.compile("\r(?!\n)|[\v\f\x1c-\x1e\x85\u2028\u2029]")


class Segmenter:
    """One for a model and a handling: it remembers what the tokenizer can spell."""

    def __init__(
        self,
        handling: TextOptions,
        language: str | None,
        speller: Speller,
        tags: Sequence[str] = (),
    ) -> None:
        """If the model needs one of its `tags` and has no prefix, each sentence must bring one."""
        self._handling, self._parse = handling, records.parser(handling)
        self._cuts = handling.split or handling.protect or handling.field is not None
        self.language = language = language_code(handling.language or language or DEFAULT_LANGUAGE)
        self.tags = tuple(tags)
        self._alphabet = Alphabet(speller)
        self._cutter = Cutter(handling, language, self._alphabet)
        self._plain = plain.Plain(self._alphabet, language)

    def segment(self, lines: list[str]) -> "Segments":
        found = None if self._parse is None else [self._parse(line) for line in lines]
        texts = lines if found is None else [record.text for record in found]
        cut = {index: self._parts(texts[index]) for index in self._not_plain(texts)}
        return Segments(texts, cut, found, self._alphabet if self._handling.protect else None)

    def check_tags(self, segments: "Segments", first_line: int) -> None:
        for sentence, owner in zip(segments.sentences, segments.owners, strict=True):
            if not sentence.startswith(self.tags):
                raise UserError(
                    f"the model needs the target language's tag, and line {first_line + owner} has "
                    f"none: give --prefix one of {' '.join(self.tags)}"
                )

    def _not_plain(self, texts: list[str]) -> list[int]:
        if not self._cuts:
            return [index for index, text in enumerate(texts) if not text or text.isspace()]
        return list(range(len(texts))) if self._handling.keep else self._plain.others(texts)

    def _parts(self, text: str) -> list[Part]:
        parts = self._cutter.parts(text) if text.strip() else []
        if self._handling.field is not None or not _STRAY_BREAKS.search(text):
            return parts
        return [_STRAY_BREAKS.sub(" ", part) if isinstance(part, str) else part for part in parts]


class Segments:
    """A plain line is its own sentence, and costs no object. Those come before the rest."""

    def __init__(
        self,
        texts: list[str],
        cut: dict[int, list[Part]],
        found: list[Record] | None,
        guarding: Alphabet | None,
    ) -> None:
        """`cut` has the parts of each line that is not plain. `guarding` mends numbers."""
        self._cut, self._records, self._guarding, self.lines = cut, found, guarding, len(texts)
        self.owners = [index for index in range(len(texts)) if index not in cut]  # of each sentence
        self._plain = [texts[index] for index in self.owners]
        self.sentences = self._plain.copy()  # for the model
        for index, parts in cut.items():
            shown = [part.shown for part in parts if isinstance(part, Sentence)]
            self.sentences += shown
            self.owners += [index] * len(shown)

    def finish(
        self, translations: list[str], align: Callable[[int], Align | None] = lambda index: None
    ) -> list[str]:
        """A line for each line. `align` tells of a sentence, by its index, where its words went."""
        mended = translations[: len(self._plain)]
        if self._guarding is not None:
            for index in plain.doubtful(self._plain, translations):
                sentence = Guarded(self._plain[index], [], self._guarding)
                mended[index] = sentence.restored(translations[index], align(index))
        rest = enumerate(translations[len(mended) :], len(mended))

        def written(part: Part) -> str:
            if isinstance(part, str):
                return part
            index, translation = next(rest)
            return part.restored(translation, align(index))

        texts, whole = mended, iter(mended)
        if self._cut:
            joined = {index: "".join(map(written, parts)) for index, parts in self._cut.items()}
            texts = [joined[i] if i in joined else next(whole) for i in range(self.lines)]
        if self._records is None:
            return texts
        return [record.with_text(text) for record, text in zip(self._records, texts, strict=True)]
