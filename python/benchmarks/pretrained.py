"""t5-small in our engine: against transformers in fp32, and against tuned CTranslate2 in int8.

pip install -e '.[compare]'
python python/benchmarks/pretrained.py agreement newstest2014.en newstest2014.de
python python/benchmarks/pretrained.py speed newstest2014.en newstest2014.de
"""

import os
import statistics
from pathlib import Path
from typing import Annotated

import sacrebleu
import typer
from support.rounds import BATCHES, Contender, tuned_peer

app = typer.Typer(add_completion=False)
Every = Annotated[int, typer.Option(help="Use only every Nth line.")]


class Ours:
    def __init__(self, name: str | None, precision: str, cores: int) -> None:
        import torch

        from glat_fast import Translator

        torch.set_num_threads(cores)
        self.translate = Translator.load(name, "cpu", precision).translate


def _lines(path: Path, every: int) -> list[str]:
    return path.read_text("utf-8").rstrip("\n").split("\n")[::every]


def _bleu(output: list[str], references: list[str]) -> str:
    return f"{sacrebleu.corpus_bleu(output, [references]).score:.2f}"


def _by_transformers(name: str, prompt: str, lines: list[str]) -> list[str]:
    import transformers

    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name).eval()
    tokenizer, output = transformers.AutoTokenizer.from_pretrained(name), dict[str, str]()
    by_length = sorted(set(lines), key=lambda line: len(tokenizer(line).input_ids))
    for start in range(0, len(by_length), 64):
        part = by_length[start : start + 64]
        batch = tokenizer([f"{prompt} {line}" for line in part], padding=True, return_tensors="pt")
        ids = model.generate(**batch, num_beams=1, max_new_tokens=2 * batch.input_ids.shape[1])
        output |= dict(
            zip(part, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True)
        )
    return [" ".join(output[line].split()) for line in lines]


@app.command()
def agreement(source: Path, reference: Path, every: Every = 1) -> None:
    """Greedy translations, line by line."""
    from support import peer

    lines, references = _lines(source, every), _lines(reference, every)
    theirs = _by_transformers(peer.NAME, peer.PROMPT, lines)
    print("| Engine | BLEU | Lines as in transformers |\n|---|---|---|")
    print(f"| transformers, fp32 | {_bleu(theirs, references)} | |")
    for precision in ("fp32", "int8"):
        ours = Ours(peer.NAME, precision, len(os.sched_getaffinity(0))).translate(lines)
        same = statistics.mean(a == b for a, b in zip(ours, theirs, strict=True))
        print(f"| Ours, {precision} | {_bleu(ours, references)} | {same:.1%} |", flush=True)


@app.command()
def speed(
    source: Path,
    reference: Path,
    cache: Annotated[Path, typer.Option(help="Where the peer is kept.")] = Path("build/compare"),
    cores: int = len(os.sched_getaffinity(0)),
    rounds: int = 3,
    every: Every = 1,
) -> None:
    """In batches, from text to text. The bundled model runs beside its teacher."""
    from support import peer

    lines, references = _lines(source, every), _lines(reference, every)
    cache.mkdir(parents=True, exist_ok=True)
    peer.convert(cache / "peer")
    t5 = peer.Model(cache / "peer", peer.tokenizer_path(), peer.PROMPT)
    theirs, tuning = tuned_peer(t5, cores, BATCHES, lines)
    contenders = {
        "t5-small in CTranslate2": theirs,
        "t5-small in our engine": Contender("pretrained", "Ours", peer.NAME, "int8", cores),
        "The bundled model": Contender("pretrained", "Ours", None, "int8", cores),
    }
    timed = {name: list[tuple[float, list[str]]]() for name in contenders}
    for _ in range(rounds):
        for name, one in contenders.items():
            timed[name].append(one.timed(BATCHES, lines))
    medians = {name: statistics.median(rate for rate, _ in runs) for name, runs in timed.items()}
    print(f"The peer runs with {tuning}\n")
    print("| Model | BLEU | Sentences/s | Speed-up |\n|---|---|---|---|")
    for name, runs in timed.items():
        rates, ratio = [rate for rate, _ in runs], medians[name] / next(iter(medians.values()))
        spread = f"{medians[name]:.1f} ({min(rates):.1f}-{max(rates):.1f})"
        print(f"| {name} | {_bleu(runs[0][1], references)} | {spread} | {ratio:.2f} |")


if __name__ == "__main__":
    app()
