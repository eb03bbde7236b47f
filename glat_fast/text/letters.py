"""Puts back the letters that a model has no piece for, as T5 has none for Ä and Ö."""

import re

from glat_fast import _text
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
_AFTER_AE, _AFTER_OE = (x.replace(" ", "|").replace(".", r"\b") for x in _STARTS.values())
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
    def __init__(self, language: str | None, alphabet: Alphabet) -> None:
        self._alphabet = alphabet
        self._marked = {x: re.compile(at) for x, at in _MARKED.get(language or "", {}).items()}
        # A student leaves no mark, or writes Ae and Oe.
        unmarked = language == "de" and bool(alphabet.unspelt("ÄÖ"))
        self.umlauts = _text.Umlauts(*(x.split() * unmarked for x in _STARTS.values()))

    def restored(self, output: str, source: str) -> str:
        """A letter that cannot be told stays marked. Any other unknown piece was punctuation."""
        if UNKNOWN in output:
            for letter, place in self._marked.items():
                output = place.sub(letter, output)
            output = without_unknown(_IN_A_WORD.sub(self._kept, output)).replace("\0", UNKNOWN)
        return self.umlauts.restored(output, source)

    def _kept(self, match: re.Match[str]) -> str:
        """Before a whole word it was a quote."""
        return (
            "" if match[1] and len(match[1]) > 2 and self._alphabet.pieces(match[1]) == 1 else "\0"
        )


def without_unknown(text: str) -> str:
    return " ".join(text.replace(UNKNOWN, "").split()) if UNKNOWN in text else text
