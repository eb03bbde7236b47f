"""Values, units, times and letters, from English to German."""

import random
import re
from decimal import Decimal

import pytest
from fakes import Speller, faithful, shown, through, with_notes

from glat_fast.text.alphabet import Alphabet
from glat_fast.text.letters import Letters
from glat_fast.text.notes import ALREADY, NOTHING, REPAIRED

# A source, what a model writes, and the repair; None if it needs none.
CASES = [
    ("It is 9 feet deep.", "Es ist 9 Meter tief.", "Es ist 9 Fuß tief."),
    ("It is 9 feet deep.", "Es ist 2,7 Meter tief.", "Es ist 9 Fuß tief."),
    ("It is 9 feet deep.", "Es ist 9 tief.", "Es ist 9 Fuß tief."),
    ("It is nine feet deep.", "Es ist neun Meter tief.", "Es ist neun Fuß tief."),
    ("It is 9 feet deep.", "Es ist neun Fuß tief.", None),
    ("He did 60 mph.", "Er fuhr 60 Stundenkilometer.", "Er fuhr 60 mph."),
    ("He did 60 km/h.", "Er fuhr 60 Stundenkilometer.", None),
    ("It is 70°F out.", "Es hat 70 Grad Celsius.", "Es hat 70 °F."),
    ("Wait 3 weeks.", "Warte 3 Tage.", "Warte 3 Wochen."),
    ("A 2-year plan.", "Ein zweijähriger Plan.", None),
    ("It costs $80.", "Es kostet 80.", "Es kostet 80 $."),
    ("It costs $80.", "Es kostet 80 Euro.", "Es kostet 80 $."),
    ("It costs $80.", "Es kostet 80 US-Dollar.", None),
    ("It costs 80 pounds.", "Es kostet 80 €.", "Es kostet 80 Pfund."),
    ("It costs £3bn.", "Es kostet 3 Mrd. Pfund.", None),
    ("It costs $3 billion.", "Es kostet 3 Billionen Dollar.", "Es kostet 3 Milliarden Dollar."),
    ("It is 1,500 million.", "Es sind 1,5 Milliarden.", None),
    ("From 2 million to 3 million.", "Von 2 bis 3 Millionen.", None),
    ("The result is -7.", "Das Ergebnis ist 7.", "Das Ergebnis ist -7."),
    ("The result is -7.", "Das Ergebnis ist minus 7.", None),
    ("The result is 7.", "Das Ergebnis ist -7.", "Das Ergebnis ist 7."),
    ("It weighs 1.375 kg.", "Es wiegt 1.375 kg.", "Es wiegt 1,375 kg."),
    ("We saw 1,375 birds.", "Wir sahen 1,375 Vögel.", "Wir sahen 1.375 Vögel."),
    ("We saw 12,000 birds.", "Wir sahen 12 000 Vögel.", None),
    ("Get Python 3.11 now.", "Hol Python 3,11 jetzt.", "Hol Python 3.11 jetzt."),
    ("I have 2 dogs.", "Ich habe zwei Hunde.", None),
    ("It was the 3rd day.", "Es war der dritte Tag.", None),
    ("It is at 9 p.m.", "Es ist um 9 Uhr.", "Es ist um 21:00 Uhr."),
    ("It is at 9 p.m.", "Es ist um neun Uhr.", "Es ist um 21:00 Uhr."),
    ("It is at 9 p.m.", "Es ist um 9 Uhr morgens.", "Es ist um 21:00 Uhr."),
    ("It is at 9 p.m.", "Es ist um 9 Uhr abends.", None),
    ("It is at 9am.", "Es ist um 21 Uhr.", "Es ist um 9:00 Uhr."),
    ("It is at 11:30 p.m.", "Es ist um 23.30 Uhr.", None),
    ("Open 9 to 11 p.m.", "Offen von 21 bis 23 Uhr.", None),
    ("Open 11 to 2 p.m.", "Offen von 11 bis 14 Uhr.", None),
    ("Oil is dear.", "\ufffdl ist teuer.", "Öl ist teuer."),
    ("Ask the doctors.", "Frag die rzte.", "Frag die Ärzte."),
    ("It holds 2 l.", "Es fasst 2 l.", None),
    ("It costs that.", "Dem kostet es das.", None),
    ("Is it so?", "Ist es s\ufffdo?", "Ist es s\ufffdo?"),
]


