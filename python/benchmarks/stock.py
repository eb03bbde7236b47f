"""GLAT + CTC in stock PyTorch, with none of our kernels: the baseline for training.

python python/benchmarks/stock.py DATA --minutes 30    # DATA holds {train,valid}.{en,de}
"""

import io
import itertools
import json
import random
import time
from pathlib import Path

import sacrebleu
import sentencepiece
import torch
import torch.nn.functional as F
import typer
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from glat_fast.bench import eager

PAD = -1


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width, bias=False)
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, memory: Tensor, real: Tensor) -> Tensor:
        q, k, v = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(x), *self.key_value(memory).chunk(2, 2))
        )
        mixed = F.scaled_dot_product_attention(q, k, v, real[:, None, None])
        return self.out(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, width: int, inner: int, heads: int, dropout: float, cross: bool) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2 + cross))
        self.attend = Attention(width, heads)
        self.cross = Attention(width, heads) if cross else None
        self.feed = nn.Sequential(
            nn.Linear(width, inner), nn.ReLU(), nn.Dropout(dropout), nn.Linear(inner, width)
        )
        self.drop = nn.Dropout(dropout)

    def forward(self, x: Tensor, real: Tensor, *source: Tensor) -> Tensor:
        normed = self.norms[0](x)
        x = x + self.drop(self.attend(normed, normed, real))
        if self.cross is not None:
            x = x + self.drop(self.cross(self.norms[1](x), *source))
        return x + self.drop(self.feed(self.norms[-1](x)))


class StockGLAT(nn.Module):
    """The id after the last piece ends every source, and is the blank."""

    positions: Tensor

    def __init__(
        self, pieces: int, layers: int, width: int, inner: int, heads: int, dropout: float = 0.1
    ) -> None:
        super().__init__()
        self.blank, self.scale = pieces, width**0.5
        self.embedding = nn.Parameter(torch.randn(pieces + 1, width) / self.scale)
        self.encoder, self.decoder = (
            nn.ModuleList(Layer(width, inner, heads, dropout, cross) for _ in range(layers))
            for cross in (False, True)
        )
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.drop = nn.Dropout(dropout)
        angles = torch.arange(512)[:, None] * 1e4 ** -(torch.arange(0, width, 2) / width)
        self.register_buffer("positions", torch.cat([angles.sin(), angles.cos()], 1))

    def encode(self, source: Tensor) -> tuple[Tensor, Tensor]:
        real = source != PAD
        x = F.embedding(source * real, self.embedding) * self.scale
        x = self.drop(x + self.positions[: x.shape[1]])
        for layer in self.encoder:
            x = layer(x, real)
        return self.encoder_norm(x), real

    def decode(self, x: Tensor, memory: Tensor, real: Tensor) -> Tensor:
        x = self.drop(x + self.positions[: x.shape[1]])
        real_frames = real.repeat_interleave(2, 1)
        for layer in self.decoder:
            x = layer(x, real_frames, memory, real)
        return F.linear(self.decoder_norm(x), self.embedding)

    def forward(self, source: Tensor, target: Tensor, ratio: float) -> Tensor:
        """The glancing loss for each target token."""
        memory, real = self.encode(source)
        copied = memory.repeat_interleave(2, 1)
        frames, lengths = 2 * real.sum(1), (target != PAD).sum(1)
        with torch.no_grad():
            logits = self.decode(copied, memory, real)
            labels = eager.ctc_align(logits, target, frames, lengths, self.blank, PAD)
            pred = logits.max(2).indices
        glanced = eager.glance(copied, self.embedding, pred, labels, ratio, PAD, self.scale)
        log_probs = self.decode(glanced, memory, real).log_softmax(2, dtype=torch.float32)
        ctc = F.ctc_loss(
            log_probs.transpose(0, 1), target.clamp(min=0), frames, lengths, self.blank, "sum", True
        )
        return ctc / lengths.sum()

    @torch.no_grad()
    def translate(self, source: Tensor) -> list[list[int]]:
        memory, real = self.encode(source)
        pred = self.decode(memory.repeat_interleave(2, 1), memory, real).argmax(2)
        tokens, lengths = eager.ctc_collapse(pred, 2 * real.sum(1), self.blank, PAD)
        return [row[:n] for row, n in zip(tokens.tolist(), lengths.tolist(), strict=True)]


def optimiser(model: nn.Module) -> torch.optim.AdamW:
    return torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), fused=True)


def step(
    model: StockGLAT,
    adam: torch.optim.AdamW,
    source: Tensor,
    target: Tensor,
    ratio: float,
    dtype: torch.dtype,
) -> Tensor:
    with torch.autocast(source.device.type, dtype, enabled=dtype != torch.float32):
        loss = model(source, target, ratio)
    adam.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
    adam.step()
    return loss.detach()


def pad(rows: list[list[int]]) -> Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=PAD)


def epoch(pairs: list[tuple[list[int], list[int]]]) -> list[tuple[Tensor, Tensor]]:
    """Batches of 64 sentences of about one length, in random order."""
    random.shuffle(pairs)
    pairs.sort(key=lambda pair: len(pair[0]))
    groups = [pairs[i : i + 64] for i in range(0, len(pairs), 64)]
    random.shuffle(groups)
    return [(pad([s for s, _ in group]), pad([t for _, t in group])) for group in groups]


def main(data: Path, minutes: float = 30, bf16: bool = False, seed: int = 1) -> None:
    """Train at the size of the tiny preset and print valid BLEU. Only steps are on the clock."""
    random.seed(seed)
    torch.manual_seed(seed)
    train_en, train_de, valid_en, valid_de = (
        (data / name).read_text("utf-8").rstrip("\n").split("\n")
        for name in ("train.en", "train.de", "valid.en", "valid.de")
    )
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(train_en + train_de),
        model_writer=proto,
        vocab_size=4000,
        model_type="bpe",
        character_coverage=1.0,
        minloglevel=2,
    )
    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
    model = StockGLAT(4000, layers=3, width=128, inner=512, heads=4)
    adam = optimiser(model)
    sources, valid = (
        [[*ids, model.blank] for ids in tokenizer.encode(text)] for text in (train_en, valid_en)
    )
    pairs = list(zip(sources, tokenizer.encode(train_de), strict=True))
    batches = itertools.chain.from_iterable(map(epoch, itertools.repeat(pairs)))

    steps, start = 0, time.monotonic()
    while (done := (time.monotonic() - start) / (60 * minutes)) < 1:
        steps += 1
        adam.param_groups[0]["lr"] = 3e-3 * min(steps / 400, 1, 2 * (1 - done))
        dtype = torch.bfloat16 if bf16 else torch.float32
        loss = step(model, adam, *next(batches), 0.5 - 0.2 * done, dtype)
        if steps % 100 == 0:
            typer.echo(f"step {steps}  {done:.1%}  loss {loss:.3f}", err=True)

    model.eval()
    output = [
        tokenizer.decode(ids)
        for i in range(0, len(valid), 64)
        for ids in model.translate(pad(valid[i : i + 64]))
    ]
    bleu = sacrebleu.corpus_bleu(output, [valid_de]).score
    print(json.dumps({"minutes": minutes, "steps": steps, "valid_bleu": round(bleu, 2)}))


if __name__ == "__main__":
    typer.run(main)
