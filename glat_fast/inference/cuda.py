"""CUDA's streams, graphs and pinned memory, as translation uses them."""

import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

import torch
from torch import Tensor

Outputs = tuple[Tensor, ...]
Replay = Callable[[], Outputs]

_capturing = threading.Lock()  # torch allows one capture in a process
_queues: dict[torch.device, "CudaQueue"] = {}


class Holder(Protocol):
    def drop(self) -> bool:
        """Forget the graphs, and any memory that is kept for them. Says whether there was any."""


def queue_of(device: torch.device) -> "CudaQueue":
    """The one queue of a device, which all its translators share.

    torch deals streams out of a small pool, so queues of their own would soon share some unawares.
    """
    with _capturing:
        if device not in _queues:
            _queues[device] = CudaQueue(device)
        return _queues[device]


class CudaQueue:
    """A stream for computing and one for each direction of copying, so that the three overlap.

    Graphs share one memory pool, which therefore grows with the largest and not with their number.
    That is safe because they run in turn, and a replay's outputs are copied before the next begins.
    """

    def __init__(self, device: torch.device) -> None:
        self._compute, self._up, self._down = (torch.cuda.Stream(device) for _ in range(3))
        # Nothing else runs on this one, so that its cuBLAS workspace lies in the graphs' pool. A
        # dropped graph frees that workspace, which the others go on using. Its priority takes it
        # from another pool than the one that deals a program's ordinary streams.
        self._capture = torch.cuda.Stream(device, priority=-1)
        self._device, self._lock = self._compute.device, threading.Lock()
        self._holders: weakref.WeakSet[Holder] = weakref.WeakSet()
        self._last: torch.cuda.CUDAGraph | None = None  # keeps the pool alive

    def enlist(self, holder: Holder) -> None:
        """Call it once the holder's weights are on their way to the device."""
        with self._lock:
            self._holders.add(holder)
            self._compute.wait_stream(torch.cuda.current_stream(self._device))

    @contextmanager
    def current(self) -> Iterator[None]:
        """The block in which to upload, compute and download. It takes one thread at a time."""
        with (
            self._lock,
            torch.cuda.device(self._device),
            torch.cuda.stream(self._compute),
            torch.autocast("cuda", enabled=False),  # a graph would outlive the weights that it cast
        ):
            yield

    def upload(self, host: Tensor) -> Tensor:
        with torch.cuda.stream(self._up):
            sent = host.pin_memory().to(self._device, non_blocking=True)
        self._compute.wait_stream(self._up)
        sent.record_stream(self._compute)
        return sent

    def download(self, outputs: Outputs) -> Callable[[], Outputs]:
        """Start copying to the host. Calling the result is the one wait that a batch has."""
        # torch's allocator reuses pinned buffers.
        host = tuple(torch.empty(x.shape, dtype=x.dtype, pin_memory=True) for x in outputs)
        self._down.wait_stream(self._compute)
        with torch.cuda.stream(self._down):
            for to, output in zip(host, outputs, strict=True):
                to.copy_(output, non_blocking=True)
                output.record_stream(self._down)
        arrived = self._down.record_event()

        def fetch() -> Outputs:
            arrived.synchronize()
            return host

        return fetch

    def capture(self, work: Callable[[], Outputs]) -> Replay:
        work()  # cuBLAS sets itself up for each thread, which a capture cannot hold
        graph, pool = torch.cuda.CUDAGraph(), self._last.pool() if self._last else None
        # A capture that fails leaves its stream current: the outer block puts ours back.
        with (
            _capturing,
            _no_collection(),
            torch.cuda.stream(self._compute),
            torch.cuda.graph(graph, pool, self._capture, "thread_local"),
        ):
            outputs = work()
        self._last = graph

        def replay() -> Outputs:
            graph.replay()
            return tuple(x.clone() for x in outputs)

        return replay

    def drain(self) -> None:
        self._compute.synchronize()

    def release(self) -> bool:
        """Drop every holder's graphs, and give their pool back. Says whether there were any."""
        with self._lock:
            self.drain()
            held = any([self._last is not None, *(holder.drop() for holder in self._holders)])
            self._last = None
            with _capturing:
                torch.cuda.empty_cache()
        return held


@contextmanager
def _no_collection() -> Iterator[None]:
    """To free a dead translator's graph would spoil the capture in hand."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
