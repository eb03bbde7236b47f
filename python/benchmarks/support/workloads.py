"""What full_size.py times: the fused projections at full size, and the training step."""

from dataclasses import dataclass
from functools import partial

import stock
import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast import GLAT, ops
from glat_fast.archs.config import PRESETS
from glat_fast.archs.objective import Objective
from glat_fast.bench import eager
from glat_fast.bench.cases import Case, Cases
from glat_fast.bench.measure import Work
from glat_fast.bench.shapes import BASE, GRAPH, TINY
from glat_fast.ops._common.frames import Frames, Wanted, from_scores
from glat_fast.ops._common.lattice import Lattice
from glat_fast.ops.backends import choose
from glat_fast.ops.ctc_bigram_loss import bigram_loss
from glat_fast.ops.linear_argmax.native import TILE_ELEMENTS, TILE_ROWS
from glat_fast.training.learner import Batch, Learner
from glat_fast.training.ranks import Ranks


@dataclass
class Workload:
    """`ours` and `eager` do the same job. `products` is its matrix products and nothing else."""

    shape: str
    ours: Work
    eager: Work
    products: Work | None = None
    memory: bool = False


@dataclass
class Workloads:
    """Each public method builds the workload of that name."""

    device: torch.device
    dtype: torch.dtype
    batch: int
    vocab: int

    def linear_argmax(self) -> Workload:
        return self._projection("linear_argmax", 16)

    def linear_max(self) -> Workload:
        return self._projection("linear_max", 16)

    def linear_cross_entropy(self) -> Workload:
        return self._projection("linear_cross_entropy", BASE.frames)

    def linear_ctc_loss(self) -> Workload:
        return self._projection("linear_ctc_loss", BASE.frames)

    def linear_gather(self) -> Workload:
        """A DAG's batch. Its four products are the logits twice, and both gradients."""
        shape = GRAPH._replace(batch=max(1, self.batch // 8), vocab=self.vocab)
        case = Cases(shape, self.device, self.dtype).linear_gather()
        products = _loss_products(case.args[0].flatten(0, 1), case.args[1], passes=2)
        return Workload(" x ".join(map(str, case.sizes)), case.ours, case.stock, products, True)

    def topk_beside_argmax(self) -> Workload:
        """Here the stock side is our own `linear_argmax`."""
        shape = BASE._replace(batch=self.batch, frames=16, vocab=self.vocab)
        case = Cases(shape, self.device, self.dtype).linear_topk()
        argmax = partial(ops.linear_argmax, *case.args[:2])
        return Workload(" x ".join(map(str, case.sizes)), case.ours, argmax)

    def gathered_bigram_loss(self) -> Workload:
        """`ctc_bigram_loss` from the gathered scores on, forward and backward."""
        shape = BASE._replace(batch=64, vocab=TINY.vocab)
        log_prob, *rest = Cases(shape, self.device, self.dtype).ctc_bigram_loss().args
        backend, lattice = choose(self.device), Lattice(rest[0], rest[1], rest[2], 0, shape.vocab)
        frames = from_scores(backend, log_prob, Wanted.of(lattice, shape.frames), normalise=False)
        case = Case("", (), tuple(frames), {}, gradients=2)
        return Workload(
            f"{shape.batch} x {shape.frames}, S = {shape.targets}",
            case.work(lambda *scores: bigram_loss(backend, Frames(*scores), lattice)),
            case.work(lambda *scores: eager.gathered_bigram_loss(*scores, *rest)),
        )

    def tiny_step(self) -> Workload:
        return self._step("tiny")

    def base_step(self) -> Workload:
        return self._step("base")

    def _projection(self, op: str, frames: int) -> Workload:
        shape = BASE._replace(batch=self.batch, frames=frames, vocab=self.vocab)
        case = getattr(Cases(shape, self.device, self.dtype), op)()
        hidden, weight, *_ = case.args
        products = (_loss_products if case.gradients else _tiled_product)(
            hidden.flatten(0, 1), weight
        )
        sizes = " x ".join(map(str, case.sizes))
        return Workload(sizes, case.ours, case.stock, products, memory=bool(case.gradients))

    def _step(self, preset: str) -> Workload:
        """One batch of a length-sorted corpus: the sources have no padding for stock to waste."""
        config, tokens = PRESETS[preset], 16
        rows = self.batch // 2 if self.device.type == "cpu" else self.batch * 4
        source, target = (torch.randint(config.vocab_size, (rows, n)) for n in (tokens, tokens + 6))
        lengths = torch.randint(tokens - 4, tokens + 7, (rows, 1))
        target[torch.arange(tokens + 6) >= lengths] = stock.PAD
        learner = Learner(GLAT(config), Ranks(self.device), self.dtype)
        model = stock.StockGLAT(
            config.vocab_size,
            config.encoder_layers,
            config.width,
            config.feed_forward,
            config.heads,
        ).to(self.device)
        adam = stock.optimiser(model)
        adam.param_groups[0]["lr"] = rate = 1e-5
        pair = F.pad(source, (0, 1), value=model.blank).to(self.device), target.to(self.device)
        return Workload(
            f"{rows} sentences of {tokens} tokens",
            partial(learner.step, [Batch(source, target)], Objective(), rate),
            partial(stock.step, model, adam, *pair, 0.5, self.dtype),
            memory=True,
        )


NAMES = [name for name in vars(Workloads) if not name.startswith("_")]


def _tiled_product(x: Tensor, weight: Tensor) -> Work:
    """On a CPU, in cache-sized tiles of one reused buffer. On a GPU, in one call."""
    height, width = (TILE_ROWS, TILE_ELEMENTS // TILE_ROWS) if x.is_cpu else (len(x), len(weight))
    buffer = x.new_empty(height * width)

    def work() -> None:
        for rows in x.split(height):
            for words in weight.split(width):
                tile = buffer[: len(rows) * len(words)].view(len(rows), -1)
                torch.mm(rows, words.T, out=tile)

    return work


def _loss_products(x: Tensor, weight: Tensor, passes: int = 1) -> Work:
    """The logits and both gradients, into buffers that already exist."""
    logits = x.new_empty(len(x), len(weight))
    grad_x, grad_weight = torch.empty_like(x), torch.empty_like(weight)

    def work() -> None:
        for _ in range(passes):
            torch.mm(x, weight.T, out=logits)
        torch.mm(logits, weight, out=grad_x)
        torch.mm(logits.T, x, out=grad_weight)

    return work
