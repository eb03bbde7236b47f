import pytest
import torch
import torch.nn.functional as F
from harness import FLOATS, assert_near

from glat_fast import ops
from glat_fast.ops.linear_argmax import native


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("vocab", "k"), [(1, 1), (7, 7), (123, 1), (507, 8), (2500, 21)])
def test_against_a_stable_sort(run, monkeypatch, dtype, vocab, k):
    """Small integers, which tie often and are exact in every type."""
    monkeypatch.setattr(native, "TILE_ELEMENTS", 4 * 192)
    shapes = (2, 2, 6), (vocab, 6), (vocab,)
    hidden, weight, bias = (torch.randint(-2, 3, shape).to(dtype) for shape in shapes)
    logits = F.linear(hidden.double(), weight.double(), bias.double())
    order = logits.argsort(dim=2, descending=True, stable=True)[..., :k]
    log_prob, indices = run.linear_topk(hidden, weight, k, bias)
    assert torch.equal(indices, order) and log_prob.dtype == torch.float32
    assert_near(log_prob, logits.log_softmax(2).gather(2, order))


def test_banned_words_come_last_and_in_order(run):
    bias = torch.full((1100,), -torch.inf).index_fill(0, torch.tensor([40, 1064]), 0)
    log_prob, indices = run.linear_topk(torch.zeros(4), torch.zeros(1100, 4), 5, bias)
    assert indices.tolist() == [40, 1064, 0, 1, 2]
    assert_near(log_prob.exp(), [0.5, 0.5, 0, 0, 0])


def test_nan_wins_and_spoils_its_row(run):
    bias = torch.arange(40.0).index_fill(0, torch.tensor([17]), torch.nan)
    log_prob, indices = run.linear_topk(torch.zeros(1, 4), torch.zeros(40, 4), 3, bias)
    assert indices.tolist() == [[17, 39, 38]] and log_prob.isnan().all()


@pytest.mark.parametrize("k", [0, 6])
def test_k_must_fit_the_vocabulary(k):
    with pytest.raises(ValueError, match="k must lie between 1 and the vocabulary's 5"):
        ops.linear_topk(torch.zeros(2, 4), torch.zeros(5, 4), k)
