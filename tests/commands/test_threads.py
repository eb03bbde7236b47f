"""Calls that join in batches, and jobs that run in lanes."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import pytest
import torch
import toy
from harness import python

from glat_fast import Translator
from glat_fast.inference import engine, lanes
from glat_fast.inference.runners import GreedyRunner, Runner

ENGLISH, GERMAN = toy.pairs(12, seed=5)
LONG = " ".join(ENGLISH[:2])


@pytest.fixture(params=[1, 2])
def threads(request):
    """With 2, a model in int8 has lanes."""
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def queued(translator, pool, calls):
    """They all wait before the first is served, as behind a lone caller."""
    joiner = translator._joiner
    until(lambda: not joiner._servers)
    joiner._has_lone, answers = True, []
    for call in calls:
        answers.append(pool.submit(call))
        until(lambda: len(joiner._waiting) == len(answers))
    with joiner._changed:
        joiner._has_lone = False
        joiner._add_servers()
    return answers


def spy(monkeypatch, owner, name, note):
    method, notes = getattr(owner, name), []

    def noting(self, *args):
        notes.append(note(*args))
        return method(self, *args)

    monkeypatch.setattr(owner, name, noting)
    return notes


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_calls_join_and_keep_their_own_errors(model, precision, threads, monkeypatch):
    translator = Translator.load(model, "cpu", precision)
    wanted, (bad,) = translator.translate(ENGLISH), translator.model.tokenizer.encode([LONG])

    def rows(source, budget):
        if source.shape[1] == len(bad):
            raise ValueError("bad")
        return len(source)

    sizes = spy(monkeypatch, Runner, "start", rows)
    calls = [lambda line=line: translator.translate([line])[0] for line in [*ENGLISH, LONG]]
    with ThreadPoolExecutor(len(calls)) as pool:
        assert [x.result() for x in queued(translator, pool, calls[:-1])] == wanted
        assert sizes[0] == (12 // threads if precision == "int8" else 12) and sum(sizes) == 12
        *good, failed = queued(translator, pool, calls)
        assert [x.result() for x in good] == wanted and str(failed.exception()) == "bad"
    until(lambda: not translator._joiner._servers)
    assert translator._joiner._unanswered == 0


def test_joined_calls_keep_their_own_options_and_hypotheses(both, threads):
    translator = Translator.load(both, "cpu", "int8")
    searches = {"one_pass": True, "n_best": 3}, {"draft": 0}, {"beam": 3, "n_best": 2}, {"draft": 3}
    calls = [
        lambda n=n, how=how: translator.hypotheses(ENGLISH[n : 2 * n], **how)
        for n in (1, 2, 3, 4)
        for how in searches
    ]
    wanted = [call() for call in calls]
    with ThreadPoolExecutor(len(calls)) as pool:
        for answer, lines in zip(queued(translator, pool, calls), wanted, strict=True):
            found, due = [*chain(*answer.result())], [*chain(*lines)]
            assert [x.text for x in found] == [x.text for x in due]
            assert [x.score for x in found] == pytest.approx([x.score for x in due], abs=1e-4)


@pytest.mark.parametrize("threads", [1], indirect=True)
def test_a_call_joins_a_batch_in_flight_and_leaves_before_its_end(both, threads, monkeypatch):
    translator, late = Translator.load(both, "cpu", "int8"), []
    (wanted,) = translator.translate([LONG], draft=0)
    short = min(ENGLISH, key=len)

    def call(line):
        return translator.translate([line], draft=0)[0]

    def in_flight(decoding):
        if not late:
            late.append(pool.submit(call, short))
            until(lambda: translator._joiner._waiting)
        else:
            until(first.done)
        return len(decoding)

    added = spy(monkeypatch, GreedyRunner, "add", lambda old, new: (len(old), len(new)))
    spy(monkeypatch, GreedyRunner, "advance", in_flight)
    with ThreadPoolExecutor(3) as pool:
        first, long = queued(translator, pool, [lambda: call(short), lambda: call(LONG)])
        assert long.result() == wanted
    assert first.result() == late[0].result() == GERMAN[ENGLISH.index(short)]
    assert added == [(0, 2), (1, 1)]


@pytest.mark.parametrize("threads", [2], indirect=True)
@pytest.mark.parametrize("one_pass", [False, True])
def test_lanes_write_the_same_within_the_budget(both, threads, one_pass, monkeypatch):
    translator, (english, _) = Translator.load(both, "cpu", "int8"), toy.pairs(300, seed=6)
    monkeypatch.setattr(engine, "LEAST_FOR_A_THREAD", 10**9)
    wanted = translator.translate(english, one_pass=one_pass)
    monkeypatch.setattr(engine, "LEAST_FOR_A_THREAD", 1)
    kind = Runner if one_pass else GreedyRunner
    seen = spy(monkeypatch, kind, "start", lambda ids, _: (torch.get_num_threads(), ids.size))
    assert translator.translate(english, batch_tokens=1000, one_pass=one_pass) == wanted
    assert {count for count, _ in seen} == {1} and max(size for _, size in seen) <= 500
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2


def test_an_error_in_one_lane_stops_the_other():
    began, stopped = threading.Event(), threading.Event()

    def work(fails, check):
        if fails:
            began.wait(60)
            raise ValueError("bad")
        began.set()
        try:
            until(check)
        finally:
            stopped.set()

    with pytest.raises(ValueError, match="bad"):
        lanes.Lanes().map(work, [False, True])
    assert stopped.wait(30)


def test_lanes_serve_a_fork_and_threads_that_outlive_the_main_one():
    code = """
