import math

import pytest
import torch
from harness import ids, strided

import glat_fast
from glat_fast import ops

PAD = -100
COUNTS = ["floor", "round", "bernoulli"]


def batch(rows, length):
    target = torch.randint(5, (rows, length))
    return torch.randint(5, (rows, length)), target.masked_fill(torch.rand(rows, length) < 0.3, PAD)


def five_errors_in_eight(rows):
    target = ids([[PAD, 1, 2, 3, 4, PAD, 5, 6, 7, 8]] * rows)
    return ids([[0, 0, 0, 0, 0, 0, 0, 6, 7, 8]] * rows), target


@pytest.mark.parametrize("length", [1, 7, 33, 130, 600])
@pytest.mark.parametrize("ratio", [0, 0.25, 0.5, 1, 3])
def test_counts_follow_the_errors(run, length, ratio):
    pred, target = batch(3, length)
    mask, distance = run.glance_sample(pred, target, ratio, pad_id=PAD)
    assert (mask.dtype, distance.dtype) == (torch.bool, torch.int64)
    assert not mask[target == PAD].any()
    for row in range(3):
        real = [(p, t) for p, t in zip(pred[row], target[row], strict=True) if t != PAD]
        errors = sum(int(p != t) for p, t in real)
        assert distance[row] == errors
        assert mask[row].sum() == min(math.floor(ratio * errors), len(real))


@pytest.mark.parametrize(("count", "revealed"), [("floor", 2), ("round", 3)])
def test_half_of_five_errors(run, count, revealed):
    mask, distance = run.glance_sample(*five_errors_in_eight(4), 0.5, pad_id=PAD, count=count)
    assert (mask.sum(1).tolist(), distance.tolist()) == ([revealed] * 4, [5] * 4)


@pytest.mark.parametrize("ratio", [0.7, torch.tensor(0.7), torch.tensor(0.7, dtype=torch.float64)])
def test_the_product_is_in_fp32(run, ratio):
    target = torch.ones(1, 100, dtype=torch.int64)
    pred = (torch.arange(100) >= 90).long()[None]
    assert run.glance_sample(pred, target, ratio, pad_id=PAD).mask.sum() == 63


