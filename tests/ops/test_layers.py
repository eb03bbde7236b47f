"""The ops inside the network, against stock PyTorch in fp64."""

from functools import partial
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from harness import FLOATS, assert_near, doubles, leaf
from torch.utils.flop_counter import FlopCounterMode

import glat_fast
from glat_fast.ops.nn.add_norm import add_norm
from glat_fast.ops.nn.attention import attention
from glat_fast.ops.nn.attention.layout import Spans
from glat_fast.ops.nn.attention.step import Keys, step_attention
from glat_fast.ops.nn.feed_forward import feed_forward

SMOOTH = {
    "gelu": lambda x: x * (1 + torch.erf(x / 2**0.5)) / 2,
    "gelu-tanh": lambda x: x * (1 + torch.tanh((2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x * x.sigmoid(),
}


def check(got, inputs, truth, wide, dtype, slack=1):
    """The outputs, and the inputs' gradients under random upstream ones."""
    upstream = [torch.randn(x.shape).to(x.dtype) for x in got]
    assert_near(got, truth, dtype)
    grads = torch.autograd.grad(got, inputs, upstream)
    assert [g.dtype for g in grads] == [x.dtype for x in inputs]
    true_grads = torch.autograd.grad(truth, wide, [u.double() for u in upstream])
    assert_near(grads, true_grads, dtype, slack)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("rows", "width", "first"), [(3, 7, True), (70, 130, False)])
def test_add_norm(run, dtype, rows, width, first):
    inputs = [leaf(rows, width, dtype=dtype), *(leaf(width, dtype=dtype) for _ in range(3))]
    inputs += [] if first else [leaf(rows, width)]
    got = run.call(add_norm, inputs[0], None if first else inputs[4], *inputs[1:4], 0.0)
    assert [x.dtype for x in got] == [torch.float32, dtype]
    branch, bias, gain, shift, *stream = wide = doubles(*inputs)
    total = sum(stream, branch + bias)
    check(got, inputs, [total, F.layer_norm(total, [width], gain, shift)], wide, dtype)


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize(
    ("rows", "width", "size", "dtype"),
    [(3, 7, 1e-3, torch.float32), (35, 130, 1e5, torch.float32), (35, 33, 1e5, torch.bfloat16)],
)
def test_the_form_of_the_norm(run, centred, rows, width, size, dtype):
    """Epsilon matters to the small stream, and the mean to all. Only the norm has a gradient."""
    inputs = [(torch.randn(shape) + 1) * size for shape in ((rows, width), (rows, width), (width,))]
    inputs = [inputs[0].to(dtype), *inputs[1:], torch.randn(width), torch.randn(width)]
    got = run.call(add_norm, *(x.requires_grad_() for x in inputs), 0.0, centred, 3e-6)[1]
    branch, stream, bias, gain, shift = wide = doubles(*inputs)
    total = stream + branch + bias
    total = total - total.mean(1, keepdim=True) * centred
    check([got], inputs, [F.rms_norm(total, [width], gain, 3e-6) + shift], wide, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("rows", "width", "inner"), [(3, 5, 7), (70, 24, 300)])
def test_feed_forward(run, dtype, rows, width, inner):
    """On small integers, so that rounding moves nothing across the ReLU's corner."""
    shapes = (rows, width), (inner, width), (inner,), (width, inner)
    inputs = [torch.randint(-2, 3, shape).to(dtype).requires_grad_() for shape in shapes]
    x, up, bias, down = wide = doubles(*inputs)
    truth = F.linear(F.linear(x, up, bias).relu(), down)
    check([run.call(feed_forward, *inputs, 0.0)], inputs, [truth], wide, dtype)


@pytest.mark.parametrize(
    ("activation", "gated"), [("relu", True), *((a, g) for a in SMOOTH for g in (False, True))]
)
@pytest.mark.parametrize(
    ("rows", "inner", "dtype"), [(1, 7, torch.float32), *((35, 131, dtype) for dtype in FLOATS)]
)
def test_other_activations_and_gates(run, activation, gated, rows, inner, dtype):
    """On quarters, whose first product is exact."""
    shapes = (rows, 9), (inner << gated, 9), (inner << gated,), (9, inner)
    inputs = [(torch.randint(-4, 5, shape) / 4).to(dtype).requires_grad_() for shape in shapes]
    x, up, bias, down = wide = doubles(*inputs)
    product = F.linear(x, up, bias)
    truth = SMOOTH.get(activation, F.relu)(product[:, :inner])
    truth = F.linear(truth * product[:, inner:] if gated else truth, down)
    check([run.call(feed_forward, *inputs, 0.0, activation, gated)], inputs, [truth], wide, dtype)


@pytest.mark.parametrize("activation", SMOOTH)
def test_an_activation_is_exact_at_every_size(run, activation):
    sizes = torch.cat([torch.linspace(0, 12, 300), torch.logspace(-6, 6, 100)])
    x, one = torch.cat([sizes, -sizes])[:, None].requires_grad_(), torch.ones(1, 1)
    got = run.call(feed_forward, x, one, torch.zeros(1), one, 0.0, activation)
    (wide,) = doubles(x)
    truth = SMOOTH[activation](wide)
    assert ((got - truth).abs() <= 5e-7 * wide.abs()).all()
    slope, true_slope = torch.autograd.grad([got.sum(), truth.sum()], [x, wide])
    assert (slope - true_slope).abs().max() < 3e-6


@pytest.mark.parametrize("form", [("relu", False), ("silu", True)])
@pytest.mark.parametrize("wanted", range(4))
def test_feed_forward_makes_only_the_gradients_wanted(fast, form, wanted):
    inputs = [leaf(5, 6), leaf(7 << form[1], 6), leaf(7 << form[1]), leaf(6, 7)]
    truth = torch.autograd.grad(fast.call(feed_forward, *inputs, 0.0, *form).sum(), inputs)[wanted]
    inputs = [x.detach().requires_grad_(n == wanted) for n, x in enumerate(inputs)]
    total = fast.call(feed_forward, *inputs, 0.0, *form).sum()
    with FlopCounterMode(display=False) as counter:
        total.backward()
    assert torch.equal(inputs[wanted].grad, truth)
    inner, wide = 2 * 5 * 6 * 7, 2 * 5 * 6 * 7 << form[1]
    assert counter.get_total_flops() == inner + (wide if wanted < 2 else 0)


def spans_of(queries, keys, causal=False):
    sizes = queries, keys or queries
    return Spans(*(torch.tensor([0, *n]).cumsum(0) for n in sizes), *map(max, sizes), causal)


def true_attention(x, memory, spans, heads, scale=None, bias=None, anchors=None):
    parts = x.chunk(3, 1) if memory is None else (x, *memory.chunk(2, 1))
    q, k, v = (part.unflatten(1, (heads, -1)) for part in parts)
    truth = []
    for rows, keys in zip(*(pairwise(offsets.tolist()) for offsets in spans[:2]), strict=True):
        rows, keys = slice(*rows), slice(*keys)
        scores = torch.einsum("qhd,khd->hqk", q[rows], k[keys]) * (scale or q.shape[2] ** -0.5)
        if bias is not None:
            reach = bias.shape[1] // 2
            distances = torch.arange(scores.shape[2]) - anchors[rows, None].double()
            scores = scores + bias[:, distances.clamp(-reach, reach).long() + reach]
        if spans.causal:
            scores = scores + torch.full_like(scores, -torch.inf).triu(1)
        truth.append(torch.einsum("hqk,khd->qhd", scores.softmax(2), v[keys]).flatten(1))
    return torch.cat(truth)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("queries", "keys", "heads", "width", "causal"),
    [
        ([1, 17, 5], None, 2, 64, False),
        ([70, 2], None, 1, 64, False),
        ([1, 67, 5], None, 1, 24, True),
        ([3, 0, 34], [67, 4, 1], 3, 30, False),
    ],
)
def test_attention(run, dtype, queries, keys, heads, width, causal):
    inputs = [leaf(sum(queries), width * (1 if keys else 3), dtype=dtype)]
    inputs += [leaf(sum(keys), 2 * width, dtype=dtype)] if keys else []
    spans, wide = spans_of(queries, keys, causal), doubles(*inputs)
    got = run.call(attention, inputs[0], inputs[1] if keys else None, spans, heads)
    truth = true_attention(wide[0], wide[1] if keys else None, spans, heads)
    check([got], inputs, [truth], wide, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("queries", "keys", "heads", "width", "causal", "scale", "reach"),
    [
        ([1, 17, 5], None, 2, 14, False, 1.0, 1),
        ([35, 2], None, 1, 24, True, None, 6),
        ([1, 1, 1], [1, 40, 9], 2, 32, False, 0.3, 128),
        ([3, 0, 18], [67, 4, 7], 3, 30, False, 0.3, 20),
    ],
)
def test_attention_with_a_bias(run, dtype, queries, keys, heads, width, causal, scale, reach):
    """The table's gradient sums many terms that mostly cancel, so half precision gets slack."""
    inputs = [
        leaf(heads, 2 * reach + 1),
        leaf(sum(queries), width * (1 if keys else 3), dtype=dtype),
    ]
    inputs += [leaf(sum(keys), 2 * width, dtype=dtype)] if keys else []
    spans, wide = spans_of(queries, keys, causal), doubles(*inputs)
    anchors = torch.randint(-8, spans.max_keys + 8, (sum(queries),))
    if len(anchors) > 3:
        anchors[[1, 2, -3, -4]] = torch.tensor([2**63 - 1, -(2**63), 2**32 + 1, -(2**31)])

    def attend(function, bias, x, memory=None):
        return function(x, memory, spans, heads, scale, bias, anchors)

    got = attend(partial(run.call, attention), *inputs)
    slack = 1 if dtype == torch.float32 else 3
    check([got], inputs, [attend(true_attention, *wide)], wide, dtype, slack)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("counts", "nodes", "heads", "width", "appends", "reach"),
    [
        ([0, 0], 1, 1, 8, True, 2),
        ([34, 3], 5, 2, 128, True, 6),
        ([0, 9], 6, 1, 70, True, 0),
        ([1, 40, 17], 2, 3, 30, False, 0),
    ],
)
def test_a_step_attends_to_its_places(run, dtype, counts, nodes, heads, width, appends, reach):
    """The keys lie scattered. New ones take the next places, and a node sees its ancestors'."""
    batch, capacity = len(counts), max(counts) + nodes + 1
    x = torch.randn(batch * nodes, width * (3 if appends else 1)).to(dtype)
    memory = torch.full((batch * capacity, 2 * width), torch.nan, dtype=dtype)
    places = torch.randperm(batch * capacity).view(batch, -1)
    parents = (torch.rand(batch, nodes) * (torch.arange(nodes) + 1)).long() - 1
    for own, count in zip(places, counts, strict=True):
        memory[own[:count]] = torch.randn(count, 2 * width).to(dtype)
    stored, seen = memory.clone(), []
    for row in range(batch * nodes):
        (b, node), ancestors = divmod(row, nodes), []
        if appends:
            stored[places[b, counts[b] + node]] = x[row, width:]
        while appends and node >= 0:
            ancestors, node = [counts[b] + node, *ancestors], int(parents[b, node])
        seen.append(places[b, [*range(counts[b]), *ancestors]])
    sizes, bias = [*map(len, seen)], torch.randn(heads, 2 * reach + 1) if reach else None
    scoring = (None, bias.double(), torch.tensor(sizes) - 1) if reach else ()
    in_order, spans = stored[torch.cat(seen)].double(), spans_of([1] * len(seen), sizes)
    truth = true_attention(x[:, :width].double(), in_order, spans, heads, *scoring)

    def step(x, memory, keys, bias):
        memory = memory.clone()
        return step_attention(x, memory, keys, heads, None, bias), memory

    got, after = run.call(step, x, memory, Keys(places, torch.tensor(counts), parents), bias)
    assert_near(got, truth, dtype)
    torch.testing.assert_close(after, stored, rtol=0, atol=0, equal_nan=True)


