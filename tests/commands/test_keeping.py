"""No command loses a good model, or touches a file that it did not write."""

import errno
import json
import os
import random
import shutil
from dataclasses import replace

import pytest
import torch
import toy

from glat_fast import GLAT, Translator
from glat_fast.store import folder, owner
from glat_fast.text.tokenizer import Tokenizer
from glat_fast.training.checkpoint import Checkpoint

QUICK = "--precision=fp32", "--threads=1", "--batch-tokens=256"
ENGLISH, GERMAN = toy.pairs(50, seed=2)


def contents(path):
    return {str(x.relative_to(path)): x.read_bytes() for x in path.rglob("*") if x.is_file()}


def correct(path):
    translator = Translator.load(path, "cpu", "fp32")
    return sum(map(str.__eq__, translator.translate(ENGLISH, protect=False), GERMAN))


@pytest.fixture
def good(model, tmp_path):
    """A finished run, with no valid text."""
    return shutil.copytree(model, tmp_path / "good")


@pytest.fixture
def convert(both, data, tmp_path):
    return "convert", "--from", both, "--src", data.src, "--out", tmp_path / "out", *QUICK


@pytest.mark.parametrize("valid", [False, True])
def test_a_resume_that_diverges_leaves_the_model_and_the_checkpoint(glat, data, good, valid):
    run, before = ("train", "--out", good, "--resume", *data.valid * valid), contents(good)
    report = glat(
        *run, "--steps=460", "--validate-every=20", "--lr=1", "--dropout=0.1", status=1
    ).err
    assert "step 420 is not saved" in report and "diverged" in report.splitlines()[-1]
    for name in ("model.safetensors", "checkpoint.safetensors", "train.toml"):
        assert contents(good)[name] == before[name]
    glat(*run, "--steps=402")
    assert correct(good) >= 47


def test_a_changed_valid_text_scores_the_best_models_again(glat, data, good, tmp_path, scored):
    run = "train", "--out", good, "--resume", "--validate-every=1"
    scored(50, 97, 60, 1, 0)  # the folder's model, three steps, and their average
    glat(*run, *data.valid, "--steps=403")
    before, pairs = contents(good), zip(*toy.pairs(39, 1), strict=True)
    fewer = "--valid-src", toy.write(tmp_path / "fewer", map("\t".join, pairs))
    scored(96, 96, 59, 1, 2, 0)  # the folder's model, the three again, a new step, the average
    assert "step 401, with valid BLEU 96" in glat(*run, *fewer, "--steps=404").err
    for name in ("model.safetensors", *(f"resume/step-{n}.safetensors" for n in (401, 402, 403))):
        assert contents(good)[name] == before[name]
    scored(10, 10, 80, 1, 1)  # on this text another of them is better
    assert "step 402, with valid BLEU 80" in glat(*run, *data.valid).err


@pytest.mark.parametrize("valid", [False, True])
def test_a_run_that_only_gets_worse_keeps_its_start(glat, data, model, tmp_path, valid):
    """It learns wrong translations; or without valid text, at a rate that undoes the right ones."""
    wrong = toy.write(tmp_path / "wrong", reversed(toy.pairs(600)[1]))
    flags = ("--tgt", wrong, *data.valid, "--lr=0.01") if valid else ("--tgt", data.tgt, "--lr=1")
    run = "train", "--init", model, "--src", data.src, *flags, *QUICK, "--steps=20"
    report = glat(*run, "--out", tmp_path / "out", status=0 if valid else 1).err
    assert not valid or ("step 0 has valid BLEU" in report and "no step did better" in report)
    assert contents(tmp_path / "out")["model.safetensors"] == contents(model)["model.safetensors"]


def test_forgetting_a_file_of_little_weight_is_no_divergence(glat, data, model, tmp_path):
    english, german = toy.pairs(20, 4)
    own = toy.write(tmp_path / "own.tsv", map("\t".join, zip(english, german[::-1], strict=True)))
    text = "--src", data.src, "--tgt", data.tgt, "--weight=0.001", "--src", own, "--weight=5"
    run = "train", "--init", model, *text, *QUICK, "--steps=40", "--lr=0.01"
    assert "the model of step 40" in glat(*run, "--out", tmp_path / "out").err.splitlines()[-1]


def test_an_edited_list_of_words_costs_no_file(glat, both, data, tmp_path):
    out = shutil.copytree(both, tmp_path / "out")
    (out / "words.txt").write_bytes(b"eins\r\nzwei\r\nmeins\r\n")
    before = contents(out)
    assert "words.txt" in glat("train", "--out", out, "--resume", "--steps=701").err
    for name in ("words.txt", "lm.safetensors", "teacher.safetensors", "frozen.safetensors"):
        assert contents(out)[name] == before[name]
    assert "meins" in (model := folder.read(out)).fusion.words and model.teacher is not None
    assert "words.txt" in glat("lm", "--model", out, "--text", data.tgt, status=1).err
    assert contents(out)["words.txt"] == before["words.txt"]


