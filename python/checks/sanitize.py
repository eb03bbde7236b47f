"""Tests the CPU kernels and the table of words under the address and UB sanitizers.

    python python/checks/sanitize.py --rounds 1000

It needs the `dev` extra. The installed package is left alone.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pybind11
import typer

ROOT = Path(__file__).resolve().parents[2]
FLAGS = "-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"


def main(
    rounds: Annotated[int, typer.Option(help="Random cases for each op and ISA.")] = 50,
    work: Annotated[Path, typer.Option(help="Where the build is kept.")] = ROOT / "build/sanitized",
) -> None:
    package, objects = work.resolve() / "glat_fast", work / "objects"
    shutil.copytree(
        ROOT / "glat_fast", package, ignore=shutil.ignore_patterns("*.so"), dirs_exist_ok=True
    )
    settings = {
        "CMAKE_BUILD_TYPE": "Sanitized",
        "CMAKE_CXX_FLAGS": FLAGS,
        "CMAKE_CUDA_COMPILER": "NOTFOUND",
        "CMAKE_LIBRARY_OUTPUT_DIRECTORY": package,
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": pybind11.get_cmake_dir(),
    }
    defines = [f"-D{name}={value}" for name, value in settings.items()]
    subprocess.run(["cmake", "-GNinja", "-S", ROOT, "-B", objects, *defines], check=True)
    subprocess.run(["cmake", "--build", objects], check=True)

    # The sanitizer wraps C++'s throw, so it must find that library loaded too.
    libraries = [["g++", f"-print-file-name=lib{name}.so"] for name in ("asan", "stdc++")]
    env = os.environ | {
        "LD_PRELOAD": " ".join(subprocess.check_output(x, text=True).strip() for x in libraries),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=2:allocator_may_return_null=1",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "PROPERTY_ROUNDS": str(rounds),
    }
    tests = [sys.executable, "-m", "pytest", "-q", "--capture=sys"]
    kernels = ["-k", "native and not compile", ROOT / "tests/ops"]
    for chosen in (kernels, [ROOT / "tests/test_flat_codec.py"]):
        if status := subprocess.call([*tests, *chosen], cwd=work, env=env):
            raise typer.Exit(status)


if __name__ == "__main__":
    typer.run(main)
