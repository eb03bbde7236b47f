"""Names of languages, and whether a sentence is in the target language already."""

import re
from contextlib import suppress
from functools import cache

import babel
import pycld2

_LEAST_WORDS = 3  # fewer are as likely a name, or the same in both languages
# Words of a source language that settle it at a tenth of the cost.
_TELLING = {"en": "the and with that you from this have they which were been would said"}


def language_code(name: str) -> str:
    """The code by which Babel and sentencex know it: "de" for de-AT, deu and ger."""
    code = re.split("[-_]", name)[0].lower()
    if len(code) == 3:
        code = babel.core.get_global("language_aliases").get(code, code).partition("_")[0]
    return code


def is_language(name: str) -> bool:
    return language_code(name) in babel.Locale("en").languages


def asked_for(prefix: str) -> str | None:
    """The target of a T5 task, such as "translate English to German:", or of a tag: >>deu<<."""
    if tag := re.match(r">>(\w+)<<", prefix):
        return tag[1]
    task = re.search(r"\b(?:in)?to (\w+)", prefix)
    names = babel.Locale("en").languages.items() if task else ()
    return next((code for code, name in names if task and name == task[1].title()), None)


@cache
def telling_words(language: str) -> list[str]:
    return [f" {word} " for word in _TELLING.get(language, "").split()]


def is_translated(sentence: str, source: str, target: str | None) -> bool:
    if target in (None, source) or any(map(sentence.__contains__, telling_words(source))):
        return False
    if sentence.count(" ") + 1 < _LEAST_WORDS and sentence.isascii():
        return False
    with suppress(pycld2.error):  # it lacks the language, or meets a control character
        sure, _, ((_, code, *_), *_) = pycld2.detect(
            sentence, isPlainText=True, hintLanguage=target
        )
        return sure and code.partition("-")[0] == target
    return False
