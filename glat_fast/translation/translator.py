import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import Any

import torch

from glat_fast.documents.draft import Drafter
from glat_fast.documents.handling import Handling
from glat_fast.errors import UserError
from glat_fast.hardware import PRECISIONS, resolve_device, resolve_precision
from glat_fast.model import int8
from glat_fast.model.network import GLAT
from glat_fast.model.parts import Parts
from glat_fast.model.reranker import Reranker
from glat_fast.model.search import Search
from glat_fast.ops._common.backends import choose
from glat_fast.reading import MAX_LINE_BYTES
from glat_fast.tokenizer import Tokenizer
from glat_fast.translation.cuda import queue_of
from glat_fast.translation.engine import Engine
from glat_fast.translation.flat_codec import FlatCodec
from glat_fast.translation.graphs import GraphRunner
from glat_fast.translation.hypotheses import Hypothesis
from glat_fast.translation.origin import Origin
from glat_fast.translation.runners import Runner
from glat_fast.translation.schedule import local_engine, translations
from glat_fast.translation.windows import window_lines, windows

_REMEMBERED = 8  # searches and handlings


class Translator:
    """Text in, text out. Make one with `Translator.load`. Several threads may share it.

    The interface is `load`, `translate` and `hypotheses`. It can be pickled.
    """

    def __init__(self, model: GLAT, tokenizer: Tokenizer, precision: str | None = None) -> None:
        self.model, model.tokenizer = model, tokenizer
        self._codec, self._precision = FlatCodec(tokenizer), precision
        self._origin: Origin | None = None
        self._runner_for = lru_cache(_REMEMBERED, typed=True)(partial(_runner, model))
        drafter = partial(Drafter, language=model.config.language, speller=self._codec)
        self._drafter_for = lru_cache(_REMEMBERED)(drafter)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._origin is not None:
            return _built, (self._origin.portable(),)
        origin = Origin(name=None, device=self.model.embedding.device, precision=self._precision)
        return _built, (origin.carrying(Parts.of(self.model)),)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str] | None = None,
        device: str | torch.device | None = None,
        precision: str | None = None,
        *,
        shortlist: bool = True,
        prefix: str | None = None,
    ) -> "Translator":
        """Open a model folder, or a T5 or Marian model's folder or hub name.

        The default is the bundled English-German model. `prefix` goes before each sentence, in
        place of the model's own: a T5 task, or a language's tag.

        The default device is a GPU if there is one. `precision` is "fp32", "bf16", "fp16" or, on a
        CPU, "int8"; by default the fastest there. `shortlist=False` ignores a model's shortlist.
        """
        name = None if path is None else os.fspath(path)
        origin = Origin(
            name=name, device=device, precision=precision, shortlist=shortlist, prefix=prefix
        )
        return _built(origin.pinned(), cls)

    @classmethod
    def of(cls, model: GLAT, device: torch.device, precision: str | None) -> "Translator":
        """Takes over a model that is on the CPU in fp32, and has its tokenizer."""
        assert model.tokenizer is not None
        precision = resolve_precision(precision, device, True, model.config.form.fits_fp16)
        if precision == "int8":
            int8.quantise(model.float())
        else:
            model.to(device, PRECISIONS[precision])
        return cls(model.eval(), model.tokenizer, precision)

    def translate(
        self,
        sentences: Iterable[str],
        lengths: int = 1,
        reranker: "Translator | str | os.PathLike[str] | None" = None,
        batch_tokens: int | None = None,
        *,
        iterations: int | None = None,
        beam: int | None = None,
        split: bool = True,
        protect: bool = True,
        keep: Iterable[str | re.Pattern[str]] = (),
        language: str | None = None,
    ) -> list[str]:
        """One translation for each line, in order.

        `split` cuts a line into sentences, by the rules of `language` (by default the model's), and
        keeps the space between them. `protect` sees that URLs, tags, format fields, numbers and the
        like come out as they went in, and whatever a regular expression in `keep` matches.

        `beam` is for an autoregressive or a CTC model: 1 is greedy, and the default is the model's
        own. A model that predicts the length can decode its likeliest `lengths` in one batch. Among
        those, or a CTC model's beam, the model itself picks, or `reranker` does: an autoregressive
        model, loaded or by its name. `iterations` are Mask-Predict's passes (10 by default).
        `batch_tokens` bounds a batch's positions, counted after CTC's upsampling and for every
        candidate that the decoder or the reranker reads.
        """
        search = Search(lengths, reranker, iterations, beam)
        return self.run(sentences, search, batch_tokens, _handling(split, protect, keep, language))

    def hypotheses(
        self,
        sentences: Iterable[str],
        n_best: int = 1,
        *,
        lengths: int = 1,
        reranker: "Translator | str | os.PathLike[str] | None" = None,
        batch_tokens: int | None = None,
        beam: int | None = None,
        split: bool = True,
        protect: bool = True,
        keep: Iterable[str | re.Pattern[str]] = (),
        language: str | None = None,
    ) -> list[list[Hypothesis]]:
        """For each line, up to `n_best` different translations with their log-probabilities.

        They are in the order of the search, whose options are those of `translate`.
        """
        if n_best is None:
            raise TypeError("n_best must be an integer, not None")
        search = Search(lengths, reranker, None, beam, n_best)
        return self.run(sentences, search, batch_tokens, _handling(split, protect, keep, language))

    def run(
        self,
        sentences: Iterable[str],
        search: "Asked",
        batch_tokens: int | None,
        handling: Handling,
    ) -> list[Any]:
        """`translate` or `hypotheses`, for the rest of the package."""
        if isinstance(sentences, str | bytes):
            raise TypeError("sentences must be a list of strings, not one string")
        advance = local_engine(self.engine(search, batch_tokens, handling))
        most = window_lines(self.model.embedding.device.type)
        parts = translations([advance], windows(_checked(sentences), most))
        return [line for lines in parts for line in lines]

    def engine(self, search: "Asked", batch_tokens: int | None, handling: Handling) -> Engine:
        if search.reranker is None:
            runner = self._runner_for(**vars(search))
        else:
            runner = Runner(self.model, self.model.settled(search).opened(self._reranker))
        return Engine(runner, self._codec, self._drafter_for(handling), batch_tokens)

    def _reranker(self, name: "Translator | str | os.PathLike[str]") -> Reranker:
        if not isinstance(name, Translator):
            name = Translator.load(name, self.model.embedding.device, self._precision)
        return Reranker(name.model, self.model)


