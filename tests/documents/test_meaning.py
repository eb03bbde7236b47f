"""Values, units, times and letters, from English to German."""

import random
import re
from decimal import Decimal

import pytest
from fakes import Speller, faithful, flagged, shown, through, with_notes

from glat_fast.text.alphabet import Alphabet
from glat_fast.text.letters import Letters
from glat_fast.text.notes import COPIED, DOUBTFUL, NOTHING

DOUBT = "doubtful"
# A source, what a model writes, and the repair; None if it needs none, and DOUBT if it gets none.
CASES = [
    ("It is 9 feet deep.", "Es ist 9 Meter tief.", "Es ist 9 Fuß tief."),
    ("It is 9 feet deep.", "Es ist 2,7 Meter tief.", DOUBT),
    ("It is 9 feet deep.", "Es ist 9 tief.", DOUBT),
    ("It is nine feet deep.", "Es ist neun Meter tief.", "Es ist neun Fuß tief."),
    ("It is 9 feet deep.", "Es ist neun Fuß tief.", None),
    ("It is 9 feet by 9 feet.", "Es ist 9 Meter mal 9 Meter.", DOUBT),
    ("It is 2 feet by 3 feet.", "Es ist 2 Meter mal 3 Fuß.", "Es ist 2 Fuß mal 3 Fuß."),
    ("It is 25 mm by 3 mm.", "Es ist 2,5 cm mal 3 mm.", DOUBT),
    ("He did 60 mph.", "Er fuhr 60 Stundenkilometer.", "Er fuhr 60 mph."),
    ("He did 60 km/h.", "Er fuhr 60 Stundenkilometer.", None),
    ("It is 70°F out.", "Es hat 70 Grad Celsius.", "Es hat 70 °F."),
    ("Wait 3 weeks.", "Warte 3 Tage.", "Warte 3 Wochen."),
    ("A 2-year plan.", "Ein zweijähriger Plan.", None),
    ("We climbed 1,200 metres.", "Wir stiegen 1 200 Höhenmeter.", None),
    ("It weighs 5 kg.", "Es wiegt fünf Kilo.", None),
    ("It took 6 months.", "Es dauerte ein halbes Jahr.", None),
    ("About 50% left.", "Etwa die Hälfte ging.", None),
    ("It is 2 inch wide.", "Es ist 2 inch breit.", None),
    ("The store is open 24/7.", "Der Laden ist rund um die Uhr geöffnet.", None),
    ("The dose is .5 mg a day.", "Die Dosis ist 0,5 mg am Tag.", None),
    ("The dose is .5 mg a day.", "Die Dosis ist 5 mg am Tag.", "Die Dosis ist 0,5 mg am Tag."),
    ("It costs $80.", "Es kostet 80.", DOUBT),
    ("It costs $80.", "Es kostet 80 Euro.", "Es kostet 80 $."),
    ("It costs $80.", "Es kostet 80 US-Dollar.", None),
    ("It costs 80 pounds.", "Es kostet 80€.", "Es kostet 80 Pfund."),
    ("It costs £3bn.", "Es kostet 3 Mrd. Pfund.", None),
    ("It costs $3 billion.", "Es kostet 3 Billionen Dollar.", "Es kostet 3 Milliarden Dollar."),
    ("It costs $3 billion.", "Es kostet 3 Dollar.", DOUBT),
    ("It is 1,500 million.", "Es sind 1,5 Milliarden.", None),
    ("It has 1.7m people.", "Es hat 1,7 Millionen Einwohner.", None),
    ("From 2 million to 3 million.", "Von 2 bis 3 Millionen.", None),
    ("The loss was (5.2) million.", "Der Verlust betrug 5,2 Mio. Euro.", None),
    ("The result is -7.", "Das Ergebnis ist 7.", "Das Ergebnis ist -7."),
    ("The result is -7.", "Das Ergebnis ist minus 7.", None),
    ("The result is 7.", "Das Ergebnis ist -7.", "Das Ergebnis ist 7."),
    ("It is 7 below zero.", "Es hat -7 Grad.", None),
    ("It weighs 1.375 kg.", "Es wiegt 1.375 kg.", "Es wiegt 1,375 kg."),
    ("We saw 1,375 birds.", "Wir sahen 1,375 Vögel.", "Wir sahen 1.375 Vögel."),
    ("We saw 12,000 birds.", "Wir sahen 12 000 Vögel.", None),
    ("It rose 3.5 points.", "Es stieg um 35 Punkte.", "Es stieg um 3,5 Punkte."),
    ("Get Python 3.11 now.", "Hol Python 3,11 jetzt.", "Hol Python 3.11 jetzt."),
    ("Get iOS 16.4 now.", "Hol iOS 16,4 jetzt.", "Hol iOS 16.4 jetzt."),
    ("In Spain 1.125 children are born.", "In Spanien kommen 1,125 Kinder zur Welt.", None),
    ("He was born in 1977.", "Er wurde 197 geboren.", "Er wurde 1977 geboren."),
    ("He was born in 1977.", "Er wurde 1978 geboren.", DOUBT),
    ("He was born in 1977.", "Er wurde geboren.", DOUBT),
    ("They won 1-0 in 384 days.", "Die deutsche Regierung gewann.", DOUBT),
    (f"It is {'1' * 40}2.", f"Es ist {'1' * 40}3.", DOUBT),
    ("In the 1990s, and in 2013-14.", "In den 90ern, und 2013 bis 2014.", None),
    ("I have 2 dogs.", "Ich habe zwei Hunde.", None),
    ("It was the 3rd day.", "Es war der dritte Tag.", None),
    ("It is at 9 p.m.", "Es ist um 9 Uhr.", "Es ist um 21:00 Uhr."),
    ("It is at 9 p.m.", "Es ist um neun Uhr.", "Es ist um 21:00 Uhr."),
    ("It is at 9 p.m.", "Es ist um 9 Uhr morgens.", DOUBT),
    ("It is at 9 p.m.", "Es ist um 9 Uhr abends.", None),
    ("It is at 9am.", "Es ist um 21 Uhr.", "Es ist um 9:00 Uhr."),
    ("It is at 11:30 p.m.", "Es ist um 23.30 Uhr.", None),
    ("Open 9 to 11 p.m.", "Offen von 21 bis 23 Uhr.", None),
    ("Open 9 to 11 p.m.", "Offen von 9 bis 11 Uhr.", DOUBT),
    ("Open 11 to 2 p.m.", "Offen von 11 bis 14 Uhr.", None),
    ("Closed from May 3 until 4 p.m. on May 5.", "Zu vom 3. Mai bis 16 Uhr am 5. Mai.", None),
    ("Closed from May 3 until 4 p.m. on May 5.", "Zu vom 3. Mai bis 5. Mai.", DOUBT),
    ("Oil is dear.", "\ufffdl ist teuer.", "Öl ist teuer."),
    ("Oil is dear.", "l ist teuer.", "Öl ist teuer."),
    ("Ask in Austria.", "Frag in sterreich.", "Frag in Österreich."),
    ("Cut the branches.", "Schneide die ste.", "Schneide die Äste."),
    ("Ask the doctors.", "Frag die rzte.", "Frag die Ärzte."),
    ("It's fun, flirty, and fabulous!", "Es ist Spaß, l und fabelhaft!", None),
    ("Ask the citizens.", "Frag die rger.", None),
    ("It holds 2 l of oil.", "Es fasst 2 l.", None),
    ("It costs that.", "Dem kostet es das.", None),
    ("Is it so?", "Ist es s\ufffdo?", "Ist es s\ufffdo?"),
    ("Delete file(s)", "Datei(en löschen", "Datei(en) löschen"),
    ("We (and Ann) left, at last.", "Wir (und Ann, endlich.", "Wir (und Ann), endlich."),
    ("We left (late, tired).", "Wir gingen (spät, müde.", "Wir gingen (spät, müde)."),
    ("We (late, tired) left.", "Wir (spät, müde gingen.", None),
    ("We left.", "Wir (gingen.", None),
    ('He said "go".', "Er sagte „geh.", "Er sagte „geh“."),
    ('"Go," he said.', 'Geh", sagte er.', '"Geh", sagte er.'),
    ('I"m not crazy about it.', "Ich bin nicht verrückt danach.", None),
    ('Finally a "swing top" that fits!', 'Endlich ein "Swing Top, das passt!', None),
    ('Cut it 5" by 7".', 'Schneide 5" mal 7 ab.', None),
    ("It is very good.", "Es ist sehr gut, sehr gut, sehr gut, sehr gut, sehr gut.", DOUBT),
    ("Go on, go on, go on, go on now.", "Los doch, los doch, los doch, los doch, los.", None),
]


