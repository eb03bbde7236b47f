"""The training loop: steps, reports, validation and saves."""

import itertools
import logging
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Event

import numpy as np
import torch
from torch import Tensor

from glat_fast.errors import UserError
from glat_fast.hardware import is_out_of_memory
from glat_fast.model.network import GLAT
from glat_fast.model.objective import Objective
from glat_fast.model.storage import is_finite
from glat_fast.training import place, recipe, shortlist
from glat_fast.training.best import BestModel
from glat_fast.training.checkpoint import CHECKPOINT, WEIGHT, WORK, Checkpoint
from glat_fast.training.corpus import Corpus
from glat_fast.training.held_out import HeldOut
from glat_fast.training.inputs import Valid
from glat_fast.training.learner import Batch, Learner
from glat_fast.training.metrics import Metrics, Report
from glat_fast.training.ranks import Ranks
from glat_fast.training.tuning import Tuning
from glat_fast.training.watch import Diverged, Watch

log = logging.getLogger(__name__)

REPORT_STEPS, LEAST_REPORT_STEPS = 100, 10  # a short run reports more often
# By default a run validates and saves this many times, and at least this often. Under --steps the
# clock has no say in that, so a break cannot change which checkpoints are compared.
VALIDATIONS, MAX_STEPS_UNVALIDATED = 10, 2000
MAX_SECONDS_UNSAVED = 600
SAMPLED_PIECES = 512  # join a softmax over the common ones, so that rare ones get pushed down


