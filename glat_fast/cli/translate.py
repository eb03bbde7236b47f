from pathlib import Path
from typing import Annotated

from typer import Option

from glat_fast.cli import job, options
from glat_fast.documents import records
from glat_fast.documents.handling import Handling
from glat_fast.model.search import Search
from glat_fast.reading import open_lines


def translate(
    model: options.Model = None,
    source: Annotated[
        Path | None, Option("--input", metavar="FILE", help="[default: standard input]")
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Written as FILE.partial until whole. [default: standard output]"
        ),
    ] = None,
    resume: options.Resume = False,
    prefix: options.Prefix = None,
    one_pass: options.OnePass = False,
    tolerance: options.Tolerance = 0.0,
    draft: options.Draft = None,
    drafter: options.Drafter = None,
    lengths: options.Lengths = 1,
    reranker: options.Reranker = None,
    iterations: options.Iterations = None,
    beam: options.Beam = None,
    n_best: Annotated[
        int | None, Option(min=1, metavar="N", help="As --scores, with up to N translations.")
    ] = None,
    scores: Annotated[
        bool, Option("--scores", help="Write JSON Lines, with each line's log-probability.")
    ] = False,
    shortlist: options.Shortlist = True,
    split: options.Split = True,
    protect: options.Protect = True,
    keep: options.Keep = None,
    language: options.Language = None,
    column: options.Column = None,
    field: options.Field = None,
    device: options.Devices = None,
    precision: options.Precision = None,
    threads: options.Threads = None,
    batch_tokens: options.BatchTokens = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Translate text: one line out for each line in."""
    source, output = job.file_or_stream(source), job.file_or_stream(output)
    handling = Handling(
        split=split,
        protect=protect,
        keep=tuple(keep or ()),
        language=language,
        column=column,
        field=field,
    )
    with open_lines(source, encoding, records.parser(handling)) as reader:
        from glat_fast.translation.plan import Plan

        options.use_threads(threads)
        n_best = n_best or (1 if scores else None)
        plan = Plan(
            model=model,
            precision=precision,
            batch_tokens=batch_tokens,
            shortlist=shortlist,
            prefix=prefix,
            drafter=drafter,
            search=Search(lengths, reranker, iterations, beam, n_best, one_pass, tolerance, draft),
            handling=handling,
        )
        job.run(plan, device, reader, source, output, resume)
