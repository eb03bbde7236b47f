"""Whether a result is the reference's, and if not, what differs."""

import inspect

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from glat_fast import ops
from glat_fast.bench.cases import Case, Deferred
from glat_fast.bench.measure import Work

# Of a tensor's largest value: a result's, and a gradient's.
TOLERANCES = {"fp32": (1e-4, 1e-3), "fp16": (0.005, 0.05), "bf16": (0.02, 0.05)}
NEAR_TIES = 0.01
EXACT_POSITIONS = 128  # a recursion over more loses more to rounding


def viewed(case: Case, work: Work) -> list[Tensor]:
    results = work()
    results = results.results() if isinstance(results, Deferred) else results
    return tree_leaves(case.view(*tree_leaves(results)))


def fault(
    case: Case, got: list[Tensor], truth: list[Tensor], precision: str, positions: int
) -> str | None:
    if len(got) != len(truth):
        return f"it gives {len(got)} tensors, not {len(truth)}"
    arguments = zip(
        inspect.signature(getattr(ops, case.op)).parameters,
        case.args[: case.gradients],
        strict=False,
    )
    names = [f"the gradient of {name}" for name, x in arguments if x.is_floating_point()]
    names = (
        ["the result", *names]
        if names or len(truth) == 1
        else [f"result {n + 1}" for n in range(len(truth))]
    )
    for name, a, b in zip(names, got, truth, strict=True):
        if a.shape != b.shape:
            return f"{name} has the shape {list(a.shape)}, not {list(b.shape)}"
        if not b.is_floating_point():
            if count := int((a != b).sum()):
                return f"{name} differs in {count} of its {b.numel()} values"
            continue
        allowed = TOLERANCES[precision]["gradient" in name]
        allowed *= max(1, positions / EXACT_POSITIONS) if precision == "fp32" else 1
        allowed = max(allowed, NEAR_TIES * case.ties)
        error = torch.where(a == b, 0, a.float() - b).abs_().max() if b.numel() else 0
        if error != 0 and not (share := float(error / b.abs().max())) <= allowed:
            return f"{name} is off by {share:.2%} of its largest value, where {allowed:.2%} passes"
    return None
