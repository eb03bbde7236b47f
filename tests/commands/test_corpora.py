"""Text in any script, and corpora with something wrong."""

import random
import re
import shutil
import unicodedata
from dataclasses import replace

import pytest
import torch
import toy
from sentencepiece import SentencePieceTrainer

from glat_fast import GLAT, Translator
from glat_fast.store import folder, tokenised
from glat_fast.text.alignment import first_slip
from glat_fast.text.parallel import Files
from glat_fast.text.tokenizer import Tokenizer
from glat_fast.training.checkpoint import Checkpoint

AS_WRITTEN = [
    "10⁶ Liter auf 5 m², ½ davon ™",
    "你好，世界！（ＡＴＭ）\u3000１２",
    "ฉันดื่มน้ำ\u200bทุกวัน",
    "من می\u200cخواهم بروم",
    "Bonjour\u00a0! Ça coûte 1\u202f000\u00a0€…",
    "\u095bरूर ﬁ ｶﾀｶﾅ",
]
POLISH = ["Mały żółw mieszka w ogrodzie i je sałatę.", "Dzieci chodzą rano do szkoły."]
ENGLISH = ["A small turtle lives in the garden and eats lettuce.", "Children walk to school early."]


@pytest.fixture
def train(tmp_path):
    def flags(sources, targets):
        files = toy.write(tmp_path / "src", sources), toy.write(tmp_path / "tgt", targets)
        return "train", "--src", files[0], "--tgt", files[1], "--out", tmp_path / "out", "--steps=0"

    return flags


def test_a_new_tokenizer_gives_its_targets_back(glat, train, tmp_path):
    assert "the tokenizer" not in glat(*train(AS_WRITTEN, AS_WRITTEN), "--arch=at").err
    tokenizer = GLAT.load(tmp_path / "out").tokenizer
    assert tokenizer.decode(tokenizer.encode_targets(AS_WRITTEN)) == AS_WRITTEN


def test_a_form_that_a_tokenizer_has_not_seen_is_read_as_the_plain_one():
    tokenizer = Tokenizer.train(["fünf 5 fi A"], 50)
    odd = unicodedata.normalize("NFD", "fünf") + "\u00a0５\tﬁ\u00ad Ａ"
    assert tokenizer.encode([odd]) == tokenizer.encode(["fünf 5 fi A"])


def test_lost_characters_are_named_and_counted(glat, train, tmp_path):
    english, german = toy.pairs(10)
    with (old := tmp_path / "pieces.model").open("wb") as file:  # with NFKC, as T5's has
        options = {"model_type": "char", "model_writer": file, "minloglevel": 2}
        SentencePieceTrainer.train(sentence_iterator=iter(english + german), **options)
    few = train([*english, "one"], [*german, "żół żół"])
    report = glat(*few, "--tokenizer", old).err
    assert "cannot spell ż (2) ó (2) ł (2), in 1 of 11 targets" in report
    shutil.rmtree(tmp_path / "out")
    most = train(english, ["zwei ż"] * 6 + german[6:])
    assert "ż (6), in 6 of 10 targets" in glat(*most, "--tokenizer", old, status=1).err
    assert not (tmp_path / "out").exists()
    wide = train(english, [line.replace("e", "ｅ") for line in german])
    assert "rewrites ｅ" in glat(*wide, "--tokenizer", old).err


def test_the_languages_are_recorded(glat, train, tmp_path):
    def languages():
        config = GLAT.load(tmp_path / "out").config
        return config.language, config.target_language

    assert "--language" in glat.refused(*train(ENGLISH, POLISH), "--language=English")
    glat(*train(ENGLISH * 9, POLISH * 9), "--language=en-GB")
    assert languages() == ("en-GB", "pl")
    glat("train", "--out", tmp_path / "out", "--resume", "--target-language=cs")
    assert languages() == ("en-GB", "cs")


def test_a_recorded_language_wins_over_the_task_that_fine_tuning_kept():
    model = folder.read(folder.BUNDLED, with_teacher=False)
    tuned = replace(model, config=replace(model.config, target_language="fr"))
    translator = Translator.of(tuned, torch.device("cpu"), "fp32")
    french = "Le train est en retard parce que nous avons eu beaucoup de neige ce matin."
    assert translator.results([french]) == [(french, ["copied"])]


@pytest.mark.parametrize("swapped", [False, True])
def test_a_blank_last_line_does_not_make_up_for_a_missing_one(glat, train, model, swapped):
    flags = train(*[["one", "two", "three"], ["un", "trois", ""]][:: -1 if swapped else 1])
    assert "not counting blank ones" in glat.refused(*flags)
    evaluate = "evaluate", "--model", model, "--src", flags[2], "--ref", flags[4]
    assert "not counting blank ones" in glat.refused(*evaluate)


def lengths(count, seed):
    rng = random.Random(seed)
    sources = [rng.randint(10, 200) for _ in range(count)]
    return sources, [round(n * rng.uniform(0.9, 1.4)) for n in sources]


