import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from glat_fast.cli import job, options
from glat_fast.documents.handling import Handling
from glat_fast.model.search import Search
from glat_fast.parallel import Files, read_sides


def evaluate(
    src: Annotated[Path, Option(metavar="FILE", help="The text to translate.")],
    ref: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="A reference translation. May be given again. [default: after a tab in --src]",
        ),
    ] = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="Keep the translations.")] = None,
    model: options.Model = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    prefix: options.Prefix = None,
    one_pass: options.OnePass = False,
    tolerance: options.Tolerance = 0.0,
    draft: options.Draft = None,
    drafter: options.Drafter = None,
    lengths: options.Lengths = 1,
    reranker: options.Reranker = None,
    iterations: options.Iterations = None,
    beam: options.Beam = None,
    shortlist: options.Shortlist = True,
    split: options.Split = True,
    protect: options.Protect = True,
    keep: options.Keep = None,
    language: options.Language = None,
    device: options.Device = None,
    precision: options.Precision = None,
    threads: options.Threads = None,
    batch_tokens: options.BatchTokens = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Score a model: sacreBLEU, chrF and sentences a second."""
    handling = Handling(split=split, protect=protect, keep=tuple(keep or ()), language=language)
    sources, *references = (
        read_sides([src, *ref], encoding) if ref else Files(src, None, "--ref").read(encoding)
    )
    from glat_fast.translation import scoring
    from glat_fast.translation.plan import Plan
    from glat_fast.translation.translator import Asked, Translator

    options.use_threads(threads)
    search: Search[Any] = Search(
        lengths, reranker, iterations, beam, None, one_pass, tolerance, draft
    )
    translator = Plan(
        model=model,
        precision=precision,
        batch_tokens=batch_tokens,
        shortlist=shortlist,
        prefix=prefix,
        drafter=drafter,
        search=search,
    ).translator(device)
    translator.settled(search)  # refused before a reranker is loaded
    opened: Asked = search.opened(lambda name: Translator.load(name, device, precision))
    translate = partial(translator.run, search=opened, batch_tokens=batch_tokens, handling=handling)
    with _kept(output, [src, *(ref or ())], sources) as write:
        report, translations = scoring.evaluate(translate, sources, references)
        write(translations)
    per_pass = translator.tokens_per_pass and round(translator.tokens_per_pass, 3)
    if as_json:
        print(json.dumps(report | {"tokens_per_pass": per_pass}))
        return
    print(f"BLEU   {report['bleu']:.2f}  {report['bleu_signature']}")
    print(f"chrF   {report['chrf']:.2f}  {report['chrf_signature']}")
    print(f"speed  {report['sentences_per_second']} sentences/s, over {report['sentences']}")
    if per_pass and per_pass > 1:
        print(f"draft  {per_pass:.2f} tokens a pass")


@contextmanager
def _kept(
    path: Path | None, inputs: list[Path], sources: list[str]
) -> Iterator[Callable[[list[str]], None]]:
    """Opens --output as `translate` does, and before the work."""
    from glat_fast.translation.output import Record, open_output, refuse_overwriting

    if path is None:
        yield lambda lines: None
        return
    path = job.file_or_stream(path)
    for each in inputs:
        refuse_overwriting(each, path)
    with open_output(path, Record("", None), False, sources) as (file, lines):
        list(lines)  # the output counts the lines that it is to answer
        yield file.write
