"""The one trainer, with other data, another loss and another measure than `train` has."""

import signal
from dataclasses import replace

import pytest
import torch
import toy

from glat_fast import GLAT
from glat_fast.archs.objective import Sums
from glat_fast.store import folder
from glat_fast.training import start
from glat_fast.training.checkpoint import Checkpoint
from glat_fast.training.train import finish, in_charge_of


def imitate(both, out, resume=False, stop_at=None):
    """Mends a damaged student on source text alone, by drawing a weight to the whole one's."""
    whole, name = folder.read(both), "decoder.feed.0.down.weight"
    cut = replace(whole, weights=whole.weights | {name: 0 * whole.weights[name]})
    flags = {"command": "imitate", "init": str(both), "measure": "chrf", "steps": 40, "lr": 2.0}
    flags |= {"precision": "fp32", "threads": 1, "thaw": 0}

    def loss(model, source, target, objective):
        assert target.shape == (len(source), 0) or not model.training
        if model.training and objective.step == stop_at:
            signal.raise_signal(signal.SIGTERM)
        unused = 0 * sum(weight.sum() for weight in model.parameters())
        error = (model.get_parameter(name) - whole.weights[name]).square().sum()
        return Sums.of(error + unused, torch.tensor(1.0))

    def begin():
        sources = zip(toy.pairs(100)[0])
        return start.begin(owner, resume, flags, [sources], toy.pairs(20, 1), lambda text: cut)

    with in_charge_of(out, flags) as (owner, ranks):
        return finish(ranks.prepare(begin), owner, ranks, loss=loss)


def test_source_text_alone_with_a_loss_of_ones_own(glat, both, tmp_path):
    result = imitate(both, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        imitate(both, tmp_path / "broken", stop_at=13)
    assert (
        "a run of `imitate`"
        in glat("train", "--resume", "--out", tmp_path / "broken", status=1).err
    )
    imitate(both, tmp_path / "broken", resume=True)
    models = (GLAT.load(tmp_path / name).state_dict() for name in ("whole", "broken"))
    torch.testing.assert_close(*models, rtol=0, atol=0)
    at = Checkpoint.load(result.folder).position
    assert at.scores.chrf > 90 and at.best_step > 0
    assert folder.read(result.folder).teacher is not None


@pytest.mark.parametrize(("measure", "step"), [("bleu", 1), ("chrf", 2), ("loss", 3)])
def test_the_measure_chooses_the_model(glat, data, tmp_path, scored, measure, step):
    scored((9, 1, 5), (1, 9, 5), (1, 1, 2), (0, 0, 9))  # the last is the average's
    flags = "--steps=3", "--validate-every=1", "--measure", measure, "--out", tmp_path
    last = glat(*data.train, *data.valid, *flags).err.splitlines()[-1]
    assert f"the model of step {step}, with valid {measure}" in last.lower()
