"""What `train` can be told: its settings as flags or a file, and its text in every form."""

import csv
import json
import re
import sys
import tomllib
from collections import Counter
from dataclasses import fields

import numpy as np
import pytest
import toy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from glat_fast import GLAT
from glat_fast.model.packing import padded
from glat_fast.text.parallel import Files
from glat_fast.training.checkpoint import Checkpoint
from glat_fast.training.corpus import Corpus
from glat_fast.training.run import Run

QUICK = "--steps=3", "--device=cpu", "--precision=fp32"


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def rows(folder):
    with (folder / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def tabbed(path, sources, targets):
    return toy.write(path, map("\t".join, zip(sources, targets, strict=True)))


def test_every_setting_has_a_flag(glat):
    derived = {"command", "relative_rates", "compact", "teacher", "teacher_checksum"}
    derived |= {"keep", "imitate_until", "origin"}  # of `prune`
    flags = set(re.findall(r"--([\w-]+)", glat("train", "--help").out))
    assert {field.name.replace("_", "-") for field in fields(Run)} - flags == {
        name.replace("_", "-") for name in derived
    }


def test_shape_and_schedule(glat, data, tmp_path):
    shape = "--width=48", "--heads=3", "--max-positions=64", "--encoder-layers=2"
    schedule = "--steps=8", "--warmup=4", "--lr=0.01", "--schedule=inverse-sqrt"
    glat(*data.train, *shape, *schedule, "--validate-every=2", "--out", tmp_path)
    config = GLAT.load(tmp_path).config
    assert (config.width, config.feed_forward, config.heads) == (48, 96, 3)
    assert (config.max_positions, config.encoder_layers) == (64, 2)
    rates = [float(row["learning_rate"]) for row in rows(tmp_path)]
    assert rates == pytest.approx([0.005, 0.01, 0.01 / 1.5**0.5, 0.01 / 2**0.5], rel=1e-4)
    assert "multiple of heads" in glat.refused(*data.train, "--heads=5", "--out", tmp_path / "no")


def test_the_optimisers_flags_change_the_run(glat, data, tmp_path):
    for name, flags in enumerate(((), ("--weight-decay=0.5",), ("--clip-norm=1e-9",))):
        glat(*data.train, *QUICK, *flags, "--out", tmp_path / str(name))
    assert len({weights(folder) for folder in tmp_path.iterdir()}) == 3


@pytest.mark.parametrize(
    "flags",
    [
        ("--arch=glat", "--width=16", "--glance-ratio=0.9:0.1", "--warmup=2", "--seed=5"),
        ("--arch=at", "--schedule=linear", "--weight=0.5"),
        ("--upsampling=1.5", "--shortlist=20", "--no-share-dropout"),
    ],
)
def test_a_runs_own_file_repeats_it(glat, data, tmp_path, monkeypatch, flags):
    monkeypatch.chdir(data.src.parent)
    text = "--src=src", "--tgt=tgt", "--valid-src=valid_src", "--valid-tgt=valid_tgt"
    glat("train", *text, "--vocab-size=90", *QUICK, *flags, "--out", tmp_path / "a")
    monkeypatch.chdir(tmp_path)
    glat("train", "--config=a/train.toml", "--out=b")
    assert weights(tmp_path / "a") == weights(tmp_path / "b")
    assert (tmp_path / "a/train.toml").read_text() == (tmp_path / "b/train.toml").read_text()
    assert "warning" not in glat("train", "--config=a/train.toml", "--out=b", "--resume").err


def test_a_run_from_a_model_is_repeated_too(glat, data, model, tmp_path):
    text = "--src", data.src, "--tgt", data.tgt
    glat("train", "--init", model, *text, *QUICK, "--shortlist=20", "--out", tmp_path / "a")
    glat("train", "--config", tmp_path / "a/train.toml", "--out", tmp_path / "b")
    assert weights(tmp_path / "a") == weights(tmp_path / "b")


def test_flags_win_over_the_file(glat, data, tmp_path):
    tabbed(tmp_path / "pairs.tsv", *toy.pairs(50))
    lines = 'src = "pairs.tsv"', "minutes = 5", "lr = 1", "vocab_size = 60", "glance-ratio = 0.2"
    path = tmp_path / "run.toml"
    path.write_bytes("\r\n".join([*lines, 'out = "there"']).encode("utf-8-sig"))
    glat("train", "--config", path, "--steps=1", "--lr=0.002", "--arch=nat")
    kept = tomllib.loads((tmp_path / "there/train.toml").read_text())
    assert (kept["steps"], kept["lr"], kept["vocab-size"], kept["arch"]) == (1, 0.002, 60, "nat")
    assert "minutes" not in kept and "glance-ratio" not in kept


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"wramup = 4", "no setting 'wramup'; the nearest is 'warmup'"),
        (b"batch_token = 4", "the nearest is 'batch_tokens'"),
        (b"steps = 1.5", "valid integer"),
        (b"steps = true", "valid integer"),
        (b"heads = 0", "run.toml: heads: "),
        (b"lr = [1, 2]", "not a single value"),
        (b"[train]\nsteps = 1", "top level"),
        (b"vocab-size = 9\nvocab_size = 9", "twice"),
        (b"arch = glat", "line 1"),
        ("steps = 1".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_is_refused(glat, data, tmp_path, text, cause):
    (path := tmp_path / "run.toml").write_bytes(text)
    line = glat.refused(*data.train, "--config", path, "--out", tmp_path / "out")
    assert "run.toml" in line and cause in line


def test_several_files_and_tabs_make_the_same_run_as_two_files(glat, data, tmp_path):
    english, german = toy.pairs(600)
    halves = "--src", tabbed(tmp_path / "a.tsv", english[:200], german[:200])
    halves += "--src", toy.write(tmp_path / "b.en", english[200:])
    halves += "--tgt", toy.write(tmp_path / "b.de", german[200:])
    valid = "--valid-src", tabbed(tmp_path / "valid", *toy.pairs(40, 1))
    glat(*data.train, *data.valid, *QUICK, "--out", tmp_path / "two")
    report = glat("train", *halves, *valid, "--vocab-size=90", *QUICK, "--out", tmp_path / "more")
    assert "(200 + 400)" in report.err
    assert weights(tmp_path / "two") == weights(tmp_path / "more")
    assert rows(tmp_path / "two")[0]["valid_loss"] == rows(tmp_path / "more")[0]["valid_loss"]


def test_a_weight_is_how_often_an_epoch_has_a_pair(glat, data, tmp_path):
    more = "--src", data.valid_src, "--tgt", data.valid_tgt
    for name, weight in (("even", 1), ("out", 2.5)):
        flags = "--weight", 1 / weight, "--weight", weight, "--out", tmp_path / name
        glat(*data.train, *more, *flags, *QUICK)
    assert weights(tmp_path / "even") != weights(tmp_path / "out")
    run, epochs = Checkpoint.load(tmp_path / "out"), [Counter(), Counter()]
    parts = list(zip(run.position.parts, run.run.weight, strict=True))
    for epoch, _, pairs in Corpus(tmp_path / "out/resume", run.config, parts).stream(99, 1, 0, 0):
        if epoch == 2:
            break
        epochs[epoch].update(pairs.tolist())
    for uses in epochs:
        assert Counter(uses[pair] for pair in range(600)) == {0: 360, 1: 240}
        assert Counter(uses[pair] for pair in range(600, 640)) == {2: 20, 3: 20}
    assert epochs[0] != epochs[1]


def test_tab_separated_files_as_people_save_them(tmp_path):
    lines = "a\tb\t", "", '"Say ""hi""."\t"Hallo."', "c\t", "\t"
    (path := tmp_path / "pairs").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert Files(path, None).read("utf-8") == (["a", 'Say "hi".', "c"], ["b", '"Hallo."', ""])
    toy.write(path, ['"a"\t"b"', '"""c"""\t""'])
    assert Files(path, None).read("utf-8") == (["a", '"c"'], ["b", ""])


@pytest.mark.parametrize(
    ("lines", "cause"),
    [(["a\tb", "c"], "line 2: it has no tab. Without --tgt"), (["1\ta\tb"], "3 columns")],
)
def test_a_bad_row_is_named(glat, tmp_path, lines, cause):
    text = toy.write(tmp_path / "text", lines)
    assert cause in glat.refused("train", "--src", text, "--out", tmp_path / "out")


def test_files_that_do_not_pair_up(glat, data, tmp_path):
    assert "1 --tgt for 2 --src" in glat.refused(*data.train, "--src", data.src, "--out", tmp_path)


def test_a_short_run_shows_progress(glat, data, tmp_path):
    report = glat(*data.train, *data.valid, "--steps=50", "--out", tmp_path).err
    assert re.search(r"step 1 .*loss \d.* [\d,]+ tokens/s  \d:\d\d:\d\d left", report)
    assert len(re.findall("valid BLEU .*valid loss .*valid revealed", report)) == 5


def test_the_valid_loss_is_the_models_and_changes_no_step(glat, data, tmp_path):
    args = *data.train, "--arch=ctc", *QUICK, "--out"
    glat(*args, tmp_path / "with", *data.valid, "--validate-every=1")
    glat(*args, tmp_path / "without")
    a, b = (Checkpoint.load(tmp_path / name).weights() for name in ("with", "without"))
    assert all(np.array_equal(a[name], b[name]) for name in a)
    model = GLAT.load(tmp_path / "without")
    loss = model(*(padded(model.tokenizer.encode(side)) for side in toy.pairs(40, 1))).loss
    assert float(rows(tmp_path / "with")[-1]["valid_loss"]) == pytest.approx(loss.item(), rel=1e-4)


def test_patience_stops_a_run_and_more_goes_on(glat, data, tmp_path, scored):
    scored(10, 5, 20, 20, 15, 0, 12, 0)  # each 0 is an average's
    flags = "--steps=100", "--validate-every=2", "--patience=2", "--out", tmp_path
    report = glat(*data.train, *data.valid, *flags).err
    assert "stopped early" in report and "step 8, with valid BLEU 20.00" in report
    for flags, step in (((), 10), (("--patience=3",), 12)):
        glat("train", "--out", tmp_path, "--resume", *flags)
        assert Checkpoint.load(tmp_path).position.step == step


def test_tensorboard(glat, data, tmp_path, monkeypatch):
    glat(*data.train, *data.valid, *QUICK, "--tensorboard", "--out", tmp_path)
    glat("train", "--out", tmp_path, "--resume", "--steps=5")
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for tag, column in (("train/loss", "loss"), ("valid/bleu", "valid_bleu")):
        wanted = {int(row["step"]): float(row[column]) for row in rows(tmp_path)}
        assert {x.step: x.value for x in events.Scalars(tag)} == pytest.approx(wanted, rel=1e-4)
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    assert "pip install" in glat.refused(*data.train, "--tensorboard", "--out", tmp_path / "no")


def test_the_bundled_model_is_called_default(glat, data, model, tmp_path, monkeypatch):
    monkeypatch.setattr("glat_fast.store.folder.BUNDLED", model)
    monkeypatch.chdir(tmp_path)
    glat("train", "--init=default", "--src", data.src, "--tgt", data.tgt, "--steps=0", "--out=out")
    assert weights(tmp_path / "out") == weights(model)
    assert tomllib.loads((tmp_path / "out/train.toml").read_text())["init"] == "default"


@pytest.mark.parametrize("beam", [1, 8])
def test_a_language_model_is_carried_over_and_tuned_again(
    glat, data, model, tmp_path, monkeypatch, beam
):
    text = "--src", data.src, "--tgt", data.tgt, *QUICK
    glat("train", "--init", model, *text, "--out", tmp_path / "a")
    glat("lm", "--model", tmp_path / "a", "--text", data.tgt)
    glat("train", "--out", tmp_path / "a", "--resume", "--steps=4")
    glat("train", "--init", tmp_path / "a", *text, "--out", tmp_path / "b")
    assert len({path.read_bytes() for path in tmp_path.glob("[ab]/lm.safetensors")}) == 1
    monkeypatch.setattr(
        "glat_fast.training.lm.tuned",
        lambda parts, start, *_: type(start)(start.lm, 0.25, 1.0, beam),
    )
    glat("train", "--init", tmp_path / "b", *text, *data.valid, "--out", tmp_path / "c")
    (tmp_path / "c/config.json").unlink()
    glat("train", "--out", tmp_path / "c", "--resume")
    kept = json.loads((tmp_path / "c/config.json").read_text())["ranking"]
    tuned = {"lm_weight": 0.25, "token_bonus": 1, "beam": 8, "unknown_penalty": 0, "word_bonus": 0}
    assert kept == (tuned if beam > 1 else {})
    assert (tmp_path / "c/lm.safetensors").exists() == (beam > 1)
