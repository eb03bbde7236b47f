"""Time and peak memory of `translate` on a table, and on one of ten times the rows.

python python/benchmarks/tables.py

The rows repeat a few sentences, so that the format's own cost weighs as much as it can.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas
import typer

SENTENCES = ["Where is the station?", "I am tired, and so is she.", None, "The shop is closed."]
# The job's own clock and memory: a child's getrusage would count what its parent held.
MEASURED = """
import atexit, time, torch
from glat_fast.__main__ import main
from glat_fast.inference.jobs import job
start = time.perf_counter()
atexit.register(lambda: print(time.perf_counter() - start, open("/proc/self/status").read()))
main()
"""


def _run(folder: Path, kind: str, rows: int) -> str:
    path = folder / f"{rows}.{kind}"
    frame = pandas.DataFrame({"id": range(rows), "body": SENTENCES * (rows // len(SENTENCES))})
    if kind == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{kind}")(path, index=False)
    flags = f"--input={path}", f"--output={folder}/out.{kind}", "--column=body", "--suffix=_de"
    command = [sys.executable, "-c", MEASURED, "translate", "--one-pass", *flags]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    peak = int(re.findall(r"VmHWM:\s*(\d+)", report)[0])
    return f"{float(report.split()[0]):.1f} s, {peak / 1e3:.0f} MB"


def main(rows: int = 50_000) -> None:
    print(f"| Format | {rows:,} rows | {10 * rows:,} rows |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("csv", "jsonl", "parquet"):
            print(f"| {kind} | {' | '.join(_run(Path(folder), kind, n * rows) for n in (1, 10))} |")


if __name__ == "__main__":
    typer.run(main)
