"""Chooses the weights that the model folder holds: the best on valid text, or their average."""

import logging
from pathlib import Path

import safetensors.torch
import torch
from sacrebleu.metrics import BLEU

from glat_fast.atomic import write_atomically
from glat_fast.documents.handling import AS_IT_IS
from glat_fast.hardware import PRECISIONS
from glat_fast.model import folder, storage
from glat_fast.model.parts import Parts
from glat_fast.model.storage import Weights
from glat_fast.training.checkpoint import WORK, Checkpoint
from glat_fast.training.learner import Learner
from glat_fast.translation.translator import Translator

log = logging.getLogger(__name__)

AVERAGED = 5

Valid = tuple[list[str], list[str]]


class BestModel:
    """Its methods take the weights that training changes, in fp32."""

    def __init__(self, run: Checkpoint, learner: Learner, valid: Valid | None, out: Path) -> None:
        self._run, self._learner, self._valid, self._out = run, learner, valid, out
        at = run.position
        at.best = [(bleu, step) for bleu, step in at.best if self._path(step).exists()]

    def validate(self, weights: Weights) -> float | None:
        if self._valid is None:
            return None
        at, bleu = self._run.position, self._bleu(weights, self._valid)
        at.best = sorted([*at.best, (bleu, at.step)], reverse=True)[:AVERAGED]
        if (bleu, at.step) in at.best:
            write_atomically(self._path(at.step), safetensors.torch.save(weights))
        if bleu >= at.best_bleu:
            self.write(weights)
            at.best_bleu, at.best_step, at.averaged = bleu, at.step, []
        return bleu

    def average(self) -> None:
        """Keep the mean of the best checkpoints, if it scores higher than the best of them."""
        at = self._run.position
        if self._valid is None or len(at.best) < 2:
            return
        steps, mean = sorted(step for _, step in at.best), Weights()
        for step in steps:
            for name, weight in safetensors.torch.load_file(self._path(step)).items():
                mean[name] = weight / len(steps) + mean.get(name, 0)
        bleu = self._bleu(mean, self._valid)
        log.info("the average of the %d best checkpoints has valid BLEU %.2f", len(steps), bleu)
        if bleu >= at.best_bleu:
            self.write(mean)
            at.best_bleu, at.averaged = bleu, steps

    def prune(self) -> None:
        """Call after a checkpoint is saved: until then, the one before may name other files."""
        wanted = {self._path(step) for _, step in self._run.position.best}
        for path in set((self._out / WORK).glob("step-*.safetensors")) - wanted:
            path.unlink()

    def write(self, weights: Weights) -> None:
        folder.save(self._out, self._parts(weights), frozen=self._learner.frozen)

    def _path(self, step: int) -> Path:
        return self._out / WORK / f"step-{step}.safetensors"

    def _parts(self, weights: Weights) -> Parts:
        run, lists = self._run, self._learner.model.vocabulary.state_dict(prefix="vocabulary.")
        ids = {name: x.cpu() for name, x in lists.items() if not x.is_floating_point()}
        whole = self._learner.frozen | weights | ids
        return Parts(run.config, whole, run.tokenizer, run.settings.compact)

    def _bleu(self, weights: Weights, valid: Valid) -> float:
        """A compact model is judged as it will be used: rounded, and at the default precision."""
        like, precision = self._learner.model.embedding, None
        if self._run.settings.compact:
            weights = storage.expand(storage.compact(weights))
        else:
            precision = _name_of(like.dtype)
        model = self._parts(weights).network()
        translator = Translator.of(model, like.device, precision)
        output = translator.run(valid[0], model.architecture.validation_search, None, AS_IT_IS)
        return BLEU(force=True).corpus_score(output, [valid[1]]).score


def _name_of(dtype: torch.dtype) -> str:
    return next(name for name, each in PRECISIONS.items() if each == dtype)
