import copy
from dataclasses import replace

import pytest
import torch
from harness import assert_near, ids

import glat_fast
from glat_fast import GLAT, GLATConfig
from glat_fast.archs import BUILT_IN as ARCHS
from glat_fast.archs.config import PRESETS
from glat_fast.archs.objective import Objective
from glat_fast.model.copying import soft_copy, uniform_copy
from glat_fast.model.packing import PAD, left_aligned
from glat_fast.training.learner import Batch, Learner
from glat_fast.training.ranks import Ranks

SMALL = GLATConfig(
    vocab_size=30, width=32, feed_forward=48, heads=2, encoder_layers=1, decoder_layers=1, dropout=0
)
every_arch = pytest.mark.parametrize("arch", ARCHS)
glancing = pytest.mark.parametrize("arch", ["glat-ctc", "glat"])
CPU = Ranks(torch.device("cpu"))


def batch(rows=4):
    """Sources of 3 to 7 tokens, and targets that follow from them."""
    source = torch.randint(30, (rows, 7))
    source.masked_fill_(torch.arange(7) >= torch.randint(3, 8, (rows, 1)), PAD)
    return source, torch.where(source < 0, PAD, (source + 1) % 30)[:, :6]


def test_uniform_copy():
    source, lengths = left_aligned(ids([[PAD, PAD, 5, 6]] * 3))
    copied = source.gather(1, uniform_copy(lengths, ids([4, 1, 0]), 4))
    assert copied[0].tolist() == [5, 5, 6, 6]
    assert set(copied.flatten().tolist()) == {5, 6}
    assert uniform_copy(ids([5]), ids([5]), 5).tolist() == [[0, 1, 2, 3, 4]]


