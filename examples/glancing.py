"""A small non-autoregressive model in stock PyTorch gains glancing, and then the fused CTC loss.

    python examples/glancing.py

It learns to shift a string of ids by one. Only the loss function changes from one to the next.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glat_fast import ops

VOCAB, WIDTH, LENGTH = 20, 32, 6
BLANK, PAD = 0, -100


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.source = nn.Embedding(VOCAB, WIDTH)
        self.positions = nn.Parameter(torch.randn(2 * LENGTH, WIDTH))
        self.layer = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, dropout=0, batch_first=True)
        self.words = nn.Parameter(torch.randn(VOCAB, WIDTH) / WIDTH**0.5)

    def inputs(self, source: Tensor, upsampling: int = 1) -> Tensor:
        return self.source(source).repeat_interleave(upsampling, 1)

    def decode(self, inputs: Tensor) -> Tensor:
        return self.layer(inputs + self.positions[: inputs.shape[1]])


def stock_loss(model: Model, source: Tensor, target: Tensor) -> Tensor:
    logits = F.linear(model.decode(model.inputs(source)), model.words)
    return F.cross_entropy(logits.mT, target)


def glancing_loss(model: Model, source: Tensor, target: Tensor) -> Tensor:
    inputs = model.inputs(source)
    with torch.no_grad():
        pred = ops.linear_argmax(model.decode(inputs), model.words)
    inputs, seen, _ = ops.glance(inputs, model.words, pred, target, 0.5, pad_id=PAD)
    return ops.linear_cross_entropy(
        model.decode(inputs), model.words, target.masked_fill(seen, PAD)
    )


def glancing_ctc_loss(model: Model, source: Tensor, target: Tensor) -> Tensor:
    inputs, sizes = model.inputs(source, upsampling=2), (target != PAD).sum(1)
    ctc = model.words, target, torch.full_like(sizes, inputs.shape[1]), sizes
    with torch.no_grad():
        hidden = model.decode(inputs)
        pred = ops.linear_argmax(hidden, model.words)
        path = ops.linear_ctc_align(hidden, *ctc, blank=BLANK, pad_id=PAD).labels
    inputs = ops.glance(inputs, model.words, pred, path, 0.5, pad_id=PAD).hidden
    return ops.linear_ctc_loss(model.decode(inputs), *ctc, blank=BLANK)


def accuracy_after_training(loss: Callable[[Model, Tensor, Tensor], Tensor]) -> float:
    torch.manual_seed(0)
    model = Model()
    adam = torch.optim.Adam(model.parameters(), 1e-2)
    for source in torch.randint(VOCAB - 1, (200, 64, LENGTH)):
        adam.zero_grad()
        loss(model, source, source + 1).backward()
        adam.step()

    source, ctc = torch.randint(VOCAB - 1, (500, LENGTH)), loss is glancing_ctc_loss
    output = ops.linear_argmax(model.decode(model.inputs(source, 2 if ctc else 1)), model.words)
    if ctc:
        output = ops.ctc_collapse(output, blank=BLANK, pad_id=PAD).tokens[:, :LENGTH]
    return float((output == source + 1).float().mean())


if __name__ == "__main__":
    for loss in (stock_loss, glancing_loss, glancing_ctc_loss):
        print(f"{loss.__name__}: {accuracy_after_training(loss):.1%} of tokens right")
