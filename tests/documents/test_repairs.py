"""The repairs in C++: how they read numbers, and that a batch of them is as each alone."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from fakes import segmenter, through

from glat_fast import _text
from glat_fast.text.conventions import language
from glat_fast.text.sentence import Guarded


@pytest.mark.parametrize(
    ("theirs", "ours", "source", "wanted"),
    [
        ("en", "de", "a loss of -$1,200.50 bn", "-1.200,50 Milliarden $"),
        ("en", "de", "at 1,20,000 miles per hour", "1.20.000 Meilen pro Stunde"),
        ("en", "de", "USD 5m", "5 Millionen USD"),
        ("en", "de", "A-007.", "007"),
        ("de", "en", "rund 12 000,5 Meter", "12 000.5 meters"),
        ("de", "en", "um 3 Mio. Euro", "3 million euros"),
        ("de", "en", "Punkt 2.5", "2.5"),
        ("fr", "en", "2 millions d’euros", "2 million euros"),
        ("fr", "en", "à 9 h 30", "9 h 30"),
        (None, "de", "+4 million feet", "+4"),
    ],
)
def test_a_lost_number_is_read_by_one_language_and_written_by_the_other(
    theirs, ours, source, wanted
):
    assert _text.mended(source, "so", language(theirs), language(ours), lambda at: 2) == (
        f"so {wanted}"
    )


@pytest.mark.parametrize(
    ("source", "written", "wanted"),
    [
        ("We climbed 1,200 metres.", "Wir stiegen 1 200 Höhenmeter.", None),
        (f"It is {'1' * 40}2.", f"Es ist {'1' * 40}3.", f"Es ist {'1' * 40}2."),
        ('Cut it 5" by 7".', 'Schneide 5" mal 7 ab.', 'Schneide 5" mal 7 ab".'),
    ],
)
def test_compounds_long_numbers_and_inches(source, written, wanted):
    assert through(lambda _: written, [source], target="de") == [wanted or written]


def test_plain_lines_are_repaired_as_any_sentence_is_though_threads_share_the_work():
    rng, cutter, pairs = random.Random(0), segmenter("de"), {}
    values = "5:5 12:zwölf 1977:1977 1977:1_977 1,200:1.200 1,200:1,200 3.5:3,5 07:07 5:6 9: 2:2_2"
    before = ": : : $:$ $: -:- -: :- Python_:Python_ (:( (: :rzte_"
    after = ": : %:_% %: _feet:_Fuß _feet:_Meter _years:_Jahre _years: _million:_Millionen m:_m "
    after += "_million: _p.m.:_Uhr :_Dollar _nine_feet:_neun_Meter _nine_feet:_neun_Fuß"
    for number in range(2000):
        parts = [rng.choice(x.split()).split(":") for x in (before, values, after)]
        source, output = ("".join(x).replace("_", " ") for x in zip(*parts, strict=True))
        pairs[f"so{'o' * (number % 50)} {source}"] = f"so {output}".strip()

    def repaired(sources):
        return cutter.segment(sources).finish([pairs[source] for source in sources])[0]

    sources = [source for source in pairs if not cutter.plain.others([source])]
    assert len(sources) > 1500
    with ThreadPoolExecutor(4) as pool:
        together = [*pool.map(repaired, [sources] * 4)]
    alone = [Guarded(x, [], cutter.guard).restored([pairs[x]], None)[0] for x in sources]
    assert together == [alone] * 4
    assert 0.5 < sum(map(str.__ne__, alone, map(pairs.get, sources))) / len(alone) < 0.95


@pytest.mark.parametrize("ours", ["de", "fr", None])
def test_no_text_breaks_a_repair_or_loses_a_letter_to_it(ours):
    rng = random.Random(0)
    parts = [*'0129  .,:-+$%()[]"„“\xa0\ufeff٣😀', "000", " h ", "p.m.", "bn", " feet", "ж", "ж"]
    for _ in range(4000):
        source, output = ("".join(rng.choices(parts, k=rng.randrange(9))) for _ in range(2))
        align = rng.choice([None, lambda at: -5, lambda at: 10**9])
        mended = _text.mended(source, output, language("en"), language(ours), align)
        assert mended.count("\ufeff") == output.count("\ufeff"), (source, output)
        assert mended.count("ж") == output.count("ж"), (source, output)
