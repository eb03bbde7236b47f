"""Runs the network's native kernels again in one call, with no Python between them.

A recording holds the launches that a piece of code made, and the tensors that they point into. It
is right for new values in those tensors only if no op of torch's read a value on the way. What
follows from shapes alone, such as positions and offsets, may come from torch.
"""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor

from glat_fast import _C

_Result = TypeVar("_Result")

FIRST_ARENA_FLOATS = 1 << 18


class LaunchGraph(Generic[_Result]):
    """It belongs to the thread that made it. `result` lasts until that thread's next replay."""

    def __init__(self, work: Callable[[], _Result]) -> None:
        self._program, _arena.used = _C.Program(), 0
        try:
            self.result: _Result = self._program.record(work)
        finally:
            _arena.used = None

    def replay(self) -> _Result:
        self._program.replay()
        return self.result

    def replay_until(self, flags: Tensor) -> None:
        """Again and again, in one call, until the launches have set one of these int64 flags."""
        self._program.replay_until(flags)


class _Arena(threading.local):
    """All of a thread's recordings lay their activations over the same memory."""

    def __init__(self) -> None:
        self.floats = torch.empty(0)
        self.used: int | None = None


_arena = _Arena()


def activations(like: Tensor, rows: int, width: int) -> Tensor:
    """An uninitialised [rows, width] of the type of `like`."""
    if torch.compiler.is_compiling() or (start := _arena.used) is None:
        return like.new_empty((rows, width))
    size = -(-rows * width // 16) * 16
    if start + size > len(_arena.floats):  # earlier recordings keep the old one
        floats = max(FIRST_ARENA_FLOATS, 2 * (start + size))
        _arena.floats = torch.empty(floats, dtype=torch.float32)
    _arena.used = start + size
    return _arena.floats.as_strided((rows, width), (width, 1), start)