@pytest.mark.parametrize("name", ["model.safetensors", "lm.safetensors", "teacher.safetensors"])
def test_one_damaged_file_costs_no_other(glat, both, tmp_path, name):
    out = shutil.copytree(both, tmp_path / "out")
    os.truncate(out / name, 100)
    glat("train", "--out", out, "--resume")
    for other in set(folder.read_config(both).files()) - {name}:
        assert (out / other).read_bytes() == (both / other).read_bytes()
    assert (folder.read(out).teacher is None) == (name == "teacher.safetensors")


@pytest.mark.parametrize("name", ["config.json", "tokenizer.model"])
def test_a_file_that_the_user_changed_is_set_aside(glat, good, name):
    (good / name).write_bytes(edited := (good / name).read_bytes() + b",")
    assert f"is kept as {name}." in glat("train", "--out", good, "--resume").err
    assert [path.read_bytes() for path in good.glob(f"{name}.*")] == [edited]
    assert correct(good) >= 47


def test_convert_resumes_only_as_it_began(glat, convert, data, models, both, tmp_path):
    glat(*convert, "--steps=2", "--no-teacher")
    run, before = (*convert, "--resume", "--steps=3"), contents(out := tmp_path / "out")
    for flags, cause in (
        (("--from", models["at"]), "another teacher"),
        (("--teacher",), "--no-teacher"),
        (("--tgt", data.tgt, "--src", data.valid_src), "not the text"),
        (("--seed=2",), "--seed"),
    ):
        assert cause in glat(*run, *flags, status=1).err.splitlines()[-1]
        assert contents(out) == before
    other = [data.valid_src if arg == data.src else arg for arg in run]
    assert "not the text" in glat(*other, status=1).err and contents(out) == before
    glat(*run, "--from", shutil.copytree(both, tmp_path / "moved"))
    assert folder.read(out).teacher is None and Checkpoint.load(out).position.step == 3


@pytest.mark.parametrize("teacher", ["--teacher", "--no-teacher"])
def test_so_does_one_that_recorded_no_teacher(glat, convert, models, tmp_path, teacher):
    """As up to format 4."""
    glat(*convert, "--steps=0", teacher)
    state = Checkpoint.load(out := tmp_path / "out")
    state.run = replace(state.run, teacher=None, teacher_checksum=None)
    state.save(owner.Owner(out))
    assert "another teacher" in glat.refused(*convert, "--resume", "--from", models["at"])
    glat(*convert, "--resume", "--steps=1")
    assert (folder.read(out).teacher is None) == (teacher == "--no-teacher")


def test_a_users_language_model_stays(glat, convert, data, tmp_path):
    glat(*convert, "--steps=2")
    lm = "lm", "--model", (out := tmp_path / "out"), "--text"
    glat(*lm, data.valid_tgt, "--order=2")
    before = contents(out)
    for steps in (2, 3):
        glat(*convert, "--resume", "--steps", steps)
        assert contents(out)["lm.safetensors"] == before["lm.safetensors"]
    assert "would be overwritten" in glat.refused(*lm, out / "words.txt")
    with owner.Owner(out).locked():
        assert "another job" in glat.refused(*lm, data.tgt)
        with pytest.raises(ValueError, match="another job"):
            GLAT.load(out).save(out)
    assert contents(out)["words.txt"] == before["words.txt"]


def test_save_refuses_before_it_writes(model, good, tmp_path):
    net = GLAT.load(model)
    for name in ("words.txt", "config.json", "model.safetensors", "tokenizer.model"):
        (out := tmp_path / name).mkdir()
        (out / name).write_text("{}")
        with pytest.raises(ValueError, match=name):
            net.save(out)
        assert contents(out) == {name: b"{}"}
    broken, other, before = GLAT.load(model), GLAT.load(model), contents(good)
    broken.decoder.norm.gain.data[0] = torch.nan
    other.tokenizer = Tokenizer.train(
        [x[::-1] for side in toy.pairs(600) for x in side], len(net.tokenizer)
    )
    for wrong, cause in (
        (broken, "NaN"),
        (other, "vocabulary"),
        (GLAT(replace(net.config, vocab_size=50)), "vocabulary"),
        (GLAT(replace(net.config, width=8)), "another network"),
    ):
        with pytest.raises(ValueError, match=cause):
            wrong.save(good)
        assert contents(good) == before


