"""`prune`, and networks whose layers differ in size."""

import json
import shutil
from dataclasses import replace

import families
import pytest
import torch
import toy
from harness import assert_near

import glat_fast
from glat_fast import GLAT, GLATConfig, Translator
from glat_fast.archs import ctc
from glat_fast.model.config import LayerForm, LayerSize
from glat_fast.store import folder, loading
from glat_fast.training import cutting, imitation, student, surgery

CPU = torch.device("cpu")
ENGLISH, GERMAN = toy.pairs(100, seed=2)
QUICK = "--precision=fp32", "--threads=1", "--batch-tokens=256"
SHAPE = dict(vocab_size=40, width=32, feed_forward=48, heads=4, encoder_layers=2, decoder_layers=2)
FORMS = {
    "ours": LayerForm(),
    "t5": LayerForm(norm="rms", gated=True, block_bias=False, relative_reach=4, source_reach=2),
    "marian": LayerForm(norm_after=True, activation="silu", attention_bias=True),
}


def correct(path, precision="fp32", **search):
    output = Translator.load(path, "cpu", precision).translate(ENGLISH, **search)
    return sum(map(str.__eq__, output, GERMAN))


def sources(count=200):
    return torch.randint(40, (count, 9)).masked_fill(torch.rand(count, 9) < 0.2, -100)


def random_model(form):
    net = GLAT(GLATConfig(arch="ctc", dropout=0, form=FORMS[form], prefix=(3, 5), **SHAPE))
    for name, weight in net.named_parameters():
        if "bias" in name or "shift" in name:
            weight.data.normal_(std=0.3)
    return net.eval()


@torch.no_grad()
def hidden(net, source):
    return ctc.states(net, net.encode(source)).hidden


def test_the_surgeon_drops_the_unit_that_brute_force_does():
    inputs = torch.randn(300, 6) @ torch.randn(6, 12) + 0.5 * torch.randn(300, 12)
    old, importance = torch.randn(5, 12), torch.rand(5)
    wanted = inputs @ old.T

    def error(units):
        kept = inputs[:, surgery.channels(torch.tensor(units), 2)].double()
        fitted = kept @ torch.linalg.lstsq(kept, wanted.double()).solution
        return float(((fitted - wanted).square() * importance).sum())

    whole, first, *rest = surgery.fits(inputs, wanted, old, 2, 1, importance)
    assert_near(whole.weight, old, slack=10)
    choices = [[unit for unit in range(6) if unit != dropped] for dropped in range(6)]
    assert first.units.tolist() == min(choices, key=error)
    assert [len(fit.units) for fit in rest] == [4, 3, 2, 1]
    assert rest[-1].error - whole.error == pytest.approx(error(rest[-1].units.tolist()), rel=0.1)


