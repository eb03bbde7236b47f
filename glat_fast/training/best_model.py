"""Chooses the weights that a run's folder holds."""

import logging
import re
from contextlib import suppress
from dataclasses import replace

import safetensors.torch
from torch.optim.swa_utils import get_swa_multi_avg_fn

from glat_fast.archs.search import Fusion
from glat_fast.errors import UserError
from glat_fast.store import folder, loading, ngrams, tensors
from glat_fast.store.owner import WORK, Owner
from glat_fast.store.salvage import salvage
from glat_fast.store.stored_model import StoredModel
from glat_fast.store.tensors import Weights
from glat_fast.training import lm
from glat_fast.training.checkpoint import Checkpoint, Scores
from glat_fast.training.learner import Learner
from glat_fast.training.run import LANGUAGES
from glat_fast.training.threshold import least_coverage
from glat_fast.training.validation import Measure

log = logging.getLogger(__name__)

AVERAGED = 5


class BestModel:
    """Its methods take the weights that training changes, in fp32."""

    def __init__(
        self, state: Checkpoint, learner: Learner, measure: Measure | None, owner: Owner
    ) -> None:
        self._state, self._at, self._learner = state, state.position, learner
        self._measure, self._owner, self._by = measure, owner, state.run.measure

    def __str__(self) -> str:
        return self._at.kept(self._by)

    def take_over(self) -> None:
        """Mends the folder, and scores on the valid text whatever has no score that still holds.

        That is the start of --init, a model that another command wrote, and after a change of
        the valid text or the measure, the best checkpoints too.
        """
        at = self._at
        at.best = [(scores, step) for scores, step in at.best if self._is_whole(step)]
        found = self._mended()
        checksum = tensors.checksum(found.weights)
        if unknown := at.checksum not in (None, checksum):
            at.best_step, at.averaged = None, []
        at.checksum = checksum
        changed = self._measure is not None and at.valid not in ("", self._measure.fingerprint)
        afresh, at.rescore = at.rescore or changed, False
        if self._measure is None or not (at.step or self._state.run.init):
            return
        if changed:
            log.warning("the valid text has changed, so the best models are scored on it")
            at.stale = 0
        if not at.step and not at.best and not unknown:
            log.info("step 0 has %s", self.validate(self._learner.weights()).shown(self._by))
        elif afresh or unknown or at.scores is None:
            at.scores = self._measure(self._learner, found)
        if afresh and at.best:
            at.best = self._ranked([(self._score(self._mean([n])), n) for _, n in at.best])
            if at.scores and at.best[0][0].rank(self._by)[0] > at.scores.rank(self._by)[0]:
                self.write(self._mean([at.best[0][1]]), [at.best[0][1]], at.best[0][0])

    def validate(self, weights: Weights) -> Scores:
        at, scores = self._at, self._score(weights)
        rose = not at.best or scores.rank(self._by) > at.best[0][0].rank(self._by)
        at.stale, at.best = 0 if rose else at.stale + 1, self._ranked([*at.best, (scores, at.step)])
        if (scores, at.step) in at.best:
            self._owner.write(_name(at.step), safetensors.torch.save(weights))
        self._offer(weights, [at.step], scores)
        return scores

    def conclude(self) -> None:
        """Tries the mean of the best checkpoints, and fits any language model to what is kept."""
        state, at, device = self._state, self._at, self._learner.model.embedding.device
        if self._measure is not None and len(steps := sorted(step for _, step in at.best)) > 1:
            scores = self._score(mean := self._mean(steps))
            shown = scores.shown(self._by)
            log.info("the average of the %d best checkpoints has %s", len(steps), shown)
            self._offer(mean, steps, scores)
        if self._measure and self._measure.batches and state.fusion is not None:
            model = folder.read(self._owner.path, with_teacher=False)
            state.fusion = lm.tuned(model, state.fusion, self._measure.valid, device)
            at.greedy_won = state.fusion.beam == 1 and not at.keeps_lm
            self._owner.save(self._with_the_rest(model))

    def prune(self) -> None:
        """Call after a checkpoint is saved: until then, the one before may name other files."""
        for path in (self._owner.path / WORK).iterdir():
            match = re.fullmatch(r"step-(\d+)\.safetensors", path.name)
            if match and int(match[1]) not in (step for _, step in self._at.best):
                path.unlink()

    def write(self, weights: Weights, steps: list[int], scores: Scores | None) -> None:
        at, model = self._at, self._stored(weights)
        self._owner.save(self._with_the_rest(model))
        at.scores, at.checksum = scores, tensors.checksum(model.weights)
        at.best_step, at.averaged = steps[-1], steps if len(steps) > 1 else []

    def _offer(self, weights: Weights, steps: list[int], scores: Scores) -> None:
        if self._at.scores is None or scores.rank(self._by) >= self._at.scores.rank(self._by):
            self.write(weights, steps, scores)

    def _mended(self) -> StoredModel:
        """The folder's model. Of a damaged folder, all that is intact stays."""
        state, at, out = self._state, self._at, self._owner.path
        latest = self._stored(self._learner.weights())
        found, cause = salvage(out, latest, state.fusion)
        if found.fusion is not None:  # it may be from `lm`, or from the end of `convert`
            at.keeps_lm |= not state.run.init or _checksum(state.fusion) != _checksum(found.fusion)
            state.fusion, at.greedy_won = found.fusion, False
        lacks_partner = found.partner is None and state.partner is not None
        state.partner = found.partner or state.partner
        if cause and state.partner is None and state.config.causal and state.run.init:
            with suppress(UserError):  # the drafter may still be where the run began
                both = loading.read(state.run.init, state.run.prefix)
                state.partner = both.teacher and replace(both, teacher=None)
        if (model := found.model) is None:
            steps = at.averaged or [at.best_step or 0]
            if not {*steps} <= {step for _, step in at.best}:
                at.scores, at.best_step = at.best[0] if at.best else (None, at.step)
                at.averaged, steps = [], [at.best_step]
            model, at.checksum = self._stored(self._mean(steps)) if at.best else latest, None
        elif _shapes(model.weights) != _shapes(latest.weights):
            raise UserError(f"cannot resume: {out} holds another network than its checkpoint")
        if cause or lacks_partner:
            self._owner.mend(self._with_the_rest(model))
        elif any(getattr(model.config, x) != getattr(state.config, x) for x in LANGUAGES):
            self._owner.save(self._with_the_rest(model))
        if cause and at.step:
            log.warning("%s. The folder is mended, as %s", cause, self)
        trains_teacher = state.partner is not None and state.config.causal
        self._owner.check_replaceable(folder.TEACHER_WEIGHTS if trains_teacher else folder.WEIGHTS)
        return model

    def _with_the_rest(self, model: StoredModel) -> StoredModel:
        """With its threshold of coverage, any language model, and its teacher or its drafter."""
        state, embedding, least = self._state, model.weights["embedding"], None
        if self._measure is not None:
            least = least_coverage(embedding, state.tokenizer, *self._measure.valid)
        if least is None and (not self._at.step or "embedding" in self._learner.frozen):
            least = state.config.least_coverage
        model = replace(model, config=replace(state.config, least_coverage=least))
        kept = None if self._at.greedy_won else state.fusion
        model = replace(model, fusion=kept, frozen=frozenset(self._learner.frozen))
        if state.partner is not None and state.config.causal:
            return replace(state.partner, teacher=model)
        return replace(model, teacher=state.partner)

    def _is_whole(self, step: int) -> bool:
        try:
            path = self._owner.path / _name(step)
            if _shapes(tensors.read(path)) != _shapes(self._learner.weights()):
                raise UserError(f"{path} holds other weights")
        except UserError as error:
            log.warning("%s. That step is left out of the average", error)
            return False
        return True

    def _mean(self, steps: list[int]) -> Weights:
        files = (tensors.read(self._owner.path / _name(step)) for step in steps)
        mean = {name: x.clone() for name, x in next(files).items()}
        for count, new in enumerate(files, 1):
            get_swa_multi_avg_fn()([*mean.values()], [new[name] for name in mean], count)
        return mean

    def _stored(self, weights: Weights) -> StoredModel:
        """With the weights that it will have on the disk."""
        state, lists = self._state, self._learner.model.vocabulary.state_dict(prefix="vocabulary.")
        ids = {name: x.cpu() for name, x in lists.items() if not x.is_floating_point()}
        frozen = self._learner.frozen
        model = StoredModel(state.config, frozen | weights | ids, state.tokenizer)
        return replace(model.rounded() if state.run.compact else model, frozen=frozenset(frozen))

    def _score(self, weights: Weights) -> Scores:
        assert self._measure is not None
        return self._measure(self._learner, self._stored(weights))

    def _ranked(self, best: list[tuple[Scores, int]]) -> list[tuple[Scores, int]]:
        return sorted(best, key=lambda x: (x[0].rank(self._by), x[1]), reverse=True)[:AVERAGED]


def _name(step: int) -> str:
    return f"{WORK}/step-{step}.safetensors"


def _checksum(fusion: Fusion | None) -> int | None:
    return None if fusion is None else tensors.checksum(ngrams.stored(fusion.lm))


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {name: tuple(x.shape) for name, x in weights.items()}
