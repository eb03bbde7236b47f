from pathlib import Path
from typing import Annotated

from typer import Option

from glat_fast.cli import job, options
from glat_fast.documents import records
from glat_fast.documents.handling import Handling
from glat_fast.model.search import Search
from glat_fast.reading import open_lines


def distill(
    teacher: Annotated[
        str,
        Option(metavar="NAME|DIR", help="A model folder, or a Hugging Face translation model."),
    ],
    src: Annotated[Path, Option(metavar="FILE", help="The sources of the training text.")],
    output: Annotated[Path, Option(metavar="FILE", help="Written as FILE.partial until whole.")],
    resume: options.Resume = False,
    beam: Annotated[
        int | None,
        Option(min=1, max=256, metavar="N", help="[default: 4, for an at model with no drafter]"),
    ] = None,
    prefix: options.Prefix = None,
    one_pass: options.OnePass = False,
    tolerance: options.Tolerance = 0.0,
    draft: options.Draft = None,
    drafter: options.Drafter = None,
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
    """Translate training text with a teacher: the output is a student's --tgt."""
    source, target = job.file_or_stream(src), job.file_or_stream(output)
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
        from glat_fast.translation.teacher import plan_for

        options.use_threads(threads)
        plan = Plan(
            model=teacher,
            precision=precision,
            batch_tokens=batch_tokens,
            prefix=prefix,
            drafter=drafter,
            search=Search(beam=beam, one_pass=one_pass, tolerance=tolerance, draft=draft),
            handling=handling,
        )
        job.run(plan_for(plan), device, reader, source, target, resume)
