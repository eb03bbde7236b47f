"""Times the steps of real `train` jobs on the CPU. Each has a process, and they take turns.

python python/benchmarks/train_step.py against ../release train.en train.de --preset tiny
python python/benchmarks/train_step.py busy train.en train.de    # on two cores
python python/benchmarks/train_step.py clipping --preset base
"""

import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import typer

HERE = Path(__file__).parents[2]
# `train`, which waits for a line before each turn, and then prints the seconds for a step.
_JOB = """
import itertools, sys, time
from glat_fast import cli
from glat_fast.cli import console
turn, count = int(sys.argv.pop(1)), itertools.count()

def hook(*unused):
    from glat_fast.training.learner import Learner
    step, start = Learner.step, 0.0
    def timed(*args):
        nonlocal start
        if next(count) % turn == 0:
            print((time.perf_counter() - start) / turn, flush=True)
            sys.stdin.readline()
            start = time.perf_counter()
        return step(*args)
    Learner.step, console.ConsoleHandler.emit = timed, lambda *unused: None

console.ConsoleHandler.emit = hook  # at its first message, so that the job imports torch itself
cli.main()
"""

app = typer.Typer(add_completion=False, help=__doc__)


@app.command()
def against(
    checkout: Path,
    source: Path,
    target: Path,
    preset: str = "tiny",
    batch_tokens: int = 2048,
    threads: int = 2,
    turn: int = 10,
    rounds: int = 15,
) -> None:
    """This checkout beside another, whose native module is built in place."""
    flags = [*_text(source, target), f"--preset={preset}", f"--batch-tokens={batch_tokens}"]
    flags.append(f"--threads={threads}")
    _compare({"Theirs": (checkout, flags), "Ours": (HERE, flags)}, turn, rounds)


@app.command()
def busy(
    source: Path, target: Path, checkout: Path = HERE, turn: int = 10, rounds: int = 8
) -> None:
    """One thread and two, while another program spins."""
    jobs = {
        f"--threads {n}": (checkout, [*_text(source, target), f"--threads={n}"]) for n in (1, 2)
    }
    _compare(jobs, turn, rounds, beside=[sys.executable, "-c", "while True: pass"])


@app.command()
def clipping(preset: str = "tiny") -> None:
    """What torch's clip_grad_norm_ would add to a step, whose clipping is in fused AdamW."""
    import torch

    from glat_fast import GLAT
    from glat_fast.model.config import PRESETS

    weights = [*GLAT(PRESETS[preset]).parameters()]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    norm = torch.tensor(0.5)
    times = timeit.repeat(
        lambda: torch.nn.utils.clip_grads_with_norm_(weights, 1, norm, foreach=True), number=5
    )
    print(f"{1000 * min(times) / 5:.2f} ms")


def _text(source: Path, target: Path) -> list[str]:
    return [f"--src={source.absolute()}", f"--tgt={target.absolute()}"]


def _compare(
    jobs: dict[str, tuple[Path, list[str]]], turn: int, rounds: int, beside: list[str] | None = None
) -> None:
    """The jobs draw the same batches. Their first turn is left out."""
    seconds = {name: list[float]() for name in jobs}
    with ExitStack() as stack:
        running = {}
        for name, (checkout, flags) in jobs.items():
            out = stack.enter_context(tempfile.TemporaryDirectory())
            train = ["train", *flags, f"--out={out}", "--device=cpu", "--steps=100000"]
            command = [sys.executable, "-c", _JOB, str(turn), *train]
            running[name] = stack.enter_context(_running(command, checkout))
        for job in running.values():
            _answer(job, "")
        if beside:
            stack.enter_context(_running(beside, HERE))
        for job in running.values():
            _answer(job, "\n")
        for number in range(rounds):
            for name in sorted(jobs, reverse=number % 2 == 1):
                seconds[name].append(_answer(running[name], "\n"))
    first = next(iter(seconds.values()))
    print("| Job | ms a step | Over the first: in all | Median round |\n|---|---|---|---|")
    for name, times in seconds.items():
        median = statistics.median(a / b for a, b in zip(times, first, strict=True))
        total = sum(times) / sum(first)
        print(f"| {name} | {1000 * statistics.mean(times):.1f} | {total:.2f} | {median:.2f} |")


@contextmanager
def _running(command: list[str], folder: Path) -> Iterator[subprocess.Popen[str]]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def _answer(job: subprocess.Popen[str], line: str) -> float:
    assert job.stdin is not None and job.stdout is not None
    job.stdin.write(line)
    job.stdin.flush()
    if not (answer := job.stdout.readline()):
        raise SystemExit(f"a job failed with status {job.wait()}")
    return float(answer)


if __name__ == "__main__":
    app()
