"""One process for each device, since Python's threads could not keep several GPUs fed.

A worker has a pipe of its own, which closes however either end dies. A process pool shares its
pipes with the parent, and so hangs if a worker is killed in the middle of an answer.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

import torch

from glat_fast.errors import UserError
from glat_fast.inference.pipeline import Done, Pipeline, Window
from glat_fast.inference.windows import Advance, local_engine

Load = Callable[[torch.device], Pipeline]


@contextmanager
def open_engines(load: Load, devices: list[torch.device]) -> Iterator[list[Advance]]:
    """An engine with the model loaded for each device. Workers share out this process's threads."""
    if len(devices) == 1:
        yield [local_engine(load(devices[0]))]
        return
    threads = max(1, torch.get_num_threads() // len(devices))
    with ExitStack() as stack:
        workers = []
        for device in devices:
            workers.append(worker := _Worker(load, device, threads))
            stack.callback(worker.stop)
        for worker in workers:
            worker.answer()  # that it has loaded
        yield [worker.advance for worker in workers]


class _Worker:
    def __init__(self, load: Load, device: torch.device, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._device, (self._pipe, theirs) = device, context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, load, device, threads))
        self._process.start()
        theirs.close()

    def advance(self, window: Window | None) -> Callable[[], Done | None]:
        with suppress(ConnectionError):  # `answer` reports it, after the answers that came before
            self._pipe.send(window)
        return self.answer

    def answer(self) -> Done | None:
        try:
            answer = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            status = self._process.exitcode or 0
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise UserError(f"the worker on {self._device} died ({how})") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _serve(pipe: Connection, load: Load, device: torch.device, threads: int) -> None:
    windows: SimpleQueue[Window | None] = SimpleQueue()

    def receive() -> None:
        """Always reading, so that the two ends never both wait to write."""
        with suppress(EOFError, OSError):
            while True:
                windows.put(pipe.recv())
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=receive, daemon=True).start()
    torch.set_num_threads(threads)
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    try:
        engine = load(device)
        pipe.send(None)
        while True:
            pipe.send(engine.advance(windows.get()))
    except (UserError, OSError) as error:
        with suppress(ConnectionError):
            pipe.send(error)
