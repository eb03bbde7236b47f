"""`train`, `convert` and `distill` as functions."""

import inspect

import pytest
import safetensors.torch
import torch
import toy

import glat_fast
from glat_fast import Translator, archs
from glat_fast.training.checkpoint import recorded_run
from glat_fast.training.run import FLAGS


@pytest.fixture
def run(data, tmp_path):
    text = {name: getattr(data, name) for name in ("src", "tgt", "valid_src", "valid_tgt")}
    shape = {"width": 16, "heads": 2, "encoder_layers": 1, "decoder_layers": 1, "vocab_size": 90}
    return text | shape | {"out": tmp_path / "run", "steps": 20, "precision": "fp32", "threads": 1}


def weights(folder):
    return safetensors.torch.load_file(f"{folder.folder}/checkpoint.safetensors")


class Log(glat_fast.Callback):
    def __init__(self, stop_at=None):
        self.steps, self.validations, self.stop_at = [], [], stop_at

    def on_step(self, event):
        self.steps.append(event)
        if event.step == self.stop_at:
            event.stop()

    def on_validation(self, event):
        self.validations.append(event)


def test_a_schedule_and_callbacks(run):
    log, threads = Log(), torch.get_num_threads()
    result = glat_fast.train(**run, glance_ratio=lambda step, steps: step / steps, callbacks=[log])
    assert [(e.step, e.glance_ratio) for e in log.steps] == [(n + 1, n / 20) for n in range(20)]
    assert [e.step for e in log.validations] == [10, 20] and log.steps[-1].loss > 0
    assert (result.steps, result.finished) == (20, True)
    assert result.valid_bleu >= max(e.valid_bleu for e in log.validations)
    assert len(Translator.load(result).translate(["one two"])) == 1
    assert torch.get_num_threads() == threads


def test_a_run_that_a_callback_stopped_ends_as_an_unbroken_one(run, tmp_path):
    whole = glat_fast.train(**run | {"out": tmp_path / "whole"})
    part = glat_fast.train(**run, callbacks=[Log(stop_at=7)])
    assert (part.steps, part.finished) == (7, False)
    resumed = glat_fast.train(out=part, resume=True)
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)


def test_a_run_with_its_own_schedule_needs_it_again(run):
    glat_fast.train(**run, glance_ratio=lambda step, steps: 0.2, callbacks=[Log(stop_at=3)])
    with pytest.raises(ValueError, match=r"glance.ratio"):
        glat_fast.train(out=run["out"], resume=True)


def test_mistakes_are_raised(run):
    with pytest.raises(TypeError, match="the nearest is 'steps'"):
        glat_fast.train(**run, stepz=3)
    with pytest.raises(ValueError, match="--dropout"):
        glat_fast.train(**run, dropout=2)
    with pytest.raises(ValueError, match="gave 2 at step 0"):
        glat_fast.train(**run, glance_ratio=lambda step, steps: 2)
    with pytest.raises(ValueError, match="built in"):
        glat_fast.register_architecture("ctc", archs.DAG)
    with pytest.raises(TypeError, match="subclass"):
        glat_fast.register_architecture("mine", dict)


def test_distill_and_convert(both, data, tmp_path):
    english, german = (path.read_text("utf-8").splitlines() for path in (data.src, data.tgt))
    labels = glat_fast.distill(both, src=data.src, output=tmp_path / "labels")
    assert sum(map(str.__eq__, labels.read_text("utf-8").splitlines(), german)) > 570
    options = {"src": [data.src], "tgt": [labels], "steps": 2, "precision": "fp32", "threads": 1}
    student = glat_fast.convert(both, out=tmp_path / "student", **options)
    assert Translator.load(student).translate(english[:5]) == german[:5]
    with pytest.raises(ValueError, match="already holds"):
        glat_fast.convert(both, out=student, **options)
    with pytest.raises(FileNotFoundError):
        glat_fast.distill(both, src=tmp_path / "missing", output=toy.write(tmp_path / "x", []))


def test_train_has_a_signature_with_the_defaults_that_a_run_gets(run):
    parameters = inspect.signature(glat_fast.train).parameters
    assert {each.kind for each in parameters.values()} == {inspect.Parameter.KEYWORD_ONLY}
    assert parameters.keys() == {*FLAGS, "callbacks"} and parameters["seed"].annotation is int
    used = recorded_run(glat_fast.train(**run | {"steps": 0}).folder).flags()
    shown = {k: x.default for k, x in parameters.items() if k in used and x.default is not None}
    assert len(shown) > 15 and shown.items() <= used.items()
