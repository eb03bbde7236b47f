import errno
import os

import pytest
import torch
import toy

from glat_fast import Translator
from glat_fast.inference import windows
from glat_fast.inference.jobs import transformers_engine
from glat_fast.text.parallel import Files

ENGLISH = [*toy.pairs(20, seed=3)[0], "", "one"]
WORDS = ["<pad>", "</s>", "<unk>", "say", "shout", *toy.ENGLISH]


@pytest.fixture
def distill(tmp_path, monkeypatch):
    """The arguments of a job of three windows, but for its teacher."""
    monkeypatch.setattr(windows, "CPU_WINDOW_LINES", 8)
    files = "--src", toy.write(tmp_path / "in", ENGLISH), "--output", tmp_path / "out"
    return "distill", *files, "--device", "cpu", "--precision", "fp32", "--teacher"


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    """An untrained T5 whose tokenizer only transformers reads, and its greedy translation."""
    transformers, tokenizers = map(pytest.importorskip, ("transformers", "tokenizers"))
    pieces = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>")
    )
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    pieces.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
    marks = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, **marks)
    shape = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=len(WORDS), initializer_factor=5.0, decoder_start_token_id=0, **shape
    )
    config.task_specific_params = {"translation_en_to_de": {"prefix": "say "}}
    torch.manual_seed(0)
    model, folder = transformers.T5ForConditionalGeneration(config), tmp_path_factory.mktemp("t5")
    model.eval().save_pretrained(folder)
    tokenizer.save_pretrained(folder)

    def greedy(prefix, line):
        batch = tokenizer(f"{prefix} {line}", return_tensors="pt")
        ids = model.generate(**batch, max_new_tokens=3 * len(line.split()) + 24)[0]
        return tokenizer.decode(ids, skip_special_tokens=True) if line else ""

    return folder, greedy


def lines(tmp_path):
    return (tmp_path / "out").read_text("utf-8").splitlines()


@pytest.mark.parametrize(
    ("name", "flags", "quote"),
    [("a.tsv", (), ""), ("a.txt", (), '"'), ("a.tsv", ("--column=1",), "")],
)
def test_pairs_become_pairs_with_the_teachers_translations(
    glat, both, tmp_path, name, flags, quote
):
    rows = [
        "\t".join(quote + x + quote for x in pair)
        for pair in [("one two", "un deux"), ("six", "six")]
    ]
    source = toy.write(tmp_path / name, [rows[0], "", rows[1]])
    glat("distill", "--teacher", both, "--src", source, "--output", tmp_path / "out", *flags)
    assert lines(tmp_path) == ["one two\teins zwei", "", "six\tsechs"]
    assert Files(tmp_path / "out", None).read("utf-8")[1] == ["eins zwei", "sechs"]


def test_a_stray_tab_makes_no_pairs(glat, both, tmp_path):
    source = toy.write(tmp_path / "a.txt", ["one\ttwo", "six"])
    glat("distill", "--teacher", both, "--src", source, "--output", tmp_path / "out")
    assert lines(tmp_path) == ["eins\tzwei", "sechs"]


@pytest.mark.parametrize(("arch", "beam"), [("at", 4), ("glat-ctc", 1)])
def test_our_teacher_resumes(glat, distill, models, tmp_path, monkeypatch, arch, beam):
    write, calls = os.write, iter(range(100))

    def filling(*args):
        if next(calls) == 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(*args)

    monkeypatch.setattr(os, "write", filling)
    assert "keeps 8 lines" in glat.refused(*distill, models[arch])
    if beam > 1:
        assert "how it searches" in glat.refused(*distill, models[arch], "--resume", "--beam", 2)
    glat(*distill, models[arch], "--resume")
    teacher = Translator.load(models[arch], "cpu", "fp32")
    assert lines(tmp_path) == teacher.translate(ENGLISH, beam=beam)


def test_a_hugging_face_teacher(glat, distill, t5, tmp_path):
    (folder, greedy), seen = t5, []
    assert "--engine transformers may run it" in glat.refused(*distill, folder)
    distill = "distill", "--engine=transformers", *distill[1:]
    for prefix, flags in (("say", ()), ("shout", ("--prefix", "shout"))):
        glat(*distill, folder, "--beam", 1, "--batch-tokens", 1, "--no-protect", *flags)
        assert lines(tmp_path) == [greedy(prefix, line) for line in ENGLISH]
        seen.append(lines(tmp_path))
    assert seen[0] != seen[1]
    glat(*distill, folder)
    assert len(lines(tmp_path)) == len(ENGLISH)


def test_a_teacher_that_cannot_be_used(glat, distill, t5, tmp_path, monkeypatch):
    assert "no config.json" in glat.refused(*distill, tmp_path)
    assert "no model folder" in glat.refused(*distill, tmp_path / "missing")
    distill = "distill", "--engine=transformers", *distill[1:]
    assert "no drafts" in glat.refused(*distill, t5[0], "--draft", 3)
    assert "int8" in glat.refused(*distill, t5[0], "--precision", "int8")
    monkeypatch.setattr(transformers_engine, "find_spec", lambda name: None)
    assert "glat-fast[hub]" in glat.refused(*distill, t5[0])
    assert not (tmp_path / "out").exists()
