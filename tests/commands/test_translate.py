import codecs
import gzip
import json
import re

import pytest
import sacrebleu
import toy
from harness import python

from glat_fast import ops
from glat_fast.text.reading import MAX_LINE_BYTES

ENGLISH, GERMAN = "one two\nfive three six\n", "eins zwei\nfünf drei sechs\n"
AS_IT_IS = "--no-split", "--no-protect"


@pytest.fixture
def translate(glat, model):
    return lambda text, *args: glat("translate", "--model", model, *args, stdin=text)


def test_the_bundled_model_from_pipe_to_pipe():
    result = python(
        "-m", "glat_fast", "translate", stdin="Where is the station?\nI am tired.\n", LC_ALL="C"
    )
    assert result.stdout == "Wo ist der Bahnhof?\nIch bin müde.\n"
    assert result.stderr == ""


def test_empty_lines_stay_empty(translate):
    assert translate(b"one two\n\n \nsix five").out == "eins zwei\n\n\nsechs fünf\n"
    assert translate(b"").out == ""


def test_only_lf_ends_a_line(translate):
    out = translate("a\u2028b\nc\rd\r\ne\x85f".encode()).out
    assert out.count("\n") == len(out.splitlines()) == 3


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("bom", codecs.BOM_UTF8 + ENGLISH.encode(), "utf-8"),
        ("crlf", ENGLISH.replace("\n", "\r\n").encode(), "utf-8"),
        ("unended", ENGLISH.rstrip().encode(), "utf-8"),
        ("packed.gz", gzip.compress(codecs.BOM_UTF8 + ENGLISH.encode(), mtime=0), "utf-8"),
        ("wide", ENGLISH.replace("\n", "\r\n").encode("utf-16"), "utf-16"),
        ("western", ENGLISH.replace(" ", "\xa0").encode("cp1252"), "cp1252"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_as_people_save_them(translate, tmp_path, name, content, encoding):
    (tmp_path / name).write_bytes(content)
    out = tmp_path / "out"
    translate(b"", "--input", tmp_path / name, "--output", out, "--encoding", encoding)
    assert out.read_bytes() == GERMAN.encode()
    assert {path.name for path in tmp_path.iterdir()} == {name, "out"}


def test_gzip_output(translate, tmp_path):
    translate(ENGLISH.encode(), "--output", tmp_path / "out.gz")
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()) == GERMAN.encode()


def test_a_long_line_is_translated_in_pieces(translate):
    result = translate(f"one two\n{'three four. ' * 2500}\nsix five\n".encode(), *AS_IT_IS)
    first, long, last = result.out.splitlines()
    assert (first, last) == ("eins zwei", "sechs fünf")
    assert long == " ".join([translate(b"three four.", *AS_IT_IS).out.strip()] * 2500)
    assert re.fullmatch(r"warning: line 2 .* 2500 pieces\n.* of 3 lines: 1 cut, .*\n", result.err)


def test_a_line_that_fits_only_before_doubling(glat, models):
    line = b"one two " * 100
    assert "line 1" in glat("translate", "--model", models["glat-ctc"], stdin=line).err
    assert glat("translate", "--model", models["glat"], stdin=line).err == ""


@pytest.mark.parametrize(
    ("bad", "cause"),
    [(b"caf\xe9\n", "--encoding"), (b"a" * (MAX_LINE_BYTES + 1), "1 MiB")],
    ids=["bytes", "size"],
)
def test_a_bad_line_in_a_file_is_found_before_any_work(glat, model, tmp_path, bad, cause):
    source, out = tmp_path / "in", toy.write(tmp_path / "out", ["old"])
    source.write_bytes(ENGLISH.encode() + bad)
    error = glat.refused("translate", "--model", model, "--input", source, "--output", out)
    assert f"{source}, line 3" in error and cause in error
    assert out.read_text() == "old\n"
    assert not (tmp_path / "out.partial").exists()


@pytest.mark.parametrize("output", ["text.partial", "link", "text"])
def test_the_input_is_never_overwritten(glat, model, tmp_path, output):
    source = toy.write(tmp_path / "text.partial", ["one two"])
    (tmp_path / "link").symlink_to(source)
    args = "--model", model, "--input", source, "--output", tmp_path / output
    assert "overwrite" in glat.refused("translate", *args)
    assert source.read_text() == "one two\n"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (("--input", "absent.txt"), "absent.txt"),
        (("--output", "absent/out.txt"), "absent/out.txt"),
        (("--encoding", "klingon"), "klingon"),
        (("--device", "abacus"), "abacus"),
        (("--device", "cuda:99"), "cuda:99"),
        (("--device", "cpu,abacus"), "abacus"),
        (("--precision", "fp8"), "fp8"),
        (("--resume",), "--output"),
        (("--threads", 0), "--threads"),
        (("--batch-tokens", "many"), "--batch-tokens"),
        (("--frobnicate",), "--frobnicate"),
    ],
)
def test_a_mistake_gets_one_line(glat, model, args, cause):
    assert cause in glat.refused("translate", "--model", model, *args, stdin=b"one two\n")


def test_a_truncated_archive_is_refused(glat, model, tmp_path):
    (tmp_path / "in.gz").write_bytes(gzip.compress(ENGLISH.encode())[:-9])
    assert "in.gz" in glat.refused("translate", "--model", model, "--input", tmp_path / "in.gz")


def test_evaluate_agrees_with_sacrebleu(glat, translate, model, data, tmp_path):
    references = data.valid_tgt.read_text("utf-8").replace("zwei", "Zwei").splitlines()
    output = translate(data.valid_src.read_bytes()).out.splitlines()
    args = "evaluate", "--model", model, "--src", data.valid_src
    args += "--ref", toy.write(tmp_path / "ref", references)
    report = json.loads(glat(*args, "--json").out)
    assert 10 < report["bleu"] == round(sacrebleu.corpus_bleu(output, [references]).score, 2) < 90
    assert report["chrf"] == round(sacrebleu.corpus_chrf(output, [references]).score, 2)
    assert "case:mixed" in report["bleu_signature"] and report["sentences_per_second"] > 0
    assert f"{report['bleu']:.2f}  {report['bleu_signature']}" in glat(*args).out


def test_info_names_each_backend(glat):
    rows = dict(line.split(maxsplit=1) for line in glat("info").out.splitlines())
    assert {"torch", "triton", "isa"} <= rows.keys()
    assert all(rows[op].startswith("native on cpu") for op in ops.NAMES)
