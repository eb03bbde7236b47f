"""The options that save arithmetic: a shortlist, depths set apart, and less upsampling."""

import json

import pytest
import safetensors.torch
import torch
import toy

from glat_fast import GLAT, GLATConfig, Translator
from glat_fast.model.packing import Packing


@pytest.mark.parametrize("arch", ["glat-ctc", "glat"])
def test_a_shortlist_finds_the_words_that_are_not_common(glat, data, tmp_path, arch):
    glat(*data.train, "--out", tmp_path, "--arch", arch, "--shortlist", 2, *toy.TRAINING)
    english, german = toy.pairs(100, seed=2)
    for precision in ("fp32", "int8"):
        translator = Translator.load(tmp_path, "cpu", precision)
        output = translator.translate(english)
        assert sum(a == b for a, b in zip(output, german, strict=True)) >= 95
        assert [translator.translate([line])[0] for line in english[:10]] == output[:10]

    model = GLAT.load(tmp_path)
    model.vocabulary.candidates.fill_(-100)
    model.save(tmp_path)
    text = " ".join(toy.ENGLISH[:4]).encode()
    assert len(set(glat("translate", "--model", tmp_path, stdin=text).out.split())) <= 2
    whole = glat("translate", "--model", tmp_path, "--no-shortlist", stdin=text)
    assert whole.out.split() == toy.GERMAN[:4]

    model.vocabulary.candidates[0, 0] = 10**6
    with pytest.raises(ValueError, match="shortlist"):
        model.save(tmp_path)
    safetensors.torch.save_file(model.stored().weights, tmp_path / "model.safetensors")
    assert "shortlist" in glat.refused("translate", "--model", tmp_path)


def test_a_shortlist_gives_the_best_of_a_sentences_own_words(each):
    words = GLAT(GLATConfig(vocab_size=300, shortlist=10)).vocabulary
    words.candidates[:-1].random_(-300, 300)
    source, sizes = torch.tensor([[5, 6, 300], [7, 300, -100]]), torch.tensor([9, 4])
    hidden, weight = torch.randn(13, 16), torch.randn(301, 16)
    wanted = []
    for frames, ids in zip(hidden.split([9, 4]), ([5, 6], [7]), strict=True):
        allowed = torch.cat([words.common, words.candidates[ids].flatten()])
        allowed = allowed[allowed >= 0]
        wanted += allowed[(frames.double() @ weight[allowed].double().T).argmax(1)].tolist()
    out = Packing.of(sizes, torch.device(each.device))
    assert each.call(words.to(each.device), hidden, weight, out, source).tolist() == wanted


def test_depths_and_upsampling_reach_the_folder_and_bind_a_resumed_run(glat, data, tmp_path):
    run = *data.train, "--out", tmp_path, "--steps", 2
    glat(*run, "--encoder-layers", 3, "--decoder-layers", 1, "--upsampling", 1.5)
    config = json.loads((tmp_path / "config.json").read_text())
    assert (config["encoder_layers"], config["decoder_layers"], config["upsampling"]) == (3, 1, 1.5)
    assert "the run has 1.5" in glat.refused(*run, "--upsampling", 2, "--resume")
    assert len(Translator.load(tmp_path).translate(["one two " * 300])) == 1


def test_pairs_that_no_longer_fit_are_counted(glat, data, tmp_path):
    source = toy.write(tmp_path / "src", ["one two three"] * 3)
    target = toy.write(tmp_path / "tgt", [" ".join(toy.GERMAN[:n]) for n in (4, 6, 8)])
    glat(*data.train, "--out", tmp_path / "pieces", "--steps", 0)
    args = "--src", source, "--tgt", target, "--tokenizer", tmp_path / "pieces/tokenizer.model"
    for upsampling, lost in ((2, 0), (1.5, 1), (1, 2)):
        out = tmp_path / str(upsampling)
        result = glat("train", *args, "--out", out, "--steps", 0, "--upsampling", upsampling)
        assert f"{lost} infeasible for CTC" in result.err


@pytest.mark.parametrize("upsampling", [1, 1.1, 1.25, 1.5, 1.99, 2, 2.5, 3])
def test_the_longest_source_just_fits(upsampling):
    config = GLATConfig(upsampling=upsampling)
    assert config.positions(config.max_source) <= 256 < config.positions(config.max_source + 1)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (("--upsampling", 0.5), "between 1 and 3"),
        (("--upsampling", 1.5, "--arch", "glat"), "for --arch glat-ctc or ctc"),
        (("--shortlist", 5000), "not shorter"),
        (("--precision", "int8"), "int8 is for translating"),
    ],
)
def test_a_mistake_is_refused(glat, data, tmp_path, args, cause):
    assert cause in glat(*data.train, "--out", tmp_path, *args, status=1).err.splitlines()[-1]
