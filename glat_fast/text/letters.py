"""Puts back the letters that a model has no piece for, as T5 has none for Ä and Ö."""

import itertools
import re

from glat_fast.text.alphabet import Alphabet

UNKNOWN = "\ufffd"  # what an unknown piece is written as

# The starts of German words, after their first letter. A full stop ends the word.
_STARTS = {
    "Ae": "ndern nderu ndert nder. ndere. rzt rger rmel rmere rmste gypt gäis hnlich hre lter ltes "
    "thiop ther. ngst quival quator ußer usser sthet ste. mter pfel ra. cker. rgste xte chtung",
    "Oe": "ffn ffent kumen sterreich ko. kolog konom kosys kostrom kotour kobilanz stlich strogen "
    "rtlich fen. l. ls. lhandel lminist lkatastr lpipel lliefer lverbr lverarb lpreis ltank "
    "lgesell lanlag lraff lfeld lindustr lförder lkonzern lprodu lpest lquell lvor lwechsel lstand "
    "lfilter lgemälde lkrise lexport limport lmarkt lreserv lunter lpumpe lteppich lbohr lfarb",
}


def _any_of(starts: str) -> str:
    """Grouped by their first letters, so that `re` tries few of them at each place."""
    groups = itertools.groupby(sorted(starts.replace(".", r"\b").split()), lambda x: x[0])
    return "|".join(f"{first}(?:{'|'.join(x[1:] for x in own)})" for first, own in groups)


_AFTER_AE, _AFTER_OE = map(_any_of, _STARTS.values())
# A student leaves no mark, or writes Ae and Oe.
_UNMARKED = re.compile(
    rf"[ \"„(-](?=[AOcf-hk-np-ux])(?:(?:Ae)?(?=({_AFTER_AE}))|(?:Oe)?(?=({_AFTER_OE})))"
)
# These may as well be scraps of other words. Each needs such a word in an English source.
_CUES = {
    "l": "oil|petrol|crude", "ko": "eco|organic|green", "fen": "oven|stove|furnace|kiln",
    "nder": "chang|amend|alter|modif|edit|revis|adjust|shift|switch|differ|correct|reform|turn",
    "rger": "ang|annoy|troubl|hassle|upset|irritat|frustrat|bother", "lte": "old|elder|senior",
    "ra": "era|age", r"ste\b": "branch|limb", "ther": "ether", "cker": "field|acre", "xte": "axe",
    "mter": "offic|post|authorit", "pfel": "apple", "hre": "ear|wheat", "chtung": "ban|outlaw",
}  # fmt: skip
# By the target language: each letter, and where it is missing. An unknown piece marks the place.
_MARKED = {
    "de": {"Ö": f"{UNKNOWN}(?={_AFTER_OE}|l[a-z])(?!lte)", "Ä": f"{UNKNOWN}(?={_AFTER_AE})"},
    "fr": {
        "À": rf"(?<!\S){UNKNOWN}(?= \w)",
        "Ç": rf"(?<!\w){UNKNOWN}(?=a\b)",
        "Ê": rf"(?<!\w){UNKNOWN}(?=t[re])",
        "œ": f"{UNKNOWN}(?=u[rvfdx]|u\\b|il)",
        "ë": rf"(?<=[oa]){UNKNOWN}(?=l\b|n\b)",
        "ï": rf"(?<=[aou]){UNKNOWN}(?=[a-z])",
    },
    "ro": {
        "Ț": rf"(?<!\w){UNKNOWN}(?=[aă]r|in[tue]|es)",
        "Ș": rf"(?<!\w){UNKNOWN}(?=i\b|i-|[ct]|[aeo][a-z])",
    },
}
_IN_A_WORD = re.compile(rf"(?<=[^\W\d]){UNKNOWN}(?=[^\W\d])|{UNKNOWN}(?=([a-zß-ÿ]+))")


class Letters:
    def __init__(self, source: str, target: str | None, alphabet: Alphabet) -> None:
        self._alphabet, self._has_cues = alphabet, source == "en"
        self._marked = {x: re.compile(at) for x, at in _MARKED.get(target or "", {}).items()}
        self._unmarked = target == "de" and bool(alphabet.unspelt("ÄÖ"))

    def restored(self, output: str, source: str) -> str:
        """A letter that cannot be told stays marked. Any other unknown piece was punctuation."""
        if UNKNOWN in output:
            for letter, place in self._marked.items():
                output = place.sub(letter, output)
            output = without_unknown(_IN_A_WORD.sub(self._kept, output)).replace("\0", UNKNOWN)
        if self._unmarked and _UNMARKED.search(spaced := f" {output}"):
            return _UNMARKED.sub(lambda match: self._with_umlaut(match, source), spaced)[1:]
        return output

    def _with_umlaut(self, match: re.Match[str], source: str) -> str:
        """A word of the source is left as it is, and so are litres."""
        rest, before = match.string[match.end() :], match.string[match.start() - 1]
        word = re.split(r"\W", match.string[match.start() + 1 :], maxsplit=1)[0]
        stem = max((x for x in _CUES if re.match(x, rest)), key=len, default=None)
        cued = not stem or (self._has_cues and re.search(rf"(?i)\b(?:{_CUES[stem]})", source))
        if not cued or (word == "l" and before.isdecimal()) or re.search(rf"\b{word}\b", source):
            return match[0]
        return match[0][0] + ("Ä" if match[1] else "Ö")

    def _kept(self, match: re.Match[str]) -> str:
        """Before a whole word it was a quote."""
        return (
            "" if match[1] and len(match[1]) > 2 and self._alphabet.pieces(match[1]) == 1 else "\0"
        )


def without_unknown(text: str) -> str:
    return re.sub("  +", " ", text.replace(UNKNOWN, "")).strip(" ") if UNKNOWN in text else text
