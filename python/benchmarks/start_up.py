"""Seconds until the command line's first translation, beyond those that `import torch` takes.

python python/benchmarks/start_up.py [FLAGS]
"""

import statistics
import subprocess
import sys
import time

ROUNDS = 7


def _until_a_line(*args: str) -> float:
    start = time.perf_counter()
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, *args], stdin=pipe, stdout=pipe) as process:
        assert process.stdin is not None and process.stdout is not None
        process.stdin.write(b"Where is the station?\n")
        process.stdin.flush()
        assert process.stdout.readline()
        taken = time.perf_counter() - start
        process.kill()
    return taken


if __name__ == "__main__":
    commands = ("-uc", "import torch; print(1)"), ("-m", "glat_fast", "translate", *sys.argv[1:])
    rounds = [[_until_a_line(*command) for command in commands] for _ in range(1 + ROUNDS)]
    bare, ours = map(statistics.median, zip(*rounds[1:], strict=True))
    print(f"{ours:.2f} s, {ours - bare:.2f} beyond `import torch`; {rounds[0][1]:.2f} at first")
