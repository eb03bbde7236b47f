"""On a local cluster."""

import os
import signal
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
import ray
import toy

from glat_fast import Translator
from glat_fast.adapters import ray_data

ENGLISH = toy.pairs(300, seed=7)[0]


@pytest.fixture(scope="module")
def translator(model, tmp_path_factory):
    """Unless a file in its home describes the cluster, Ray probes clouds' metadata addresses."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_worker_niceness", "0")  # else other tests starve its workers
        small = {"num_cpus": 3, "num_gpus": 0, "object_store_memory": 200 << 20}
        ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1", **small)
    yield Translator.load(model, "cpu")
    ray.shutdown()


def test_a_killed_actor_loses_and_doubles_no_row(translator, tmp_path, monkeypatch):
    texts, killed = [None, "", *ENGLISH[2:]], str(tmp_path / "killed")
    table = pyarrow.table({"id": range(len(texts)), "english": texts})

    class Mortal(ray_data._Actor):
        def __call__(self, batch):
            done = super().__call__(batch)
            if 150 in batch["id"].to_pylist() and not os.path.exists(killed):
                Path(killed).touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return done

    monkeypatch.setattr(ray_data, "_Actor", Mortal)
    monkeypatch.setattr(ray_data, "window_lines", lambda device: 50)
    (tmp_path / "in").mkdir()
    for first in range(0, len(texts), 50):
        pyarrow.parquet.write_table(table.slice(first, 50), tmp_path / f"in/{first}.parquet")
    job = tmp_path / "in", tmp_path / "out", translator
    ray_data.translate_files(*job, column="english", actors=2)
    written = pyarrow.parquet.read_table(tmp_path / "out").sort_by("id").to_pydict()
    assert os.path.exists(killed)
    assert written == table.to_pydict() | {"translation": [None, *translator.translate(texts[1:])]}
    with pytest.raises(ValueError, match="no column 'text', only id, english"):
        ray_data.translate_files(*job)


def test_lines_of_text_as_windows_saves_them(translator, tmp_path):
    (tmp_path / "in.txt").write_bytes("one two\r\n\r\nsix five\r\n".encode("utf-8-sig"))
    ray_data.translate_files(tmp_path / "in.txt", tmp_path / "out", translator, protect=False)
    lines = ["one two", "", "six five"]
    assert pyarrow.parquet.read_table(tmp_path / "out").to_pydict() == {
        "text": lines,
        "translation": translator.translate(lines, protect=False),
    }


def test_flags_get_a_column_if_it_is_named(translator):
    rows = ray.data.from_arrow(pyarrow.table({"text": ["one two", "six five 77", None]}))
    dataset = ray_data.translate(rows, translator, flags_column="flags", retry=False)
    assert [row["flags"] for row in dataset.take_all()] == ["", "repaired doubtful", None]
    with pytest.raises(ValueError, match="'text' already"):
        ray_data.translate(rows, translator, flags_column="text")


def test_drafting_options_reach_the_actors(translator, both):
    verified, options = Translator.load(both, "cpu"), {"tolerance": 100, "draft": 1}
    odd = ["one one one one one one one one", "nine", "two two", "six six five"]
    dataset = ray_data.translate(
        ray.data.from_items([{"text": x} for x in odd]), verified, **options
    )
    written = {row["text"]: row["translation"] for row in dataset.take_all()}
    assert (
        [written[x] for x in odd] == verified.translate(odd, **options) != verified.translate(odd)
    )


def test_a_list_of_files_and_each_earlier_step_once(translator, tmp_path):
    files = [toy.write(tmp_path / f"{n}.txt", ENGLISH[n : n + 1]) for n in range(2)]
    calls = tmp_path / "calls"

    def noted(row):
        with calls.open("a") as file:
            file.write("x")
        return row

    dataset = ray_data.translate(ray.data.read_text([*map(str, files)]).map(noted), translator)
    written = {row["translation"] for row in dataset.take_all()}
    assert written == set(translator.translate(ENGLISH[:2])) and calls.read_text() == "xx"
