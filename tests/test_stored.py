"""Folders that earlier releases wrote, each trained for 700 steps on `toy.pairs(600)`."""

import re
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
import toy

from glat_fast import Translator
from glat_fast.store import folder
from glat_fast.store.owner import Owner
from glat_fast.training import start
from glat_fast.training.checkpoint import recorded_run
from glat_fast.training.corpus import Corpus
from glat_fast.training.learner import own_loss
from glat_fast.training.loop import Trainer
from glat_fast.training.ranks import Ranks

STORED = Path(__file__).parent / "stored"
stored = pytest.mark.parametrize(
    "path", sorted(STORED.glob("v*/*")), ids=lambda path: f"{path.parent.name}-{path.name}"
)


def correct(path):
    english, german = toy.pairs(100, seed=2)
    output = Translator.load(path, precision="fp32").translate(english)
    return sum(a == b for a, b in zip(output, german, strict=True))


def test_every_format_has_folders():
    assert {path.name for path in STORED.glob("v*")} == {
        f"v{version + 1}" for version in range(folder.FORMAT_VERSION)
    }


@stored
def test_a_folder_translates(path):
    assert correct(path) >= 95


def test_a_pruned_folder_has_its_sizes_both_encoders_and_its_screen():
    model = folder.read(path := STORED / "v5/pruned")
    assert model.config.two_encoders and model.config.decoder_sizes[0].neurons < 16
    assert model.teacher.screen.factors.down.shape == (16, 16)
    english, german = toy.pairs(100, seed=2)
    for one_pass in (False, True):
        output = Translator.load(path, "cpu", "int8").translate(english, one_pass=one_pass)
        assert sum(map(str.__eq__, output, german)) >= 95


@stored
def test_a_checkpoint_opens_whole_and_goes_on(path, tmp_path):
    out = shutil.copytree(path, tmp_path / "run")
    flags = {"steps": 702, "command": recorded_run(out).command}
    run, _ = start.begin(Owner(out), True, flags, [zip(*toy.pairs(600), strict=True)], None)
    task = {"data": Corpus(out / "resume", run.config), "loss": own_loss, "measure": None}
    trainer = Trainer(run, Owner(out), Ranks(torch.device("cpu")), torch.float32, **task)
    saved = safetensors.torch.load_file(path / "checkpoint.safetensors")
    del saved["tokenizer"]
    saved.pop("target_tokenizer", None)
    saved.pop("generator/cpu", None)  # format 1's; seeds now follow from the step
    fixed = [key for key in saved if re.match("lm/|weight/vocabulary.c", key)]
    carried = {key: saved.pop(key) for key in fixed}  # a language model and a shortlist
    if (newer := path / "lm.safetensors").exists():  # `lm` was run after the checkpoint was saved
        carried |= {f"lm/{key}": x for key, x in safetensors.torch.load_file(newer).items()}
    torch.testing.assert_close(trainer.learner.state(), saved, rtol=0, atol=0)
    assert trainer.train() and run.position.step == 702
    later = safetensors.torch.load_file(out / "checkpoint.safetensors")
    torch.testing.assert_close({key: later[key] for key in carried}, carried, rtol=0, atol=0)
    assert correct(out) >= 95
