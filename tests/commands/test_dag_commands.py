import json

import pytest
import toy

from glat_fast import GLAT, Translator

ENGLISH, GERMAN = toy.pairs(100, seed=2)
QUICK = "--precision=fp32", "--threads=1", "--batch-tokens=512"


def correct(folder, precision):
    output = Translator.load(folder, "cpu", precision).translate(ENGLISH)
    return sum(a == b for a, b in zip(output, GERMAN, strict=True))


@pytest.mark.parametrize("command", ["train", "convert"])
def test_a_dag_learns_to_translate(glat, data, models, tmp_path, command):
    out, small = tmp_path / "dag", ("--width=32", "--encoder-layers=1", "--decoder-layers=1")
    start = (*small, "--lr=0.01") if command == "train" else ("--from", models["at"], "--lr=0.05")
    text = "--src", data.src, "--tgt", data.tgt
    glat(command, "--arch", "dag", *start, *text, "--out", out, "--steps", 400, *QUICK)
    assert GLAT.load(out).config.arch == "dag"
    assert min(correct(out, precision) for precision in ("fp32", "int8")) >= 85

    (tmp_path / "in").write_text(ENGLISH[0] + "\n")
    run = "translate", "--model", out, "--input", tmp_path / "in"
    (best,) = json.loads(glat(*run, "--scores").out)["hypotheses"]
    assert best["text"] == GERMAN[0] and -2 < best["score"] <= 0
    glat("lm", "--model", out, "--text", data.tgt, *data.valid)
    first, *others = json.loads(glat(*run, "--n-best", 3).out)["hypotheses"]
    assert first == {"text": GERMAN[0], "score": pytest.approx(best["score"], abs=1e-3)}
    assert others and all(other["score"] < first["score"] for other in others)
    beam = Translator.load(out).translate(ENGLISH, beam=8)
    assert sum(map(str.__eq__, beam, GERMAN)) >= 85
