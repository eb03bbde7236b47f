import json
import unicodedata

import pytest
import toy
from sacrebleu.metrics import BLEU, CHRF

ENGLISH, GERMAN = toy.pairs(40, seed=3)
OTHER = [" ".join(reversed(line.split())) for line in GERMAN]


@pytest.fixture
def evaluate(model, tmp_path):
    return "evaluate", "--model", model, "--json", "--src", toy.write(tmp_path / "src", ENGLISH)


def test_several_references_and_the_translations(glat, evaluate, tmp_path):
    some = [line if number % 2 else "" for number, line in enumerate(GERMAN)]
    refs = "--ref", toy.write(tmp_path / "a", OTHER), "--ref", toy.write(tmp_path / "b", some)
    report = json.loads(glat(*evaluate, *refs, "--output", tmp_path / "out").out)
    output = (tmp_path / "out").read_text("utf-8").splitlines()
    assert sum(a == b for a, b in zip(output, GERMAN, strict=True)) >= 36
    for name, metric in (("bleu", BLEU()), ("chrf", CHRF())):
        score = metric.corpus_score(output, [OTHER, [line or None for line in some]]).score
        assert report[name] == round(score, 2) > metric.corpus_score(output, [OTHER]).score
    assert {path.name for path in tmp_path.iterdir()} == {"src", "a", "b", "out"}


def test_one_file_with_tabs(glat, evaluate, tmp_path):
    both = toy.write(tmp_path / "both", map("\t".join, zip(ENGLISH, OTHER, strict=True)))
    apart = json.loads(glat(*evaluate, "--ref", toy.write(tmp_path / "ref", OTHER)).out)
    assert json.loads(glat(*evaluate, "--src", both).out)["chrf"] == apart["chrf"]


def test_accents_may_be_decomposed(glat, evaluate, tmp_path):
    ref = toy.write(tmp_path / "ref", [unicodedata.normalize("NFD", line) for line in GERMAN])
    assert json.loads(glat(*evaluate, "--ref", ref).out)["bleu"] > 90


def test_mistakes(glat, evaluate, tmp_path):
    ref = "--ref", toy.write(tmp_path / "ref", GERMAN)
    short = toy.write(tmp_path / "short", GERMAN[1:])
    assert "short has 39" in glat.refused(*evaluate, *ref, "--ref", short)
    assert "overwrite" in glat.refused(*evaluate, *ref, "--output", tmp_path / "ref")
    assert "Without --ref" in glat.refused(*evaluate)
    assert (tmp_path / "ref").read_text("utf-8").splitlines() == GERMAN


@pytest.mark.parametrize(
    ("text", "name"), [("我们明天去车站。", "zh"), ("わたしは駅へ行きます。", "char")]
)
def test_bleu_is_tokenised_for_the_script(glat, evaluate, tmp_path, text, name):
    ref = "--ref", toy.write(tmp_path / "ref", [text] * len(ENGLISH))
    assert f"tok:{name}|" in json.loads(glat(*evaluate, *ref).out)["bleu_signature"]
    assert "tok:intl|" in glat(*evaluate, *ref, "--tokenize", "intl").out
    assert "--tokenize must be" in glat.refused(*evaluate, *ref, "--tokenize", "13b")
