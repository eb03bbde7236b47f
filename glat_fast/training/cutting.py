"""Cuts heads and neurons out of a one-pass model, down to a share of its arithmetic.

One pass over some text finds what each size of each block would cost in error, and sizes are chosen
by that. A second pass cuts each block as it comes to it, and fits it to the whole model's residual
stream, so that it also makes up for the blocks before it.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast.archs import ctc
from glat_fast.archs.config import GLATConfig
from glat_fast.errors import UserError
from glat_fast.model.config import LayerSize, NetworkConfig
from glat_fast.model.layers import by_layer
from glat_fast.model.network import Network
from glat_fast.ops.nn.feed_forward import activations
from glat_fast.store import pairing
from glat_fast.store.stored_model import StoredModel
from glat_fast.store.tensors import Weights
from glat_fast.training.surgery import Fit, channels, fits

NEURON_STEPS = 16  # the sizes that are tried for a feed-forward block
PROBED_SENTENCES = 64  # for each block's importance, which takes a backward pass
_KINDS = {"attend": "heads", "cross": "cross_heads", "feed": "neurons"}  # in a LayerSize


class Block(NamedTuple):
    stack: str
    kind: str  # a key of _KINDS
    layer: int

    @property
    def name(self) -> str:
        return f"{self.stack}.{self.kind}.{self.layer}"

    @property
    def output(self) -> str:
        return f"{self.name}.{'down' if self.kind == 'feed' else 'out'}.weight"


# From a block, the inputs of its output matrix, its output and the stream, to any other output.
Visit = Callable[[Block, Tensor, Tensor, Tensor], Tensor | None]


def multiply_adds(config: GLATConfig) -> float:
    """For each source token, in one pass. A prefix is left out."""
    keys = 2 * config.head_width * sum(size.cross_heads for size in config.sizes("decoder"))
    copying = config.width * (config.copy == "projected")
    frame = config.multiply_adds("decoder") + (config.shortlist or config.vocab_size) * config.width
    token = config.multiply_adds(config.own_encoder) + config.width * (keys + copying)
    return token + config.upsampling * frame


def check_share(config: GLATConfig, keep: float, upsampling: float) -> None:
    least = {x: (_count(config, x) - 1) % _step(config, x) + 1 for x in _blocks(config)}
    share = multiply_adds(_sized(config, least, upsampling)) / multiply_adds(config)
    if keep < share:
        raise UserError(f"--keep {keep:g} is too little: this model needs {share + 0.005:.2f}")


def cut(
    whole: StoredModel,
    source: Tensor,
    keep: float,
    upsampling: float,
    device: torch.device,
    advance: Callable[[float], None] = lambda share: None,
) -> StoredModel:
    """On the padded ids of `source`. It leaves room for `upsampling`, but the frames stay.

    If a teacher shares the encoder, that stays whole, and a small one is cut from it.
    """
    config, blocks = whole.config, _blocks(whole.config)
    two = config.two_encoders or bool(whole.teacher and pairing.share_encoder(whole, whole.teacher))
    net = whole.network(Network).eval().requires_grad_(False).to(device)
    importance = _importance(net, source[:PROBED_SENTENCES])
    wanted, errors, chosen = dict[Block, Tensor](), dict[Block, Any](), dict[Block, Fit]()

    def attempts(block: Block, inputs: Tensor, stream: Tensor, sums: Tensor) -> Iterator[Fit]:
        """Each row counts alike, since a norm follows."""
        advance(0.5 / len(blocks))
        size, old = _rms(sums), net.get_parameter(block.output)
        unit, step = inputs.shape[1] // _count(config, block), _step(config, block)
        return fits(inputs / size, (sums - stream) / size, old, unit, step, importance[block])

    def measure(block: Block, inputs: Tensor, branch: Tensor, stream: Tensor) -> None:
        wanted[block] = (sums := branch + stream).bfloat16()
        errors[block] = [(len(x.units), x.error) for x in attempts(block, inputs, stream, sums)]

    def refit(block: Block, inputs: Tensor, branch: Tensor, stream: Tensor) -> Tensor:
        sums = wanted.pop(block).float()
        sums = sums if len(sums) == len(stream) else sums[after_prefix]
        each = attempts(block, inputs, stream, sums)
        fit = chosen[block] = next(x for x in each if len(x.units) == counts[block])
        unit = inputs.shape[1] // _count(config, block)
        return inputs[:, channels(fit.units, unit)] @ fit.weight.T

    with torch.no_grad():
        after_prefix = _run(net, source, measure).source.packing.positions >= len(config.prefix)
        counts = _allotted(config, errors, keep, upsampling)
        net.config = replace(config, prefix=()) if two else config
        _run(net, source, refit)
    sized = replace(_sized(config, counts, config.upsampling), two_encoders=two)
    return replace(whole, config=sized, weights=_kept(whole, chosen, sized.own_encoder))


def _blocks(config: NetworkConfig) -> list[Block]:
    stacks = (config.own_encoder, ("attend", "feed")), ("decoder", tuple(_KINDS))
    return [
        Block(stack, kind, layer)
        for stack, kinds in stacks
        for layer in range(len(config.sizes(stack)))
        for kind in kinds
    ]


def _count(config: GLATConfig, block: Block) -> int:
    return getattr(config.sizes(block.stack)[block.layer], _KINDS[block.kind])


def _step(config: GLATConfig, block: Block) -> int:
    return max(1, config.feed_forward // NEURON_STEPS) if block.kind == "feed" else 1


def _sized(config: GLATConfig, counts: dict[Block, int], upsampling: float) -> GLATConfig:
    encoder, decoder = (
        tuple(
            LayerSize(**{y: counts.get(Block(stack, x, n), 0) for x, y in _KINDS.items()})
            for n in range(len(config.sizes(stack)))
        )
        for stack in (config.own_encoder, "decoder")
    )
    return replace(config, encoder_sizes=encoder, decoder_sizes=decoder, upsampling=upsampling)


def _allotted(
    config: GLATConfig, errors: dict[Block, list[tuple[int, float]]], keep: float, upsampling: float
) -> dict[Block, int]:
    """Takes the step that adds the least error for the arithmetic that it saves, until enough."""
    counts = {block: curve[0][0] for block, curve in errors.items()}
    steps = {block: [*itertools.pairwise(curve)] for block, curve in errors.items()}

    def work(changes: dict[Block, int]) -> float:
        return multiply_adds(_sized(config, counts | changes, upsampling))

    def price(block: Block) -> float:
        (_, before), (count, after) = steps[block][0]
        return (after - before) / (work({}) - work({block: count}))

    while work({}) > keep * multiply_adds(config):
        block = min((x for x in steps if steps[x]), key=price)
        _, (counts[block], _) = steps[block].pop(0)
    return counts


def _run(net: Network, source: Tensor, visit: Visit) -> ctc.States:
    """Visits each block just before its output joins the stream."""
    held: list[Tensor] = []

    def hold(module: Any, args: tuple[Tensor, ...]) -> None:
        if len(args) == 1:
            held.append(args[0])
        else:  # a feed-forward block's kernel keeps these to itself
            kind = activations.number(module.form.activation)
            held.append(activations.activated(module.up(args[1]), kind, module.form.gated))

    def joining(block: Block, module: Any, args: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        branch = visit(block, held.pop(), *args)
        return args[0] if branch is None else branch, args[1]

    with ExitStack() as hooks:
        for block in _blocks(net.config):
            module: Any = net.get_submodule(block.name)
            reader = module if block.kind == "feed" else module.out
            hooks.enter_context(reader.register_forward_pre_hook(hold))
            hooks.enter_context(module.norm.register_forward_pre_hook(partial(joining, block)))
        return ctc.states(net, net.encode(source))


def _importance(net: Network, source: Tensor) -> dict[Block, Tensor]:
    """How far an error in each channel of a block's output moves the decoder's last states."""
    errors, sizes = dict[Block, Tensor](), list[Tensor]()

    def perturb(block: Block, inputs: Tensor, branch: Tensor, stream: Tensor) -> Tensor:
        errors[block] = torch.zeros_like(branch, requires_grad=True)
        sizes.append(_rms((branch + stream).detach()))
        return branch + errors[block]

    with torch.enable_grad():
        hidden = _run(net, source, perturb).hidden
        probe = torch.randn(hidden.shape, generator=torch.Generator().manual_seed(0))
        grads = torch.autograd.grad(hidden, [*errors.values()], probe.to(hidden))
    found = ((grad * size).square().mean(0) for grad, size in zip(grads, sizes, strict=True))
    return dict(zip(errors, found, strict=True))


def _rms(rows: Tensor) -> Tensor:
    return F.threshold(rows.square().mean(1, keepdim=True), 1e-20, 1).sqrt()


def _kept(whole: StoredModel, chosen: dict[Block, Fit], encoder: str) -> Weights:
    """The weights of the chosen units. The pruned encoder's go under the name `encoder`."""
    config, weights, tables = whole.config, dict(whole.weights), dict[str, list[Tensor]]()
    for block, fit in chosen.items():
        units, count, unit = fit.units.cpu(), _count(config, block), config.head_width
        weights[block.output] = fit.weight.cpu()
        readers = {f"{block.name}.project": 3}  # each with the parts that it has for a unit
        if block.kind == "feed":
            readers, unit = {f"{block.name}.up": 1 + config.form.gated}, 1
        elif block.kind == "cross":
            readers = {f"{block.name}.project": 1, f"decoder.recall.{block.layer}": 2}
        for (stem, parts), term in itertools.product(readers.items(), ("weight", "bias")):
            if (name := f"{stem}.{term}") in weights:
                rows = weights[name].unflatten(0, (parts, count * unit))
                weights[name] = rows[:, channels(units, unit)].flatten(0, 1)
        table = f"{block.stack}.{'source' if block.kind == 'cross' else 'distance'}_bias"
        if block.kind != "feed" and table in weights:
            heads = [_count(config, x) for x in chosen if x[:2] == block[:2]]
            own = by_layer(weights[table], heads)[block.layer]
            assert own is not None
            tables.setdefault(table, []).append(own[units])
    weights |= {name: torch.cat(rows) for name, rows in tables.items()}
    if encoder == config.own_encoder:
        return weights
    moved = [name for name in weights if name.startswith("encoder.")]
    small = {encoder + name.removeprefix("encoder"): weights[name].clone() for name in moved}
    return weights | {name: whole.weights[name] for name in moved} | small
