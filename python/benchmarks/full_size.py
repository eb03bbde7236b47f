"""Times the fused projections and the training step at full size, beside stock PyTorch.

python python/benchmarks/full_size.py                              # everything
python python/benchmarks/full_size.py linear_ctc_loss base_step    # some of it
"""

import traceback
from typing import Annotated

import torch
import typer
from support.workloads import NAMES, Workload, Workloads

from glat_fast import hardware
from glat_fast.bench.measure import median_seconds, peak_growth

COLUMNS = (
    "Work",
    "Shape",
    "Ours, ms",
    "Stock, ms",
    "Speed-up",
    "Share of the bare products' speed",
    "Peak growth, MB: ours, stock",
)


def row(name: str, load: Workload, device: torch.device, seconds: float) -> list[str]:
    variants = {"ours": load.ours, "eager": load.eager}
    if load.products:
        variants["products"] = load.products
    taken = median_seconds(variants, device, seconds)
    peaks = [peak_growth(work, device) for work in (load.ours, load.eager) if load.memory]
    return [
        f"`{name}`",
        load.shape,
        *(f"{1e3 * taken[variant]:.4g}" for variant in ("ours", "eager")),
        f"{taken['eager'] / taken['ours']:.2f}",
        f"{taken['products'] / taken['ours']:.2f}" if load.products else "",
        ", ".join(f"{peak / 1e6:.0f}" for peak in peaks),
    ]


def main(
    names: Annotated[list[str] | None, typer.Argument(help=", ".join(NAMES))] = None,
    device: str | None = None,
    precision: str | None = None,
    batch: int = 128,
    vocab: int = 32000,
    seconds: Annotated[float, typer.Option(help="The least time spent on each row.")] = 5,
) -> None:
    if unknown := set(names or ()) - set(NAMES):
        raise typer.BadParameter(f"there is no workload {unknown.pop()!r}")
    where = hardware.resolve_device(device)
    precision = hardware.resolve_precision(precision, where)
    workloads = Workloads(where, hardware.PRECISIONS[precision], batch, vocab)
    machine = f"{torch.get_num_threads()} threads"
    if where.type == "cuda":
        torch.cuda.set_device(where.index or 0)
        machine = torch.cuda.get_device_name()
    print(f"{machine}, {precision}, torch {torch.__version__}\n")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    failed = False
    for name in names or NAMES:
        torch.manual_seed(0)
        try:
            cells = row(name, getattr(workloads, name)(), where, seconds)
        except Exception:  # the other rows are still worth having
            traceback.print_exc()
            cells, failed = [f"`{name}`", "failed"], True
        print(f"| {' | '.join(cells)} |", flush=True)
    raise typer.Exit(1 if failed else 0)


if __name__ == "__main__":
    typer.run(main)
