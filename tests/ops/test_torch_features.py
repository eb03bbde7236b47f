"""The ops among torch's own machinery."""

import pytest
import torch
from calls import DIFFERENTIABLE, OPS, arguments, outcome, tensors
from functorch.compile import make_boxed_func
from harness import assert_near, python
from torch._dynamo.backends.common import aot_autograd
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import checkpoint

import glat_fast
from glat_fast import ops


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "glat_fast":
            self.calls[function] = tree_map_only(torch.Tensor, torch.Tensor.detach, args)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("op", OPS)
def test_opcheck_passes_on_the_custom_ops_behind_it(op):
    """Only a compiled graph holds them."""

    def keep(graph, inputs):
        def run(*args):
            with recorder:
                return graph(*args)

        return make_boxed_func(run)

    torch.compiler.reset()
    recorder = Recorder()
    backend = aot_autograd(fw_compiler=keep)
    outcome(torch.compile(getattr(ops, op), fullgraph=True, backend=backend), arguments(op))
    assert recorder.calls
    for function, args in recorder.calls.items():
        torch.library.opcheck(function, args)


@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_activation_checkpointing(each, op):
    """With no seed, so that the second forward pass must draw as the first did."""
    args, function = arguments(op, device=each.device), getattr(ops, op)
    args.pop("seed", None)

    def checkpointed(**args):
        return checkpoint(lambda *x: function(**dict(zip(args, x, strict=True))), *args.values(),
                          use_reentrant=False)  # fmt: skip

    results = []
    for variant in (checkpointed, function):
        torch.manual_seed(1)
        results.append(outcome(variant, args))
    torch.testing.assert_close(*results)


def test_distributed_data_parallel_averages_the_ranks(tmp_path):
    program = """
        import os, sys, torch, torch.distributed as dist
        from glat_fast import GLAT
        from glat_fast import GLATConfig

        def gradients(model, rank):
            model.zero_grad()
            torch.manual_seed(rank)
            model(torch.randint(50, (3, 6)), torch.randint(50, (3, 5 + rank))).loss.backward()
            return torch.cat([p.grad.flatten() for p in model.parameters()])

        child = os.fork()
        rank = 0 if child else 1
        dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
        for arch in ("glat", "glat-ctc"):
            torch.manual_seed(0)
            model = GLAT(GLATConfig(arch=arch, vocab_size=50, width=16, feed_forward=16))
            wanted = (gradients(model, 0) + gradients(model, 1)) / 2
            shared = torch.nn.parallel.DistributedDataParallel(model)
            for _ in range(2):
                torch.testing.assert_close(gradients(shared, rank), wanted)
        dist.destroy_process_group()
        print("agreed", child and os.wait()[1], flush=True)
    """
    result = python("-c", program, tmp_path / "store", OMP_NUM_THREADS=1, GLOO_SOCKET_IFNAME="lo")
    assert result.stdout == "agreed 0\n" * 2


def as_function(op):
    """Of its tensors alone, which come second."""
    args = arguments(op)
    given = tensors(args)

    def function(*values):
        return tuple(tree_leaves(getattr(ops, op)(**args | dict(zip(given, values, strict=True)))))

    return function, list(given.values())


@pytest.mark.parametrize("op", DIFFERENTIABLE)
@pytest.mark.parametrize("squared", [False, True])
def test_a_second_derivative_is_right_or_an_error(op, squared):
    """The cube keeps the gradient in the graph, as a model's other terms would."""
    function, values = as_function(op)
    leaves = [x for x in values if x.requires_grad]

    def gradient(leaf, **options):
        result = function(*values)[0].nan_to_num(0, 0, 0)
        total = (result.square() if squared else result).sum() + leaf.pow(3).sum()
        return torch.autograd.grad(total, leaf, **options)[0]

    for leaf in leaves:
        with glat_fast.backend("reference"):
            truth = torch.autograd.grad(gradient(leaf, create_graph=True).square().sum(), leaf)
        first = gradient(leaf, create_graph=True)
        assert torch.equal(first, gradient(leaf))
        if squared or op not in ("glance", "replace_embeddings"):  # which are linear
            with pytest.raises(RuntimeError, match="no second derivatives"):
                torch.autograd.grad(first.square().sum(), leaf)
        else:
            assert_near(torch.autograd.grad(first.square().sum(), leaf), truth)


def test_a_second_derivative_through_the_network_is_an_error():
    model = glat_fast.GLAT(glat_fast.GLATConfig(vocab_size=9, width=16, feed_forward=16))
    weight, encoded = model.embedding, model.encode(torch.randint(9, (2, 5))).encoded
    (first,) = torch.autograd.grad(encoded.sum() + weight.pow(3).sum(), weight, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.grad(first.sum(), weight)


@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_a_result_may_be_changed_in_place(op):
    args = arguments(op) | ({"reduction": "none"} if op in ("ctc_loss", "dag_loss") else {})
    doubled = outcome(lambda **args: tree_leaves(getattr(ops, op)(**args))[0].mul_(2), args)
    assert_near(doubled[-1], 2 * outcome(getattr(ops, op), args)[-1])


@pytest.mark.parametrize("op", DIFFERENTIABLE)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # make_dual calls it
def test_a_tangent_is_an_error(each, op):
    args = {n: x.detach() if torch.is_tensor(x) else x for n, x in arguments(op).items()}
    for name in [n for n, x in tensors(args).items() if x.is_floating_point()]:
        with forward_ad.dual_level():
            dual = args | {name: forward_ad.make_dual(args[name], torch.randn_like(args[name]))}
            if each.name == "reference":
                result = tree_leaves(getattr(ops, op)(**dual))[0]
                assert forward_ad.unpack_dual(result).tangent is not None
            else:
                with pytest.raises(NotImplementedError, match=f"{name} has a tangent"):
                    getattr(each, op)(**dual)


@pytest.mark.parametrize("op", OPS)
def test_make_fx_records_the_kernels(op):
    (function, values), (_, others) = as_function(op), as_function(op)
    torch.testing.assert_close(make_fx(function)(*values)(*others), function(*others))


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize("op", OPS)
def test_jit_trace_is_an_error(op):
    with pytest.raises(RuntimeError, match="cannot record"):
        torch.jit.trace(*as_function(op))


@pytest.mark.parametrize("op", OPS)
def test_the_negative_bit_changes_nothing(each, op):
    args = arguments(op, 2, 4, device=each.device)
    negated = {
        name: torch._neg_view(-x.detach()).requires_grad_(x.requires_grad)
        for name, x in tensors(args).items()
        if x.dtype != torch.bool
    }
    torch.testing.assert_close(*(outcome(getattr(ops, op), a) for a in (args | negated, args)))
