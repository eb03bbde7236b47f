import pytest
import torch
import torch.nn.functional as F
from harness import FLOATS, assert_near, doubles, ids, leaf

from glat_fast.ops._common import frames


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("vocab", "wanted"), [(5, 19), (123, 3), (4507, 70)])
def test_against_fp64(run, monkeypatch, dtype, vocab, wanted):
    """In several chunks. Ids come more than once."""
    for backend in ("native", "triton"):
        monkeypatch.setattr(f"{frames.__name__}.{backend}.CHUNK_ELEMENTS", 1)
        monkeypatch.setattr(f"{frames.__name__}.{backend}.LEAST_ROWS", 4)
    monkeypatch.setattr(f"{frames.__name__}.native.TILE_ROWS", 4)
    hidden, bias = leaf(2, 3, 9, dtype=dtype), leaf(vocab, dtype=dtype)
    leaves = hidden, leaf(vocab, 9, dtype=dtype, scale=0.3), bias
    exact, chosen = doubles(*leaves), torch.randint(vocab, (2, wanted))
    chosen[:, -1] = chosen[:, 0]
    truth = F.linear(*exact).log_softmax(2).gather(2, chosen[:, None].expand(-1, 3, -1)).mT
    got, upstream = run.linear_gather(*leaves[:2], chosen, bias), torch.randn(truth.shape)
    assert got.dtype == torch.float32 and got.is_contiguous()
    assert_near(got, truth, dtype)
    grads = torch.autograd.grad(got, leaves, upstream)
    assert_near(grads, torch.autograd.grad(truth, exact, upstream.double()), dtype)


@pytest.mark.parametrize("trained", range(3))
def test_one_gradient_alone(each, trained):
    leaves, chosen = [leaf(2, 3, 4), leaf(6, 4), leaf(6)], ids([[0, 5], [2, 2]])

    def gradient(hidden, weight, bias):
        total = each.linear_gather(hidden, weight, chosen, bias).sum()
        return torch.autograd.grad(total, leaves[trained])

    alone = [x if i == trained else x.detach() for i, x in enumerate(leaves)]
    assert_near(gradient(*alone), gradient(*leaves))


def test_the_result_may_be_changed_in_place(each):
    hidden = leaf(1, 1, 4)
    got = each.linear_gather(hidden, torch.randn(6, 4), ids([[3]]))
    assert not torch.autograd.grad(got.mul_(0).sum(), hidden)[0].any()