@pytest.mark.parametrize("form", FORMS)
def test_units_that_do_nothing_go_first_and_change_nothing(form):
    net, source = random_model(form), sources()
    for name, weight in net.named_parameters():  # another half in each block
        if name.endswith(("out.weight", "down.weight")):
            unit = 8 if name.endswith("out.weight") else 1
            count = weight.shape[1] // unit
            weight.data[:, surgery.channels(torch.randperm(count)[: count // 2], unit)] = 0
    cut = cutting.cut(net.stored(), source, 0.6, 2.0, CPU)
    share = cutting.multiply_adds(cut.config) / cutting.multiply_adds(net.config)
    assert 0.55 < share <= 0.6
    unseen = sources(20)
    assert_near(hidden(GLAT.of(cut), unseen), hidden(net, unseen), slack=2000)


@pytest.mark.parametrize("form", FORMS)
def test_a_pruned_network_is_the_whole_one_with_zeros(each, form):
    """On every backend, in values and in the gradient by the embedding."""
    net, source = random_model(form), sources(3)
    kept = {}
    for block in cutting._blocks(net.config):
        count, weight = cutting._count(net.config, block), net.get_parameter(block.output).data
        units = torch.randperm(count)[: torch.randint(1, count, ())].sort().values
        own = surgery.channels(units, weight.shape[1] // count)
        kept[block] = surgery.Fit(units, weight[:, own].clone(), 0)
        weight.zero_()[:, own] = kept[block].weight
    config = cutting._sized(net.config, {x: len(fit.units) for x, fit in kept.items()}, 2.0)
    weights = cutting._kept(net.stored(), kept, "encoder")
    cut = GLAT.of(replace(net.stored(), config=config, weights=weights)).to(each.device)
    got = ctc.states(cut, cut.encode(source)).hidden
    probe = torch.randn(got.shape)
    with glat_fast.backend("reference"):
        wanted = ctc.states(net.double(), net.encode(source)).hidden
        (by_wanted,) = torch.autograd.grad(wanted, net.embedding, probe.double())
    (by_got,) = torch.autograd.grad(got, cut.embedding, probe.to(got))
    assert_near([got.cpu(), by_got.cpu()], [wanted, by_wanted], slack=5)


def test_a_block_that_matters_keeps_more():
    net = random_model("ours")
    net.decoder.feed[0].down.weight.data *= 0.02
    net.decoder.feed[1].down.weight.data *= 5
    first, second = cutting.cut(net.stored(), sources(), 0.6, 2.0, CPU).config.decoder_sizes
    assert first.neurons == 3 and second.neurons > 24


def test_the_temperature_undoes_a_loss_of_sureness():
    whole = random_model("ours")
    unsure = GLAT.of(imitation.tempered(whole.stored(), 2))
    assert imitation.temperature(unsure, whole, sources()) == 0.5
    assert imitation.temperature(whole, whole, sources()) == 1


def test_source_text_alone_makes_a_cheaper_translator(glat, data, model, tmp_path):
    args = "--model", model, "--src", data.src, "--keep", 0.5, "--out", tmp_path, "--lr", 0.003
    report = glat("prune", *args, "--steps", 100, *QUICK).err
    assert "against the model's own" in report and "training on 570 of 570" in report
    cut, whole = (GLAT.load(path).config for path in (tmp_path, model))
    assert cutting.multiply_adds(cut) <= 0.5 * cutting.multiply_adds(whole)
    assert min(correct(tmp_path, x) for x in ("fp32", "bf16", "int8")) >= 90


def test_fewer_frames(glat, data, model, tmp_path):
    args = "--model", model, "--src", data.src, "--keep", 0.6, "--out", tmp_path, "--lr", 0.01
    glat("prune", *args, "--upsampling", 1.5, "--steps", 200, *QUICK)
    assert GLAT.load(tmp_path).config.upsampling == 1.5 and correct(tmp_path) >= 90


def test_a_teacher_stays_and_the_student_reads_either_encoder(glat, data, both, tmp_path):
    args = "--src", data.src, "--tgt", data.tgt, *data.valid, *QUICK
    glat(
        "prune",
        "--model",
        both,
        "--keep",
        0.7,
        "--out",
        (out := tmp_path / "a"),
        *args,
        "--steps=150",
    )
    for name in ("frozen.safetensors", "teacher.safetensors"):
        assert (out / name).read_bytes() == (both / name).read_bytes()
    assert GLAT.load(out).config.two_encoders
    assert GLAT.load(out).fusion.unknown_penalty == GLAT.load(both).fusion.unknown_penalty
    for precision in ("fp32", "int8"):
        assert correct(out, precision, one_pass=True) >= 90
        translator = Translator.load(out, "cpu", precision)
        wanted = translator.translate(ENGLISH[:20], draft=0)
        assert translator.translate(ENGLISH[:20], draft=7) == wanted
        assert translator.tokens_per_pass > 3
        assert [translator.translate([line], draft=7)[0] for line in ENGLISH[:20]] == wanted
    glat("prune", "--model", out, "--keep", 0.9, "--out", tmp_path / "b", *args, "--steps=2")
    glat("train", "--init", out, "--out", tmp_path / "c", *args, "--steps=2")
    assert correct(tmp_path / "c") >= 90


def test_a_small_encoder_reads_no_prefix_and_a_drafter_drops_the_teachers(tmp_path):
    families.t5(tmp_path)
    teacher = loading.read(tmp_path).rounded()
    whole = student.student(teacher, student.student_config(teacher.config, {}), None, 1, None)
    source = torch.randint(3, 23, (40, 9))
    cut = cutting.cut(replace(whole, teacher=teacher), source, 1.0, 2.0, CPU)
    net, big = GLAT.of(cut), GLAT.of(teacher)
    with torch.no_grad():
        theirs = big.encode(source)
        own, adopted = net.encode(source), net.adopt(theirs)
        net.training = True  # but not its layers, which would drop out
        mixed = net.encode(source).encoded
    assert theirs.prefix > 0 == own.prefix == adopted.prefix
    assert torch.equal(own.ids, adopted.ids)
    assert torch.equal(
        adopted.encoded, theirs.packing.pad(theirs.encoded)[:, theirs.prefix :].flatten(0, 1)
    )
    assert not torch.allclose(own.encoded, adopted.encoded, atol=0.01)
    quarter = len(mixed) // 4
    assert_near(mixed, torch.cat([adopted.encoded[:quarter], own.encoded[quarter:]]))


def test_a_stopped_run_ends_as_a_whole_one_does(glat, data, both, model, tmp_path):
    class Stop(glat_fast.Callback):
        def on_step(self, event):
            if event.step == 7:
                event.stop()

    flags = {"model": both, "src": data.src, "keep": 0.7, "steps": 20, "precision": "fp32"}
    flags |= {"threads": 1, "batch_tokens": 256}
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert glat_fast.prune(**flags, out=whole).finished
    assert not glat_fast.prune(**flags, out=broken, callbacks=[Stop()]).finished
    before = {path: path.read_bytes() for path in broken.rglob("*.*")}
    for change, cause in (({"keep": 0.8}, "--keep"), ({"model": model}, "another")):
        with pytest.raises(ValueError, match=cause):
            glat_fast.prune(**flags | change, out=broken, resume=True)
    with pytest.raises(ValueError, match="--resume"):
        glat_fast.prune(**flags, out=broken)
    assert before == {path: path.read_bytes() for path in broken.rglob("*.*")}
    assert glat_fast.prune(**flags, out=broken, resume=True).steps == 20
    torch.testing.assert_close(*(folder.read(x).weights for x in (whole, broken)), rtol=0, atol=0)


def test_a_language_model_of_ones_own_outlasts_a_resume(glat, data, model, tmp_path, monkeypatch):
    monkeypatch.setattr(imitation, "temperature", lambda *_: 0.5)
    pairs = toy.write(tmp_path / "pairs.tsv", map("{}\t{}".format, *toy.pairs(200)))
    args = (
        "--model",
        model,
        "--src",
        pairs,
        "--keep=0.8",
        "--out",
        (out := tmp_path / "out"),
        *QUICK,
    )
    assert "the temperature is 0.50" in glat("prune", *args, "--steps=2").err
    glat("lm", "--model", out, "--text", data.tgt)
    before = (out / "lm.safetensors").read_bytes()
    glat("prune", *args, "--steps=4", "--resume")
    assert (out / "lm.safetensors").read_bytes() == before


def test_mistakes_are_refused_before_any_work(glat, data, models, model, tmp_path):
    args = "prune", "--out", (out := tmp_path / "out"), "--src", data.src, "--model"
    assert "--keep is missing" in glat.refused(*args, model)
    assert "between 0 and 1" in glat.refused(*args, model, "--keep", 40)
    assert "this model needs 0." in glat.refused(*args, model, "--keep", 0.01)
    assert "is for a CTC model" in glat.refused(*args, models["glat"], "--keep", 0.5)
    assert "for each --src" in glat.refused(*args, model, "--keep=1", *["--tgt", data.tgt] * 2)
    blank = toy.write(tmp_path / "blank", [""] * 40)
    valid = "--valid-src", data.valid_src, "--valid-tgt", blank
    assert str(blank) in glat.refused(*args, model, "--keep=1", *valid)
    assert "No such file" in glat.refused(*args, model, "--keep=1", "--src", tmp_path / "absent")
    assert not out.exists() or not any(out.iterdir())


@pytest.mark.parametrize("sizes", [[[1, 8, 1]] * 2, [[0, 8, 1]], [[1, 8]], [[1, 9, 2]], [3], 3])
def test_wrong_sizes_in_a_config_are_refused(both, tmp_path, sizes):
    config = shutil.copytree(both, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"decoder_sizes": sizes}))
    with pytest.raises(ValueError, match=r"config"):
        Translator.load(config.parent)


def test_a_whole_network_has_one_size_for_all_layers():
    config = GLATConfig(**SHAPE)
    assert config.sizes("decoder") == (LayerSize(4, 48, 4),) * 2
    linear = [x for x in GLAT(config).encoder.modules() if isinstance(x, torch.nn.Linear)]
    assert config.multiply_adds("encoder") == sum(x.weight.numel() for x in linear)
