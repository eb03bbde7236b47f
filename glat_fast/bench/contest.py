"""Checks that the ways to do one case agree, and then measures them."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch.utils._pytree import tree_leaves

from glat_fast.bench import measure
from glat_fast.bench.cases import Case, Deferred
from glat_fast.bench.contender import Contender
from glat_fast.bench.machine import Machine
from glat_fast.bench.measure import Variant, Work
from glat_fast.bench.peers import peers
from glat_fast.ops import backends

# Of a result's largest value. Stock CTC loses this much to rounding over thousands of frames.
TOLERANCE = {"fp32": 0.01, "bf16": 0.05, "fp16": 0.05}


@dataclass
class Entry:
    """One that has an `error` failed or disagreed, and is not measured."""

    name: str
    ours: bool
    error: str | None = None
    seconds: float | None = None  # the median
    spread: float | None = None  # the range between the quartiles, over the median
    graph_seconds: float | None = None
    peak_bytes: int | None = None
    share: float | None = None  # of the machine's limit
    wrong: bool = False  # its error is that it disagreed


@dataclass
class Contest:
    op: str
    sizes: list[int]
    limit: str
    entries: list[Entry]  # the default backend is first
    targets: int | None = None  # S, if it matters and `sizes` lacks it

    def fastest_peer(self) -> Entry | None:
        timed = [entry for entry in self.entries if entry.seconds and not entry.ours]
        return min(timed, key=lambda entry: entry.seconds or 0, default=None)


def _timeable(op: str, device: torch.device) -> list[str]:
    """Those that can be timed: never Triton's interpreter."""
    if device.type == "cpu" or op == "ctc_beam_search":
        return ["native", "reference"]
    triton = not backends.triton_problem() and not backends.interpreted()
    cuda = op in backends.CUDA_OPS and not backends.cuda_problem()
    return ["triton"] * triton + ["cuda"] * cuda + ["reference"]


def hold(
    case: Case,
    device: torch.device,
    machine: Machine,
    budget: float,
    compiled: bool,
    contender: Contender | None = None,
) -> Contest:
    builders: dict[str, Callable[[], Work]] = dict.fromkeys(
        _timeable(case.op, device), lambda: case.ours
    )
    builders |= peers(case, device, compiled)
    if contender is not None:
        builders[contender.name] = partial(contender.work, case)
    entries = [Entry(name, name in backends.NAMES) for name in builders]
    with backends.backend("reference"):
        truth = _viewed(case, case.ours)
    variants: dict[tuple[str, bool], Variant] = {}  # by name, and whether it is a graph
    for entry in entries:
        try:
            variant = Variant(builders[entry.name]())
            if entry.ours:
                variant.setting = partial(backends.backend, entry.name)
            if not _agree(_viewed(case, variant), truth, TOLERANCE[machine.precision]):
                entry.wrong, entry.error = True, "its result is wrong: it is not the reference's"
                continue
            entry.peak_bytes = measure.peak_growth(variant, device)
        except Exception as error:  # the others are still worth having
            entry.error = f"{type(error).__name__}: {error}".splitlines()[0]
            continue
        variants[entry.name, False] = variant
        if device.type == "cuda" and (replay := measure.captured(variant)):
            variants[entry.name, True] = replay

    taken = measure.samples(variants, device, budget)
    least = case.traffic / machine.bytes_per_second
    least += case.multiply_adds / machine.multiply_adds_per_second
    for entry in entries:
        if entry.error:
            continue
        low, median, high = statistics.quantiles(taken[entry.name, False], method="inclusive")
        entry.seconds, entry.spread, entry.share = median, (high - low) / median, least / median
        if (entry.name, True) in taken:
            entry.graph_seconds = statistics.median(taken[entry.name, True])
    limit = "matrix rate" if case.multiply_adds else "bandwidth"
    return Contest(case.op, list(case.sizes), limit, entries, case.targets)


def _viewed(case: Case, work: Work) -> list[torch.Tensor]:
    results = work()
    results = results.results() if isinstance(results, Deferred) else results
    return tree_leaves(case.view(*tree_leaves(results)))


def _agree(got: list[torch.Tensor], truth: list[torch.Tensor], share: float) -> bool:
    def near(a: torch.Tensor, b: torch.Tensor) -> bool:
        if not b.is_floating_point():
            return torch.equal(a, b)
        return a.shape == b.shape and bool((a - b).abs_().max() <= share * b.abs().max())

    return len(got) == len(truth) and all(map(near, got, truth))