import os, threading
from glat_fast.inference.lanes import Lanes
lanes = Lanes()
def answer(text):
    print(lanes.submit(lambda: text, 2).result(60), flush=True)
answer("parent")
if not os.fork():
    answer("child")
    os._exit(0)
os.wait()
threading.Thread(target=lambda: (threading.main_thread().join(), answer("late"))).start()
"""
    assert python("-c", code).stdout.split() == ["parent", "child", "late"]


def test_a_replay_whose_threads_spin_writes_the_same():
    code = """
        import torch
        from glat_fast import Translator
        translator, lines = Translator.load(device="cpu"), ["Where is the station?"] * 3
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            print(*(translator.translate([line])[0] for line in lines), sep="\\n")
    """
    assert python("-c", code, OMP_WAIT_POLICY="active").stdout == "Wo ist der Bahnhof?\n" * 9


def test_a_process_ends_under_load_and_its_exit_handlers_may_translate(both):
    code = f"""
        import atexit, faulthandler, threading
        faulthandler.dump_traceback_later(120, exit=True)
        atexit.register(lambda: print(len(translator.translate(lines)), call()))
        import torch
        from glat_fast import Translator
        from glat_fast.inference import engine, lanes
        torch.set_num_threads(2)
        engine.LEAST_FOR_A_THREAD, lines = 1, {ENGLISH!r}
        translator, answered = Translator.load({str(both)!r}, "cpu", "int8"), threading.Semaphore(0)
        call = lambda: translator.translate(lines[:1], draft=0)[0]
        def calls():
            while not lanes.closing.is_set():
                answered.release(bool(call()))
        lines = [f"{{a}} {{b}}" for a in lines for b in lines]
        translator.translate(lines)
        for _ in range(16):
            threading.Thread(target=calls, daemon=True).start()
        for _ in range(100):
            answered.acquire()
    """
    assert python("-c", code).stdout.startswith(f"144 {GERMAN[0]}")


def test_a_server_that_lacks_memory_frees_some_and_tries_again(model, threads, monkeypatch):
    translator = Translator.load(model, "cpu", "int8")
    wanted, freed = translator.translate(ENGLISH[:1]), []

    def needs_room(source, budget):
        if not freed:
            raise MemoryError

    spy(monkeypatch, Runner, "start", needs_room)
    monkeypatch.setattr(Runner, "release", lambda self: freed.append(True))
    with ThreadPoolExecutor(1) as pool:
        (answer,) = queued(translator, pool, [lambda: translator.translate(ENGLISH[:1])])
        assert answer.result() == wanted