def test_rows_past_the_last_sentence_leave_the_bias_alone(run):
    x, bias, spans = torch.randn(12, 24), leaf(2, 7), spans_of([4, 5], None)
    x[9:], anchors = 1e4, torch.tensor([*range(4), *range(5), -(2**63), 0, 2**63 - 1])
    got, wide = run.call(attention, x, None, spans, 2, 1.0, bias, anchors)[:9], doubles(bias)
    truth = true_attention(x.double(), None, spans, 2, 1.0, *wide, anchors)
    check([got], [bias], [truth], wide, torch.float32)


@pytest.mark.parametrize("biased", [False, True])
def test_attention_with_a_scale_and_no_bias_to_train(run, biased):
    x, spans = leaf(9, 24), spans_of([4, 5], None)
    rest = None, spans, 2, 1.0, *((torch.randn(2, 5), torch.arange(9)) if biased else ())
    wide = doubles(x)
    check([run.call(attention, x, *rest)], [x], [true_attention(*wide, *rest)], wide, torch.float32)


def test_the_thread_count_does_not_change_a_bias_gradient():
    x, bias, spans = torch.randn(1800, 192), leaf(4, 257), spans_of([20, 7, 3] * 60, None)
    anchors, threads, grads = torch.randint(20, (1800,)), torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            out = attention(x, None, spans, 4, None, bias, anchors)
            grads += torch.autograd.grad(out, bias, x[:, :64])
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*grads)