def test_save_takes_a_tokenizer_that_is_in_its_folder_already(model, tmp_path):
    own = shutil.copy(model / "tokenizer.model", tmp_path)
    GLAT.load(model).save(tmp_path, tokenizer=own)
    assert correct(tmp_path) >= 47


@pytest.mark.parametrize("writes", range(4))
def test_a_full_disk_is_named_and_leaves_no_scraps(glat, good, monkeypatch, writes):
    sync, left, names = os.fsync, iter(range(writes)), contents(good).keys()

    def full(file):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(file)

    monkeypatch.setattr(os, "fsync", full)
    last = glat("train", "--out", good, "--resume", "--steps=401", status=1).err.splitlines()[-1]
    assert last.removeprefix(f"error: {good}/").removesuffix(": No space left on device") in names
    assert contents(good).keys() == names and correct(good) >= 47


class Killed(BaseException):
    """After it, as after a real kill, no file changes."""


class Killer:
    def __init__(self, monkeypatch):
        self.left = None
        for name in ("fsync", "replace", "rename", "unlink"):
            monkeypatch.setattr(os, name, self._counted(getattr(os, name)))

    def _counted(self, call):
        def counted(*args, **options):
            if self.left is not None and "dir_fd" not in options:  # which clears a temporary folder
                self.left -= 1
                if self.left < 0:
                    raise Killed
            return call(*args, **options)

        return counted

    def run(self, after, act):
        """Returns whether `act` came to its end."""
        self.left = after
        try:
            act()
        except Killed:
            return False
        finally:
            self.left = None
        return True


def test_a_save_that_is_killed_anywhere_leaves_the_old_model_or_the_new(
    both, model, tmp_path, monkeypatch
):
    old, new, killer = folder.read(both), folder.read(model), Killer(monkeypatch)
    wanted, seen = [folder.files_of(x)[0] for x in (old, new)], []
    for after in range(100):
        owner.save(tmp_path, old)
        ended = killer.run(after, lambda: owner.save(tmp_path, new))
        seen.append(wanted.index(folder.files_of(folder.read(tmp_path))[0]))
        if ended:
            break
    assert seen == sorted(seen) and min(seen.count(0), seen.count(1)) > 5
    assert contents(tmp_path).keys() == {*wanted[1], "config.json"}


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEQUENCES", 4))))
def test_any_sequence_of_commands_and_kills(glat, data, both, model, tmp_path, monkeypatch, seed):
    """Half begin from a good run of `train`, and half from a short one of `convert`."""
    rng, out, killer = random.Random(seed), tmp_path / "out", Killer(monkeypatch)
    convert = "convert", "--from", both, "--src", data.valid_src, "--out", out, *QUICK, "--resume"
    if seed % 2:
        glat(*convert, "--steps=1")
    else:
        shutil.copytree(model, out)
    foreign = ["notes.txt", "resume/step-mine.safetensors", "teacher-target.model"]
    foreign += ["words.txt"] * (seed % 4 == 0)
    for name in foreign:
        (out / name).write_text(name)
    fewer = toy.write(tmp_path / "valid", map("\t".join, zip(*toy.pairs(20, 3), strict=True)))

    def run(*args):
        glat(*args, status=(0, 1))

    def train(*flags):
        steps = Checkpoint.load(out).position.step + rng.randint(0, 6)
        run("train", "--out", out, "--resume", "--steps", steps, "--validate-every=2", *flags)

    def save(change):
        net = GLAT.load(out)
        net.decoder.norm.gain.data.mul_(change)
        try:
            net.save(out)
        except ValueError as error:
            assert any(cause in str(error) for cause in ("NaN", "teacher", "would be replaced"))

    acts = [
        lambda: train("--lr=0.001", *rng.choice([(), data.valid, ("--valid-src", fewer)])),
        lambda: train("--lr=0.001"),
        lambda: train(f"--lr={rng.choice([1, 1e4])}", "--schedule=linear"),
        lambda: run(*convert, "--steps", Checkpoint.load(out).position.step + 1, "--lr=0.01"),
        lambda: run(*data.train, "--out", out),
        lambda: run("lm", "--model", out, "--text", rng.choice([data.tgt, data.valid_tgt])),
        lambda: save(rng.choice([1.01, torch.nan])),
    ]
    for _ in range(14):
        had = json.loads((out / "config.json").read_text())["extra_files"]
        killer.run(rng.choice([None, rng.randrange(16)]), rng.choice(acts))
        assert correct(out) >= 45  # which is the teacher's, if there is one
        assert {*had} <= {*folder.read_config(out).extra}
        assert all((out / name).read_text() == name for name in foreign)
    glat("train", "--out", out, "--resume")
    assert not [*out.glob(".*")]