def test_soft_copy():
    weights = soft_copy(ids([2, 3]), ids([4, 3]), 4, torch.arange(3))
    near = torch.tensor([[-0.25, -1.25], [-0.25, -0.75]]).div(0.3).softmax(1)
    assert_near(weights[0, :, :2], torch.cat([near, near.flip(0, 1)]))
    assert not weights[0, :, 2].any() and weights[1, :3].argmax(1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("size", [1, 6, 12, 20])
def test_soft_copy_gives_the_same_bits_beside_a_longer_sentence(size):
    model = GLAT(replace(SMALL, copy="soft")).eval()
    sources, encoded = torch.randint(30, (2, 50)), torch.randn(100, SMALL.width)
    sources[0, size:] = PAD

    def copied(rows):
        source = model.encode(rows)._replace(encoded=encoded)
        return model.copier(source, model.packing(SMALL.positions(source.lengths)))[
            0, : 2 * size + 2
        ]

    assert torch.equal(copied(sources), copied(sources[:1]))


def test_soft_copy_in_translation_is_that_of_training():
    model = GLAT(replace(SMALL, arch="glat", copy="soft"))
    sources = torch.randint(30, (4, 40)).masked_fill(
        torch.arange(40) >= ids([[1], [3], [40], [17]]), PAD
    )
    source, out = model.encode(sources), model.packing(ids([5, 1, 23, 60]))
    dense = out.pack(model.train().copier(source, out))
    assert_near(out.pack(model.eval().copier(source, out)), dense)


def test_the_presets_keep_their_shapes():
    assert {
        name: (c.encoder_layers, c.decoder_layers, c.width, c.feed_forward, c.heads, c.vocab_size)
        for name, c in PRESETS.items()
    } == {
        "tiny": (3, 3, 128, 512, 4, 4000),
        "fast": (3, 3, 128, 512, 4, 4000),
        "small": (5, 5, 256, 1024, 4, 10_000),
        "base": (6, 6, 512, 2048, 8, 32_000),
    }


@glancing
def test_twenty_steps_follow_the_reference(fast, arch):
    def losses():
        torch.manual_seed(0)
        alone = Ranks(torch.device(fast.device))
        learner = Learner(GLAT(replace(SMALL, arch=arch)), alone, torch.float32)
        step = [Batch(*batch(2 if fast.emulated else 16))], Objective(label_smoothing=0.1), 3e-3
        return torch.stack([learner.step(*step)[1] for _ in range(20)])

    with glat_fast.backend("reference"):
        expected = losses()
    torch.testing.assert_close(losses(), expected, rtol=0, atol=1e-3)
    assert expected[-1] < 0.8 * expected[0]


@glancing
def test_padding_and_neighbours_change_nothing(each, arch):
    model = GLAT(replace(SMALL, arch=arch)).to(each.device).eval()
    if arch == "glat":
        model.length.bias.data[64] = 5  # as long as the source
    source, _ = batch(3)
    tokens, lengths = model.translate(source.roll(2, 1))
    for row, together, length in zip(source.roll(2, 1), tokens, lengths, strict=True):
        alone, size = model.translate(row[row >= 0][None])
        assert together[:length].tolist() == alone[0, :size].tolist()
        assert (together[length:] == PAD).all()
    assert lengths.all()


@pytest.mark.parametrize("arch", sorted({*ARCHS} - {"mask-predict"}))
def test_the_loss_is_a_mean_over_target_tokens(arch):
    model = GLAT(replace(SMALL, arch=arch))
    source, target = torch.randint(30, (2, 2, 5))
    source[0, 3:] = PAD
    rows = [
        model(s[s >= 0][None], t[None], ratio=0).loss for s, t in zip(source, target, strict=True)
    ]
    assert_near(model(source, target, ratio=0).loss, sum(rows) / 2)


@every_arch
@pytest.mark.parametrize("autocast", [False, True])
def test_every_weight_gets_a_gradient(arch, autocast):
    model = GLAT(replace(SMALL, arch=arch, dropout=0.1))
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        loss, accuracy, revealed = model(*batch(16), ratio=0.5)
    loss.backward()
    assert [
        name for name, p in model.named_parameters() if p.grad is None or not p.grad.any()
    ] == []
    if model.architecture.glances:
        assert 0.35 * (1 - accuracy) < revealed <= 0.5 * (1 - accuracy)
    else:
        assert revealed == 0


@pytest.mark.parametrize("arch", ["glat-ctc", "nat", "at"])
def test_two_batches_make_the_step_of_one_that_holds_both(arch, monkeypatch):
    """They differ in size, so a mean of their means would not do. No clipping hides the scale."""
    monkeypatch.setattr("glat_fast.training.learner.Run.clip_norm", 1e9)
    model, (source, target) = GLAT(replace(SMALL, arch=arch)), batch(9)
    loss = model(source, target, ratio=0).loss
    wanted = torch.autograd.grad(loss, model.embedding)[0]
    learner = Learner(model, CPU, torch.float32)
    parts = [Batch(source[rows], target[rows]) for rows in (slice(2), slice(2, None))]
    assert_near(learner.step(parts, Objective(ratio=0), 1e-3)[1], loss)
    assert_near(learner.state()["exp_avg/embedding"] / 0.1, wanted)


def test_half_precision_gradients_are_summed_in_fp32():
    """Summed in bf16, 40 equal terms would be several times as far off."""
    model, pair = GLAT(replace(SMALL, arch="nat")), Batch(*batch(2))
    means = []
    for count in (1, 40):
        learner = Learner(copy.deepcopy(model), CPU, torch.bfloat16)
        learner.step([pair] * count, Objective(), 1e-3)
        means.append(learner.state()["exp_avg/embedding"])
    assert (means[1] - means[0]).norm() < 0.006 * means[0].norm()


@pytest.mark.parametrize("shared", [False, True])
def test_the_passes_may_share_their_dropout(shared):
    model, seen = GLAT(replace(SMALL, dropout=0.3)), []
    model.decoder.register_forward_hook(lambda module, args, hidden: seen.append(hidden))
    model.sums(*batch(), Objective(ratio=0, share_dropout=shared))
    assert torch.equal(*seen) == shared


def test_mask_predict_hides_each_number_of_words_as_often(monkeypatch):
    model, seen = GLAT(replace(SMALL, arch="mask-predict")), []
    embed = model.embed
    monkeypatch.setattr(model, "embed", lambda words: seen.append(words) or embed(words))
    result = model.sums(*torch.randint(30, (2, 2000, 4)), Objective())
    hidden = (seen[-1] == model.marker).sum(1)
    assert result.scored == hidden.sum()
    assert hidden.bincount().tolist() == pytest.approx([0, 500, 500, 500, 500], rel=0.16)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_non_finite_step_changes_nothing(dtype):
    learner = Learner(GLAT(SMALL), CPU, dtype)
    pair = batch()
    assert learner.step([Batch(*pair)], Objective(), 1e-3)[0] == 1
    before = {name: x.clone() for name, x in learner.state().items() if name != "loss_scale"}
    hook = learner.model.embedding.register_hook(lambda grad: grad * torch.inf)
    assert learner.step([Batch(*pair)], Objective(), 1e-3).tolist() == [0] * 4
    assert all(torch.equal(learner.state()[name], x) for name, x in before.items())
    hook.remove()
    assert learner.step([Batch(*pair)], Objective(), 1e-3)[0] == 1


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        ([[30]], [[1]], "source holds 30"),
        ([[1]], [[31]], "target holds 31"),
        ([[1]], [[1], [2]], "1 rows, but target has 2"),
        ([1], [1], r"source must be \[B, T\]"),
        ([[1] * 128], [[1]], "needs 258 positions"),
    ],
)
def test_a_bad_batch(source, target, cause):
    with pytest.raises(ValueError, match=cause):
        GLAT(SMALL)(ids(source), ids(target))


@pytest.mark.parametrize("field", [{"arch": "rnn"}, {"heads": 3}, {"width": 0}, {"dropout": 1}])
def test_a_bad_config(field):
    with pytest.raises(ValueError, match=next(iter(field))):
        GLATConfig(**field)


@pytest.mark.parametrize("arch", ["glat", "glat-ctc"])
@pytest.mark.parametrize(("distance", "errors"), [("levenshtein", 2), ("lcs", 1)])
def test_the_distance_sets_how_much_is_revealed(monkeypatch, arch, distance, errors):
    """The first pass gives the target shifted by one, which is wrong at every position."""
    model = GLAT(GLATConfig(arch=arch, vocab_size=20))
    guess = torch.tensor([2, 3, 4, 5] if arch == "glat" else [2, 2, 3, 20, 4, 4, 5, 20])
    monkeypatch.setattr("glat_fast.ops.linear_argmax", lambda *_: guess)
    result = model(torch.tensor([[7, 8, 9]]), torch.tensor([[1, 2, 3, 4]]), 1.0, distance=distance)
    assert result.revealed == errors / len(guess)
