"""The GPU's scheduling: on a CPU with a stand-in for CUDA, and on a GPU if there is one."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import toy
from host_queue import HostQueue

from glat_fast import GLAT, Translator
from glat_fast.archs.length import LengthFirst
from glat_fast.archs.search import Search
from glat_fast.inference import graphs
from glat_fast.inference.cuda import queue_of
from glat_fast.inference.drafter import Drafter
from glat_fast.inference.graphs import GraphRunner
from glat_fast.inference.runners import GreedyRunner, Runner
from glat_fast.inference.windows import local_engine, translations
from glat_fast.text.options import TextOptions

ARCHS = ["glat-ctc", "glat"]
ENGLISH = [" ".join([line] * (1 + i % 3)) for i, line in enumerate(toy.pairs(200, seed=4)[0])]


def graphed(folder, beam=1):
    translator, queue = Translator.load(folder, "cpu", "fp32"), HostQueue()
    runner = GraphRunner(translator.model, Search(beam=beam), queue)
    translator._runner_for = lambda *key: runner
    return translator, queue


def runner_of(translator, **search):
    return translator.pipeline(Search(**search), None, TextOptions()).engine.runner


def rows(tokens, lengths, *rest):
    return [row[:length].tolist() for row, length in zip(tokens, lengths, strict=True)]


def plain(folder, lines=ENGLISH):
    return Translator.load(folder, "cpu", "fp32").translate(lines)


@pytest.mark.parametrize("arch", ARCHS)
def test_buckets_change_no_translation_and_are_captured_once(models, arch):
    (translator, queue), wanted = graphed(models[arch]), plain(models[arch])
    assert translator.translate(ENGLISH, batch_tokens=200) == wanted
    batches = queue.waits
    assert translator.translate(ENGLISH, batch_tokens=200) == wanted
    captures = queue.captures
    assert translator.translate(ENGLISH[::-1], batch_tokens=200) == wanted[::-1]
    assert 0 < queue.captures == captures < batches and queue.waits == 3 * batches


@pytest.mark.parametrize("arch", ARCHS)
def test_the_fixed_form_reads_no_value(models, arch, monkeypatch):
    """Meta tensors have none. The ops, which promise the same, are left out."""
    model = Translator.load(models[arch], "cpu", "fp32").model.to("meta")
    monkeypatch.setattr(
        "glat_fast.model.layers.attention", lambda x, *_: x[:, : model.config.width]
    )
    monkeypatch.setattr("glat_fast.ops.ctc_collapse", lambda ids, lengths, **_: (ids, lengths))
    tokens, lengths, *_ = model.search_fixed(
        torch.zeros(3, 7, dtype=torch.long, device="meta"), 48, Search()
    )
    assert tokens.shape == (3, 16 if arch == "glat-ctc" else 71) and lengths.shape == (3,)


@pytest.mark.parametrize("arch", ARCHS)
def test_the_fixed_form_agrees_on_every_backend(each, models, arch):
    model = Translator.load(models[arch], each.device, "fp32").model
    source = torch.tensor([[20, 21, 22, 23], [24, 25, -100, -100], [-100] * 4], device=each.device)
    fixed = model.search_fixed(source, 30, Search())
    assert rows(*fixed)[:2] == rows(*model.translate(source[:2]))


def test_a_beam_is_searched_on_the_host_after_the_graph(model):
    translator, queue = graphed(model, beam=4)
    wanted = Translator.load(model, "cpu", "fp32").translate(ENGLISH, beam=4)
    for _ in range(2):
        assert translator.translate(ENGLISH, batch_tokens=200) == wanted
    assert queue.captures


def test_small_requests_soon_need_no_capture(model):
    (translator, queue), rng = graphed(model), np.random.default_rng(0)
    runner, shapes = runner_of(translator), set()
    for count, tokens in zip(rng.integers(1, 17, 1000), rng.integers(1, 60, 1000), strict=True):
        shapes.add(runner._shape(int(count), int(tokens), 65536))
    for count in (2, 3, 4, 3):
        translator.translate(ENGLISH[:count])
    assert len(shapes) <= 6 and queue.captures == 1


def test_a_batch_that_outgrows_its_rows_is_done_again(models, monkeypatch):
    sizes = LengthFirst.sizes
    monkeypatch.setattr(LengthFirst, "sizes", lambda *args: 2 * sizes(*args))
    (translator, _), wanted = graphed(models["glat"]), plain(models["glat"])
    assert translator.translate(ENGLISH, batch_tokens=400) == wanted
    monkeypatch.delattr(GLAT, "search")  # by now it leaves enough room
    assert translator.translate(ENGLISH, batch_tokens=400) == wanted


def test_graphs_and_their_batches_are_bounded(model, monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 3)
    translator, _ = graphed(model)
    for count in range(1, 60):
        translator.translate(["one two " * count] * count, batch_tokens=1000)
        shapes = list(runner_of(translator).graphs)
        assert len(shapes) <= 3 and max(rows for *_, rows in shapes) <= 1000


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError(), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling")],
)
def test_out_of_memory_halves_the_batch(model, monkeypatch, caplog, error):
    (translator, queue), wanted, real = graphed(model), plain(model), GLAT.search_fixed

    def cramped(self, source, rows, search):
        if rows > 300:
            raise error
        return real(self, source, rows, search)

    monkeypatch.setattr(GLAT, "search_fixed", cramped)
    assert translator.translate(ENGLISH, batch_tokens=2000) == wanted
    assert queue.releases == caplog.text.count("out of memory") == 3


def test_out_of_memory_first_drops_the_graphs(model, monkeypatch, caplog):
    (translator, _), real = graphed(model), GLAT.search_fixed
    translator.translate(ENGLISH, batch_tokens=200)

    def cramped(*args):
        if any(runner_of(translator).graphs.values()):
            raise torch.OutOfMemoryError
        return real(*args)

    monkeypatch.setattr(GLAT, "search_fixed", cramped)
    assert translator.translate(["one two"]) == ["eins zwei"] and caplog.text == ""


def test_out_of_memory_in_a_batch_that_is_done_again(models, monkeypatch, caplog):
    sizes, real = LengthFirst.sizes, GLAT.search
    monkeypatch.setattr(graphs, "SMALL_POSITIONS", 0)
    monkeypatch.setattr(LengthFirst, "sizes", lambda *args: 3 * sizes(*args))
    (translator, _), wanted = graphed(models["glat"]), plain(models["glat"], ENGLISH[:15])

    def cramped(self, source, search):
        if len(source) > 4:
            raise torch.OutOfMemoryError
        return real(self, source, search)

    monkeypatch.setattr(GLAT, "search", cramped)
    assert translator.translate(ENGLISH[:15]) == wanted and "out of memory" in caplog.text


def test_out_of_memory_on_one_sentence_is_an_error(model, monkeypatch):
    def full(*args):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Runner, "start", full)
    with pytest.raises(ValueError, match="out of memory on one sentence"):
        plain(model)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_engines_that_work_ahead_keep_the_order_and_a_bounded_lead(model, count):
    engines = [
        local_engine(graphed(model)[0].pipeline(Search(), None, TextOptions()))
        for _ in range(count)
    ]
    read, output = [], []

    def source():
        for index, line in enumerate(ENGLISH):
            if index in (0, 45, 46, 120):
                yield None
                assert len(output) == index  # a pause gets every answer
            read.append(line)
            yield line

    for _, done in translations(engines, source(), 7):
        output += done.texts
        assert len(read) - len(output) <= 7 * 3 * count
    assert output == plain(model)


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ARCHS)
def test_graphs_on_a_gpu(models, arch):
    translator, lines = Translator.load(models[arch], "cuda", "fp32"), ENGLISH * 20
    assert isinstance(runner_of(translator), GraphRunner)
    wanted, reserved = plain(models[arch], lines), []
    for _ in range(4):
        assert translator.translate(lines, batch_tokens=2000) == wanted
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= reserved[-2] + (4 << 20)
    runner_of(translator).release()
    assert translator.translate(lines) == wanted


@pytest.mark.gpu
@pytest.mark.parametrize("draft", [None, 0, 15])
def test_rounds_on_a_gpu(both, draft):
    """A capture fails on any wait for the host, so these rounds have none."""
    translator, lines = Translator.load(both, "cuda", "fp32"), toy.pairs(1000)[0]
    wanted, runner = (
        plain(both, lines),
        runner_of(translator, draft=draft),
    )
    for count in (1, 3, 1000, 3, 1):
        assert translator.translate(lines[:count], draft=draft) == wanted[:count]
    assert (translator.tokens_per_pass > 1) == (draft != 0)
    assert runner.release() and translator.translate(lines, draft=draft) == wanted
    scored = [
        [found[0].score for found in one.hypotheses(lines, draft=draft)]
        for one in (translator, Translator.load(both, "cpu", "fp32"))
    ]
    np.testing.assert_allclose(*scored, atol=1e-2)


def test_rounds_go_on_after_their_graphs_are_released(both):
    translator, queue = Translator.load(both, "cpu", "fp32"), HostQueue()
    drafter = Drafter(translator.model, translator.teacher)
    runner = GreedyRunner(translator.teacher, Search(draft=3), drafter, queue)
    wanted = translator.translate(ENGLISH[:40], retry=False)
    translator._runner_for = lambda *key: runner
    for _ in range(2):
        assert translator.translate(ENGLISH[:40], retry=False) == wanted
        assert translator.tokens_per_pass > 1.5 and runner.release() and not runner.release()


def test_a_round_that_lacks_memory_halves_its_batch(both, monkeypatch, caplog):
    """Each try leaves a cache to release, which must not count as progress."""
    translator = Translator.load(both, "cpu", "int8")
    forward = translator.teacher.decoder.forward

    def cramped(x, *args, **options):
        if len(x) > 10:
            raise torch.OutOfMemoryError
        return forward(x, *args, **options)

    wanted = Translator.load(both, "cpu", "int8").translate(ENGLISH[:40])
    monkeypatch.setattr(translator.teacher.decoder, "forward", cramped)
    assert translator.translate(ENGLISH[:40]) == wanted
    assert "out of memory" in caplog.text


@pytest.mark.gpu
def test_dropping_a_graph_spares_the_others(model, monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 3)
    translator, wanted = Translator.load(model, "cuda", "fp32"), plain(model)
    for count in range(1, 9):
        for size in (count, count, 200):
            assert translator.translate(ENGLISH[:size]) == wanted[:size]


@pytest.mark.gpu
def test_starting_a_batch_never_waits_for_the_gpu(model):
    runner, sources = runner_of(Translator.load(model, "cuda")), np.array([[20, 21, 22]] * 8)
    wanted = [rows(*runner.start(sources, 1000)()) for _ in range(2)][-1]
    torch.cuda.set_sync_debug_mode("error")
    try:
        pending = [runner.start(sources, 1000) for _ in range(3)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert [rows(*finish()) for finish in pending] == [wanted] * 3


@pytest.mark.gpu
def test_a_gpu_that_really_runs_out(model, caplog):
    translator, rng = Translator.load(model, "cuda", "fp32"), random.Random(0)
    lines = [" ".join(rng.choices(toy.ENGLISH, k=120)) for _ in range(8000)]  # no two alike
    wanted = translator.translate(lines, batch_tokens=4096)
    room = torch.cuda.memory_reserved() + (200 << 20)
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        got = translator.translate(lines, batch_tokens=10**7)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "out of memory" in caplog.text
    assert sum(map(str.__eq__, got, wanted)) > 7900  # near-ties aside


@pytest.mark.gpu
@pytest.mark.parametrize("devices", ["all", "cuda:0,cuda:0"])
def test_gpu_workers(glat, model, devices):
    text = "".join(f"{line}\n" for line in ENGLISH * 400).encode()
    args = "--model", model, "--device", devices, "--precision", "fp32"
    assert glat("translate", *args, stdin=text).out.splitlines() == plain(model) * 400


@pytest.mark.gpu
def test_many_translators_in_many_threads_share_one_queue(model):
    translators, wanted = [Translator.load(model, "cuda", "fp32") for _ in range(10)], plain(model)
    assert {runner_of(one)._queue for one in translators} == {queue_of(torch.device("cuda", 0))}
    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(lambda one: one.translate(ENGLISH), translators * 3)) == [wanted] * 30
