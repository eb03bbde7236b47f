"""The bundled model from file to file on the default device, with its BLEU; or else its teacher.

    python python/checks/file_to_file.py newstest2014.en newstest2014.de
    python python/checks/file_to_file.py newstest2014.en newstest2014.de --teacher DIR

The teacher is t5-small, greedy: in CTranslate2 if that is installed, and else in transformers.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import torch
import typer
from sacrebleu import corpus_bleu

from glat_fast.text.parallel import Files

PROMPT, PEER_ROWS = "translate English to German: ", 512
Translate = Callable[[list[str]], list[str]]


def ours(work: Path, *flags: str) -> Translate:
    def translate(lines: list[str]) -> list[str]:
        (work / "in").write_text("".join(f"{line}\n" for line in lines), "utf-8")
        files = f"--input={work / 'in'}", f"--output={work / 'out'}"
        subprocess.run([sys.executable, "-m", "glat_fast", "translate", *files, *flags], check=True)
        return (work / "out").read_text("utf-8").split("\n")[:-1]

    return translate


def peer(name: str, work: Path) -> tuple[str, Translate]:
    import transformers

    tokenizer, gpu = transformers.AutoTokenizer.from_pretrained(name), torch.cuda.is_available()
    if find_spec("ctranslate2"):
        import ctranslate2

        ctranslate2.converters.TransformersConverter(name).convert(str(work / "peer"))
        engine = ctranslate2.Translator(
            str(work / "peer"), "auto", compute_type="bfloat16" if gpu else "int8"
        )

        def in_ctranslate2(lines: list[str]) -> list[str]:
            ids = tokenizer([PROMPT + line for line in lines]).input_ids
            sources = [tokenizer.convert_ids_to_tokens(row) for row in ids]
            found = engine.translate_batch(sources, beam_size=1, max_batch_size=PEER_ROWS)
            return [tokenizer.convert_tokens_to_string(one.hypotheses[0]) for one in found]

        return "t5-small in CTranslate2", in_ctranslate2
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    model = model.to("cuda", torch.bfloat16) if gpu else model

    def in_transformers(lines: list[str]) -> list[str]:
        by_length, written = sorted(lines, key=len), dict[str, str]()
        for first in range(0, len(lines), PEER_ROWS):
            part = by_length[first : first + PEER_ROWS]
            batch = tokenizer([PROMPT + line for line in part], padding=True, return_tensors="pt")
            most = 2 * batch.input_ids.shape[1]
            ids = model.generate(**batch.to(model.device), num_beams=1, max_new_tokens=most)
            written |= zip(part, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True)
        return [written[line] for line in lines]

    return "t5-small in transformers", in_transformers


def main(
    source: Path,
    reference: Path,
    teacher: Annotated[str | None, typer.Option(help="t5-small's folder or hub name.")] = None,
    repeats: Annotated[int, typer.Option(help="Of the text, in the timed job.")] = 30,
    every: Annotated[int, typer.Option(help="Use only every Nth line.")] = 1,
) -> None:
    lines, references = (side[::every] for side in Files(source, reference).read("utf-8"))
    words = repeats * sum(len(line.split()) for line in lines)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        modes = (), ("--draft=0",), ("--one-pass",), ("--one-pass", "--beam=1")
        systems = [(" ".join(["Bundled", *flags]), ours(work, *flags)) for flags in modes]
        for label, translate in [peer(teacher, work)] if teacher else systems:
            bleu, start = corpus_bleu(translate(lines), [references]).score, time.perf_counter()
            translate(lines * repeats)
            rate = words / (time.perf_counter() - start)
            how = "from text to text" if teacher else "start-up included"
            print(f"{label}: {bleu:.2f} BLEU, {rate:,.0f} source words a second, {how}", flush=True)


if __name__ == "__main__":
    typer.run(main)
