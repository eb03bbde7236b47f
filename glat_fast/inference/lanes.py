"""Lanes: threads that each run batches of their own, with every kernel on one core.

Threads that share a batch wait for each other after every kernel, and for Python between kernels.
And once a process has more of OpenMP's threads than cores, they sleep at each wait and wake slowly.
"""

import atexit
import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import torch

MOST_LANES = 4  # they share the GIL, and each reads all the weights

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")
_Tasks = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]

closing = threading.Event()  # the process is ending, and callers run their own batches
_all: weakref.WeakSet["Lanes"] = weakref.WeakSet()


def count() -> int:
    """One for each of torch's threads; or 1, for no lanes, if those are too many."""
    threads = torch.get_num_threads()
    return threads if threads <= MOST_LANES and not closing.is_set() else 1


class Lanes:
    """They last, since a thread keeps its buffers and its recordings.

    An executor would refuse work once the main thread has returned, as a service's may.
    """

    def __init__(self) -> None:
        self._lock, self._process = threading.Lock(), 0

    def submit(self, work: Callable[[], _Result], lanes: int) -> Future[_Result]:
        """To the first that is free, of at least so many."""
        with self._lock:
            if self._process != os.getpid():  # a fork has none of its parent's threads
                self._process, self._tasks = os.getpid(), _Tasks()
                self._threads: list[threading.Thread] = []
                weakref.finalize(self, _dismiss, self._tasks, self._threads).atexit = False
                _all.add(self)
            while len(self._threads) < lanes:
                thread = threading.Thread(None, _lane, "glat-fast", [self._tasks], daemon=True)
                thread.start()
                self._threads.append(thread)
        self._tasks.put((work, future := Future[_Result]()))
        return future

    def map(
        self, work: Callable[[_Part, Callable[[], None]], _Result], parts: Sequence[_Part]
    ) -> list[_Result]:
        """A lane for each part. `work` should often call its check, which raises after an error."""
        abandoned = threading.Event()

        def check() -> None:
            if abandoned.is_set() or closing.is_set():
                raise InterruptedError

        tasks = [self.submit(partial(work, part, check), len(parts)) for part in parts]
        try:
            done, _ = wait(tasks, return_when="FIRST_EXCEPTION")
            return [task.result() for task in tasks if task in done]
        finally:
            abandoned.set()


def _lane(tasks: _Tasks) -> None:
    torch.get_num_threads()  # a thread's first call sets its count
    # torch.set_num_threads would also set that of every thread that starts later.
    ctypes.CDLL(torch._C.__file__).omp_set_num_threads(1)
    for work, future in iter(tasks.get, None):
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
        del work, future  # they hold the model


def _dismiss(tasks: _Tasks, threads: list[threading.Thread]) -> None:
    for _ in threads:
        tasks.put(None)


@atexit.register
def _close() -> None:
    """A thread that was still in a kernel would abort the process."""
    closing.set()
    for lanes in [*_all]:
        _dismiss(lanes._tasks, lanes._threads)
        for thread in lanes._threads:
            thread.join()
