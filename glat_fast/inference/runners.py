"""Runs batches of ids through a model, and waits for each."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from glat_fast.archs.autoregressive.greedy import Batch, Decoding, Drafts, Lattice, Loop
from glat_fast.archs.search import Hypotheses, Search
from glat_fast.glat import GLAT
from glat_fast.inference.cuda import CudaQueue
from glat_fast.inference.drafter import Drafter, DraftSizes
from glat_fast.inference.loops import LEAST_WIDTH, GraphLoop, RecordedLoop
from glat_fast.model.packing import Source
from glat_fast.ops.backends import forced
from glat_fast.ops.nn.launch_graph import LaunchGraph

GPU_TOKENS = 65536
# Greedy search takes larger batches while their KV cache would fit in this share of a GPU's memory,
# at the places that the shortest sentences need.
CACHE_SHARE, PLACES_FOR_A_TOKEN = 0.45, 11


class Translated(NamedTuple):
    """A batch's `Hypotheses`, on the host."""

    tokens: np.ndarray
    lengths: np.ndarray
    paths: np.ndarray | None = None
    scores: np.ndarray | None = None
    sort_keys: np.ndarray | None = None
    passes: np.ndarray | None = None
    cut: np.ndarray | None = None

    def copy(self) -> "Translated":
        return Translated._make([None if part is None else part.copy() for part in self])

    def part(self, sources: slice, kept: int) -> "Translated":
        """Each source has `kept` candidates."""
        own = slice(sources.start * kept, sources.stop * kept)
        rows = own, own, sources, own, own, sources, sources
        return Translated._make(x if x is None else x[at] for x, at in zip(self, rows, strict=True))


Pending = Callable[[], Translated]  # waits for a batch


class Running(Protocol):
    """What the engine asks of a model, be it ours or Hugging Face's."""

    asynchronous: bool  # whether `start` returns before the batch is done
    in_lanes: bool  # whether batches should run side by side, each on a part of the threads
    device: torch.device
    max_source: int
    usual_tokens: int  # in the default batch: a GPU's, or what each CPU thread adds to it
    n_best: int | None  # if given, a line's answer is so many hypotheses
    kept: int  # the candidates for each source

    def cost(self, tokens: int) -> int:
        """The positions that a source of this length takes in a batch."""

    def start(self, source: np.ndarray, budget: int) -> Pending:
        """`source` holds padded ids."""

    def share_written(self, path: np.ndarray, read: int, of: int) -> float:
        """As `Architecture.share_written`, for a runner that gives paths."""

    def release(self) -> bool:
        """Give back the memory that is kept between batches, and say whether there was any."""