@pytest.mark.parametrize("seed", range(5))
def test_a_slip_is_found_and_only_a_slip(seed):
    sources, targets = lengths(600, seed)
    assert first_slip(sources, targets) is None
    for side in (0, 1):
        pairs = sorted(zip(sources, targets, strict=True), key=lambda pair: pair[side])
        assert first_slip(*zip(*pairs, strict=True)) is None
    line, shift = first_slip(sources, [*targets[:200], 50, 60, *targets[200:280], *targets[282:]])
    assert abs(line - 201) < 6 and shift == 2


def test_a_corpus_that_slips_is_told_where(glat, train):
    sources, targets = (["ab " * (n // 6) for n in side] for side in lengths(300, 0))
    del targets[150]
    for text, status in ((targets, 1), ([*targets, "ab"], 0)):
        report = glat(*train(sources, text), status=status).err
        assert abs(int(re.search(r"slip near line (\d+).* 1 further up", report)[1]) - 151) < 6


def test_convert_takes_the_first_column(glat, both, tmp_path):
    english, german = toy.pairs(30)
    pairs = toy.write(tmp_path / "pairs", map("\t".join, zip(english, german[::-1], strict=True)))
    flags = "--src", pairs, "--valid-src", pairs, "--steps=0", "--out", tmp_path / "out"
    glat("convert", "--from", both, *flags)
    work = tmp_path / "out/resume"
    assert (work / "text-1.source").read_text("utf-8").splitlines() == english
    assert [x.read_text("utf-8").splitlines() for x in work.glob("teacher-*")] == [german]
    commas = "--src", toy.write(tmp_path / "a.tsv", ["one,eins"]), "--out", tmp_path / "no"
    assert "2 columns, and it has 1" in glat.refused("convert", "--from", both, *commas)


def test_pairs_give_the_side_that_is_wanted(glat, model, tmp_path):
    english, german = toy.pairs(30)
    lines = [*map("\t".join, zip(english, german, strict=True))]
    pairs, distilled = (toy.write(tmp_path / name, lines) for name in ("a.tsv", "distilled.de"))
    quoted = toy.write(tmp_path / "b.tsv", ['"' + x.replace("\t", '"\t"') + '"' for x in lines])
    for source, target in ((pairs, distilled), (quoted, pairs), (pairs, quoted)):
        assert Files(source, target).read("utf-8") == (english, german)
    plain = toy.write(tmp_path / "plain", german)
    for output, reference in ((pairs, plain), (plain, pairs)):
        assert "chrF   100" in glat("evaluate", "--hypotheses", output, "--ref", reference).out
    out = shutil.copytree(model, tmp_path / "out")
    glat("lm", "--model", out, "--text", pairs, "--valid-src", pairs)
    words = {*(out / "words.txt").read_text("utf-8").split()}
    assert words >= {*german[0].split()} and not words & {*toy.ENGLISH}


def test_convert_gives_its_languages_to_the_teacher(glat, both, data, tmp_path):
    flags = "--src", data.valid_src, "--steps=0", "--target-language=de-CH", "--out", tmp_path
    glat("convert", "--from", both, *flags)
    assert folder.read_config(tmp_path).teacher.target_language == "de-CH"


def test_the_loss_breaks_a_tie_and_blank_references_are_refused(glat, data, tmp_path):
    valid = toy.write(tmp_path / "valid", map("\t".join, zip(toy.ENGLISH, toy.GERMAN, strict=True)))
    run = *data.train, "--valid-src", valid, "--patience=2", "--validate-every=3", "--steps=30"
    assert "stopped early" not in glat(*run, "--out", tmp_path / "out").err
    at = Checkpoint.load(tmp_path / "out").position
    assert at.scores.bleu == 0 and at.step == 30 and at.best_step > 20
    for lines, cause in ((["one\t", "two\t"], "only blank"), (["a\tb", "c\t"], "2 is blank")):
        toy.write(valid, lines)
        assert cause in glat.refused(*run, "--out", tmp_path / "no")


def test_a_length_that_cannot_be_predicted_is_infeasible(glat, train, tmp_path, monkeypatch):
    english, german = toy.pairs(20)
    run = *train([*english, "one"], [*german, "eins " * 128]), "--arch=glat"
    assert "20 of 21 pairs; skipped 0 empty, 0 too long, 1 infeasible" in glat(*run).err
    shutil.rmtree(tmp_path / "out")
    with monkeypatch.context() as earlier:  # a run that an earlier release began still goes on
        earlier.setattr(tokenised, "fault", lambda *_: None)
        glat(*run)
    (tmp_path / "out/resume/ids.int32").unlink()
    assert "21 of 21 pairs" in glat(*run, "--resume").err


def test_very_long_lines_are_named_as_the_cause(glat, train):
    english, german = ([" ".join(side)] * 3 for side in toy.pairs(330))
    assert len(english[0]) > 5000
    last = glat(*train(english, german), status=1).err.splitlines()[-1]
    assert "3 too long" in last and "one sentence on each line" in last