@pytest.mark.parametrize(("source", "written", "wanted"), CASES)
def test_a_wrong_rendering_is_replaced_or_doubted_and_a_right_one_left(source, written, wanted):
    known = {None: (written, []), DOUBT: (written, [DOUBT])}
    assert flagged(written, source, target="de") == known.get(wanted, (wanted, ["repaired"]))


def test_french_letters():
    letters = Letters("en", "fr", Alphabet(Speller()))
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
def test_every_value_comes_out_or_the_line_is_doubtful(seed):
    rng = random.Random(seed)
    scales = [("", 1, [""]), (" billion", 10**9, [" Milliarden", " Billionen", ""])]
    mended = 0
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
        output, flags = flagged(faithful(written), source, target="de")
        assert DOUBT in flags or german_values(output) == sorted(values), (source, written, output)
        assert len(german_values(output)) == len(german_values(written)), (source, written, output)
        assert len(output.split()) == len(written.split()), (source, written, output)
        mended += flags == ["repaired"]
    assert mended > 15


@pytest.mark.parametrize("item", ["{}", "{} apples"])
def test_a_long_list_keeps_its_numbers_in_place(item):
    numbers = [str(n * 7 % 3001) for n in range(3000)]
    line = "We have " + ", ".join(map(item.format, numbers))
    (output,) = through(faithful, [line], target="de")
    assert re.findall(r"\d+", output) == numbers


