import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from glat_fast.cli import options
from glat_fast.errors import UserError
from glat_fast.progress import progress

log = logging.getLogger(__name__)

PLOT_SUFFIXES = (".svg", ".png", ".pdf")


def bench(
    names: Annotated[list[str] | None, Argument(metavar="[OP]...", help="[default: all]")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the speed-ups.")] = None,
    sweep: Annotated[bool, Option("--sweep", help="Vary each size in turn.")] = False,
    shape: Annotated[
        list[str] | None,
        Option(metavar="B,T,S,D,V", help="Rows, frames, targets, width and vocabulary."),
    ] = None,
    vary: Annotated[
        str | None, Option(metavar="AXIS=N,N", help="Vary one of B, T, S, D and V in each shape.")
    ] = None,
    compare: Annotated[
        Path | None, Option(metavar="OLD.json", help="Fail on a slowdown beyond the noise.")
    ] = None,
    compiled: Annotated[
        bool | None,
        Option("--compile/--no-compile", help="Add torch.compile. [default: if ops are named]"),
    ] = None,
    contender: Annotated[
        list[str] | None,
        Option(metavar="MODULE:FUNCTION", help="Check and time it as OP. May be given again."),
    ] = None,
    seconds: Annotated[
        float, Option(min=0, max=3600, metavar="X", help="The least time for each op and shape.")
    ] = 0.5,
    device: options.Device = None,
    precision: Annotated[
        str | None, Option(metavar="fp32|bf16|fp16", help="[default: the fastest]")
    ] = None,
    threads: options.Threads = None,
) -> None:
    """Time the ops on each backend, beside stock PyTorch and installed peers."""
    import torch

    from glat_fast import hardware, ops
    from glat_fast.bench import contest, machine, report, shapes
    from glat_fast.bench.cases import Cases
    from glat_fast.bench.comparison import Earlier
    from glat_fast.bench.contender import Contender

    if unknown := [name for name in names or () if name not in ops.NAMES]:
        raise UserError(f"there is no op {unknown[0]!r}; choose from {', '.join(ops.NAMES)}")
    if plot:
        _check_plot(plot)
    given = [*map(shapes.Shape.parse, shape or ())]
    guests, earlier = [*dict.fromkeys(contender or ())], compare and Earlier(compare)
    if guests and len(names or ()) != 1:
        raise UserError("--contender needs exactly one OP: the one whose signature it has")
    torch.set_num_threads(threads or torch.get_num_threads())
    loaded = [*map(Contender.load, guests)]
    where = hardware.resolve_device(device)
    precision = hardware.resolve_precision(precision, where)
    compiled = bool(names) if compiled is None else compiled
    if where.type == "cuda":
        torch.cuda.set_device(where.index or 0)

    jobs = [
        (op, sizes)
        for op in names or ops.NAMES
        for sizes in given + shapes.swept(op) * sweep or shapes.training_shapes(op, where)
    ]
    if vary is not None:
        jobs = [*dict.fromkeys((op, x) for op, sizes in jobs for x in shapes.varied(vary, sizes))]
    for op, sizes in jobs:
        sizes.check(op)
    here, contests = machine.examine(where, precision), []
    if earlier:
        earlier.check(here)
    with progress(auto_refresh=False) as bar:  # a thread that redraws it would be on the clock
        task = bar.add_task("", total=len(jobs))
        for done, (op, sizes) in enumerate(jobs):
            bar.update(task, description=op, completed=done, refresh=True)
            torch.manual_seed(0)
            try:
                case = getattr(Cases(sizes, where, hardware.PRECISIONS[precision]), op)()
                contests.append(contest.hold(case, sizes, where, here, seconds, compiled, loaded))
            except RuntimeError as error:  # such as a lack of memory: keep the other shapes
                log.error("cannot run %s at %s: %s", op, sizes, str(error).partition("\n")[0])
    (report.print_json if as_json else report.print_table)(here, contests)
    if plot:
        report.draw(here, contests, plot)
    failed = [(one, entry) for one in contests for entry in one.entries if entry.error]
    fatal = [entry for _, entry in failed if entry.ours or entry.name in guests]
    for one, entry in failed:
        level = logging.ERROR if entry in fatal else logging.WARNING
        log.log(level, "%s failed on %s at %s: %s", entry.name, one.op, one.sizes, entry.error)
    for slowdown in (slower := [*earlier.slowdowns(contests, guests)] if earlier else []):
        log.error("%s", slowdown)
    if len(contests) < len(jobs) or fatal or slower:
        raise Exit(1)


def _check_plot(path: Path) -> None:
    if not find_spec("matplotlib"):
        raise UserError("--plot needs matplotlib: pip install 'glat-fast[bench]'")
    if path.suffix not in PLOT_SUFFIXES:
        raise UserError(f"--plot must end in one of {', '.join(PLOT_SUFFIXES)}, not {path.name}")
    if not path.parent.is_dir():
        raise UserError(f"cannot write {path}: there is no folder {path.parent}")
