"""A stock PyTorch model gains DA-Transformer's loss, its glancing and its search.

    python examples/dag_glancing.py

It learns to keep the odd ids of a string, so the output's length is the path's to find.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glat_fast import ops

VOCAB, WIDTH, LENGTH = 12, 32, 5
VERTICES = 2 * LENGTH + 2
MARK, PAD = 0, -100  # the first and the last vertex write the mark


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.source = nn.Embedding(VOCAB, WIDTH)
        self.positions = nn.Parameter(torch.randn(VERTICES, WIDTH))
        self.layer = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, dropout=0, batch_first=True)
        self.words = nn.Parameter(torch.randn(VOCAB, WIDTH) / WIDTH**0.5)
        self.queries, self.keys = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def inputs(self, source: Tensor) -> Tensor:
        return self.source(F.pad(source.repeat_interleave(2, 1), (1, 1), value=MARK))

    def decode(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each vertex's state, and the log-probability of its step to each later vertex."""
        hidden = self.layer(inputs + self.positions)
        scores = self.queries(hidden) @ self.keys(hidden).mT / WIDTH**0.5
        ends = torch.arange(VERTICES)[:, None] + torch.arange(1, VERTICES)
        steps = scores.take_along_dim(ends.clamp(max=VERTICES - 1)[None], 2)
        return hidden, steps.masked_fill(ends >= VERTICES, -1e4).log_softmax(2)


def loss(model: Model, source: Tensor, target: Tensor) -> Tensor:
    inputs, sizes = model.inputs(source), (target != PAD).sum(1)
    lengths = torch.full_like(sizes, VERTICES), sizes

    def graph(hidden: Tensor, links: Tensor) -> tuple[Tensor, Tensor]:
        return ops.linear_gather(hidden, model.words, target.clamp(min=0)), links

    with torch.no_grad():  # the first pass: which target does the best path put on each vertex?
        hidden, links = model.decode(inputs)
        places = ops.dag_align(*graph(hidden, links), *lengths).positions
        labels = target.gather(1, places.clamp(min=0)).masked_fill(places < 0, PAD)
        guess = ops.linear_argmax(hidden, model.words)
    inputs = ops.glance(inputs, model.words, guess, labels, 0.3, pad_id=PAD).hidden
    return ops.dag_loss(*graph(*model.decode(inputs)), *lengths)


def batch(size: int) -> tuple[Tensor, Tensor]:
    source = torch.randint(1, VOCAB, (size, LENGTH))
    rows = [F.pad(row[row % 2 == 1], (1, 1), value=MARK) for row in source]
    target = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD)
    return source, F.pad(target, (0, VERTICES - target.shape[1]), value=PAD)


if __name__ == "__main__":
    torch.manual_seed(0)
    model = Model()
    adam = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(300):
        adam.zero_grad()
        loss(model, *batch(64)).backward()
        adam.step()

    source, target = batch(500)
    hidden, links = model.decode(model.inputs(source))
    scores, tokens = ops.linear_max(hidden, model.words)
    path = ops.dag_decode(tokens, scores, links, torch.full((500,), VERTICES), pad_id=PAD)
    print(f"{(path.tokens == target).all(1).float().mean():.1%} of strings right")
