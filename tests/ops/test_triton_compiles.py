"""The real compiler, which runs in a process of its own since this one may interpret."""

import re
from pathlib import Path

import pytest
from harness import python

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("arch", [80, 90, 100])
def test_every_kernel_compiles_without_spills(arch):
    report = python(ROOT / "python/checks/compile_kernels.py", "--quick", "--arch", arch).stdout
    sources = "".join(path.read_text() for path in ROOT.glob("glat_fast/ops/**/*triton.py"))
    assert set(re.findall(rf"sm_{arch} (\w+):", report)) == set(
        re.findall(r"def (\w+_kernel)", sources)
    )


def test_two_hundred_shapes_need_few_compilations():
    program = """
        import torch
        from compile_kernels import compiling, sequence_ops, width_ops
        with compiling(90) as kernels:
            for n in range(200):
                sequence_ops(torch.bfloat16, 1 + n % 23, 2 + n % 127, options=False)
                width_ops(torch.bfloat16, 1 + 3 * n, 512, 8, options=False)
        print(*(kernel.name for kernel in kernels.values()))
    """
    names = python("-c", program, PYTHONPATH=ROOT / "python/checks").stdout.split()
    assert 0 < max(map(names.count, names)) <= 4, names


def test_neither_rows_nor_a_bias_table_compile_a_kernel_again():
    program = """
        import torch
        from compile_kernels import block_forms, compiling
        with compiling(90) as kernels:
            for rows in (1, 15, 16, 127, 128):
                block_forms(torch.bfloat16, rows, 384, 6, options=False)
        print(*(kernel.name for kernel in kernels.values()))
    """
    names = python("-c", program, PYTHONPATH=ROOT / "python/checks").stdout.split()
    assert len(names) == len(set(names)) == 8, names
