"""The text layer around a made-up model, which is a function from a sentence to a sentence."""

import re
import unicodedata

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


def segmenter(target=None, **options):
    return Segmenter(TextOptions(**options), Languages("en", target), Speller())


def with_notes(model, lines, **options):
    segments = segmenter(**options).segment(lines)
    return segments.finish([model(sentence) for sentence in segments.sentences])


def through(model, lines, **options):
    return with_notes(model, lines, **options)[0]


def shown(line, **options):
    return segmenter(**options).segment([line]).sentences


def faithful(sentence):
    return " ".join(sentence.split())