@pytest.mark.parametrize("across", ["rows", "seeds"])
def test_positions_and_pairs_are_equally_likely(across):
    """On one backend: all of them draw the same masks."""
    draws = 5600
    pred, target = five_errors_in_eight(draws if across == "rows" else 1)
    seeds = range(draws // len(target))
    mask = torch.cat([ops.glance_sample(pred, target, 0.5, pad_id=PAD, seed=s).mask for s in seeds])
    mask = mask[:, target[0] != PAD].double()
    together = mask.T @ mask
    assert (together.diag() - draws / 4).abs().max() < 4 * math.sqrt(draws * 3 / 16)
    pairs = together[tuple(torch.triu_indices(8, 8, 1))]
    assert ((pairs - 200) ** 2 / 200).sum() < 56  # chi-squared with 27 degrees, p = 0.001


def test_bernoulli_draws_each_position_alone():
    pred, target = five_errors_in_eight(20_000)
    mask = ops.glance_sample(pred, target, 0.5, pad_id=PAD, count="bernoulli").mask
    mask, p = mask[:, target[0] != PAD].double(), 2.5 / 8
    assert (mask.T.cov() - torch.eye(8) * p * (1 - p)).abs().max() < 0.007
    assert (mask.mean(0) - p).abs().max() < 0.013


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("seed", [0, 1, -5, 2**40 + 3, 2**64 - 1, torch.tensor(77)])
def test_one_seed_gives_one_mask(fast, count, seed):
    pred, target = batch(3, 45)
    options = {"pad_id": PAD, "count": count, "seed": seed}
    with glat_fast.backend("reference"):
        truth = ops.glance_sample(pred, target, 0.5, **options).mask
    wider = [torch.nn.functional.pad(x, (0, 100), value=PAD) for x in (pred, target)]
    assert torch.equal(fast.glance_sample(pred, target, 0.5, **options).mask, truth)
    assert torch.equal(fast.glance_sample(*wider, 0.5, **options).mask[:, :45], truth)


def test_the_longest_row(fast):
    pred, target = batch(2, 4096)
    with glat_fast.backend("reference"):
        truth = ops.glance_sample(pred, target, 0.5, pad_id=PAD, seed=1)
    assert torch.equal(fast.glance_sample(pred, target, 0.5, pad_id=PAD, seed=1).mask, truth.mask)
    with pytest.raises(ValueError, match="4096"):
        fast.glance_sample(*batch(1, 4097), 0.5, pad_id=PAD)


def test_a_row_of_padding(run):
    mask, distance = run.glance_sample(ids([[1, 2]]), ids([[0, 0]]), 1.0, pad_id=0)
    assert (mask.tolist(), distance.tolist()) == ([[False, False]], [0])


def test_draws_are_independent_and_follow_the_generator(run):
    target = torch.ones(2, 64, dtype=torch.int64)

    def draw():
        return run.glance_sample(target * 0, target, 0.5, pad_id=PAD).mask

    torch.manual_seed(3)
    first, second = draw(), draw()
    assert not torch.equal(first[0], first[1])
    assert not torch.equal(first, second)
    torch.manual_seed(3)
    assert torch.equal(draw(), first)


@pytest.mark.parametrize("count", COUNTS)
def test_a_given_distance_replaces_the_count(run, count):
    given = ids([0, 16, 2**40])
    drawn = run.glance_sample(
        *five_errors_in_eight(3), 0.5, pad_id=PAD, count=count, distance=given
    )
    assert (drawn.mask.sum(1).tolist(), drawn.distance.tolist()) == ([0, 8, 8], given.tolist())


def test_a_negative_distance(run):
    def draw():
        return run.glance_sample(*five_errors_in_eight(2), 1.0, pad_id=PAD, distance=ids([-3, 2]))

    if run.raises:
        with pytest.raises(ValueError, match="distance"):
            draw()
    else:
        mask, distance = draw()
        assert (mask.sum(1).tolist(), distance.tolist()) == ([0, 2], [-1, 2])


@pytest.mark.parametrize("ratio", [-0.5, math.nan, math.inf])
def test_a_bad_ratio(run, ratio):
    rows = five_errors_in_eight(1)
    with pytest.raises(ValueError, match="ratio"):
        run.glance_sample(*rows, ratio, pad_id=PAD)
    if run.raises:
        with pytest.raises(ValueError, match="ratio"):
            run.glance_sample(*rows, torch.tensor(ratio), pad_id=PAD)
    else:
        assert run.glance_sample(*rows, torch.tensor(ratio), pad_id=PAD).distance == -1


def test_int32_and_strides(run):
    pred, target = batch(4, 9)
    plain = run.glance_sample(pred, target, 0.5, pad_id=PAD, seed=2)
    odd = run.glance_sample(strided(pred.int()), strided(target), 0.5, pad_id=PAD, seed=2)
    torch.testing.assert_close(odd, plain)


def test_a_ratio_for_each_row(run):
    target, ratios = torch.zeros(4, 8, dtype=torch.int64), torch.tensor([0, 0.25, 0.5, 2])
    draw = {"pad_id": -100, "seed": 3}
    mask, _ = run.glance_sample(target + 1, target, ratios, **draw)
    assert mask.sum(1).tolist() == [0, 2, 4, 8]
    assert torch.equal(mask[2], run.glance_sample(target + 1, target, 0.5, **draw).mask[2])
    assert torch.equal(run.glance_tokens(target, target + 1, target, ratios, **draw).mask, mask)
    projection = torch.zeros(4, 8, 2), torch.ones(2, 2)
    assert torch.equal(run.glance(*projection, target + 1, target, ratios, **draw).mask, mask)
    with pytest.raises(ValueError, match="ratio must be"):
        run.glance_sample(target, target, ratios[:3], **draw)