def test_what_is_not_translated_is_noted():
    lines = ["Der Rat war also fast fertig.", "Delete", "The shop is closed."]
    written = {"Delete": "lete", lines[2]: ""}
    assert with_notes(written.__getitem__, lines, target="de") == (
        lines,
        {0: [COPIED], 1: [NOTHING, DOUBTFUL], 2: [NOTHING, DOUBTFUL]},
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
    assert shown(lines[0], target="de") == [] and shown(lines[1], target="de") == lines[1:]


@pytest.mark.parametrize(
    ("source", "written", "copied"),
    [
        ("Add to shopping cart", "Add to shopping cart", True),
        (
            "Invalid request: missing %(name)s parameter",
            "Invalid request: missing X1 parameter",
            True,
        ),
        ("I ordered up and got a small.", "The hotel is clean and the staff were helpful.", True),
        ("Tap Repair.", "Tap Repair.", True),
        ("Tap Repair.", "Repair.", True),
        ("Add to Cart", "Add to Cart", True),
        ("Track Page Views With Ease", "Track Page Views With Ease", True),
        ("Barack Obama", "Barack Obama", False),
        ("He is in Berlin in May.", "Er ist in Berlin in Mai.", False),
        ("He saw Lord of the Rings.", "Er hat mit uns den Lord of the Rings gesehen.", False),
    ],
)
def test_a_translation_in_the_sources_language_is_flagged(source, written, copied):
    assert flagged(written, source, target="de")[1] == ["copied", DOUBT] * copied
    assert (
        flagged(written, source)[1] == flagged(written, source, target="de", protect=False)[1] == []
    )


def test_a_lost_span_is_put_back_and_flagged():
    assert flagged("Frag gleich.", "Ask a@b.de now.") == (
        "Frag a@b.de gleich.",
        ["repaired", DOUBT],
    )


@pytest.mark.parametrize(
    ("source", "written", "doubtful"),
    [
        ("To see it, run frob list -a all, or frob -x here.", "Nimm frob X1 hier.", True),
        ("Run it with -x and stop.", "Starte es mit X1.", False),
        ("She is naïve.", "Sie ist X1.", True),
        ("She lives in Kraśnik.", "Sie lebt in X1.", False),
    ],
)
def test_a_protected_word_that_may_be_prose_is_flagged(source, written, doubtful):
    assert flagged(written, source, target="de")[1] == [DOUBT] * doubtful
