"""Splitting, spacing and protection in scripts other than Latin."""

import pytest
from fakes import WideSpeller, flagged, shown, through

WIDE = {"speller": WideSpeller()}


@pytest.mark.parametrize(
    ("language", "line", "wanted"),
    [
        ("zh", "车站在哪里？", None),
        ("th", "ฉันดื่มน้ำ", None),
        ("ja", "ＡＴＭはどこですか。", None),
        ("ja", "ATMはどこですか。", None),
        ("fa", "من می\u200cروم", None),
        ("zh", "王鑫先生在车站。", "王X1先生在车站。"),
        ("en", "It is 10⁶ m² wide.", "It is X1 wide."),
    ],
)
def test_only_what_the_tokenizer_loses_is_protected(language, line, wanted):
    assert shown(line, language=language, **WIDE) == [wanted or line]
    assert through(lambda text: text, [line], language=language, **WIDE) == [line]


def test_a_protected_character_takes_the_targets_spacing_and_a_flag():
    options = {"language": "zh", "target": "en", **WIDE}
    assert flagged("Mr. WangX1 is here.", "王鑫先生在。", **options) == (
        "Mr. Wang 鑫 is here.",
        ["doubtful"],
    )
    options = {"target": "zh", **WIDE}
    assert flagged("请写信给X1好吗。", "Write to a@b.de now.", **options) == (
        "请写信给a@b.de好吗。",
        [],
    )


def test_a_word_of_the_source_language_that_is_left_untranslated_is_flagged():
    options = {"language": "de", "target": "en", **WIDE}
    assert flagged("I shortened the X1.", "Ich habe die Ärmel gekürzt.", **options) == (
        "I shortened the Ärmel.",
        ["doubtful"],
    )


@pytest.mark.parametrize(
    ("language", "line", "wanted"),
    [
        ("zh", "他去投资。2017 年他出现了。", ["他去投资。", "2017 年他出现了。"]),
        ("th", "ครูเกิดในปี พ.ศ. 2533", ["ครูเกิดในปี พ.ศ. 2533"]),
        ("hi", "यह घर है | वह लाल है|", ["यह घर है |", "वह लाल है|"]),
        ("hi", "| यह घर | वह लाल |", ["यह घर", "वह लाल"]),
    ],
)
def test_where_sentences_end(language, line, wanted):
    assert shown(line, language=language, **WIDE) == wanted


def test_latin_capitals_in_a_script_without_case_are_not_shouting():
    written = "Where is the ATM?"
    assert flagged(written, "ATMはどこですか。", language="ja", target="en", **WIDE) == (
        written,
        [],
    )


@pytest.mark.parametrize("protect", [True, False])
def test_sentences_are_spaced_as_their_target_language_does(protect):
    pairs = {"おはようございます。": "Good morning.", "電車が遅れています。": "The train is late."}
    japanese, english = "".join(pairs), " ".join(pairs.values())
    options = {"protect": protect, **WIDE}
    assert through(pairs.get, [japanese], language="ja", target="en", **options) == [english]
    back = {b: a for a, b in pairs.items()}
    assert through(back.get, [english], target="ja", **options) == [japanese]