Asked = Search[Translator | str | os.PathLike[str]]  # a search whose reranker may not be open yet


def _built(origin: Origin, kind: type[Translator] = Translator) -> Translator:
    device = resolve_device(origin.device)
    resolve_precision(origin.precision, device, translating=True)  # refused before any download
    translator = kind.of(origin.network(), device, origin.precision)
    translator._origin = origin
    return translator


def _runner(model: GLAT, **options: Any) -> Runner:
    search, device = model.settled(Search(**options)), model.embedding.device
    one_pass = model.architecture.one_pass and search.lengths == 1 and search.n_best is None
    graphs = device.type == "cuda" and os.environ.get("GLAT_FAST_GRAPHS") != "0"
    if one_pass and graphs and choose(device) == "triton":
        return GraphRunner(model, search, queue_of(device))
    return Runner(model, search)


def _handling(
    split: bool, protect: bool, keep: Iterable[str | re.Pattern[str]], language: str | None
) -> Handling:
    patterns = (keep,) if isinstance(keep, str | re.Pattern) else tuple(keep)
    return Handling(split=split, protect=protect, keep=patterns, language=language)


def _checked(sentences: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(sentences, 1):
        if not isinstance(line, str):
            raise TypeError(f"sentence {number} is {type(line).__name__}, not str")
        if len(line if line.isascii() else line.encode()) > MAX_LINE_BYTES:
            raise UserError(f"sentence {number} is longer than 1 MiB")
        yield line
