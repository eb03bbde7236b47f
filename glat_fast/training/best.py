"""Chooses the weights that the model folder holds: the best on valid text, or their average."""

import logging
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from sacrebleu.metrics import BLEU
from torch.optim.swa_utils import get_swa_multi_avg_fn

from glat_fast.atomic import write_atomically
from glat_fast.documents.handling import AS_IT_IS
from glat_fast.errors import UserError
from glat_fast.hardware import PRECISIONS
from glat_fast.model import folder, storage
from glat_fast.model.parts import Parts
from glat_fast.model.storage import Weights
from glat_fast.training import ranking
from glat_fast.training.checkpoint import WORK, Checkpoint
from glat_fast.training.inputs import Valid
from glat_fast.training.learner import Learner
from glat_fast.translation.translator import Translator

log = logging.getLogger(__name__)

AVERAGED = 5


class BestModel:
    """Its methods take the weights that training changes, in fp32."""

    def __init__(self, run: Checkpoint, learner: Learner, valid: Valid | None, out: Path) -> None:
        self._run, self._learner, self._valid, self._out = run, learner, valid, out

    def mend(self) -> None:
        """Makes the folder a whole model again, from what the run still has."""
        at = self._run.position
        at.best = [(bleu, step) for bleu, step in at.best if self._is_whole(step)]
        try:
            found, _ = self._run.own_and_partner(folder.read(self._out))
            self._run.ranking = found.ranking or self._run.ranking  # as from `lm`
            return
        except UserError as error:
            cause = error
        steps = at.averaged or [at.best_step]
        if not {*steps} <= {step for _, step in at.best}:
            at.best_bleu, at.best_step = at.best[0] if at.best else (-1, 0)
            at.averaged, steps = [], [at.best_step]
        self.write(self._mean(steps) if at.best else self._learner.weights())
        if at.step:
            log.warning("%s. It is written again, as %s", cause, at.kept())

    def validate(self, weights: Weights) -> float | None:
        if self._valid is None:
            return None
        at, bleu = self._run.position, self._bleu(weights, self._valid)
        at.best = sorted([*at.best, (bleu, at.step)], reverse=True)[:AVERAGED]
        if (bleu, at.step) in at.best:
            write_atomically(self._path(at.step), safetensors.torch.save(weights))
        at.stale = 0 if bleu > at.best_bleu else at.stale + 1
        if bleu >= at.best_bleu:
            self.write(weights)
            at.best_bleu, at.best_step, at.averaged = bleu, at.step, []
        return bleu

    def average(self) -> None:
        """Keep the mean of the best checkpoints, if it scores higher than the best of them."""
        at = self._run.position
        if self._valid is None or len(at.best) < 2:
            return
        steps = sorted(step for _, step in at.best)
        bleu = self._bleu(mean := self._mean(steps), self._valid)
        log.info("the average of the %d best checkpoints has valid BLEU %.2f", len(steps), bleu)
        if bleu >= at.best_bleu:
            self.write(mean)
            at.best_bleu, at.averaged = bleu, steps

    def retune(self) -> None:
        """Fits any language model's share to the weights that are kept."""
        run, device = self._run, self._learner.model.embedding.device
        if self._valid is None or run.ranking is None:
            return
        parts = folder.read(self._out, with_teacher=False)
        run.ranking = ranking.tuned(parts, run.ranking, self._valid, device)
        run.position.greedy_won = run.ranking.beam == 1
        self._save(parts)

    def prune(self) -> None:
        """Call after a checkpoint is saved: until then, the one before may name other files."""
        wanted = {self._path(step) for _, step in self._run.position.best}
        for path in set((self._out / WORK).glob("step-*.safetensors")) - wanted:
            path.unlink()

    def write(self, weights: Weights) -> None:
        self._save(self._parts(weights))

    def _save(self, parts: Parts) -> None:
        run = self._run
        kept = None if run.position.greedy_won else run.ranking
        parts = replace(parts, ranking=kept, frozen=frozenset(self._learner.frozen))
        if run.partner is not None and run.config.architecture.causal:
            parts = replace(run.partner, teacher=parts)
        elif run.partner is not None:
            parts = replace(parts, teacher=run.partner)
        folder.save(self._out, parts)

    def _path(self, step: int) -> Path:
        return self._out / WORK / f"step-{step}.safetensors"

    def _is_whole(self, step: int) -> bool:
        try:
            found, wanted = storage.read(self._path(step)), self._learner.weights()
            if {k: x.shape for k, x in found.items()} != {k: x.shape for k, x in wanted.items()}:
                raise UserError(f"{self._path(step)} holds other weights")
        except UserError as error:
            log.warning("%s. That step is left out of the average", error)
            return False
        return True

    def _mean(self, steps: list[int]) -> Weights:
        mean = {name: x.clone() for name, x in storage.read(self._path(steps[0])).items()}
        for count, step in enumerate(steps[1:], 1):
            new = storage.read(self._path(step))
            get_swa_multi_avg_fn()([*mean.values()], [new[name] for name in mean], count)
        return mean

    def _parts(self, weights: Weights) -> Parts:
        run, lists = self._run, self._learner.model.vocabulary.state_dict(prefix="vocabulary.")
        ids = {name: x.cpu() for name, x in lists.items() if not x.is_floating_point()}
        whole = self._learner.frozen | weights | ids
        return Parts(run.config, whole, run.tokenizer, run.settings.compact)

    def _bleu(self, weights: Weights, valid: Valid) -> float:
        """Without a language model. A compact one is judged rounded, at the default precision."""
        like, precision = self._learner.model.embedding, None
        if self._run.settings.compact:
            weights = storage.expand(storage.compact(weights))
        else:
            precision = _name_of(like.dtype)
        translator = Translator.of(self._parts(weights), like.device, precision)
        search = self._run.config.architecture.validation_search
        output = translator.run(valid[0], search, None, AS_IT_IS)
        return BLEU(force=True).corpus_score(output, [valid[1]]).score


def _name_of(dtype: torch.dtype) -> str:
    return next(name for name, each in PRECISIONS.items() if each == dtype)
