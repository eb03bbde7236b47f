"""A run that goes wrong says so, and loses nothing."""

import itertools
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
import toy

from glat_fast import GLAT, Translator
from glat_fast.store.owner import Owner
from glat_fast.training.checkpoint import Checkpoint
from glat_fast.training.learner import Learner

RUN = "--steps=12", "--validate-every=3", "--device=cpu", "--precision=fp32", "--lr=0.02"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def same_state(first, second):
    states = (Checkpoint.load(folder).tensors for folder in (first, second))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def at_step(monkeypatch, step, act):
    steps, sums = itertools.count(1), GLAT.sums

    def acting(self, *args):
        if self.training and next(steps) == step:
            act()
        return sums(self, *args)

    monkeypatch.setattr(GLAT, "sums", acting)


@pytest.fixture
def runs(glat, data, tmp_path, monkeypatch):
    """A whole run, and the same one stopped at step 7. The second has its own copy of the text."""
    glat(*data.train, *data.valid, *RUN, "--out", tmp_path / "whole")
    monkeypatch.chdir(shutil.copytree(data.src.parent, tmp_path / "text"))
    at_step(monkeypatch, 7, lambda: signal.raise_signal(signal.SIGTERM))
    text = "--src=src", "--tgt=tgt", "--valid-src=valid_src", "--valid-tgt=valid_tgt"
    glat("train", *text, "--vocab-size=90", *RUN, "--out", tmp_path / "stopped", status=130)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "whole", tmp_path / "stopped"


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def scramble(path):
    path.write_bytes(b"\xff" * path.stat().st_size)


DAMAGES = pytest.mark.parametrize("damage", [Path.unlink, cut, scramble])


def test_a_second_job_is_refused(glat, data, model, tmp_path, monkeypatch):
    seen = []

    def intrude():
        before = contents(tmp_path)
        for command in (data.train, ("convert", "--from", model, "--src", data.src)):
            seen.append(glat(*command, "--out", tmp_path, "--resume", status=1).err)
        assert contents(tmp_path) == before

    at_step(monkeypatch, 2, intrude)
    glat(*data.train, "--steps=3", "--out", tmp_path)
    assert [f"another job is training in {tmp_path}" in text for text in seen] == [True, True]
    glat("train", "--out", tmp_path, "--resume", "--steps=4")


def test_the_lock_is_taken_before_any_file_is_there(glat, data, tmp_path):
    with Owner(tmp_path / "a/b").locked():
        assert "another job" in glat.refused(*data.train, "--out", tmp_path / "a/b")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("flags", [("--lr=1000", "--steps=199"), ("--lr=1e8", "--steps=12")])
def test_a_rate_that_is_far_too_high_fails(glat, data, tmp_path, flags):
    last = glat(*data.train, *flags, "--out", tmp_path, status=1).err.splitlines()[-1]
    assert "diverged" in last and "--lr" in last


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        ([1.0] * 40 + [None] * 25, "25 steps in a row"),
        ([1.0, None, None] * 4, "8 of 12 steps"),
    ],
)
def test_each_way_to_diverge(glat, data, tmp_path, monkeypatch, results, cause):
    steps = (torch.tensor([1, loss, 0, 0]) if loss else torch.zeros(4) for loss in results)
    monkeypatch.setattr(Learner, "step", lambda *_: next(steps))
    assert cause in glat(*data.train, "--steps", len(results), "--out", tmp_path, status=1).err


def test_resume_needs_no_flag_and_no_text(glat, runs, tmp_path):
    shutil.rmtree(tmp_path / "text")
    assert "warning" not in glat("train", "--out=stopped", "--resume").err
    same_state(*runs)
    assert len({(run / "model.safetensors").read_bytes() for run in runs}) == 1


def test_resume_reports_a_changed_flag(glat, runs):
    flags = "--lr=0.001", "--dropout=0.2", "--steps=12", "--glance-ratio=0.4", "--precision=bf16"
    lines = glat("train", "--out=stopped", "--resume", *flags).err.splitlines()
    assert sorted(line for line in lines if line.startswith("warning")) == [
        "warning: --dropout is now 0.2; the run had 0.1",
        "warning: --glance-ratio is now 0.4:0.4; the run had 0.5:0.3",
        "warning: --lr is now 0.001; the run had 0.02",
        "warning: --precision is now bf16; the run had fp32",
    ]
    assert "the run has 32" in glat.refused("train", "--out=stopped", "--resume", "--width=64")


