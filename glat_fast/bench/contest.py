"""Checks that the ways to do one case agree, and then measures them."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch

from glat_fast.bench import agreement, measure
from glat_fast.bench.cases import Case
from glat_fast.bench.contender import Contender
from glat_fast.bench.machine import Machine
from glat_fast.bench.measure import TwoPasses, Variant, Work
from glat_fast.bench.peers import peers
from glat_fast.bench.shapes import Shape
from glat_fast.ops import backends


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
    forward_seconds: float | None = None  # of an op that has a backward pass
    backward_seconds: float | None = None
    samples: list[float] = field(default_factory=list)  # of which `seconds` is the median


@dataclass
class Contest:
    op: str
    sizes: list[int]
    limit: str
    entries: list[Entry]  # the default backend is first
    targets: int | None = None  # S, if it matters and `sizes` lacks it
    shape: list[int] | None = None  # that was asked for: B, T, S, D and V

    def fastest_peer(self) -> Entry | None:
        timed = [entry for entry in self.entries if entry.seconds and not entry.ours]
        return min(timed, key=lambda entry: entry.seconds or 0, default=None)


def _timeable(op: str, device: torch.device) -> list[str]:
    """Those that can be timed: never Triton's interpreter."""
    if device.type == "cpu" or op.endswith("beam_search"):
        return ["native", "reference"]
    triton = not backends.triton_problem() and not backends.interpreted()
    cuda = op in backends.CUDA_OPS and not backends.cuda_problem()
    return ["triton"] * triton + ["cuda"] * cuda + ["reference"]


def hold(
    case: Case,
    shape: Shape,
    device: torch.device,
    machine: Machine,
    budget: float,
    compiled: bool,
    contenders: Sequence[Contender] = (),
) -> Contest:
    builders: dict[str, Callable[[], Work]] = dict.fromkeys(
        _timeable(case.op, device), lambda: case.ours
    )
    builders |= peers(case, device, compiled)
    builders |= {each.name: partial(each.work, case) for each in contenders}
    entries = [Entry(name, name in backends.NAMES) for name in builders]
    with backends.backend("reference"):
        truth = agreement.viewed(case, case.ours)
    variants: dict[tuple[str, str], Variant] = {}  # by name, and the field that it measures
    for entry in entries:
        try:
            variant = Variant(builders[entry.name]())
            if entry.ours:
                variant.setting = partial(backends.backend, entry.name)
            got = agreement.viewed(case, variant)
            if fault := agreement.fault(case, got, truth, machine.precision, shape.frames):
                entry.wrong, entry.error = True, f"it is wrong: {fault}"
                continue
            entry.peak_bytes = measure.peak_growth(variant, device)
        except Exception as error:  # the others are still worth having
            entry.error = f"{type(error).__name__}: {error}".splitlines()[0]
            continue
        variants[entry.name, "seconds"] = variant
        if isinstance(work := variant.work, TwoPasses) and entry.name != "reference":
            variants[entry.name, "forward_seconds"] = Variant(work.forward, variant.setting)
            variants[entry.name, "backward_seconds"] = Variant(work.forward, variant.setting, True)
        if device.type == "cuda" and (replay := measure.captured(variant)):
            variants[entry.name, "graph_seconds"] = replay

    taken = measure.samples(variants, device, budget)
    least = case.traffic / machine.bytes_per_second
    least += case.multiply_adds / machine.multiply_adds_per_second
    for entry in entries:
        if entry.error:
            continue
        entry.samples = taken[entry.name, "seconds"]
        low, median, high = statistics.quantiles(entry.samples, method="inclusive")
        entry.spread, entry.share = (high - low) / median, least / median
        for (name, measured), values in taken.items():
            if name == entry.name:
                setattr(entry, measured, statistics.median(values))
    limit = "matrix rate" if case.multiply_adds else "bandwidth"
    return Contest(case.op, list(case.sizes), limit, entries, case.targets, list(shape))
