import os
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from glat_fast import archs
from glat_fast.archs.search import Search
from glat_fast.errors import UserError
from glat_fast.hardware import cpu_threads
from glat_fast.inference.jobs.job import Job
from glat_fast.inference.model_spec import ModelSpec
from glat_fast.store import folder, loading
from glat_fast.store.pretrained.files import Unsupported
from glat_fast.text.keywords import FileKeywords, spelt_out
from glat_fast.text.options import TextOptions
from glat_fast.text.reading import file_or_stream, open_lines

ENGINES = ("glat-fast", "transformers")

_Path = str | os.PathLike[str]


@spelt_out
def distill(
    teacher: _Path,
    *,
    src: _Path,
    output: _Path,
    resume: bool = False,
    engine: str = ENGINES[0],
    beam: int | None = None,
    prefix: str | None = None,
    one_pass: bool = False,
    tolerance: float = 0.0,
    draft: int | None = None,
    drafter: _Path | None = None,
    device: str | None = None,
    precision: str | None = None,
    threads: int | None = None,
    batch_tokens: int | None = None,
    encoding: str = "utf-8",
    **text: Unpack[FileKeywords],
) -> Path:
    """Translate training text with a teacher, and return `output`: a student's `tgt`.

    From tab-separated pairs it writes such pairs, with the teacher's translations.
    The keywords are the flags of `glat-fast distill`. Raises ValueError for a mistake.
    """
    if engine not in ENGINES:
        raise UserError(f"--engine must be {' or '.join(ENGINES)}, not {engine!r}")
    search = Search(one_pass=one_pass, tolerance=tolerance, draft=draft)
    if engine == "transformers" and (drafter is not None or search != Search()):
        raise UserError("--engine transformers takes no drafts, and has no one pass")
    if drafter is None and search == Search():  # the architecture's own, or a student's: greedy
        own = loading.own_folder(teacher)
        search = archs.named(folder.read_config(own).config.arch if own else "at").teacher_search
    options = TextOptions.of(Path(src), **text)
    tsv = options.format == "tsv" and options.columns in ((), (1,))
    if (tsv or (options.format == "text" and not text.get("format"))) and not (
        options.suffix or options.delimiter
    ):
        options = replace(options, pairs=True)
    model = ModelSpec.of(teacher, drafter, precision=precision, prefix=prefix)
    search = search if beam is None else replace(search, beam=beam)
    job = Job(model, search, options, batch_tokens, in_transformers=engine == "transformers")
    with open_lines(file_or_stream(src), encoding) as reader, cpu_threads(threads):
        try:
            job.run(device, reader, file_or_stream(output), resume)
        except Unsupported as error:
            raise UserError(f"{error}: --engine transformers may run it") from None
    return Path(output)
