"""Some texts on their way through the model."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from glat_fast.errors import UserError
from glat_fast.text.alphabet import Alphabet, Speller
from glat_fast.text.languages import language_code
from glat_fast.text.layout import Cutter, Layout, Part
from glat_fast.text.letters import Letters
from glat_fast.text.notes import REPAIRED, Note
from glat_fast.text.options import TextOptions
from glat_fast.text.plain import Bare, Plain
from glat_fast.text.sentence import Align, Guard, Guarded, Sentence

DEFAULT_LANGUAGE = "en"
# Many programs end a line at these, so they would put an output's lines out of step.
_STRAY_BREAKS = re.compile("\r(?!\n)|[\v\f\x1c-\x1e\x85\u2028\u2029]")

Notes = dict[int, list[Note]]  # by a text's index


class Languages(NamedTuple):
    """What a model says of itself."""

    source: str | None = None
    target: str | None = None
    tags: tuple[str, ...] = ()  # if it needs one and has no prefix, each sentence must bring one


class Segmenter:
    """One for a model and its options: it remembers what the tokenizer can spell."""

    def __init__(self, options: TextOptions, languages: Languages, speller: Speller) -> None:
        self.options, self.tags = options, languages.tags
        self._in_lines = options.format in ("text", "tsv")
        self.language = language_code(options.language or languages.source or DEFAULT_LANGUAGE)
        target, alphabet = options.target_language or languages.target, Alphabet(speller)
        target = target and language_code(target)
        self.guard = Guard(alphabet, Letters(target, alphabet), self.language, target)
        self._cutter, self.plain = Cutter(options, self.guard), Plain(self.guard, options)

    def segment(self, texts: list[str]) -> "Segments":
        cut = {at: made or self._layout(texts[at]) for at, made in self._others(texts).items()}
        return Segments(texts, cut, self)

    def check_tags(self, segments: "Segments", lines: Sequence[int]) -> None:
        for sentence, owner in zip(segments.sentences, segments.owners, strict=True):
            if not sentence.startswith(self.tags):
                raise UserError(
                    f"the model needs the target language's tag, and line {lines[owner]} has "
                    f"none: give --prefix one of {' '.join(self.tags)}"
                )

    def _others(self, texts: list[str]) -> dict[int, Layout | None]:
        if self._in_lines and not (self.options.split or self.options.protect):
            return {index: None for index, text in enumerate(texts) if not text or text.isspace()}
        return dict.fromkeys(range(len(texts))) if self.options.keep else self.plain.others(texts)

    def _layout(self, text: str) -> Layout:
        parts, join = self._cutter.layout(text) if text.strip() else Layout([])
        if self._in_lines and _STRAY_BREAKS.search(text):
            parts = [_STRAY_BREAKS.sub(" ", x) if isinstance(x, str) else x for x in parts]
        return Layout(parts, join)


class Segments:
    """A plain text is its own sentence, and costs no object. Those come first, and then the bare
    sentences of other texts, and then the rest.
    """

    def __init__(self, texts: list[str], cut: dict[int, Layout], segmenter: Segmenter) -> None:
        """`cut` has the layout of each text that is not one plain sentence, in order."""
        self._cut, self._segmenter, self.lines = cut, segmenter, len(texts)
        self.protected, whole = segmenter.options.protect, [True] * len(texts)
        for index in cut:
            whole[index] = False
        self.owners = [*itertools.compress(range(len(texts)), whole)]  # of each sentence
        self.sentences = [*itertools.compress(texts, whole)]  # for the model
        self.phrases: list[int] = []  # those of them that only help to place marks
        parts = [(index, part) for index, layout in cut.items() for part in layout.parts]
        self._add((index, part) for index, part in parts if isinstance(part, Bare))
        self._plain = self.sentences.copy()
        self._add((index, part) for index, part in parts if not isinstance(part, str | Bare))

    def _add(self, owned: Iterable[tuple[int, Sentence]]) -> None:
        for owner, sentence in owned:
            first = len(self.sentences)
            self.phrases += range(first + 1, first + len(sentence.shown))
            self.sentences += sentence.shown
            self.owners += [owner] * len(sentence.shown)

    def finish(
        self, translations: list[str], align: Callable[[int], Align | None] = lambda index: None
    ) -> tuple[list[str], Notes]:
        """A text for each text. `align` tells of a sentence, by its index, where its words went."""
        segmenter, notes = self._segmenter, defaultdict[int, list[Note]](list)
        mended, first = translations[: len(self._plain)], len(self._plain)

        def restored(sentence: Sentence, index: int, owner: int) -> str:
            outputs = translations[index : index + len(sentence.shown)]
            text, note = sentence.restored(outputs, align(index) if outputs else None)
            if note:
                notes[owner].append(note)
            return text

        changed, unusual = segmenter.plain.mended(self._plain, mended, align)
        for index, text in changed.items():
            mended[index] = text
            notes[self.owners[index]].append(REPAIRED)
        for index in unusual:
            text = self._plain[index]
            sentence = Guarded(text, [], segmenter.guard) if self.protected else Sentence(text)
            mended[index] = restored(sentence, index, self.owners[index])
        whole, bare = iter(mended), iter(mended[self.lines - len(self._cut) :])

        def written(part: Part, owner: int) -> str:
            nonlocal first
            if isinstance(part, str | Bare):
                return part if isinstance(part, str) else next(bare)
            first += len(part.shown)
            return restored(part, first - len(part.shown), owner)

        texts: list[str] = []
        for index, (parts, join) in self._cut.items():
            texts += itertools.islice(whole, index - len(texts))
            texts.append(join([written(part, index) for part in parts]))
        texts += itertools.islice(whole, self.lines - len(texts))
        return texts, dict(notes)
