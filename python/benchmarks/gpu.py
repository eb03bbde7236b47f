"""The bundled model's modes on a GPU, from text to text, beside t5-small in tuned CTranslate2.

    python python/benchmarks/gpu.py newstest2014.en newstest2014.de --batch news.en --peer t5-small

A repeated sentence is translated only once, so --batch should have many different lines. The folder
of --peer is made from the hub if it is not there, and can be carried to a machine with no network.
"""

import logging
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from sacrebleu import corpus_bleu, corpus_chrf

from glat_fast import Translator, hardware

Translate = Callable[[list[str]], list[str]]

PLAIN = {"split": False, "protect": False}  # as the peer runs
MODES: dict[str, dict[str, Any]] = {
    "Default": {},
    "`--no-split --no-protect`": PLAIN,
    "`--one-pass`": {"one_pass": True},
    "`--one-pass --no-split --no-protect`": {"one_pass": True, **PLAIN},
    "The same with `--beam 1`": {"one_pass": True, "beam": 1, **PLAIN},
}
ALONE = 20


def seconds(translate: Translate, lines: list[str]) -> float:
    start = time.perf_counter()
    translate(lines)
    return time.perf_counter() - start


def tuned_peer(folder: Path, lines: list[str]) -> Translate:
    """Over its batch size, its workers and its precision, one after another."""
    from support import peer

    if not folder.exists():
        peer.convert(folder)
        shutil.copy(peer.tokenizer_path(), folder)
    model, device = peer.Model(folder, str(folder / "spiece.model"), peer.PROMPT), _device()
    engine = peer.Peer(model, 8, "oneDNN", device)
    precisions = ("bfloat16", "int8_bfloat16") if device == "cuda" else ("int8",)
    best, taken = peer.Tuning(2, 65536, "oneDNN", precisions[0]), dict[Any, float]()
    choices: dict[str, Any] = {
        "batch_tokens": (65536, 131072, 262144),
        "workers": (2, 4),
        "precision": precisions,
    }
    for name, values in choices.items():
        for tuning in {best._replace(**{name: value}) for value in values} - taken.keys():
            engine.tune(tuning)
            engine.translate(lines[:64])
            taken[tuning] = seconds(engine.translate, lines)
            typer.echo(f"{tuning}: {taken[tuning]:.2f} s", err=True)
        best = min(taken, key=taken.__getitem__)
    engine.tune(best)
    typer.echo(f"The peer runs with {best}", err=True)
    return engine.translate


def _device() -> str:
    return hardware.resolve_device(None).type


def _read(path: Path) -> list[str]:
    return path.read_text("utf-8").rstrip("\n").split("\n")


def main(
    source: Path,
    reference: Path,
    batch: Annotated[Path | None, typer.Option(help="To time. [default: the source]")] = None,
    peer: Annotated[Path | None, typer.Option(help="CTranslate2's folder of t5-small.")] = None,
    only: Annotated[str, typer.Option(help="The rows whose names hold this.")] = "",
    every: Annotated[int, typer.Option(help="Use only every Nth line.")] = 1,
    rounds: int = 2,
) -> None:
    logging.disable()
    lines, references, timed = (_read(x)[::every] for x in (source, reference, batch or source))
    timed, translator = [*dict.fromkeys(timed)], Translator.load()
    words = sum(len(line.split()) for line in timed)
    alone = lines[:: max(1, len(lines) // ALONE)]
    print("| Model | BLEU | chrF | Words/s in a first batch | In later ones | One sentence, ms |")
    print("|---" * 6 + "|")

    def systems() -> Iterator[tuple[str, Translate]]:
        """The peer comes last: once it is loaded, our beam on the host is three times slower."""
        yield from ((name, partial(translator.translate, **mode)) for name, mode in MODES.items())
        if peer is not None:
            yield "t5-small in CTranslate2", tuned_peer(peer, timed)

    for name, translate in systems():
        if only in name:
            output = translate(lines)
            scores = (x(output, [references]).score for x in (corpus_bleu, corpus_chrf))
            first, *later = (seconds(translate, timed) for _ in range(1 + rounds))
            # A shape's graph is captured when it comes a second time.
            each = [seconds(translate, [line]) for line in alone * 3][-len(alone) :]
            cells = [f"{score:.1f}" for score in scores]
            cells += [f"{words / x:,.0f}" for x in (first, statistics.median(later))]
            print(
                f"| {name} | {' | '.join(cells)} | {1e3 * statistics.median(each):.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
