"""Time and peak memory, on a CPU or a GPU."""

import ctypes
import re
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch

Work = Callable[[], Any]
Key = TypeVar("Key")

MIN_ROUNDS = 5
SAMPLE_SECONDS = 0.002  # on a CPU quick work is repeated, so that the clock's cost does not count
FLUSH_BYTES = 256 << 20  # more than any GPU's L2 cache


@dataclass
class TwoPasses:
    forward: Callable[[], Work]  # gives the backward pass

    def __call__(self) -> Any:
        return self.forward()()


@dataclass
class Variant:
    work: Work
    setting: Callable[[], AbstractContextManager] = nullcontext  # entered off the clock
    prepares: bool = False  # if so, only what `work` returns is on the clock

    def __call__(self) -> Any:
        with self.setting():
            return self.work()


def samples(
    variants: dict[Key, Variant], device: torch.device, budget: float
) -> dict[Key, list[float]]:
    """Seconds for each call. The variants take turns, so that a slow spell meets them all.

    Run each once beforehand, to compile its kernels.
    """
    clock = _device_seconds if device.type == "cuda" else _host_seconds
    once = _device_seconds if device.type == "cuda" else _one_call_seconds
    taken: dict[Key, list[float]] = {name: [] for name in variants}
    rounds, end = 0, time.perf_counter() + budget
    while rounds < MIN_ROUNDS or time.perf_counter() < end:
        rounds += 1
        for name, variant in variants.items():
            with variant.setting():
                if variant.prepares:
                    taken[name].append(once(variant.work()))
                else:
                    taken[name].append(clock(variant.work))
    return taken


def median_seconds(works: dict[str, Work], device: torch.device, budget: float) -> dict[str, float]:
    for work in works.values():
        work()
    taken = samples({name: Variant(work) for name, work in works.items()}, device, budget)
    return {name: statistics.median(values) for name, values in taken.items()}


def _host_seconds(work: Work) -> float:
    calls, start = 0, time.perf_counter()
    while (taken := time.perf_counter() - start) < SAMPLE_SECONDS or not calls:
        work()
        calls += 1
    return taken / calls


def _one_call_seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@cache
def _flush_buffer(index: int) -> torch.Tensor:
    return torch.empty(FLUSH_BYTES, dtype=torch.uint8, device=f"cuda:{index}")


def _device_seconds(work: Work) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    _flush_buffer(torch.cuda.current_device()).zero_()
    torch.cuda.synchronize()  # or the flush would hide the time that launching takes
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def captured(variant: Variant) -> Variant | None:
    """The replay of a CUDA graph, or None for work that waits for the device and so has none."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(stream):
            variant()
    except RuntimeError:
        return None
    finally:
        torch.cuda.set_sync_debug_mode("default")
    with torch.cuda.graph(graph, stream=stream):
        variant()
    return Variant(graph.replay)


def peak_growth(work: Work, device: torch.device) -> int:
    """The most bytes that `work` adds, its results included. On a CPU this needs Linux."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")  # restarts the high-water mark
    before = _high_water()
    work()
    return max(0, _high_water() - before)


def _high_water() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
