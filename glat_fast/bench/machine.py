"""The hardware, its measured limits, and the versions of the software."""

import platform
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import torch

import glat_fast
from glat_fast import _C
from glat_fast.bench.measure import Variant, samples
from glat_fast.hardware import PRECISIONS

PACKAGES = ("torch", "triton", "torchaudio", "rapidfuzz", "liger-kernel", "flashlight-text")
BUDGET = 1.0  # seconds


@dataclass
class Machine:
    cpu: str
    isa: str
    threads: int
    gpu: str | None
    precision: str
    bytes_per_second: float
    multiply_adds_per_second: float
    versions: dict[str, str]


def examine(device: torch.device, precision: str) -> Machine:
    """The limits are the best of several runs of a large copy, and of a large product."""
    on_gpu = device.type == "cuda"
    source, copy = torch.ones(2, 1 << (28 if on_gpu else 25), device=device)
    size = 8192 if on_gpu else 1024
    a, b, product = torch.randn(3, size, size, device=device, dtype=PRECISIONS[precision])
    work = {
        "copy": Variant(lambda: copy.copy_(source)),
        "product": Variant(lambda: torch.mm(a, b.T, out=product)),
    }
    taken = samples(work, device, BUDGET)
    versions = {"glat-fast": glat_fast.__version__, "python": platform.python_version()}
    versions |= {name: d.version for name in PACKAGES for d in metadata.distributions(name=name)}
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return Machine(
        cpu=named[1] if named else platform.machine(),
        isa=_C.isa(),
        threads=torch.get_num_threads(),
        gpu=torch.cuda.get_device_name(device) if on_gpu else None,
        precision=precision,
        bytes_per_second=2 * source.nbytes / min(taken["copy"]),
        multiply_adds_per_second=size**3 / min(taken["product"]),
        versions=versions,
    )
