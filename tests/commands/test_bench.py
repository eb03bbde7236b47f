import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from glat_fast import ops
from glat_fast.bench import eager, measure
from glat_fast.ops.ctc_collapse import reference

QUICK = "--shape", "3,12,5,16,40", "--seconds", 0, "--no-compile"


@pytest.fixture(autouse=True)
def no_clock(monkeypatch):
    """Every variant is still run, to check that they agree."""
    monkeypatch.setattr(measure, "_host_seconds", lambda work: 0.001)
    monkeypatch.setattr("glat_fast.bench.machine.BUDGET", 0)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_every_op_agrees_with_its_peers(glat, precision):
    report = json.loads(
        glat("bench", *QUICK, "--json", "--device", "cpu", "--precision", precision).out
    )
    assert report["machine"]["precision"] == precision and "torch" in report["machine"]["versions"]
    assert [result["op"] for result in report["results"]] == ops.NAMES
    for result in report["results"]:
        entries = result["entries"]
        assert [entry["name"] for entry in entries if entry["ours"]] == ["native", "reference"]
        assert len(entries) > 2 or result["op"].endswith("beam_search")
        assert [entry for entry in entries if entry["error"] or not entry["seconds"]] == []


def test_the_table_and_the_plot(glat, tmp_path):
    pytest.importorskip("matplotlib")
    table = glat("bench", "glance", "ctc_loss", *QUICK, "--plot", tmp_path / "a.svg").out
    assert "3 x 6 x 16" in table and "F.ctc_loss" in table
    assert "glance, 3 x 6 x 16" in "".join(
        ElementTree.parse(tmp_path / "a.svg").getroot().itertext()
    )


@pytest.mark.parametrize(
    ("module", "name", "status"), [(eager, "PyTorch", 0), (reference, "native", 1)]
)
def test_what_disagrees_is_reported_and_not_timed(glat, monkeypatch, module, name, status):
    monkeypatch.setattr(module, "ctc_collapse", lambda tokens, lengths, *_, **__: (tokens, lengths))
    result = glat("bench", "ctc_collapse", *QUICK, "--json", "--device", "cpu", status=status)
    assert f"{name} failed on ctc_collapse" in result.err
    entries = json.loads(result.out)["results"][0]["entries"]
    assert next(entry for entry in entries if entry["name"] == name)["seconds"] is None


def test_a_shape_too_large_loses_no_other(glat):
    result = glat("bench", "ctc_loss", "--shape", "99999999,4096,1,1,99999", *QUICK, status=1)
    assert result.err.startswith("error: cannot run ctc_loss")
    assert "3 x 12 x 40, S = 5" in result.out


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["glimpse"], "no op 'glimpse'"),
        (["--shape", "1,2"], "five numbers"),
        (["--shape", "1,4,3,8,8"], "T between"),
        (["--shape", "0,4,1,8,8"], "at least 1"),
        (["dag_loss", "--shape", "1,4,1,8,8"], "S of at least 2"),
        (["--contender", "torch:sum"], "exactly one OP"),
        (["glance", "--contender", "torch"], "MODULE:FUNCTION"),
        (["glance", "--contender", "no_such_kernels:f"], "no_such_kernels"),
        (["glance", "--contender", "torch:no_such"], "no_such"),
        (["glance", "--contender", "torch:pi"], "not a function"),
        (["--precision", "int8"], "int8"),
        (["--plot", "nowhere/a.svg"], "nowhere|matplotlib"),
        (["--plot", "a.txt"], "a.txt|matplotlib"),
    ],
)
def test_a_mistake_is_refused_before_any_work(glat, args, cause):
    assert any(part in glat.refused("bench", *args) for part in cause.split("|"))


def test_a_shape_need_fit_only_the_op_that_is_timed(glat):
    shape = "--shape", "2,3,20,8,9", *QUICK[2:]
    assert "6 x 8 x 9" in glat("bench", "linear_cross_entropy", *shape).out
    assert "linear_ctc_loss needs T between" in glat.refused("bench", "linear_ctc_loss", *shape)


KERNELS = """
from glat_fast import ops

right = ops.dag_loss

def wrong_gradient(match, links, *rest):
    return right(match, links, *rest) + (match - match.detach()).sum()

def spoils_its_input(match, *rest):
    return right(match.detach().zero_() + 0 * match, *rest)

def slightly_off(*args):
    return right(*args) * 1.008

def raises(*args):
    raise MemoryError("no room")
"""


@pytest.mark.parametrize("name", ["right", "wrong_gradient", "spoils_its_input", "raises"])
def test_a_contender_is_timed_only_if_it_is_right(glat, tmp_path, monkeypatch, name):
    (tmp_path / "my_kernels.py").write_text(KERNELS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    run = "bench", "dag_loss", *QUICK, "--json", "--contender", f"my_kernels:{name}"
    *others, entry = json.loads(glat(*run, status=name != "right").out)["results"][0]["entries"]
    assert all(other["seconds"] for other in others) and entry["name"] == f"my_kernels:{name}"
    assert (entry["seconds"] is not None) == (name == "right")
    assert entry["wrong"] == (name in ("wrong_gradient", "spoils_its_input"))


def test_several_contenders_and_what_is_wrong_with_each(glat, tmp_path, monkeypatch):
    (tmp_path / "my_kernels.py").write_text(KERNELS)
    monkeypatch.syspath_prepend(tmp_path)
    names = [f"--contender=my_kernels:{x}" for x in ("slightly_off", "wrong_gradient", "right")]
    run = "bench", "dag_loss", *QUICK, "--json", "--precision", "fp32", *names
    *_, off, wrong, right = json.loads(glat(*run, status=1).out)["results"][0]["entries"]
    assert "the result is off by 0.80%" in off["error"] and "gradient of match" in wrong["error"]
    assert right["forward_seconds"] and right["backward_seconds"] and len(right["samples"]) >= 5


def test_one_axis_varies(glat):
    report = json.loads(glat("bench", "ctc_collapse", *QUICK, "--json", "--vary", "B=1,9").out)
    assert [one["shape"] for one in report["results"]] == [[1, 12, 5, 16, 40], [9, 12, 5, 16, 40]]
    assert report["version"] and "--vary takes" in glat.refused("bench", "--vary", "Q=1")


@pytest.mark.parametrize("version", [1, 2])
def test_a_slowdown_beyond_the_noise_fails(glat, monkeypatch, version):
    old = Path(__file__).parents[1] / f"stored/bench/v{version}.json"
    run = "bench", "ctc_collapse", *QUICK, "--device", "cpu", "--compare", old
    entry = json.loads(old.read_text())["results"][0]["entries"][0]
    for factor, status in ((1.05, 0), (1.2 + entry["spread"], 1)):
        monkeypatch.setattr(measure, "_host_seconds", lambda _, x=factor: x * entry["seconds"])
        assert ("beyond the noise" in glat(*run, status=status).err) == status
    assert "no result for these" in glat("bench", "glance", *run[2:], status=1).err
