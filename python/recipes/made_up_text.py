"""Has GPT-2 go on from the first words of real sentences, and keeps the whole sentences it writes.

    python python/recipes/made_up_text.py text/news.en made-up.en --seconds 120 --avoid test.en

A student needs only sources, since its teacher labels them, and they need not be true. It wants a
GPU: a batch's cache takes 4.7 MB for each row.
"""

import random
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import sentencex
import torch
import torch.nn.functional as F
import typer
from torch import Tensor
from transformers import AutoTokenizer, GPT2LMHeadModel

from glat_fast.hardware import resolve_device
from glat_fast.model.packing import padded
from glat_fast.ops.nn.attention.step import Keys, step_attention

PROMPT_TOKENS, TOKENS = 12, 128
LEAST_PROBABILITY = 3e-4  # of a token that may be drawn
WORDS, SHARED_WORDS = range(4, 56), 8
_SENTENCE = re.compile(r"""["“]?[A-Z0-9][A-Za-z0-9äöüé ,.'’"“”%$£€&/;:?!()–-]+[.?!]["”]?""")


@torch.inference_mode()
def continued(model: Any, prompts: Tensor) -> Tensor:
    """[B, TOKENS] ids that begin as `prompts` do, in which a negative id is padding."""
    net, rows, device = model.transformer, len(prompts), prompts.device
    vocab, width = net.wte.weight.shape
    words = net.wte.weight - net.wte.weight.mean(0)  # logits near 0 round less
    words = F.pad(words, (0, 0, 0, -vocab % 64))  # cuBLAS is slow on an odd size
    barred = F.pad(words.new_zeros(vocab), (0, len(words) - vocab), value=-torch.inf)
    caches = words.new_empty(len(net.h), rows * TOKENS, 2 * width)
    places = torch.arange(rows * TOKENS, device=device).view(rows, TOKENS)
    ids = F.pad(prompts, (0, TOKENS - prompts.shape[1]), value=-1)
    last = torch.full_like(ids[:, 0], model.config.eos_token_id)
    for n in range(TOKENS):
        keys = Keys(places, torch.full_like(last, n))
        x = net.wte(last) + net.wpe.weight[n]
        for block, cache in zip(net.h, caches, strict=True):
            queries = block.attn.c_attn(block.ln_1(x))
            x += block.attn.c_proj(step_attention(queries, cache, keys, net.config.n_head, 0, None))
            inner = F.gelu(block.mlp.c_fc(block.ln_2(x)), approximate="tanh")
            x += block.mlp.c_proj(inner)
        odds = F.linear(net.ln_f(x), words, barred).softmax(1)
        F.threshold(odds, LEAST_PROBABILITY, 0, inplace=True)
        drawn = odds.div_(torch.empty_like(odds).exponential_().clamp_(min=1e-4)).argmax(1)
        ids[:, n] = last = ids[:, n].where(ids[:, n] >= 0, drawn)
    return ids


def sentences(text: str) -> Iterator[str]:
    """The whole ones. A sentence inside a quotation loses the marks around that."""
    for paragraph in text.replace("<|endoftext|>", "\n").replace("—", " – ").splitlines():
        for part in sentencex.segment("en", paragraph):
            line = " ".join(part.split())
            if sum(map(line.count, '"“”')) == 1:
                line = line.strip('"“”')
            paired = sum(map(line.count, '"“”')) % 2 == 0 and line.count("(") == line.count(")")
            if paired and len(line.split()) in WORDS and _SENTENCE.fullmatch(line):
                yield line


def runs(line: str) -> set[tuple[str, ...]]:
    """Of `SHARED_WORDS` words, or else the line's own."""
    words = re.findall(r"\w+", line.lower())
    return {tuple(words[n : n + SHARED_WORDS]) for n in range(len(words) - SHARED_WORDS + 1)} or {
        tuple(words)
    }


def main(
    prompts: Path,
    out: Path,
    seconds: float = 120,
    avoid: Annotated[
        list[Path] | None, typer.Option(help="Test text: keep nothing that shares 8 words running.")
    ] = None,
    model: str = "openai-community/gpt2",
    rows: Annotated[int, typer.Option(help="In a batch.")] = 4096,
    seed: int = 0,
) -> None:
    device, rng, tokenizer = (
        resolve_device(None),
        random.Random(seed),
        AutoTokenizer.from_pretrained(model),
    )
    writer: Any = GPT2LMHeadModel.from_pretrained(model)
    writer.to(device, torch.float32 if device.type == "cpu" else torch.half)
    real = prompts.read_text("utf-8").splitlines()
    tests = (line for path in avoid or () for line in path.read_text("utf-8").splitlines())
    taboo, seen, end = set().union(*map(runs, tests)), set(real), time.monotonic() + seconds
    torch.manual_seed(seed)
    with out.open("w", encoding="utf-8") as file:
        while time.monotonic() < end:
            begun = tokenizer(rng.choices(real, k=rows), truncation=True, max_length=PROMPT_TOKENS)
            ids = continued(writer, padded(begun.input_ids).to(device))
            for text in tokenizer.backend_tokenizer.decode_batch(ids.tolist(), False):
                for line in sentences(text):
                    if line not in seen and taboo.isdisjoint(runs(line)):
                        seen.add(line)
                        print(line, file=file)
    print(f"{len(seen) - len(set(real)):,} sentences")


if __name__ == "__main__":
    typer.run(main)
