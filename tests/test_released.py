"""What the public classes and the stored folders gave at c0b0502, which `released.json` holds."""

import json
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from glat_fast import GLAT, GLATConfig, Translator
from glat_fast.archs.autoregressive import scoring

HERE = Path(__file__).parent

SHAPE = dict(vocab_size=40, width=16, feed_forward=24, heads=2, encoder_layers=2, decoder_layers=2)
NETWORKS = {
    "glat-ctc": ({"copy": "soft", "upsampling": 1.5}, [{}]),
    "ctc": ({"copy": "uniform"}, [{}]),
    "glat": ({"copy": "soft"}, [{}, {"lengths": 3}, {"lengths": 3, "reranker": "at"}]),
    "nat": ({"copy": "uniform"}, [{}]),
    "mask-predict": ({"copy": "uniform"}, [{}, {"lengths": 2, "iterations": 3}]),
    "at": ({}, [{}, {"beam": 3}]),
}
FOLDERS = ["v1/glat", "v1/glat-ctc", "v2/at", "v2/glat"]
SOURCE = torch.tensor([[3, 9, 27, 1, 14, 30], [5, 5, 38, -1, -1, -1], [-1, 22, 7, 0, 11, -1]])
TARGET = torch.tensor([[8, 2, 2, 19, 33], [17, 4, -1, -1, -1], [1, 39, 6, -1, -1]])
LINES = ["one two three", "eight five", "six one four seven two", "an unheard-of word", ""]


def network(arch):
    """Weights that depend on their names alone."""
    model = GLAT(GLATConfig(arch=arch, max_positions=24, **SHAPE, **NETWORKS[arch][0])).eval()
    for name, weight in model.state_dict().items():
        values = np.random.RandomState(zlib.crc32(name.encode())).randn(*weight.shape)
        weight.copy_(0.3 * torch.from_numpy(values) + name.endswith("gain"))
    return model


@mock.patch.multiple(scoring, LENGTH_RATIO=2, LENGTH_MARGIN=10)  # where the release cut a loop
def network_outputs(arch):
    model, translations = network(arch), []
    for search in NETWORKS[arch][1]:
        options = {k: network(v) if k == "reranker" else v for k, v in search.items()}
        ids, lengths = model.translate(SOURCE, **options)
        translations.append([row[:n].tolist() for row, n in zip(ids, lengths, strict=True)])
    torch.manual_seed(0)
    return {
        "keys": sorted(model.state_dict()),
        "translations": translations,
        "loss": [value.item() for value in model(SOURCE, TARGET, 0.5, 0.1)],
    }


def folder_outputs(name):
    translator = Translator.load(HERE / "stored" / name, "cpu", "fp32")
    return translator.translate(LINES, split=False, protect=False)


@pytest.fixture(scope="module")
def released():
    return json.loads((HERE / "released.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("arch", NETWORKS)
def test_a_network_gives_what_it_gave(released, arch):
    wanted = released[arch]
    assert network_outputs(arch) == wanted | {"loss": pytest.approx(wanted["loss"], rel=1e-4)}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_gives_what_it_gave(released, name):
    assert folder_outputs(name) == released[name]
