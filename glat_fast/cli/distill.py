from pathlib import Path
from typing import Annotated, Unpack

from typer import Option

from glat_fast.cli import options
from glat_fast.text.keywords import FileKeywords


@options.with_text
def distill(
    teacher: Annotated[
        str,
        Option(metavar="NAME|DIR", help="A model folder, or a Hugging Face translation model."),
    ],
    src: Annotated[
        Path,
        Option(metavar="FILE", help="The training text's sources, or its tab-separated pairs."),
    ],
    output: Annotated[Path, Option(metavar="FILE", help="Written as FILE.partial until whole.")],
    resume: options.Resume = False,
    engine: Annotated[
        str,
        Option(metavar="glat-fast|transformers", help="transformers runs any other kind of model."),
    ] = "glat-fast",
    beam: Annotated[
        int | None,
        Option(min=1, max=256, metavar="N", help="[default: 4, for an at model with no drafter]"),
    ] = None,
    prefix: options.Prefix = None,
    one_pass: options.OnePass = False,
    tolerance: options.Tolerance = 0.0,
    draft: options.Draft = None,
    drafter: options.Drafter = None,
    device: options.Devices = None,
    precision: options.Precision = None,
    threads: options.Threads = None,
    batch_tokens: options.BatchTokens = None,
    encoding: options.Encoding = "utf-8",
    **text: Unpack[FileKeywords],
) -> None:
    """Translate training text with a teacher: the output is a student's --tgt."""
    flags = dict(locals())
    from glat_fast.training.distill import distill

    distill(**flags.pop("text"), **flags)