class Trainer:
    """Every rank steps through the same run. Only the first validates and writes."""

    def __init__(
        self, run: Checkpoint, valid: Valid | None, out: Path, ranks: Ranks, dtype: torch.dtype
    ) -> None:
        self.run, self._out, self._ranks = run, out, ranks
        if not (out / WORK).is_dir():
            raise UserError(f"rank {ranks.index} cannot see {out}: every machine must share --out")
        if run.position.step and (before := run.position.ranks) != ranks.count:
            log.warning(
                "the run had %d ranks and now has %d; --accumulate can keep a step's size",
                before,
                ranks.count,
            )
        run.position.ranks = ranks.count
        self._corpus = Corpus(out / WORK, run.config)
        torch.manual_seed(run.settings.seed)
        model, settings, weights = GLAT(run.config), run.settings, run.weights()
        model.load_state_dict(weights, strict=False)
        # A shortlist that came with the first weights is kept with them. Any other follows from
        # the text.
        self._lists = {WEIGHT + k: x for k, x in weights.items() if not x.is_floating_point()}
        if not self._lists:
            shortlist.fill(model.vocabulary, self._corpus)
        self._common = None
        if 0 < settings.softmax_pieces < run.config.vocab_size:
            self._common = shortlist.commonest(self._corpus, settings.softmax_pieces)
        tuning = Tuning.of(model, settings.thaw, settings.relative_rates)
        limits = {"weight_decay": settings.weight_decay, "clip_norm": settings.clip_norm}
        self.learner = Learner(model, ranks, dtype, tuning, optimizer=settings.optimizer, **limits)
        if run.tensors:
            self.learner.restore(run.tensors)
        self._best = BestModel(run, self.learner, valid, out)
        self._held_out = HeldOut(run, valid) if valid and ranks.index == 0 else None
        self._metrics: Metrics | None = None
        self._watch, self._lr = Watch(run), 0.0

    def train(self, on_progress: Callable[[float], None]) -> bool:
        """Returns whether the run ended. After Ctrl-C or SIGTERM it is saved, and can go on."""
        try:
            with _deferred_signals() as stop:
                self._ranks.first(self._begin)
                return self._loop(stop, on_progress)
        except Diverged as error:
            advice = f"{self._out} keeps what was last saved; try a lower --lr"
            raise UserError(f"{error}. {advice}") from None
        finally:
            if self._metrics is not None:
                self._metrics.close()

    def _loop(self, stop: Event, on_progress: Callable[[float], None]) -> bool:
        settings, at, ranks, watch = self.run.settings, self.run.position, self._ranks, self._watch
        parts = [*zip(at.parts, settings.weight, strict=False)] if settings.weight else []
        stream = self._corpus.stream(
            settings.batch_tokens, settings.seed, at.epoch, at.batch, parts
        )
        start, saved_at = time.monotonic() - at.seconds, at.seconds
        ended = (done := self._done()) == 1 or self.run.out_of_patience()
        while not ended:
            with self._saved_if_out_of_memory():
                self._step(stream, done)
            at.seconds, stopping = ranks.greatest(time.monotonic() - start, stop.is_set())
            on_progress(done := self._done())

            validating = done == 1 or self._validation_due(done)
            if validating:
                at.validated_step, at.validated_seconds = at.step, at.seconds
            saving = validating or stopping or at.seconds - saved_at > MAX_SECONDS_UNSAVED
            if saving or at.step % REPORT_STEPS == 0:
                report = watch.report(self._lr)
                if skipped := watch.judge(report, last=done == 1):
                    log.warning("skipped %d non-finite steps (%d in all)", skipped, at.skipped)
                ended = ranks.first(partial(self._record, report, validating, bool(saving)))
                saved_at = at.seconds if saving else saved_at
                watch.restart(time.monotonic() - start)
            elif watch.line_due():
                log.info("%s  %s left", watch.report(self._lr), watch.left())
            if stopping:
                break
        return ended

    def _done(self) -> float:
        return self.run.settings.fraction_done(self.run.position.step, self.run.position.seconds)

    def _step(self, stream: Iterator[tuple[int, int, np.ndarray]], done: float) -> None:
        """A batch's seed follows from its place in the run, so a checkpoint needs no generator."""
        settings, at, ranks = self.run.settings, self.run.position, self._ranks
        drawn = list(itertools.islice(stream, settings.accumulate * ranks.count))
        seeds = np.random.SeedSequence([settings.seed, at.step]).generate_state(len(drawn))
        batches = [
            Batch(*self._corpus.batch(drawn[i][2]), int(seeds[i]))
            for i in range(ranks.index, len(drawn), ranks.count)
        ]
        self._lr = settings.learning_rate(at.step, done)
        result = self.learner.step(batches, self._objective(done, int(seeds[0])), self._lr)
        self._watch.add(result, sum(self._corpus.target_tokens(pairs) for *_, pairs in drawn))
        at.step, (at.epoch, at.batch, _) = at.step + 1, drawn[-1]

    def _objective(self, done: float, seed: int) -> Objective:
        settings, pieces = self.run.settings, None
        if self._common is not None:
            rng = np.random.default_rng(seed)
            sampled = rng.integers(self.run.config.vocab_size, size=SAMPLED_PIECES)
            pieces = torch.cat([self._common, torch.from_numpy(sampled)])
        return Objective(
            label_smoothing=settings.label_smoothing,
            ratio=settings.glance_ratio(done),
            distance=settings.distance,
            count=settings.glance_count,
            reveal_next=settings.reveal == "next",
            share_dropout=settings.share_dropout,
            bigram=settings.bigram(done),
            ngram=settings.loss == "ngram",
            softmax_pieces=pieces,
        )

    def _validation_due(self, done: float) -> bool:
        at, settings = self.run.position, self.run.settings
        if settings.validate_every:
            return at.step % settings.validate_every == 0
        stride = min(REPORT_STEPS, max(LEAST_REPORT_STEPS, (settings.steps or 0) // VALIDATIONS))
        before = settings.fraction_done(at.validated_step, at.validated_seconds)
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
            if is_out_of_memory(error) and self._ranks.index == 0 and self.run.position.step:
                traceback.clear_frames(error.__traceback__)  # they hold the step's tensors
                self._save_checkpoint()
            raise

    def _begin(self) -> None:
        """From here on the folder is a model, and can be resumed."""
        if not (self._out / CHECKPOINT).exists():
            self._save_checkpoint()
        (self._out / place.UNSTARTED).unlink(missing_ok=True)
        self._best.mend()
        recipe.write(self.run, self._out)
        tensorboard = bool(self.run.inputs.tensorboard)
        self._metrics = Metrics(self._out, self.run.position.step, tensorboard)

    def _record(self, report: Report, validating: bool, saving: bool) -> bool:
        """Returns whether the run ends here."""
        assert self._metrics is not None
        at, done = self.run.position, self._done()
        weights = _finite(self.learner.weights()) if saving else {}
        if validating and self._held_out is not None:
            loss, revealed = self._held_out.measure(self.learner, self._objective(done, seed=0))
            bleu = self._best.validate(weights)
            report = report._replace(valid_bleu=bleu, valid_loss=loss, valid_revealed=revealed)
        ended = done == 1 or self.run.out_of_patience()
        log.info("%s%s", report, "" if ended else f"  {self._watch.left()} left")
        if ended:
            self._best.average()
        if saving and at.best_bleu < 0:  # with nothing to choose by, the latest
            self._best.write(weights)
        if ended and self._held_out and self._held_out.usable():
            self._best.retune()
        self._metrics.append(report)
        if saving:
            self._save_checkpoint()
            self._best.prune()
        return ended

    def _save_checkpoint(self) -> None:
        self.run.tensors = _finite(self.learner.state()) | self._lists
        self.run.save(self._out)


def _finite(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    if not all(map(is_finite, tensors.values())):
        raise Diverged("the weights overflowed")
    return tensors


@contextmanager
def _deferred_signals() -> Iterator[Event]:
    """Ctrl-C or SIGTERM sets the event, and a second Ctrl-C acts at once.

    SIGTERM often comes twice: from a scheduler, and again from torchrun.
    """
    stop = Event()

    def defer(*unused: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, handlers[signal.SIGINT])

    handlers = {number: signal.signal(number, defer) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
