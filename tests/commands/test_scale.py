"""Several ranks, the mapped corpus, and resuming after a kill."""

import csv
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file

from glat_fast import train
from glat_fast.store import tokenised
from glat_fast.training import corpus, loop, ranks
from glat_fast.training.best_model import BestModel
from glat_fast.training.checkpoint import Checkpoint


def metrics(folder):
    with (folder / "metrics.csv").open() as file:
        return [{k: v for k, v in row.items() if k != "minutes"} for row in csv.DictReader(file)]


def test_two_ranks_do_what_one_does_with_two_batches(glat, data, tmp_path):
    """test_model.py shows that two batches make the step of one that holds them both."""
    args = *data.train, *data.valid, "--arch", "glat", "--device", "cpu", "--precision", "fp32"
    glat(*args, "--out", tmp_path / "one", "--steps", 0, "--batch-tokens", 100)
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    args = *args, "--resume", "--steps", 3, "--out"
    glat(*args, tmp_path / "one", "--accumulate", 4)
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    program = "--nproc-per-node=2", Path(__file__).with_name("two_ranks.py"), tmp_path
    command = sys.executable, *torchrun, *program, *args, tmp_path / "two", "--accumulate", 2
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)
    assert result.returncode == 0 and result.stderr.count("on 2 cpu ranks") == 1, result.stderr

    one, two = (Checkpoint.load(tmp_path / name).tensors for name in ("one", "two"))
    for name in (name for name in one if name.startswith("exp_avg/")):  # the mean gradient
        torch.testing.assert_close(two[name], one[name], rtol=0, atol=1e-3 * one[name].abs().max())
    losses = [float(metrics(tmp_path / name)[0]["loss"]) for name in ("one", "two")]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    masks = [mask for rank in (0, 1) for mask in torch.load(tmp_path / f"masks-{rank}")[:6]]
    assert len({mask.numpy().tobytes() for mask in masks}) == 2 * 2 * 3  # then comes validation


def test_the_first_rank_decides_whether_a_run_has_ended(glat, data, tmp_path, monkeypatch, scored):
    """Only it sees that the valid text is new, which renews the patience."""
    scored(9, 1, 0)
    flags = "--steps=4", "--validate-every=1", "--patience=1", "--out", tmp_path
    assert "stopped early" in glat(*data.train, *data.valid, *flags).err

    def of_another_rank(self, work):
        return False if getattr(work, "__name__", "") == "_begin" else work()

    monkeypatch.setattr(ranks.Ranks, "first", of_another_rank)
    monkeypatch.setattr(loop.Trainer, "_record", lambda *_: (True, False))
    assert train(out=tmp_path, resume=True).steps == 3


def test_under_torchrun_the_text_is_tokenised_on_every_core(monkeypatch):
    monkeypatch.setattr(dist, "is_torchelastic_launched", lambda: True)
    for name, result in (("get_rank", 0), ("get_world_size", 1)):
        monkeypatch.setattr(dist, name, lambda result=result: result)
    for name in ("init_process_group", "destroy_process_group"):
        monkeypatch.setattr(dist, name, lambda *args, **options: None)
    monkeypatch.setattr(ranks, "_cores", lambda: 7)
    before = torch.get_num_threads()
    for asked, wanted in ((None, 7), (before, before)):
        with ranks.joined("cpu", asked) as joined:
            assert joined.prepare(torch.get_num_threads) == wanted
            assert torch.get_num_threads() == before


class Killed(BaseException):
    """Nothing is saved on its way out."""


@pytest.mark.parametrize("arch", ["glat-ctc", "mask-predict"])
def test_a_run_killed_at_any_write_ends_the_same(glat, data, tmp_path, monkeypatch, arch):
    """Each attempt gets one write further, or stops at the same one after a checkpoint."""
    monkeypatch.setattr(loop, "REPORT_STEPS", 2)
    monkeypatch.setattr(loop, "MAX_SECONDS_UNSAVED", 0)
    args = *data.train, *data.valid, "--arch", arch, "--steps", 14, "--accumulate", 2, "--lr", 0.03
    args = *args, "--batch-tokens", 700, "--device", "cpu", "--out"
    whole, broken, sync = tmp_path / "whole", tmp_path / "broken", os.fsync
    glat(*args, whole)
    monkeypatch.setattr(loop, "MAX_SECONDS_UNSAVED", 600)
    for allowed in range(1, 100):
        writes = iter(range(allowed))

        def failing(file, writes=writes):
            if next(writes, None) is None:
                raise Killed
            sync(file)

        monkeypatch.setattr(os, "fsync", failing)
        try:
            glat(*args, broken, *["--resume"] * (broken / "checkpoint.safetensors").exists())
            break
        except Killed:
            pass
    assert allowed > 6
    for name in ("model.safetensors", "checkpoint.safetensors"):
        torch.testing.assert_close(
            load_file(broken / name), load_file(whole / name), rtol=0, atol=0
        )
    assert Checkpoint.load(broken).position.best == Checkpoint.load(whole).position.best
    assert [row["step"] for row in metrics(broken)] == [str(step) for step in range(2, 15, 2)]


@pytest.mark.parametrize("last", [45, 60])
def test_the_five_best_are_averaged_if_that_scores_higher(
    glat, data, tmp_path, monkeypatch, scored, last
):
    scored(30, 10, 50, 20, 40, 5, 35, last)
    seen, validate = {}, BestModel.validate

    def noting(self, weights):
        seen[len(seen) + 1] = {name: weight.clone() for name, weight in weights.items()}
        return validate(self, weights)

    monkeypatch.setattr(loop, "REPORT_STEPS", 1)
    monkeypatch.setattr(BestModel, "validate", noting)
    report = glat(*data.train, *data.valid, "--out", tmp_path, "--steps", 7).err
    steps = [1, 3, 4, 5, 7] if last > 50 else [3]
    wanted = {name: sum(seen[step][name] for step in steps) / len(steps) for name in seen[1]}
    torch.testing.assert_close(load_file(tmp_path / "model.safetensors"), wanted)
    assert ("average of steps 1, 3, 4, 5, 7" if last > 50 else "model of step 3") in report
    assert len(list(tmp_path.glob("resume/step-*"))) == 5
    assert [row["valid_bleu"] for row in metrics(tmp_path)][:3] == ["30", "10", "50"]


def test_the_text_is_tokenised_once(glat, data, tmp_path, monkeypatch):
    calls, tokenise = [], tokenised._tokenise
    monkeypatch.setattr(tokenised, "_tokenise", lambda *args: calls.append(1) or tokenise(*args))
    glat(*data.train, "--out", tmp_path, "--steps", 1)
    glat(*data.train, "--out", tmp_path, "--steps", 2, "--resume")
    assert len(calls) == 1
    os.truncate(tmp_path / "resume" / tokenised.IDS, 8)
    glat(*data.train, "--out", tmp_path, "--steps", 3, "--resume")
    assert len(calls) == 2


@pytest.mark.parametrize("budget", [1, 30, 500])
def test_batches_are_as_large_as_the_budget_allows(budget):
    costs = np.sort(np.random.default_rng(0).integers(1, 60, 500))
    bounds = corpus.batch_bounds(costs, budget)
    assert (bounds[0], bounds[-1]) == (0, len(costs))
    for first, end in itertools.pairwise(bounds):
        assert end == first + 1 or (end - first) * costs[end - 1] <= budget
        assert end == len(costs) or (end + 1 - first) * costs[end] > budget
