"""The dag architecture. tests/commands/test_dag_commands.py takes it through the commands."""

import itertools
from dataclasses import replace

import pytest
import torch
from harness import assert_near, ids

from glat_fast import GLAT, GLATConfig
from glat_fast.archs.dag import Links
from glat_fast.archs.search import Search
from glat_fast.errors import UserError
from glat_fast.model.packing import Packing

SHAPE = {"width": 16, "feed_forward": 16, "heads": 2, "encoder_layers": 1, "decoder_layers": 1}
SOURCES = ids([[1, 2, 3, 4], [5, -100, -100, -100], [0, 0, 2, -100]])


def network():
    return GLAT(GLATConfig(arch="dag", vocab_size=6, copy="soft", **SHAPE)).eval()


def test_a_presets_upsampling_becomes_four_vertices_for_as_long_a_source():
    preset = GLATConfig()
    config = replace(preset, arch="dag")
    assert (config.positions(9), config.max_source) == (40, preset.max_source)
    assert replace(config, upsampling=8).positions(9) == 80
    with pytest.raises(UserError, match="between 4 and 8"):
        replace(config, upsampling=3)


def test_each_vertex_has_a_distribution_over_the_later_ones():
    net = network()
    rows = net.packing(ids([7, 3]))
    links = net.links(torch.randn(10, 16), rows).exp()
    for row, size in zip(links, (7, 3), strict=True):
        sums = [row[i, : size - 1 - i].sum() for i in range(size - 1)]
        assert_near(torch.stack(sums), [1] * (size - 1))


def test_a_score_is_the_probability_that_training_raises():
    net = network()
    found = net.search(SOURCES, Search(n_best=1))
    assert found.lengths.all()
    for source, tokens, size, score in zip(SOURCES, *found[:2], found.scores, strict=True):
        words = tokens[:size].tolist()
        assert all(a != b for a, b in itertools.pairwise(words)) and max(words) < 6
        assert_near(score, -size * net(source[None], ids([words]), ratio=0).loss)


def test_a_fixed_search_and_a_sentence_alone_find_the_same():
    net = network()
    together, fixed = net.translate(SOURCES), net.search_fixed(SOURCES, 60, Search())
    torch.testing.assert_close(fixed, together)
    for source, tokens, size in zip(SOURCES, *together, strict=True):
        assert net.translate(source[None])[0][0, :size].tolist() == tokens[:size].tolist()


def test_glancing_leaves_a_path_open():
    net, target = network(), ids([[1, 2, 3], [4, -100, -100], [5, 5, -100]])
    blind, shown = net(SOURCES, target, ratio=0), net(SOURCES, target, ratio=100)
    assert blind.revealed == 0 and shown.revealed > 0.5 and shown.loss.isfinite()
    with pytest.raises(UserError, match="no label smoothing"):
        net(SOURCES, target, label_smoothing=0.1)


def test_what_lies_in_filler_rows_reaches_no_link():
    config = GLATConfig(arch="dag", width=16, heads=2)
    links, rows = Links(config), Packing.fitted(torch.tensor([5, 3]), 6, 12)
    hidden = torch.randn(12, 16)
    wanted = links(hidden, rows)
    hidden[8:] = torch.nan
    assert torch.equal(links(hidden, rows)[1, :2, :1], wanted[1, :2, :1])
