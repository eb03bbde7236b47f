"""The reader of numbers, and the check that spares most translations a repair."""

import random
from fractions import Fraction

import pytest

from glat_fast import _text
from glat_fast.text import numbers, quantities
from glat_fast.text.conventions import conventions


@pytest.mark.parametrize(
    ("language", "text", "digits", "value", "sign", "scale", "unit"),
    [
        ("en", "a loss of -$1,200.50 bn", "1,200.50", Fraction(2401, 2), "-", 10**9, "$"),
        ("en", "1,20,000 miles per hour", "1,20,000", 120000, "", 1, "miles per hour"),
        ("en", "USD 5m", "5", 5, "", 10**6, "USD"),
        ("en", "A-007.", "007", None, "", 1, None),
        ("de", "rund 12 000,5 Höhenmeter", "12 000,5", Fraction(24001, 2), "", 1, "Höhenmeter"),
        ("de", "um 3 Mio. Euro", "3", 3, "", 10**6, "Euro"),
        ("de", "2.5", "2.5", None, "", 1, None),
        ("fr", "2 millions d’euros", "2", 2, "", 10**6, "euros"),
        ("fr", "à 9 h 30", "9 h 30", None, "", 1, None),
        (None, "+4 million feet", "4", 4, "+", 1, None),
    ],
)  # fmt: skip
def test_a_number_is_read_by_its_language(language, text, digits, value, sign, scale, unit):
    (x,) = quantities.read(text, conventions(language), inflected=language != "en")
    written = x.unit and text[x.unit.start : x.unit.end]
    assert (x.text, x.value, x.sign, x.scale, written) == (digits, value, sign, scale, unit)


def test_what_the_check_passes_would_get_no_repair():
    rng, languages, passed = random.Random(0), (conventions("en"), conventions("de")), 0
    values = "5:5 12:12 1977:1977 1977:1_977 1,200:1.200 1,200:1,200 3.5:3,5 3.5:3.5 07:07 5:6 9:9"
    before = ": : : $:$ $: -:- -: :- Python_:Python_"
    after = ": : %:_% %: _feet:_Fuß _feet:_Meter _years:_Jahre _years: _million:_Millionen m:_m "
    after += "_million: _p.m.:_Uhr :_Dollar _nine_feet:_neun_Meter _nine_feet:_neun_Fuß"
    for _ in range(6000):
        parts = [rng.choice(x.split()).split(":") for x in (before, values, after)]
        source, output = ("so " + "".join(x).replace("_", " ") for x in zip(*parts, strict=True))
        if _text.numbers_agree(*(x.reader for x in languages), source, output):
            passed += 1
            assert not numbers._Repair(source, output, *languages).edits(int), (source, output)
    assert 600 < passed < 3000
