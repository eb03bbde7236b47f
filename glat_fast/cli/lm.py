import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

from glat_fast.cli import options
from glat_fast.errors import UserError
from glat_fast.reading import open_lines, read_pairs

log = logging.getLogger(__name__)


def lm(
    model: Annotated[Path, Option(metavar="DIR", help="The folder of a CTC model.")],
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
    """Give a CTC model an n-gram language model for its beam search."""
    if bool(text) == (arpa is not None):
        raise UserError("give either --text or --arpa")
    if (given := options.given(order=order, max_ngrams=max_ngrams)) and arpa is not None:
        raise UserError("--order and --max-ngrams are for --text, not --arpa")
    if (valid_src is None) != (valid_tgt is None):
        raise UserError("give --valid-src and --valid-tgt together")
    valid = read_pairs(valid_src, valid_tgt, encoding) if valid_src and valid_tgt else None

    from glat_fast import hardware, ops
    from glat_fast.model import folder
    from glat_fast.model.ranking import Ranking
    from glat_fast.training import ranking

    options.use_threads(threads)
    where, parts = hardware.resolve_device(device), folder.read(model, with_teacher=False)
    if not ranking.suits(parts.config):
        raise UserError(f"a language model is for a CTC model, and this one is {parts.config.arch}")
    assert parts.tokenizer is not None
    if arpa is None:
        made = ranking.estimated(parts, _lines(text or [], encoding), **given)
    else:
        made = Ranking(ops.NGramLM.from_arpa(arpa, parts.tokenizer.vocabulary))
    if valid is not None:
        made = ranking.tuned(parts, made, valid, where)
    folder.save_ranking(model, made)
    use = "by default" if made.beam > 1 else "with --beam"
    log.info("%s has a language model, which translate uses %s", model, use)


def _lines(paths: list[Path], encoding: str) -> Iterator[str]:
    for path in paths:
        with open_lines(path, encoding) as reader:
            yield from reader
