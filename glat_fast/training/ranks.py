"""The processes that torchrun started, or this one alone."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from glat_fast.errors import UserError
from glat_fast.hardware import resolve_device

_Result = TypeVar("_Result")

PATIENCE = timedelta(hours=6)  # the others wait while the first rank tokenises or validates


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    index: int = 0
    count: int = 1
    lone_threads: int | None = None  # for the first rank, while the others wait for it

    def prepare(self, work: Callable[[], _Result]) -> _Result:
        """As `first`, on every core: torchrun gives each rank one thread."""
        if self.lone_threads is None:
            return self.first(work)
        threads = torch.get_num_threads()
        torch.set_num_threads(self.lone_threads)
        try:
            return self.first(work)
        finally:
            torch.set_num_threads(threads)

    def first(self, work: Callable[[], _Result]) -> _Result:
        """Do `work` on the first rank. Every rank gets its result, or its error."""
        if self.count == 1:
            return work()
        box: list[Any] = [None]
        if self.index == 0:
            try:
                box = [work()]
            except (UserError, OSError) as error:
                box = [error]
        dist.broadcast_object_list(box, device=torch.device("cpu"))
        if isinstance(box[0], Exception):
            raise box[0]
        return box[0]

    def total(self, values: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(values)
        return values

    def agreed(self, values: Tensor) -> Tensor:
        """The first rank's."""
        if self.count > 1:
            dist.broadcast(values, 0)
        return values

    def greatest(self, *values: float) -> list[float]:
        """Agreed between the hosts, so that no GPU is waited for."""
        if self.count == 1:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(shared, dist.ReduceOp.MAX)
        return shared.tolist()


@contextmanager
def joined(device_name: str | None, threads: int | None) -> Iterator[Ranks]:
    """Under torchrun, each rank on a machine takes its own GPU, and only the first logs."""
    device = resolve_device(device_name)
    if not dist.is_torchelastic_launched():
        yield Ranks(device)
        return
    if device.type == "cuda":
        if device.index is not None:
            raise UserError("under torchrun each rank takes its own GPU: use --device cuda")
        device = resolve_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=PATIENCE)
    if dist.get_rank():
        logging.getLogger("glat_fast").setLevel(logging.ERROR)
    yield Ranks(device, dist.get_rank(), dist.get_world_size(), None if threads else _cores())
    dist.destroy_process_group()  # not after an error: it would wait for ranks that wait for us


def _cores() -> int | None:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
