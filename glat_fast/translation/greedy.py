"""Runs a left-to-right model's greedy search, with any drafts of its student's."""

import threading
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from glat_fast.model.archs.autoregressive import greedy
from glat_fast.model.archs.rounds import Drafts, Lattice, Loop
from glat_fast.model.drafter import Drafter
from glat_fast.model.network import GLAT
from glat_fast.model.packing import Source
from glat_fast.model.reranker import Reranker
from glat_fast.model.search import Search
from glat_fast.ops._network.recording import Recording
from glat_fast.translation.cuda import CudaQueue
from glat_fast.translation.draft_sizes import DraftSizes
from glat_fast.translation.loops import LEAST_WIDTH, GraphLoop, RecordedLoop
from glat_fast.translation.protocols import Pending
from glat_fast.translation.runners import Runner, on_host

_Read = tuple[Source, Source | None, Lattice | None]  # by the teacher, and by any student


class _Kept(threading.local):
    def __init__(self) -> None:
        self.loop = RecordedLoop()
        self.readings: dict[tuple[int, bool], Recording[_Read]] = {}


class GreedyRunner(Runner):
    """With a `queue`, its rounds are CUDA graphs."""

    def __init__(
        self,
        model: GLAT,
        search: Search[Reranker],
        drafter: Drafter | None,
        queue: CudaQueue | None,
    ) -> None:
        super().__init__(model, search)
        self._drafter, self._queue, self._kept = drafter, queue, _Kept()
        self._graphs = None if queue is None else GraphLoop(queue)
        self._sizes = None if drafter is None else DraftSizes(model, drafter, search.draft)

    def cost(self, tokens: int) -> int:
        """A graph's round gathers a shortlist's candidates for the padding too."""
        padded = self._graphs and self.model.vocabulary.common is not None
        return super().cost(max(tokens, LEAST_WIDTH) if padded else tokens)

    @torch.inference_mode()
    def start(self, source: np.ndarray, budget: int) -> Pending:
        ids, drafter, drafts = torch.from_numpy(source), self._drafter, None
        size = None if self._sizes is None else self._sizes.for_batch(*ids.shape)
        loop = self._graphs or (self._kept.loop if self.model.recordable else Loop())
        with nullcontext() if self._queue is None else self._queue.current():
            read = self._replayed if len(ids) == 1 and self.model.recordable else self._read
            encoded, _, frames = read(ids, size is not None)
            if drafter and size and frames:
                lattice = drafter.for_teacher(frames)
                drafts = Drafts(lattice, drafter.lm, size, self._search.tolerance)
            done = on_host(greedy(self.model, encoded, self._search, drafts, loop))
        if self._sizes and size:
            self._sizes.observe(size(len(ids)), done)
        return lambda: done

    def release(self) -> bool:
        return self._kept.loop.drop() if self._queue is None else self._queue.release()

    def _read(self, ids: Tensor, drafting: bool) -> _Read:
        source = self.model.encode(ids)
        if not (drafting and self._drafter):
            return source, None, None
        own = self._drafter.read(ids, source)
        return source, own, self._drafter.frames(own)

    def _replayed(self, ids: Tensor, drafting: bool) -> _Read:
        """For one sentence: each thread records the reading once for each length."""
        key = ids.shape[1], drafting
        if (recording := self._kept.readings.get(key)) is None:
            recording = self._kept.readings[key] = Recording(lambda: self._read(ids, drafting))
            return recording.result
        source, own, _ = recording.result
        source.ids[:, source.prefix : -1] = ids
        if own and self._drafter:
            own.ids[:, own.prefix : -1] = self._drafter.own_ids(ids)
        return recording.replay()