def test_arguments_that_do_not_fit_are_refused(each):
    x, anchors = torch.randn(3, 12), torch.arange(3)
    for message, *rest in [
        ("positive", 0.0),
        ("together", None, torch.zeros(2, 3)),
        ("2R", None, torch.zeros(2, 4), anchors),
        ("2R", None, torch.zeros(1, 3), anchors),
        ("anchors", None, torch.zeros(2, 3), anchors[:2]),
    ]:
        with pytest.raises(ValueError, match=message):
            each.call(attention, x, None, spans_of([3], None), 2, *rest)
    for message, *form in [("no activation", "tanh"), ("6 rows", "gelu", True)]:
        with pytest.raises(ValueError, match=message):
            each.call(feed_forward, x, x, torch.zeros(3), x.T, 0.0, *form)


def test_a_t5_block_compiles_to_one_graph():
    spans, anchors = spans_of([4, 5], None), torch.arange(9)

    def block(x, table, up, bias, down, gain):
        x = attention(x, None, spans, 2, 1.0, table, anchors)
        x = feed_forward(x, up, bias, down, 0.0, "gelu-tanh", True)
        return add_norm(x, None, torch.zeros(8), gain, torch.zeros(8), 0.0, False, 1e-6)[1]

    inputs = [leaf(*shape) for shape in [(9, 24), (2, 5), (12, 8), (12,), (8, 6), (8,)]]
    got = torch.compile(block, backend="aot_eager", fullgraph=True)(*inputs)
    check([got], inputs, [block(*inputs)], inputs, torch.float32)


