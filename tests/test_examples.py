import re
from pathlib import Path

import pytest
import toy
from harness import python

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(("name", "count"), [("glancing", 3), ("dag_glancing", 1)])
def test_a_stock_model_learns_with_the_ops(name, count):
    output = python(EXAMPLES / f"{name}.py", OMP_NUM_THREADS=1).stdout
    accuracies = [float(x) for x in re.findall(r"([\d.]+)%", output)]
    assert len(accuracies) == count and min(accuracies) > 95


def test_an_architecture_from_outside_trains_resumes_and_translates(tmp_path):
    example = EXAMPLES / "own_architecture.py"
    pairs = toy.write(tmp_path / "pairs.tsv", map("\t".join, zip(*toy.pairs(600), strict=True)))
    result = python(example, pairs, tmp_path / "model", OMP_NUM_THREADS=1)
    score, translation = result.stdout.splitlines()
    assert float(re.fullmatch(r"BLEU (\S+) after 300 steps", score)[1]) > 90
    assert translation == "['drei eins vier']" and len(example.read_text().splitlines()) < 60

    evaluate = "-m", "glat_fast", "evaluate", "--model", tmp_path / "model", "--src", pairs
    assert "must be registered" in python(*evaluate, status=1).stderr
    (installed := tmp_path / "padded-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: padded\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(
        "[glat_fast.architectures]\npadded = own_architecture:Padded\n"
    )
    report = python(*evaluate, PYTHONPATH=f"{tmp_path}:{EXAMPLES}").stdout
    assert float(report.split()[1]) > 90
