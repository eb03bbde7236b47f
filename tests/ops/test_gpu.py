"""What only a GPU can show. With one, every other test of the ops runs on it too."""

import math
from contextlib import contextmanager

import pytest
import torch
from calls import DEVICE_OPS, DIFFERENTIABLE, arguments, outcome, tensors
from harness import FLOATS, assert_near

import glat_fast
from glat_fast import GLAT, GLATConfig, ops
from glat_fast.archs import BUILT_IN as ARCHS
from glat_fast.archs.objective import Objective
from glat_fast.ops.backends import CUDA_OPS, cuda_problem
from glat_fast.training.learner import Batch, Learner
from glat_fast.training.ranks import Ranks

pytestmark = pytest.mark.gpu
PAIRS = [("triton", op) for op in DEVICE_OPS] + [
    ("cuda", op) for op in CUDA_OPS if not cuda_problem()
]


@pytest.fixture(params=PAIRS, ids="-".join)
def op(request):
    """Each op, with each GPU backend that has it in force."""
    backend, name = request.param
    with glat_fast.backend(backend):
        yield name


@contextmanager
def never_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_the_default_backends():
    others = {op: x for op in DEVICE_OPS if (x := ops.resolve_backend(op, "cuda")) != "triton"}
    assert others == ({} if cuda_problem() else dict.fromkeys(set(CUDA_OPS) - {"glance"}, "cuda"))


def test_torch_sums_half_products_in_place_in_fp32():
    """The fused losses rest on this."""
    total, half = torch.full((16, 16), 2.0**20).cuda(), torch.eye(16).bfloat16().cuda()
    torch.addmm(total, half, half, out_dtype=torch.float32, out=total)
    assert torch.equal(total.cpu(), 2**20 + torch.eye(16))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_training_batch_against_the_reference(op, dtype):
    """Enough programs at once for a race to show."""
    args = arguments(op, 128, 64, dtype, "cuda", width=64, vocab=4001)
    wide = {
        n: x.detach().double().requires_grad_() for n, x in tensors(args).items() if x.requires_grad
    }
    with glat_fast.backend("reference"):
        truth, scale = outcome(getattr(ops, op), args | wide), 1
        if dtype == torch.float16 and op in DIFFERENTIABLE:  # as a GradScaler would
            largest = max(float(x.abs().max()) for x in truth[-len(wide) :])
            scale = 2.0 ** math.floor(math.log2(1024 / largest))
            truth = outcome(getattr(ops, op), args | wide, scale)
    for got, expected in zip(outcome(getattr(ops, op), args, scale), truth, strict=True):
        if got.is_floating_point():
            assert_near(got, expected, dtype, slack=5)
        else:
            assert torch.equal(got, expected)


def test_no_wait_and_the_current_stream(op):
    """The inputs become right only on this stream, and only after a delay."""
    args = arguments(op, 16, 32, torch.bfloat16, "cuda")
    expected = outcome(getattr(ops, op), args)
    late = {
        n: torch.zeros_like(x).requires_grad_(x.requires_grad) for n, x in tensors(args).items()
    }
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), never_waiting():
        torch.cuda._sleep(100_000_000)
        for name, x in late.items():
            x.detach().copy_(args[name].detach())
        got = outcome(getattr(ops, op), args | late)
    torch.cuda.synchronize()
    torch.testing.assert_close(got, expected)


def captured(work):
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        result = work()
    return graph, result


def test_a_graph_replays_on_new_inputs(op):
    args, later = (arguments(op, 16, 32, torch.bfloat16, "cuda") for _ in range(2))
    graph, got = captured(lambda: outcome(getattr(ops, op), args))
    for name, x in tensors(args).items():
        x.detach().copy_(later[name].detach())
    graph.replay()
    torch.testing.assert_close(got, outcome(getattr(ops, op), later))


def test_a_replayed_sampler_draws_anew():
    args = arguments("glance_sample", 16, 32, device="cuda") | {"seed": None}
    graph, (mask, _) = captured(lambda: ops.glance_sample(**args))
    graph.replay()
    first = mask.clone()
    graph.replay()
    assert not torch.equal(mask, first)
    assert torch.equal(mask.sum(1), first.sum(1))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_that_is_not_current(op):
    results = []
    for device in ("cuda:0", "cuda:1"):
        torch.manual_seed(0)
        results.append(outcome(getattr(ops, op), arguments(op, device=device)))
    torch.testing.assert_close(*results, check_device=False)


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_training_step_never_waits(arch, dtype):
    learner = Learner(GLAT(GLATConfig(arch=arch)), Ranks(torch.device("cuda")), dtype)
    objective = Objective(label_smoothing=learner.model.architecture.default_label_smoothing)
    source, target = torch.randint(4000, (2, 32, 20))
    source[1:, 15:] = target[:-1, 12:] = -100
    for _ in range(20):  # fp16 skips steps while it finds its loss scale
        if (first := learner.step([Batch(source, target)], objective, 1e-3))[0] == 1:
            break
    assert first[0] == 1
    with never_waiting():
        for _ in range(10):
            last = learner.step([Batch(source, target)], objective, 1e-3)
    assert last[0] == 1
    assert last[1] < first[1]
