"""linear_cross_entropy and linear_ctc_loss, against eager PyTorch in fp64."""

import math
from importlib import import_module

import oracles
import pytest
import torch
import torch.nn.functional as F
from harness import FLOATS, assert_near, doubles, ids, leaf, strided

from glat_fast.ops._common.products import Products

REDUCTIONS = ["mean", "sum", "none"]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    create = Products.__init__
    monkeypatch.setattr(
        Products, "__init__", lambda self, *args, **kw: create(self, *args[:-1], 7, **kw)
    )
    monkeypatch.setattr(import_module("glat_fast.ops._common.softmax_loss.triton"), "BLOCK", 256)


class CrossEntropy:
    def __init__(self, vocab):
        self.target = torch.randint(vocab, (3, 8)).masked_fill(torch.rand(3, 8) < 0.3, -100)
        self.dead = self.target == -100

    def fused(self, run, hidden, weight, bias=None, **options):
        return run.linear_cross_entropy(hidden, weight, self.target, bias=bias, **options)

    def eager(self, logits, **options):
        return F.cross_entropy(logits.mT, self.target, **options)


class CTC:
    def __init__(self, vocab):
        self.lattice = oracles.lattice(3, 8, 4, 4, feasible=True)  # few ids, so that they repeat
        self.dead = torch.arange(8) >= self.lattice[1][:, None]

    def fused(self, run, hidden, weight, bias=None, **options):
        return run.linear_ctc_loss(hidden, weight, *self.lattice, blank=0, bias=bias, **options)

    def eager(self, logits, label_smoothing=0.0, reduction="mean"):
        loss = oracles.torch_ctc(logits, *self.lattice, smoothing=label_smoothing)
        return oracles.reduced(loss, self.lattice[2], reduction)


both = pytest.mark.parametrize("kind", [CrossEntropy, CTC])


def projection(vocab, dtype=torch.float32):
    return [leaf(3, 8, 13, dtype=dtype), leaf(vocab, 13, dtype=dtype, scale=0.3)]


def check(task, got, inputs, dtype, upstream=None, **options):
    wide = doubles(*inputs)
    truth = task.eager(F.linear(*wide), **options)
    upstream = torch.randn(truth.shape) if upstream is None else upstream
    assert got.dtype == torch.float32
    assert_near(got, truth, dtype, slack=0.2)
    pairs = [(x, w) for x, w in zip(inputs, wide, strict=True) if x.requires_grad]
    grads = torch.autograd.grad(got, [x for x, _ in pairs], upstream)
    assert_near(grads, torch.autograd.grad(truth, [w for _, w in pairs], upstream.double()), dtype)


@both
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("reduction", "vocab", "smoothing"), [("mean", 507, 0.0), ("sum", 5, 0.3), ("none", 123, 0.1)]
)
def test_loss_and_gradients(run, kind, dtype, reduction, vocab, smoothing):
    task, inputs = kind(vocab), [*projection(vocab, dtype), leaf(vocab, dtype=dtype)]
    options = {"reduction": reduction, "label_smoothing": smoothing}
    check(task, task.fused(run, *inputs, **options), inputs, dtype, **options)


@both
@pytest.mark.parametrize("frozen", [0, 1])
def test_strides_and_a_frozen_input(each, kind, frozen):
    task, inputs = kind(64), projection(64)
    inputs[frozen].requires_grad_(False)
    got = task.fused(each, *map(strided, inputs))
    with torch.no_grad():
        assert_near(task.fused(each, *inputs), got)
    check(task, got, inputs, torch.float32)


@both
@pytest.mark.parametrize("hardware", [False, True])
def test_autocast_with_and_without_bf16_hardware(each, monkeypatch, kind, hardware):
    monkeypatch.setattr("glat_fast.ops._common.projection.CPU_HAS_BF16", hardware)
    task, inputs = kind(50), [leaf(3, 8, 13, dtype=torch.bfloat16), leaf(50, 13, scale=0.3)]
    with each.autocast(torch.bfloat16):
        got = task.fused(each, *inputs)
    check(task, got, inputs, torch.bfloat16)


def test_the_loss_scale_comes_before_fp16_rounding(each):
    """Unscaled, the gradient of each rare word's logit would round to zero."""
    hidden, weight = torch.ones(8, 1).half(), torch.full((20, 1), -17.0)
    weight[:2] = 0
    target, (wide,) = torch.zeros(8, dtype=torch.int64), doubles(weight.requires_grad_())
    with each.autocast(torch.float16):
        loss = each.linear_cross_entropy(hidden, weight, target)
    (loss * 65536).backward()
    (F.cross_entropy(hidden.double() @ wide.T, target) * 65536).backward()
    assert_near(weight.grad[2:], wide.grad[2:], torch.float16)


