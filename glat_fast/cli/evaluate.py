import json
from pathlib import Path
from typing import Annotated, Unpack

from typer import Option

from glat_fast.cli import options
from glat_fast.text.keywords import TextKeywords
from glat_fast.text.options import TextOptions
from glat_fast.text.parallel import Files, rows
from glat_fast.text.reading import file_or_stream


@options.with_text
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
    tokenize: Annotated[
        str | None,
        Option(metavar="NAME", help="sacreBLEU's tokenizer. [default: 13a, zh or char, by script]"),
    ] = None,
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
    device: options.Device = None,
    precision: options.Precision = None,
    threads: options.Threads = None,
    batch_tokens: options.BatchTokens = None,
    encoding: options.Encoding = "utf-8",
    **text: Unpack[TextKeywords],
) -> None:
    """Score a model: sacreBLEU, chrF and sentences a second."""
    handling = TextOptions.of(None, **text)
    sides = rows([src, *ref], encoding) if ref else Files(src, None, "--ref").pairs(encoding)
    sources, *references = map(list, zip(*sides, strict=True))
    from glat_fast.archs.search import Search
    from glat_fast.hardware import cpu_threads
    from glat_fast.inference.jobs.job import Job
    from glat_fast.inference.jobs.output import refuse_overwriting
    from glat_fast.inference.model_spec import ModelSpec

    spec = ModelSpec.of(model, drafter, precision=precision, shortlist=shortlist, prefix=prefix)
    search = Search(lengths, reranker, iterations, beam, None, one_pass, tolerance, draft)
    for path in [src, *(ref or ())] if output else ():
        refuse_overwriting(path, file_or_stream(output))
    with cpu_threads(threads):
        report = Job(spec, search, handling, batch_tokens).evaluate(
            device, sources, references, output, tokenize
        )
    if as_json:
        print(json.dumps(report))
        return
    print(f"BLEU   {report['bleu']:.2f}  {report['bleu_signature']}")
    print(f"chrF   {report['chrf']:.2f}  {report['chrf_signature']}")
    print(f"speed  {report['sentences_per_second']} sentences/s, over {report['sentences']}")
    if (per_pass := report["tokens_per_pass"] or 0) > 1:
        print(f"draft  {per_pass:.2f} tokens a pass")