class Runner:
    """`search` is settled. Several threads may share a runner."""

    asynchronous = False

    def __init__(self, model: GLAT, search: Search) -> None:
        self.model, self._search, self.device = model, search, model.embedding.device
        self.n_best, self.kept = search.n_best, search.kept
        readers = [model] if search.reranker is None else [model, search.reranker.model]
        self.max_source = min(reader.config.max_source for reader in readers)
        if model.architecture.causal:  # its translation must have room to end
            self.max_source = min(self.max_source, max(1, model.config.max_target * 2 // 5))
        self.usual_tokens = _usual_tokens(model, search)
        self._rows = model.architecture.decoder_rows(search)
        self._records = model.architecture.recordable and search.reranker is None
        self._local, self.in_lanes = threading.local(), model.recordable and not forced()

    def cost(self, tokens: int) -> int:
        return self.model.config.positions(tokens) * self._rows

    def start(self, source: np.ndarray, budget: int) -> Pending:
        if len(source) == 1 and self._records and self.model.recordable:
            done = self._alone(source[0])
        else:
            with torch.inference_mode():
                done = on_host(self.model.search(torch.from_numpy(source), self._search))
        return lambda: done

    def share_written(self, path: np.ndarray, read: int, of: int) -> float:
        return self.model.architecture.share_written(self.model.config, path, read, of)

    def release(self) -> bool:
        return False

    def _alone(self, ids: np.ndarray) -> Translated:
        """One native call: each thread records the search once for each length."""
        replays: dict[int, Callable[[np.ndarray], Translated]] = vars(self._local)  # type: ignore[assignment]
        if (replay := replays.get(len(ids))) is not None:
            found = replay(ids)
        else:
            found, replays[len(ids)] = self._recorded(ids)
        return found.copy()

    @torch.inference_mode()
    def _recorded(self, ids: np.ndarray) -> tuple[Translated, Callable[[np.ndarray], Translated]]:
        model = self.model

        def search() -> tuple[np.ndarray, Translated]:
            source = model.encode(torch.from_numpy(ids)[None])
            found = model.architecture.search(model, source, self._search)
            return source.ids[0, source.prefix : -1].numpy(), on_host(found)

        recording = LaunchGraph(search)
        inputs, found = recording.result

        def replay(ids: np.ndarray) -> Translated:
            inputs[:] = ids
            return recording.replay()[1]

        return found, replay


def _usual_tokens(model: GLAT, search: Search) -> int:
    """A step of a left-to-right decoder has only one token of each sentence, so it takes more."""
    config, device = model.config, model.embedding.device
    if device.type != "cuda":
        return 4096 if config.causal else 2048
    if not config.causal or search.width > 1:
        return GPU_TOKENS
    heads = sum(size.heads for size in config.sizes("decoder"))
    place = 2 * heads * config.head_width * model.embedding.itemsize
    room = CACHE_SHARE * torch.cuda.get_device_properties(device).total_memory
    return min(max(GPU_TOKENS, int(room / (place * PLACES_FOR_A_TOKEN))), 4 * GPU_TOKENS)


def on_host(found: Hypotheses) -> Translated:
    """On a CPU these are views."""
    return Translated._make([None if part is None else part.cpu().numpy() for part in found])


_Read = tuple[Source, Source | None, Lattice | None]  # by the teacher, and by any student


class _Kept(threading.local):
    def __init__(self) -> None:
        self.loop = RecordedLoop()
        self.unfinished: Decoding | None = None  # for the next batch to join
        self.readings: dict[tuple[int, bool], LaunchGraph[_Read]] = {}


class GreedyRunner(Runner):
    """With a `queue`, its rounds are CUDA graphs. In int8 an undrafted batch stops when half
    of its sentences are left, and the next one refills it.
    """

    def __init__(
        self,
        model: GLAT,
        search: Search,
        drafter: Drafter | None,
        queue: CudaQueue | None,
    ) -> None:
        super().__init__(model, search)
        self._drafter, self._queue, self._kept = drafter, queue, _Kept()
        # In floating point a join would hold two caches, and pad a shortlist's candidates.
        self._scoring, self._refills = search.n_best is not None, model.recordable and queue is None
        self._graphs = None if queue is None else GraphLoop(queue)
        self._sizes = None if drafter is None else DraftSizes(model, drafter, search.draft)

    def cost(self, tokens: int) -> int:
        """A graph's round gathers a shortlist's candidates for the padding too."""
        padded = self._graphs and self.model.vocabulary.common is not None
        return super().cost(max(tokens, LEAST_WIDTH) if padded else tokens)

    @torch.inference_mode()
    def start(self, source: np.ndarray, budget: int) -> Pending:
        ids, drafter, drafts, kept = torch.from_numpy(source), self._drafter, None, self._kept
        decoding, kept.unfinished = kept.unfinished, None  # so an error leaves none behind
        size = None if decoding or self._sizes is None else self._sizes.for_batch(*ids.shape)
        loop = self._graphs or (kept.loop if self.model.recordable else Loop())
        with nullcontext() if self._queue is None else self._queue.current():
            read = self._replayed if len(ids) == 1 and self.model.recordable else self._read
            encoded, _, frames = read(ids, size is not None)
            if drafter and size and frames:
                lattice = drafter.for_teacher(frames)
                drafts = Drafts(lattice, drafter.lm, size, self._search.tolerance)
            decoding = decoding or Decoding(self.model, self._scoring, drafts, loop)
            batch = decoding.add(encoded)
            del encoded  # the cache has its keys
            decoding.run(left=len(ids) // 2 if self._refills and not drafts else 0)
            if decoding:
                kept.unfinished = decoding
                return partial(self._finished, batch, source, budget)
            done = self.found(batch)
        if self._sizes and size and done.passes is not None:
            self._sizes.observe(size(len(ids)), (done.lengths + 1).sum() / done.passes.sum())
        return lambda: done

    @torch.inference_mode()
    def _finished(self, batch: Batch, source: np.ndarray, budget: int) -> Translated:
        if not batch.has_finished() and (decoding := self._kept.unfinished):
            self._kept.unfinished = None
            decoding.run()
        if not batch.has_finished():  # a later batch ran out of memory
            return self.start(source, budget)()
        return self.found(batch)

    def is_open(self, sentences: int, tokens: int) -> bool:
        """Whether such a batch would be one that others can join in flight."""
        return self._refills and not (self._sizes and self._sizes.for_batch(sentences, tokens))

    def decoding(self) -> Decoding:
        """An open batch, for this thread to fill by `add` and run by `advance`."""
        return Decoding(self.model, self._scoring, None, self._kept.loop)

    @torch.inference_mode()
    def add(self, decoding: Decoding, source: np.ndarray) -> Batch:
        return decoding.add(self.model.encode(torch.from_numpy(source)))

    @torch.inference_mode()
    def advance(self, decoding: Decoding) -> None:
        """Until a sentence is done."""
        decoding.run(left=len(decoding) - 1)

    @torch.inference_mode()
    def found(self, batch: Batch) -> Translated:
        return on_host(batch.hypotheses(self.model, self._scoring))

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
            recording = self._kept.readings[key] = LaunchGraph(lambda: self._read(ids, drafting))
            return recording.result
        source, own, _ = recording.result
        source.ids[:, source.prefix : -1] = ids
        if own and self._drafter:
            own.ids[:, own.prefix : -1] = self._drafter.own_ids(ids)
        return recording.replay()
