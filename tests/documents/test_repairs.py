"""Repairs do no harm: a right translation stays as it is, in any language."""

import random
import re

import pytest

from glat_fast.text import brackets, repairs

# Two languages, a source, and a right translation that does not write its numbers alike.
RIGHT = [
    ("en", "zh", "It has 3 million people.", "那里有300万人。"),
    ("en", "zh", "It has 3 million people.", "那里有 3 百万人。"),
    ("zh", "en", "那里有5万人。", "It has 50,000 people."),
    ("ja", "en", "9月16日に始まります。", "It begins on September 16."),
    ("en", "ja", "It ends at 9:30 p.m.", "午後9時30分に終わります。"),
    ("en", "hi", "It has 500,000 people.", "वहाँ 5 लाख लोग हैं।"),
    ("en", "th", "It opened in 1990.", "เปิดเมื่อ พ.ศ. 2533"),
    ("th", "en", "เปิดเมื่อ พ.ศ. 2533", "It opened in 1990."),
    ("en", "ar", "She is 25 years old.", "عمرها ٢٥ سنة."),
    ("en", "fa", "It weighs 2.5 kg.", "وزن آن ۲٫۵ کیلوگرم است."),
    ("en", "de", "Order by 12.00 at the latest.", "Bestellen Sie bis 12.00 Uhr."),
    ("en", "de", "It was built in the 1800s.", "Es stammt aus dem 19. Jahrhundert."),
    ("de", "en", "Laut Meier 110.000 Leute.", "According to Meier, 110,000 people."),
    ("de", "en", "Es beginnt um 21 Uhr.", "It begins at 9 p.m."),
    ("de", "en", "Am 9 am Morgen.", "On the 9th, in the morning."),
    ("de", "en", "Es dauert 14 Tage.", "It takes two weeks."),
    ("en", "fr", "It left at 1200 GMT.", "Il est parti à 12 h 00 GMT."),
    ("en", "fr", "It began at 8:30 p.m. (15.00 UTC).", "Il a commencé à 20 h 30 (15 h 00 UTC)."),
    ("fr", "en", "Il coûte 2 millions d’euros.", "It costs €2 million."),
    ("fr", "en", "Il pèse 1,000 kg.", "It weighs 1,000 kg."),
    ("en", "cs", "Her time was 4:41.30.", "Její čas byl 4:41,30."),
    ("en", "ru", "It uses 802.11n at 5.0 GHz.", "Он использует 802.11n на 5.0 ГГц."),
    ("en", "es", "It costs $3 billion.", "Cuesta 3 mil millones de dólares."),
    ("es", "en", "Cuesta 3 mil millones.", "It costs 3 billion."),
    ("pt", "en", "Custa 3 mil milhões.", "It costs 3 billion."),
    ("en", "fr", "It costs 3 trillion.", "Il coûte 3 mille milliards."),
    ("vi", "en", "Giá 3 nghìn tỷ.", "It costs 3 trillion."),
    ("en", "es", "It is at 8 pm.", "Es a las 8:00 de la noche."),
    ("en", "es-MX", "We saw 1,375 birds.", "Vimos 1,375 aves."),
    ("en", "de-AT", "It weighs 1,375 kg.", "Es wiegt 1.375 kg."),
    ("en", None, "It weighs 1.375 kg.", "Es wiegt 1,375 kg."),
]


@pytest.mark.parametrize(("theirs", "ours", "source", "right"), RIGHT)
def test_a_right_translation_is_neither_changed_nor_doubted(theirs, ours, source, right):
    assert repairs.mended(source, right, theirs, ours) == (right, 0)


@pytest.mark.parametrize(
    ("theirs", "ours", "source", "written", "wanted"),
    [
        ("de", "en", "Es sind 3 Milliarden.", "It is 3 million.", ("It is 3 billion.", 0)),
        ("de", "en", "Es wiegt 1,375 kg.", "It weighs 1,375 kg.", ("It weighs 1.375 kg.", 0)),
        ("en", "fr", "It is 9 miles.", "C’est 9 kilomètres.", ("C’est 9 miles.", 0)),
        ("en", "es", "It is 3 billion.", "Son 3 billones.", ("Son 3 mil millones.", 0)),
        ("en", "de", "It fell 5 points.", "Es hat -5 Punkte.", ("Es hat -5 Punkte.", 1)),
        ("cs", "en", "O 1: 09,02 minut.", "By 1:09.02 minutes.", ("By 1:09.02 minutes.", 1)),
        ("en", "zh", "It has 40 rooms and 7 doors.", "它有很多房间。", ("它有很多房间。", 2)),
    ],
)
def test_other_languages(theirs, ours, source, written, wanted):
    assert repairs.mended(source, written, theirs, ours) == wanted


@pytest.mark.parametrize("ours", ["de", "fr", "zh", None])
def test_no_text_breaks_a_repair_and_none_inserts_a_number_or_loses_a_word(ours):
    rng = random.Random(0)
    parts = [*'0129  .,:-+$%()[]"„“\xa0\ufeff٣😀', "000", " h ", "p.m.", "bn", " feet", " ж ", "ж"]
    parts += " Meter", " million", "nine", "neun", " Uhr"
    for _ in range(2500):
        source, output = ("".join(rng.choices(parts, k=rng.randrange(1, 9))) for _ in range(2))
        mended = brackets.paired(source, repairs.mended(source, output, "en", ours)[0])
        assert mended.count("\ufeff") == output.count("\ufeff"), (source, output)
        assert mended.count(" ж ") == output.count(" ж "), (source, output)
        assert re.search(r"\d|neun", output) or not re.search(r"\d", mended), (source, output)
