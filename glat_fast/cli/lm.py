from pathlib import Path
from typing import Annotated

from typer import Option

from glat_fast.cli import options
from glat_fast.errors import UserError
from glat_fast.text.parallel import Files


def lm(
    model: Annotated[Path, Option(metavar="DIR", help="The folder of a CTC or DAG model.")],
    text: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Sentences in the target language. May be given again."),
    ] = None,
    order: Annotated[int | None, Option(min=1, max=16, metavar="N", help="[default: 4]")] = None,
    max_ngrams: Annotated[
        int | None, Option(min=1, metavar="N", help="Prune to so many. [default: 560000]")
    ] = None,
    arpa: Annotated[
        Path | None,
        Option(metavar="FILE", help="A model over the same pieces, in place of --text."),
    ] = None,
    valid_src: Annotated[
        Path | None,
        Option(metavar="FILE", help="Held-out text: tune on it, and make the beam the default."),
    ] = None,
    valid_tgt: Annotated[Path | None, Option(metavar="FILE", help="Its translations.")] = None,
    device: options.Device = None,
    threads: options.Threads = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Give a one-pass model an n-gram language model, and a lexicon, for its beam search."""
    if bool(text) == (arpa is not None):
        raise UserError("give either --text or --arpa")
    given = {k: x for k, x in (("order", order), ("max_ngrams", max_ngrams)) if x is not None}
    if given and arpa is not None:
        raise UserError("--order and --max-ngrams are for --text, not --arpa")
    if valid_tgt and not valid_src:
        raise UserError("--valid-tgt needs --valid-src")
    valid = Files(valid_src, valid_tgt, "--valid-tgt").held_out(encoding) if valid_src else None

    from glat_fast.hardware import cpu_threads
    from glat_fast.training.lm import add

    with cpu_threads(threads):
        add(model, text or [], arpa, valid, device, encoding, **given)
