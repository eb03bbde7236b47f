"""t5-small's greedy translations in our engine, line by line against those of transformers.

python python/benchmarks/pretrained.py newstest2014.en newstest2014.de
"""

import statistics
from pathlib import Path
from typing import Annotated

import sacrebleu
import typer

from glat_fast import Translator

NAME, PROMPT = "google-t5/t5-small", "translate English to German:"
Every = Annotated[int, typer.Option(help="Use only every Nth line.")]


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


def main(source: Path, reference: Path, every: Every = 1) -> None:
    lines, references = _lines(source, every), _lines(reference, every)
    theirs = _by_transformers(NAME, PROMPT, lines)
    print("| Engine | BLEU | Lines as in transformers |\n|---|---|---|")
    print(f"| transformers, fp32 | {_bleu(theirs, references)} | |")
    for precision in ("fp32", "int8"):
        ours = Translator.load(NAME, "cpu", precision).translate(lines, split=False, protect=False)
        same = statistics.mean(a == b for a, b in zip(ours, theirs, strict=True))
        print(f"| Ours, {precision} | {_bleu(ours, references)} | {same:.1%} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
