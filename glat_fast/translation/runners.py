"""Runs batches of ids through a model, and waits for each."""

import threading
from collections.abc import Callable

import numpy as np
import torch

from glat_fast.model.found import Found
from glat_fast.model.network import GLAT
from glat_fast.model.reranker import Reranker
from glat_fast.model.search import Search
from glat_fast.ops._network.recording import Recording
from glat_fast.translation.protocols import Pending, Translated


class Runner:
    """`search` is settled. Several threads may share a runner."""

    asynchronous = False

    def __init__(self, model: GLAT, search: Search[Reranker]) -> None:
        self.model, self._search, self.device = model, search, model.embedding.device
        self.n_best, self.kept = search.n_best, search.kept
        readers = [model] if search.reranker is None else [model, search.reranker.model]
        self.max_source = min(reader.config.max_source for reader in readers)
        # A narrow model needs more rows to outweigh Python's cost for each batch.
        self.thread_tokens = 2048 if model.config.width <= 128 else 1024
        self._rows = model.architecture.decoder_rows(search)
        self._records = model.architecture.recordable and search.reranker is None
        self._local = threading.local()

    def cost(self, tokens: int) -> int:
        return self.model.config.positions(tokens) * self._rows

    def start(self, source: np.ndarray, budget: int) -> Pending:
        if len(source) == 1 and self._records and self.model.recordable:
            done = self._alone(source[0])
        else:
            with torch.inference_mode():
                done = on_host(self.model.search(torch.from_numpy(source), self._search))
        return lambda: done

    def written_by(self, path: np.ndarray, tokens: int) -> int:
        return self.model.architecture.written_by(self.model.config, path.tolist(), tokens)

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

        recording = Recording(search)
        inputs, found = recording.result

        def replay(ids: np.ndarray) -> Translated:
            inputs[:] = ids
            return recording.replay()[1]

        return found, replay


def on_host(found: Found) -> Translated:
    """On a CPU these are views."""
    return Translated._make([None if part is None else part.cpu().numpy() for part in found])
