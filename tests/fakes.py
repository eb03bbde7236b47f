"""The text layer around a made-up model, which is a function from a sentence to a sentence."""

import re
import unicodedata

from glat_fast.text.notes import flags
from glat_fast.text.options import TextOptions
from glat_fast.text.segments import Languages, Segmenter


class Speller:
    """As T5's tokenizer: it normalises, lacks most of Unicode, and has a piece for a known word."""

    known = frozenset(["the", "The", "shop", "is", "in", "Berlin", "NATO", "closed", "don"])

    def encode(self, lines):
        words = [unicodedata.normalize("NFKC", line) for line in lines]
        return [[word] if word in self.known else list(word) for word in words]

    def decode(self, rows):
        return [re.sub("[^ -;=?-\\[\\]_a-z|äöüßé’“”„–$%£€°]", "", "".join(row)) for row in rows]


class WideSpeller(Speller):
    """It normalises, and lacks only a few characters."""

    def decode(self, rows):
        return [re.sub("[鑫Ä]", "", "".join(row)) for row in rows]


def segmenter(target=None, speller=None, **options):
    return Segmenter(TextOptions(**options), Languages("en", target), speller or Speller())


def with_notes(model, lines, **options):
    segments = segmenter(**options).segment(lines)
    return segments.finish(segments.restored([*map(model, segments.sentences)]))


def flagged(written, source, **options):
    """What a model's translation becomes, and its flags."""
    (text,), notes = with_notes(lambda _: written, [source], **options)
    return text, flags(notes.get(0, []))


def through(model, lines, **options):
    return with_notes(model, lines, **options)[0]


def shown(line, **options):
    return segmenter(**options).segment([line]).sentences


def faithful(sentence):
    return " ".join(sentence.split())
