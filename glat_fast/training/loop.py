"""The training loop: steps, reports, validation and saves."""

import itertools
import logging
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Event

import numpy as np
import torch
from torch import Tensor

from glat_fast.errors import UserError
from glat_fast.model import folder
from glat_fast.model.network import GLAT
from glat_fast.model.objective import Objective
from glat_fast.training import metrics, shortlist
from glat_fast.training.best import BestModel, Valid
from glat_fast.training.checkpoint import WORK, Checkpoint
from glat_fast.training.corpus import Corpus
from glat_fast.training.learner import Batch, Learner
from glat_fast.training.ranks import Ranks
from glat_fast.training.tuning import Tuning

log = logging.getLogger(__name__)

REPORT_STEPS = 100
# A run validates and saves this many times, and at least this often. Under --steps the clock has
# no say in that, so a break cannot change which checkpoints are compared.
VALIDATIONS, MAX_STEPS_UNVALIDATED = 10, 2000
MAX_SECONDS_UNSAVED = 600
SAMPLED_PIECES = (
    512  # join a step's softmax over the common ones, so that rare ones get pushed down
)
_WEIGHT = "weight/"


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
        model, settings = GLAT(run.config), run.settings
        weights = {k[len(_WEIGHT) :]: x for k, x in run.tensors.items() if k.startswith(_WEIGHT)}
        model.load_state_dict(weights, strict=False)
        # A shortlist that came with the first weights is kept with them. Any other follows from
        # the text.
        self._lists = {_WEIGHT + k: x for k, x in weights.items() if not x.is_floating_point()}
        if not self._lists:
            shortlist.fill(model.vocabulary, self._corpus)
        self._common = None
        if 0 < settings.softmax_pieces < run.config.vocab_size:
            self._common = shortlist.commonest(self._corpus, settings.softmax_pieces)
        tuning = Tuning.of(model, settings.thaw, settings.relative_rates)
        self.learner = Learner(model, ranks, dtype, tuning)
        if run.tensors:
            self.learner.restore(run.tensors)
        self._best = BestModel(run, self.learner, valid, out)
        self._sums, self._summed, self._lr = torch.zeros(4, device=ranks.device), 0, 0.0
        self._failed = 0  # steps in a row

    def train(self, on_progress: Callable[[float], None]) -> bool:
        """Returns whether the run ended. After Ctrl-C or SIGTERM it is saved, and can go on."""
        settings, at, ranks = self.run.settings, self.run.position, self._ranks
        stream = self._corpus.stream(settings.batch_tokens, settings.seed, at.epoch, at.batch)
        done = settings.fraction_done(at.step, at.seconds)
        with _deferred_signals() as stop:
            ranks.first(self._begin)
            start, saved_at = time.monotonic() - at.seconds, at.seconds
            while done < 1:
                self._step(stream, done)
                at.seconds, stopping = ranks.greatest(time.monotonic() - start, stop.is_set())
                on_progress(done := settings.fraction_done(at.step, at.seconds))

                validating = done == 1 or self._validation_due(done)
                if validating:
                    at.validated_step, at.validated_seconds = at.step, at.seconds
                saving = validating or stopping or at.seconds - saved_at > MAX_SECONDS_UNSAVED
                if saving or at.step % REPORT_STEPS == 0:
                    ranks.first(partial(self._record, self._report(), validating, bool(saving)))
                    saved_at = at.seconds if saving else saved_at
                if stopping:
                    break
        return done == 1

    def _step(self, stream: Iterator[tuple[int, int, np.ndarray]], done: float) -> None:
        """A batch's seed follows from its place in the run, so a checkpoint needs no generator."""
        settings, at, ranks = self.run.settings, self.run.position, self._ranks
        drawn = list(itertools.islice(stream, settings.accumulate * ranks.count))
        seeds = np.random.SeedSequence([settings.seed, at.step]).generate_state(len(drawn))
        batches = [
            Batch(*self._corpus.batch(drawn[i][2]), int(seeds[i]))
            for i in range(ranks.index, len(drawn), ranks.count)
        ]
        objective = Objective(
            label_smoothing=settings.label_smoothing,
            ratio=settings.glance_ratio(done),
            distance=settings.distance,
            count=settings.glance_count,
            reveal_next=settings.reveal == "next",
            share_dropout=settings.share_dropout,
            bigram=settings.bigram(done),
            softmax_pieces=self._softmax_pieces(int(seeds[0])),
        )
        self._lr = settings.learning_rate(at.step, done)
        self._sums += self.learner.step(batches, objective, self._lr)
        self._summed += 1
        at.step, (at.epoch, at.batch, _) = at.step + 1, drawn[-1]

    def _softmax_pieces(self, seed: int) -> Tensor | None:
        if self._common is None:
            return None
        sampled = np.random.default_rng(seed).integers(
            self.run.config.vocab_size, size=SAMPLED_PIECES
        )
        return torch.cat([self._common, torch.from_numpy(sampled)])

    def _validation_due(self, done: float) -> bool:
        at = self.run.position
        before = self.run.settings.fraction_done(at.validated_step, at.validated_seconds)
        return at.step % REPORT_STEPS == 0 and (
            int(done * VALIDATIONS) > int(before * VALIDATIONS)
            or at.step - at.validated_step >= MAX_STEPS_UNVALIDATED
        )

    def _report(self) -> metrics.Report:
        """This is where a GPU is waited for."""
        at, (good, *sums) = self.run.position, self._sums.tolist()
        if skipped := self._summed - round(good):
            at.skipped += skipped
            log.warning("skipped %d non-finite steps (%d in all)", skipped, at.skipped)
        self._failed = 0 if good else self._failed + skipped
        if self._failed >= REPORT_STEPS:
            raise UserError(
                f"training diverged: {self._failed} steps in a row were non-finite. "
                f"{self._out} keeps what was last saved; try a lower --lr"
            )
        self._sums, self._summed = torch.zeros_like(self._sums), 0
        loss, *shares = (value / good if good else float("nan") for value in sums)
        settings = self.run.settings
        ended = settings.glance_until < settings.fraction_done(at.step, at.seconds)
        glances = self.run.config.architecture.glances and not ended
        accuracy, revealed = shares if glances else (None, None)
        place = at.step, at.epoch + 1, at.seconds / 60
        return metrics.Report(*place, self._lr, loss, accuracy, revealed)

    def _begin(self) -> None:
        """From here on the folder is a model, and can be resumed."""
        if not (self._out / folder.CONFIG).exists():
            self._save_checkpoint()
            self._best.write(self.learner.weights())
        metrics.rewind(self._out, self.run.position.step)

    def _record(self, report: metrics.Report, validating: bool, saving: bool) -> None:
        at = self.run.position
        weights = self._finite(self.learner.weights()) if saving else {}
        if validating:
            report = report._replace(valid_bleu=self._best.validate(weights))
        log.info("%s", report)
        if self.run.settings.fraction_done(at.step, at.seconds) == 1:
            self._best.average()
        if saving and at.best_bleu < 0:  # with nothing to choose by, the latest
            self._best.write(weights)
        metrics.append(self._out, report)
        if saving:
            self._save_checkpoint()
            self._best.prune()

    def _save_checkpoint(self) -> None:
        self.run.tensors = self._finite(self.learner.state()) | self._lists
        self.run.save(self._out)

    def _finite(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise UserError(
                f"the weights overflowed. {self._out} keeps what was last saved; try a lower --lr"
            )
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
