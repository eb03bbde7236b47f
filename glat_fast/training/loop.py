"""The training loop: steps, reports, validation and saves."""

import itertools
import logging
import math
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from glat_fast.archs.objective import Objective
from glat_fast.errors import UserError
from glat_fast.glat import GLAT
from glat_fast.hardware import is_out_of_memory
from glat_fast.progress import progress
from glat_fast.store.owner import CHECKPOINT, Owner
from glat_fast.store.tensors import is_finite
from glat_fast.training import shortlist
from glat_fast.training.best_model import BestModel
from glat_fast.training.checkpoint import UNSTARTED, VALID, WEIGHT, Checkpoint
from glat_fast.training.corpus import Corpus
from glat_fast.training.flags import write_recipe
from glat_fast.training.freezing import Tuning
from glat_fast.training.learner import Batch, Learner, Loss
from glat_fast.training.metrics import Diverged, Metrics, Report, Watch
from glat_fast.training.ranks import Ranks
from glat_fast.training.validation import Measure, batched

log = logging.getLogger(__name__)

REPORT_STEPS, LEAST_REPORT_STEPS = 100, 10  # a short run reports more often
# By default a run validates and saves this many times, and at least this often. Under --steps the
# clock has no say in that, so a break cannot change which checkpoints are compared.
VALIDATIONS, MAX_STEPS_UNVALIDATED = 10, 2000
MAX_SECONDS_UNSAVED = 600
SAMPLED_PIECES = 512  # join a softmax over the common ones, so that rare ones get pushed down
# Before a save, the loss is measured on a fixed sample of the training text. These are the most
# by which it may exceed the least so far, as a share of that and as an amount.
SAMPLE_PAIRS = 64
MARGIN_OF_A_MODEL, MARGIN_OF_A_CHECKPOINT = (0.1, 0.05), (0.25, 0.3)


class Event(NamedTuple):
    """What a callback is told. Reading `loss` waits for a GPU."""

    step: int  # the updates so far
    fraction_done: float
    learning_rate: float
    glance_ratio: float | None  # None if the step did not glance
    loss: Tensor  # for each target token
    model: GLAT
    stop: Callable[[], None]  # saves the run and returns from it, so that it can be resumed
    valid_bleu: float | None = None
    valid_loss: float | None = None
    valid_chrf: float | None = None


class Callback:
    """Subclass it, or pass any object that has either method."""

    def on_step(self, event: Event) -> None:
        """After each update, on every rank."""

    def on_validation(self, event: Event) -> None:
        """After each validation, on the first rank."""