@DAMAGES
def test_resume_makes_again_what_it_can(glat, runs, tmp_path, damage):
    whole, stopped = runs
    model = "model.safetensors", "config.json", "tokenizer.model"
    work = "ids.int32", "ends.int64", "corpus.json", "valid.json"
    for name in (*model, "metrics.csv", *(f"resume/{name}" for name in work)):
        copy = shutil.copytree(stopped, tmp_path / f"copy-{Path(name).stem}")
        damage(copy / name)
        glat("train", "--out", copy, "--resume")
        same_state(whole, copy)
        assert all((copy / file).read_bytes() == (whole / file).read_bytes() for file in model)


@DAMAGES
def test_a_finished_runs_model_is_written_again(glat, runs, damage):
    whole, _ = runs
    before = contents(whole)
    damage(whole / "model.safetensors")
    assert "model.safetensors" in glat("train", "--out", whole, "--resume").err
    assert contents(whole) == before


@DAMAGES
def test_a_bad_step_file_is_named_and_left_out(glat, runs, damage):
    _, stopped = runs
    for path in (*stopped.glob("resume/step-*"), stopped / "model.safetensors"):
        damage(path)
    report = glat("train", "--out", stopped, "--resume").err
    assert "step-3.safetensors" in report and "as the model of step 7" in report
    assert sorted(step for _, step in Checkpoint.load(stopped).position.best) == [9, 12]


@DAMAGES
def test_what_cannot_be_made_again_is_named(glat, runs, tmp_path, damage):
    shutil.rmtree(tmp_path / "text")
    for name in ("resume/ids.int32", "resume/valid.json", "checkpoint.safetensors"):
        damage(runs[1] / name)
        assert Path(name).name in glat.refused("train", "--out=stopped", "--resume")


@pytest.mark.parametrize("name", ["weight/decoder.norm.gain", "exp_avg/embedding"])
def test_a_checkpoint_with_a_hole_is_refused(glat, runs, name):
    run = Checkpoint.load(runs[1])
    whole = {key: tensor.clone() for key, tensor in run.tensors.items()}
    for tensors in (whole | {name: whole[name] * torch.nan}, whole):
        run.tensors = {k: x for k, x in tensors.items() if tensors is not whole or k != name}
        run.save(Owner(runs[1]))
        assert "checkpoint.safetensors" in glat.refused("train", "--out=stopped", "--resume")


@pytest.mark.parametrize("kept", ["step-*", "ids.int32", "corpus.json"])
def test_a_new_run_does_not_replace_anothers_work(glat, data, runs, tmp_path, kept):
    (work := tmp_path / "out/resume").mkdir(parents=True)
    for path in runs[1].glob(f"resume/{kept}"):
        shutil.copy(path, work)
    before = contents(work.parent)
    assert "already holds resume/" in glat.refused(*data.train, "--out", work.parent)
    assert contents(work.parent) == before


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")]
)
def test_a_lack_of_memory_saves_the_run(glat, data, runs, tmp_path, monkeypatch, error):
    def fail():
        raise error

    at_step(monkeypatch, 6, fail)
    last = glat(*data.train, *data.valid, *RUN, "--out=out", status=1).err.splitlines()[-1]
    assert "out of memory" in last and "--batch-tokens" in last
    assert "from step 5" in glat("train", "--out=out", "--resume").err
    same_state(runs[0], tmp_path / "out")


def test_a_killed_run_of_the_last_release_goes_on(glat, tmp_path):
    """Release 0.1.0 was sent SIGKILL at step 450 of 700, on the text that is used here."""
    out = shutil.copytree(Path(__file__).parents[1] / "stored/killed/v2", tmp_path / "run")
    valid = toy.write(tmp_path / "valid", map("\t".join, zip(*toy.pairs(40, 1), strict=True)))
    assert "--valid-src" in glat.refused("train", "--out", out, "--resume")
    flags = "--valid-src", valid, "--threads=1", "--precision=fp32"
    report = glat("train", "--out", out, "--resume", *flags).err
    assert "from step 400" in report and "warning" not in report
    rows = [line.split(",") for line in (out / "metrics.csv").read_text().splitlines()]
    assert [row[0] for row in (*rows[1:6], rows[-1])] == ["100", "200", "300", "400", "420", "700"]
    assert len(set(map(len, rows))) == 1
    english, german = toy.pairs(100, seed=2)
    output = Translator.load(out, precision="fp32").translate(english, protect=False)
    assert sum(a == b for a, b in zip(output, german, strict=True)) >= 95