def test_dropout_keeps_the_mean_and_draws_anew(run):
    ones, zeros = torch.ones(100, 200), torch.zeros(200)
    first, second = (run.call(add_norm, ones, None, zeros, zeros, zeros, 0.2)[0] for _ in range(2))
    assert_near(first.unique(), [0, 1.25])
    assert abs((first == 0).float().mean() - 0.2) < 0.012  # four standard deviations
    assert abs((first * second == 0).float().mean() - 0.36) < 0.014


@pytest.mark.parametrize(
    ("op", "shapes", "form"),
    [
        (add_norm, [(70, 40), (70, 40), (40,), (40,), (40,)], ()),
        (add_norm, [(70, 40), (70, 40), (40,), (40,), (40,)], (False,)),
        (feed_forward, [(70, 40), (90, 40), (90,), (40, 90)], ()),
        (feed_forward, [(70, 40), (90, 40), (90,), (40, 90)], ("silu",)),
        (feed_forward, [(70, 40), (90, 40), (90,), (40, 45)], ("gelu-tanh", True)),
    ],
)
def test_dropout_follows_the_reference_both_ways(fast, op, shapes, form):
    inputs = [leaf(*shape) for shape in shapes]
    wide = doubles(*inputs)
    torch.manual_seed(1)
    got = fast.call(op, *inputs, 0.3, *form)
    torch.manual_seed(1)
    with glat_fast.backend("reference"):
        truth = fast.call(op, *wide, 0.3, *form)
    if op is feed_forward:
        got, truth = [got], [truth]
    check(got, inputs, truth, wide, torch.float32)
