import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import toy

from glat_fast import cli
from glat_fast.archs.config import PRESETS
from glat_fast.training.checkpoint import Scores
from glat_fast.training.validation import Measure

# Small enough that a step takes milliseconds.
MICRO = replace(
    PRESETS["tiny"], width=32, feed_forward=64, heads=2, encoder_layers=1, decoder_layers=1
)


def call(*args):
    """Run the command line in this process, and return its exit status."""
    threads = torch.get_num_threads()
    with (
        mock.patch.object(sys, "argv", ["glat-fast", *map(str, args)]),
        mock.patch.dict(PRESETS, tiny=MICRO),
        pytest.raises(SystemExit) as stop,
    ):
        cli.main()
    torch.set_num_threads(threads)
    return stop.value.code or 0


@pytest.fixture
def glat(capfd, monkeypatch, tmp_path_factory):
    """`glat(*args, stdin=b"")` runs a command; `glat.refused(*args)` returns its one error line."""

    def run(*args, stdin=b"", status=0):
        path = tmp_path_factory.mktemp("stdin") / "text"
        path.write_bytes(stdin)
        with path.open() as file:
            monkeypatch.setattr(sys, "stdin", file)
            code = call(*args)
        result = capfd.readouterr()
        assert code in (status if isinstance(status, tuple) else (status,)), result.err
        return result

    def refused(*args, **options):
        (line,) = run(*args, status=(1, 2), **options).err.splitlines()
        assert line.startswith("error: ")
        return line

    run.refused = refused
    return run


@pytest.fixture
def scored(monkeypatch):
    """`scored(*values)` gives a BLEU, or all three scores, to the next models."""

    def set_scores(*values):
        scores = (Scores(*x) if isinstance(x, tuple) else Scores(x, 0, 1) for x in values)
        monkeypatch.setattr(Measure, "__call__", lambda *_: next(scores))

    return set_scores


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    files = {}
    for prefix, count, seed in (("", 600, 0), ("valid_", 40, 1)):
        for name, lines in zip(("src", "tgt"), toy.pairs(count, seed), strict=True):
            files[prefix + name] = toy.write(folder / (prefix + name), lines)
    return SimpleNamespace(
        **files,
        train=("train", "--src", files["src"], "--tgt", files["tgt"], "--vocab-size", 90),
        valid=("--valid-src", files["valid_src"], "--valid-tgt", files["valid_tgt"]),
    )


@pytest.fixture(scope="session")
def models(data, tmp_path_factory):
    """For each architecture, a folder that has learned the toy language by its first use."""

    class Models(dict):
        def __missing__(self, arch):
            out = tmp_path_factory.mktemp(arch)
            options = [*toy.TRAINING]
            if arch == "glat-ctc":  # one shows that the default precision learns too
                options.remove("--precision=fp32")
            with mock.patch.object(cli.ConsoleHandler, "emit"):
                assert call(*data.train, "--out", out, "--arch", arch, *options) == 0
            return self.setdefault(arch, out)

    folders = Models()
    for arch in ("glat-ctc", "glat"):  # now, before a test patches what they need
        folders[arch]
    return folders


@pytest.fixture(scope="session")
def model(models):
    return models["glat-ctc"]


@pytest.fixture(scope="session")
def both():
    """A student of the toy language, with its teacher."""
    return Path(__file__).parents[1] / "stored/v4/both"