@pytest.mark.parametrize(("source", "written", "wanted"), CASES)
def test_a_wrong_rendering_is_put_right_and_a_right_one_left(source, written, wanted):
    texts, notes = with_notes(lambda sentence: written, [source], target="de")
    assert (texts, notes) == ([wanted or written], {0: [REPAIRED]} if wanted else {})


def test_french_letters():
    letters = Letters("fr", Alphabet(Speller()))
    assert letters.restored("? No?l, ma s?ur est na?ve".replace("?", "\ufffd"), "") == (
        "À Noël, ma sœur est naïve"
    )


def german_values(text):
    """The judge: it shares nothing with the code under test."""
    scales = {"": 1, "Million": 10**6, "Milliarde": 10**9, "Billion": 10**12}
    found = re.findall(
        r"(-?\d[\d.]*\d(?:,\d+)?|-?\d(?:,\d+)?)(?: (Million|Milliarde|Billion))?", text
    )
    return sorted(Decimal(x.replace(".", "").replace(",", ".")) * scales[by] for x, by in found)


@pytest.mark.parametrize("seed", range(4))
def test_every_value_comes_out_whatever_the_model_writes(seed):
    rng = random.Random(seed)
    scales = [("", 1, [""]), (" billion", 10**9, [" Milliarden", " Billionen", ""])]
    for _ in range(150):
        source, written, values = "We", "Wir", []
        for whole in rng.sample(range(1001, 9000), rng.randint(1, 4)):
            value = rng.choice([1, 1, -1]) * Decimal(whole) / rng.choice([1, 1000])
            word, scale, renderings = rng.choice(scales[:1] * 2 + scales[1:] * (not values))
            english = f"{value:,}"
            german = english.translate(str.maketrans(".,", ",."))
            wrong = [
                german,
                english,
                german.lstrip("-"),
                german[:-2],
                re.sub(r"\D", "", german),
                "",
            ]
            source += f" saw {english}{word} kg and"
            written += (
                f" sahen {(number := rng.choice(wrong))}{number and rng.choice(renderings)} kg und"
            )
            values.append(value * scale)
        (output,) = through(lambda _, x=written: faithful(x), [source], target="de")
        assert german_values(output) == sorted(values), (source, written, output)


@pytest.mark.parametrize("item", ["{}", "{} apples"])
def test_a_long_list_keeps_its_numbers_in_place(item):
    numbers = [str(n * 7 % 3001) for n in range(3000)]
    line = "We have " + ", ".join(map(item.format, numbers))
    (output,) = through(lambda text: text.replace("4", "5", 1), [line], target="de")
    assert re.findall(r"\d+", output) == numbers


def test_what_is_not_translated_is_noted():
    lines = ["Der Rat war also fast fertig.", "Delete", "The shop is closed."]
    written = {"Delete": "lete", lines[2]: ""}
    assert with_notes(written.__getitem__, lines, target="de") == (
        lines,
        {0: [ALREADY], 1: [NOTHING], 2: [NOTHING]},
    )


def test_a_wrapped_sentence_is_one():
    assert shown("The shop in\nBerlin is closed for\r\nthe day.\nGo home.") == [
        "The shop in Berlin is closed for the day.",
        "Go home.",
    ]


def test_marks_go_around_the_words_that_they_belong_to():
    written = {"I see the old town from a hill.": "Von einem Hügel sehe ich die Altstadt."}
    written |= {"old town": "Altstadt", "old": "alt", "a hill": "einem Hügel"}
    line = "I see the [*old* town](a.md) from <b>a hill</b>."
    assert through(written.__getitem__, [line]) == [
        "Von <b>einem Hügel</b> sehe ich die [*Altstadt*](a.md)."
    ]


def test_an_english_name_does_not_make_a_sentence_english():
    lines = ["Die Bank of America hat gestern zwei neue Filialen eröffnet.", "Tom is a Wunderkind."]
    assert with_notes(faithful, lines, target="de") == (lines, {0: [ALREADY]})
