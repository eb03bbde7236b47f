"""Scores a run on valid text, and chooses the weights that its folder holds."""

import itertools
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch.optim.swa_utils import get_swa_multi_avg_fn

from glat_fast.archs.objective import Objective
from glat_fast.atomic import write_atomically
from glat_fast.errors import UserError
from glat_fast.hardware import PRECISIONS
from glat_fast.inference.translator import Translator
from glat_fast.model.packing import padded
from glat_fast.store import folder, tensors
from glat_fast.store.stored_model import StoredModel
from glat_fast.store.tensors import Weights
from glat_fast.text.options import AS_IT_IS
from glat_fast.text.scoring import bleu_metric
from glat_fast.training import lm
from glat_fast.training.checkpoint import WORK, Checkpoint
from glat_fast.training.corpus import batch_bounds
from glat_fast.training.learner import Batch, Learner
from glat_fast.training.run import Valid
from glat_fast.training.tokenised import fault

log = logging.getLogger(__name__)

AVERAGED = 5


class HeldOut:
    def __init__(self, state: Checkpoint, valid: Valid) -> None:
        rows = zip(
            state.tokenizer.encode(valid[0]), state.tokenizer.encode_targets(valid[1]), strict=True
        )
        pairs = [pair for pair in rows if not fault(*pair, state.config)]
        costs = [max(state.config.positions(len(source)), len(target)) for source, target in pairs]
        pairs = [pairs[index] for index in np.argsort(costs, kind="stable")]
        bounds = itertools.pairwise(batch_bounds(np.sort(costs), state.run.batch_tokens))
        self._batches = [  # with fixed seeds, so that each validation draws alike
            Batch(padded(sources), padded(targets), seed)
            for seed, (first, end) in enumerate(bounds)
            for sources, targets in [zip(*pairs[first:end], strict=True)]
        ]

    def usable(self) -> bool:
        return bool(self._batches)

    def measure(self, learner: Learner, objective: Objective) -> tuple[float | None, float | None]:
        """The loss for a token and the share revealed, over the pairs that training could use."""
        if not self.usable():
            return None, None
        sums = torch.stack([learner.score(batch, objective) for batch in self._batches]).sum(0)
        loss, scored, positions, _, revealed = sums.tolist()
        return loss / max(scored, 1), revealed / positions if positions else None


class BestModel:
    """Its methods take the weights that training changes, in fp32."""

    def __init__(self, state: Checkpoint, learner: Learner, valid: Valid | None, out: Path) -> None:
        self._state, self._learner, self._valid, self._out = state, learner, valid, out

    def mend(self) -> None:
        """Makes the folder a whole model again, from what the run still has."""
        at = self._state.position
        at.best = [(bleu, step) for bleu, step in at.best if self._is_whole(step)]
        try:
            found, _ = self._state.own_and_partner(folder.read(self._out))
            self._state.fusion = found.fusion or self._state.fusion  # as from `lm`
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
        at, bleu = self._state.position, self._bleu(weights, self._valid)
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
        at = self._state.position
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
        state, device = self._state, self._learner.model.embedding.device
        if self._valid is None or state.fusion is None:
            return
        parts = folder.read(self._out, with_teacher=False)
        state.fusion = lm.tuned(parts, state.fusion, self._valid, device)
        state.position.greedy_won = state.fusion.beam == 1
        self._save(parts)

    def prune(self) -> None:
        """Call after a checkpoint is saved: until then, the one before may name other files."""
        wanted = {self._path(step) for _, step in self._state.position.best}
        for path in set((self._out / WORK).glob("step-*.safetensors")) - wanted:
            path.unlink()

    def write(self, weights: Weights) -> None:
        self._save(self._parts(weights))

    def _save(self, parts: StoredModel) -> None:
        state = self._state
        kept = None if state.position.greedy_won else state.fusion
        parts = replace(parts, fusion=kept, frozen=frozenset(self._learner.frozen))
        if state.partner is not None and state.config.causal:
            parts = replace(state.partner, teacher=parts)
        elif state.partner is not None:
            parts = replace(parts, teacher=state.partner)
        folder.save(self._out, parts)

    def _path(self, step: int) -> Path:
        return self._out / WORK / f"step-{step}.safetensors"

    def _is_whole(self, step: int) -> bool:
        try:
            found, wanted = tensors.read(self._path(step)), self._learner.weights()
            if {k: x.shape for k, x in found.items()} != {k: x.shape for k, x in wanted.items()}:
                raise UserError(f"{self._path(step)} holds other weights")
        except UserError as error:
            log.warning("%s. That step is left out of the average", error)
            return False
        return True

    def _mean(self, steps: list[int]) -> Weights:
        mean = {name: x.clone() for name, x in tensors.read(self._path(steps[0])).items()}
        for count, step in enumerate(steps[1:], 1):
            new = tensors.read(self._path(step))
            get_swa_multi_avg_fn()([*mean.values()], [new[name] for name in mean], count)
        return mean

    def _parts(self, weights: Weights) -> StoredModel:
        state, lists = self._state, self._learner.model.vocabulary.state_dict(prefix="vocabulary.")
        ids = {name: x.cpu() for name, x in lists.items() if not x.is_floating_point()}
        whole = self._learner.frozen | weights | ids
        return StoredModel(state.config, whole, state.tokenizer, state.run.compact)

    def _bleu(self, weights: Weights, valid: Valid) -> float:
        """Without a language model. A compact one is judged rounded, at the default precision."""
        like, precision = self._learner.model.embedding, None
        if self._state.run.compact:
            weights = tensors.expand(tensors.compact(weights))
        else:
            precision = _name_of(like.dtype)
        translator = Translator.of(self._parts(weights), like.device, precision)
        search = self._state.config.architecture.validation_search
        output = translator.run(valid[0], search, None, AS_IT_IS, warns=False)
        return bleu_metric([valid[1]], force=True).corpus_score(output, None).score


def _name_of(dtype: torch.dtype) -> str:
    return next(name for name, each in PRECISIONS.items() if each == dtype)
