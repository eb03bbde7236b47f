"""What translating costs the host: the model is replaced by one that gives its source back.

python python/benchmarks/host.py newstest2014.en --model DIR

It also runs against the first release, from that one's environment. `py-spy` samples the GIL.
"""

import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import typer

from glat_fast import GLAT, Translator

ROUNDS = 15  # each with a new translator, which has seen none of the words
RATE = 500  # samples a second
GPU_WINDOW_LINES, GPU_BATCH_TOKENS = 32768, 65536


def _echo(self: GLAT, source: torch.Tensor, *search: Any, **options: Any) -> Any:
    return source, (source >= 0).sum(1), None, None, None


def main(text: Path, model: str | None = None, plain: bool = False, limit: int = 6) -> None:
    """With --plain, nothing is split or protected. The job must end in --limit seconds."""
    torch.set_num_threads(1)
    GLAT.search = _echo  # type: ignore[method-assign]
    logging.disable()
    lines = text.read_text("utf-8").split("\n")
    translators = [Translator.load(model, "cpu", "fp32") for _ in range(ROUNDS)]
    sys.modules["glat_fast.inference.engine"].CPU_WINDOW_LINES = GPU_WINDOW_LINES  # type: ignore[attr-defined]
    options: dict[str, Any] = {"split": False, "protect": False} if plain else {}
    with tempfile.NamedTemporaryFile("r") as samples:
        spy = [str(Path(sys.executable).with_name("py-spy")), "record", "--gil", "--nonblocking"]
        spy += ["-f", "raw", "-r", str(RATE), "-o", samples.name, "-p", str(os.getpid())]
        spy += ["-d", str(limit)]
        with subprocess.Popen(spy, stdout=subprocess.DEVNULL) as sampler:
            time.sleep(0.5)
            start = time.process_time()
            for translator in translators:
                translator.translate(lines, batch_tokens=GPU_BATCH_TOKENS, one_pass=True, **options)
            seconds = time.process_time() - start
            if sampler.poll() is not None:
                sys.exit("py-spy ended before the job did: raise --limit")
        locked = sum(int(stack.rpartition(" ")[2]) for stack in samples) / RATE
    words = ROUNDS * sum(len(line.split()) for line in lines)
    print(f"{1e9 * seconds / words:.0f} ns a word, {1e9 * locked / words:.0f} under the GIL")


if __name__ == "__main__":
    typer.run(main)