def test_chunks_are_summed_in_fp32(fast, monkeypatch):
    """In bf16, a running sum of equal chunks would stop growing."""
    monkeypatch.setattr("glat_fast.ops._common.projection.CPU_HAS_BF16", True)
    rows = 7 * (40 if fast.interpreted else 600)
    hidden, weight = torch.full((rows, 1), 1 + 2**-5), torch.zeros(2, 1, requires_grad=True)
    with fast.autocast(torch.bfloat16):
        loss = fast.linear_cross_entropy(hidden, weight, ids([0] * rows), reduction="sum")
    loss.backward()
    assert_near(weight.grad, hidden.sum() * torch.tensor([[-0.5], [0.5]]))


@both
def test_padding_may_hold_anything(run, kind):
    task, inputs = kind(9), projection(9)
    assert task.dead.any()
    dirty = inputs[0].masked_fill(task.dead[..., None], math.nan)
    check(task, task.fused(run, dirty, inputs[1]), inputs, torch.float32)


@both
def test_backward_twice(each, kind):
    inputs = projection(9)
    loss = kind(9).fused(each, *inputs)
    first = torch.autograd.grad(3 * loss, inputs, retain_graph=True)
    assert_near(first, [3 * grad for grad in torch.autograd.grad(loss, inputs)])


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_no_labels(run, rows, reduction):
    inputs, target = (leaf(rows, 4), leaf(5, 4)), torch.full((rows,), 2)
    loss = run.linear_cross_entropy(*inputs, target, ignore_index=2, reduction=reduction)
    assert not any(x.any() for x in (loss, *torch.autograd.grad(loss.sum(), inputs)))


def test_hidden_is_left_for_its_own_backward(run):
    x = torch.zeros(1, 2, requires_grad=True)
    loss = run.linear_cross_entropy(x.exp(), torch.eye(2), ids([0]))
    loss.backward()
    assert_near([loss, x.grad], [0.693147, [[-0.5, 0.5]]])


def test_zero_infinity_zeroes_the_smoothing_too(run):
    inputs, lattice = (leaf(1, 2, 3), leaf(4, 3)), (ids([[1, 1]]), ids([2]), ids([2]))
    loss = run.linear_ctc_loss(*inputs, *lattice, blank=0, label_smoothing=0.2, zero_infinity=True)
    assert not any(x.any() for x in (loss, *torch.autograd.grad(loss, inputs)))


@pytest.mark.parametrize("word", [5, -1, 2**32])
def test_a_label_outside_the_vocabulary(run, word):
    def loss():
        return run.linear_cross_entropy(leaf(2, 4), leaf(5, 4), ids([1, word]), reduction="none")

    if run.raises:
        with pytest.raises((ValueError, IndexError), match=f"target.*{word}"):
            loss()
    else:
        assert loss().isnan().tolist() == [False, True]


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_a_sure_path_never_costs_less_than_nothing(fast, reduction):
    """Frames that are unsure between two right labels round the loss's two parts apart."""
    batch = 4 if fast.emulated else 200
    hidden = torch.zeros(batch, 5, 3)
    hidden[:, 0, 1] = hidden[:, 2:, 2] = 30
    hidden[:, 1] = 30 + torch.randn(batch, 3)
    hidden[:, 4, 0] = 30 + torch.randn(batch)
    rest = torch.tensor([[1, 2]] * batch), torch.full((batch,), 5), torch.full((batch,), 2)
    loss = fast.linear_ctc_loss(hidden, torch.eye(3), *rest, blank=0, reduction=reduction)
    assert loss.min() >= 0 and loss.max() < 1e-4


def test_forced_states(run):
    hidden, weight = leaf(1, 5, 8), leaf(4, 8)
    exact, forced = doubles(hidden, weight), [-1, 1, -1, -1, 4]
    _, scores = oracles.path_scores((exact[0][0] @ exact[1].T).log_softmax(1), [2, 3], 0, forced)
    rest = torch.tensor([[2, 3]]), torch.tensor([5]), torch.tensor([2])
    options = {"blank": 0, "reduction": "sum", "force_states": torch.tensor([forced])}
    loss, truth = run.linear_ctc_loss(hidden, weight, *rest, **options), -scores.logsumexp(0)
    assert_near(loss, truth)
    assert_near(torch.autograd.grad(loss, (hidden, weight)), torch.autograd.grad(truth, exact))