class Trainer:
    """Every rank steps through the same run. Only the first validates and writes."""

    def __init__(
        self,
        state: Checkpoint,
        owner: Owner,
        ranks: Ranks,
        dtype: torch.dtype,
        *,
        data: Corpus,
        loss: Loss,
        measure: Measure | None,
        schedule: Callable[[int, int], float] | None = None,
    ) -> None:
        """`schedule` gives a step's glance ratio, in place of the run's."""
        self._schedule, self._stopping, self.interrupted = schedule, False, False
        self.state, self._owner, self._ranks = state, owner, ranks
        self._corpus, self._measure = data, measure
        if state.position.step and (before := state.position.ranks) != ranks.count:
            advice = "--accumulate can keep a step's size"
            log.warning("the run had %d ranks and now has %d; %s", before, ranks.count, advice)
        state.position.ranks = ranks.count
        torch.manual_seed(state.run.seed)
        model, run, weights = GLAT(state.config), state.run, state.weights()
        model.load_state_dict(weights, strict=False)
        # A shortlist that came with the first weights is kept with them. Any other follows from
        # the text.
        self._lists = {WEIGHT + k: x for k, x in weights.items() if not x.is_floating_point()}
        if not self._lists:
            shortlist.fill(model.vocabulary, self._corpus)
        self._common = None
        if 0 < run.softmax_pieces < state.config.vocab_size:
            self._common = shortlist.commonest(self._corpus, run.softmax_pieces)
        rates = Tuning.of(model, run.thaw, run.relative_rates)
        options = {name: getattr(run, name) for name in ("optimizer", "weight_decay", "clip_norm")}
        self.learner = Learner(model, ranks, dtype, rates, loss=loss, **options)
        if state.tensors:
            self.learner.restore(state.tensors)
        # Losses are compared under the last step's objective, with nothing revealed.
        self.learner.steady = self._objective(0, 1, 0.0 if model.architecture.glances else None, 0)
        self._sample = batched([*data.sample(SAMPLE_PAIRS)], state)
        self._best = BestModel(state, self.learner, measure, owner)
        self._metrics: Metrics | None = None
        self._watch, self._lr = Watch(state), 0.0

    def train(self, callbacks: Sequence[Callback] = ()) -> bool:
        """Returns whether the run ended. If it was stopped instead, it is saved, and can go on."""
        self._callbacks = callbacks
        try:
            with self._deferred_signals(), progress(shown=self._ranks.index == 0) as bar:
                if self._ranks.first(self._begin):
                    return True
                task = bar.add_task("training", total=1)
                return self._loop(lambda done: bar.update(task, completed=done))
        except Diverged as error:
            kept = f"{self._owner.path} keeps its last sound model and checkpoint"
            raise UserError(f"{error}. {kept}; try a lower --lr") from None
        finally:
            if self._metrics is not None:
                self._metrics.close()

    def _loop(self, on_progress: Callable[[float], None]) -> bool:
        run, at, ranks, watch = self.state.run, self.state.position, self._ranks, self._watch
        stream = self._corpus.stream(run.batch_tokens, run.seed, at.epoch, at.batch)
        start, saved_at = time.monotonic() - at.seconds, at.seconds
        ended, done = False, self._done()
        while not ended:
            with self._saved_if_out_of_memory():
                event = self._step(stream, done)
            self._tell("on_step", event)
            at.seconds, stopping, interrupted = ranks.greatest(
                time.monotonic() - start, self._stopping, self.interrupted
            )
            self.interrupted |= bool(interrupted)
            self._stopping = stopping = bool(stopping or interrupted)
            on_progress(done := self._done())

            validating = done == 1 or self._validation_due(done)
            if validating:
                at.validated_step, at.validated_seconds = at.step, at.seconds
            saving = validating or stopping or at.seconds - saved_at > MAX_SECONDS_UNSAVED
            if saving or at.step % REPORT_STEPS == 0:
                report = watch.report(self._lr)
                if skipped := watch.judge(last=done == 1):
                    log.warning("skipped %d non-finite steps (%d in all)", skipped, at.skipped)
                record = partial(self._record, event, report, validating, saving)
                ended, stopped = ranks.first(record)
                stopping = stopping or stopped
                saved_at = at.seconds if saving else saved_at
                watch.restart(time.monotonic() - start)
            elif watch.line_due():
                log.info("%s  %s left", watch.report(self._lr), watch.left())
            if stopping:
                break
        return ended

    def _ended(self) -> bool:
        return self._done() == 1 or self.state.out_of_patience()

    def _done(self) -> float:
        return self.state.run.fraction_done(self.state.position.step, self.state.position.seconds)

    def _step(self, stream: Iterator[tuple[int, int, np.ndarray]], done: float) -> Event:
        """A batch's seed follows from its place in the run, so a checkpoint needs no generator."""
        run, at, ranks = self.state.run, self.state.position, self._ranks
        drawn = list(itertools.islice(stream, run.accumulate * ranks.count))
        seeds = np.random.SeedSequence([run.seed, at.step]).generate_state(len(drawn))
        batches = [
            Batch(*self._corpus.batch(drawn[i][2]), int(seeds[i]))
            for i in range(ranks.index, len(drawn), ranks.count)
        ]
        self._lr = run.learning_rate(at.step, done)
        ratio = self._glance_ratio(done)
        objective = self._objective(at.step, done, ratio, int(seeds[0]))
        result = self.learner.step(batches, objective, self._lr)
        self._watch.add(result, sum(self._corpus.target_tokens(pairs) for *_, pairs in drawn))
        at.step, (at.epoch, at.batch, _) = at.step + 1, drawn[-1]
        stop = partial(setattr, self, "_stopping", True)
        return Event(at.step, self._done(), self._lr, ratio, result[1], self.learner.model, stop)

    def _glance_ratio(self, done: float) -> float | None:
        """Under --minutes, a schedule gets the number of steps that the pace so far would give."""
        run, step = self.state.run, self.state.position.step
        if not (run.glances(done) and self.state.config.architecture.glances):
            return None
        if self._schedule is None:
            return run.linear_ratio(done)
        ratio = self._schedule(step, run.steps or (round(step / done) if done else 1))
        if not (isinstance(ratio, Real) and 0 <= ratio <= 1):
            raise UserError(f"glance_ratio gave {ratio!r} at step {step}, and not 0 to 1")
        return float(ratio)

    def _tell(self, hook: str, event: Event) -> None:
        for callback in self._callbacks:
            if hasattr(callback, hook):
                getattr(callback, hook)(event)

    def _objective(self, step: int, done: float, ratio: float | None, seed: int) -> Objective:
        run, pieces = self.state.run, None
        if self._common is not None:
            rng = np.random.default_rng(seed)
            sampled = rng.integers(self.state.config.vocab_size, size=SAMPLED_PIECES)
            pieces = torch.cat([self._common, torch.from_numpy(sampled)])
        return Objective(
            label_smoothing=run.label_smoothing,
            ratio=ratio,
            distance=run.distance,
            count=run.glance_count,
            reveal_next=run.reveal == "next",
            share_dropout=run.share_dropout,
            bigram=run.loss != "ctc" and done >= run.bigram_from,
            ngram=run.loss == "ngram",
            softmax_pieces=pieces,
            step=step,
            fraction_done=done,
        )

    def _validation_due(self, done: float) -> bool:
        at, run = self.state.position, self.state.run
        if run.validate_every:
            return at.step % run.validate_every == 0
        stride = min(REPORT_STEPS, max(LEAST_REPORT_STEPS, (run.steps or 0) // VALIDATIONS))
        before = run.fraction_done(at.validated_step, at.validated_seconds)
        return at.step % stride == 0 and (
            int(done * VALIDATIONS) > int(before * VALIDATIONS)
            or at.step - at.validated_step >= MAX_STEPS_UNVALIDATED
        )

    @contextmanager
    def _saved_if_out_of_memory(self) -> Iterator[None]:
        """A step takes its memory before it changes a weight, so the steps before it are whole."""
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error) and self._ranks.index == 0 and self.state.position.step:
                traceback.clear_frames(error.__traceback__)  # they hold the step's tensors
                if self._within(MARGIN_OF_A_CHECKPOINT, self._sample_loss()):
                    self._save()
            raise

    @contextmanager
    def _deferred_signals(self) -> Iterator[None]:
        """Ctrl-C or SIGTERM stops the run after its step, and a second Ctrl-C acts at once.

        SIGTERM often comes twice: from a scheduler, and again from torchrun.
        """

        def defer(*unused: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, handlers[signal.SIGINT])

        in_main = threading.current_thread() is threading.main_thread()  # where signals come
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
        handlers = {number: signal.signal(number, defer) for number in numbers}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _begin(self) -> bool:
        """Makes the folder a model that can be resumed. Returns whether the run has ended."""
        at, out = self.state.position, self._owner.path
        if at.least_loss == math.inf:
            self._sample_loss()
        if not (out / CHECKPOINT).exists():
            self._save()
        (out / UNSTARTED).unlink(missing_ok=True)
        self._best.take_over()
        if self._ended() or (at.scores and not at.step):
            self._save()
        self._metrics = Metrics(self._owner, at.step, bool(self.state.run.tensorboard))
        return self._ended()

    def _record(
        self, event: Event, report: Report, validating: bool, saving: bool
    ) -> tuple[bool, bool]:
        """Returns whether the run ends here, and whether it is saved and asked to stop."""
        assert self._metrics is not None
        at, done, measure = self.state.position, self._done(), self._measure
        weights = _finite(self.learner.weights()) if saving else {}
        loss = self._sample_loss() if saving else math.nan
        if validating and measure is not None:
            scores = self._best.validate(weights)._asdict()
            valid = {f"valid_{k}": x for k, x in scores.items() if math.isfinite(x)}
            report = report._replace(**valid)
            if event.glance_ratio is not None and measure.batches:
                objective = self._objective(at.step, done, event.glance_ratio, seed=0)
                _, revealed = self.learner.score(measure.batches, objective)
                report = report._replace(valid_revealed=revealed)
            self._tell("on_validation", event._replace(**valid))
        ended = self._ended()
        log.info("%s%s", report, "" if ended else f"  {self._watch.left()} left")
        rise = f"the loss on a sample of the text grew from {at.least_loss:.3g} to {loss:.3g}"
        if sound := self._within(MARGIN_OF_A_CHECKPOINT, loss):
            if at.scores is None and self._within(MARGIN_OF_A_MODEL, loss):  # no valid text
                self._best.write(weights, [at.step], None)
            elif at.scores is None:
                log.warning("%s, so the folder keeps %s", rise, self._best)
            if ended:
                self._best.conclude()
        self._metrics.append(report)
        if sound:
            self._save()
            self._best.prune()
        elif saving and (ended or self._stopping):
            raise Diverged(f"training diverged: {rise}")
        elif saving:
            log.warning("%s, so step %d is not saved", rise, at.step)
        return ended, sound and self._stopping

    def _sample_loss(self) -> float:
        at, (loss, _) = self.state.position, self.learner.score(self._sample)
        at.least_loss = min(at.least_loss, loss)
        return loss

    def _within(self, margin: tuple[float, float], loss: float) -> bool:
        least = self.state.position.least_loss
        return loss <= least + margin[0] * abs(least) + margin[1]

    def _save(self) -> None:
        """The checkpoint, and the files that go with it."""
        self.state.tensors = _finite(self.learner.state()) | self._lists
        if self._measure is not None:
            self._owner.write(VALID, self._measure.stored)
            self.state.position.valid = self._measure.fingerprint
        self.state.save(self._owner)
        write_recipe(self.state, self._owner)


def _finite(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    if not all(map(is_finite, tensors.values())):
        raise Diverged("the weights overflowed")
    return tensors
