import os
import re
from collections.abc import Iterable, Iterator

import torch

from glat_fast.documents.handling import Handling
from glat_fast.errors import UserError
from glat_fast.hardware import PRECISIONS, resolve_device, resolve_precision
from glat_fast.model import int8, loading
from glat_fast.model.network import GLAT
from glat_fast.model.reranker import Reranker
from glat_fast.model.search import Search
from glat_fast.reading import MAX_LINE_BYTES
from glat_fast.tokenizer import Tokenizer
from glat_fast.translation.engine import Engine
from glat_fast.translation.runners import Runner, runner_for
from glat_fast.translation.schedule import local_engine, translations
from glat_fast.translation.windows import window_lines, windows


class Translator:
    """Text in, text out. Make one with `Translator.load`. Several threads may share it.

    The interface is `load` and `translate`.
    """

    def __init__(self, model: GLAT, tokenizer: Tokenizer, precision: str | None = None) -> None:
        self.model, model.tokenizer = model, tokenizer
        self._runner, self._tokenizer, self._precision = runner_for(model), tokenizer, precision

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
        device = resolve_device(device)
        resolve_precision(precision, device, translating=True)  # refused before any download
        model = loading.load(path, prefix)
        if not shortlist:
            model.vocabulary.common = None
        return cls.of(model, device, precision)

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
        beam: int = 1,
        split: bool = True,
        protect: bool = True,
        keep: Iterable[str | re.Pattern[str]] = (),
        language: str | None = None,
    ) -> list[str]:
        """One translation for each line, in order.

        `split` cuts a line into sentences, by the rules of `language` (by default the model's), and
        keeps the space between them. `protect` sees that URLs, tags, format fields, numbers and the
        like come out as they went in, and whatever a regular expression in `keep` matches.

        A model that predicts the length can decode its likeliest `lengths` in one batch. Then the
        model itself picks one, or `reranker` does: an autoregressive model, loaded or by its name.
        `iterations` are Mask-Predict's passes (10 by default), and `beam` is for an autoregressive
        model. `batch_tokens` bounds a batch's positions, counted after CTC's upsampling and for
        every candidate.
        """
        if isinstance(sentences, str | bytes):
            raise TypeError("sentences must be a list of strings, not one string")
        patterns = (keep,) if isinstance(keep, str | re.Pattern) else tuple(keep)
        handling = Handling(split=split, protect=protect, keep=patterns, language=language)
        return self.run(
            sentences, Search(lengths, reranker, iterations, beam), batch_tokens, handling
        )

    def run(
        self,
        sentences: Iterable[str],
        search: "Asked",
        batch_tokens: int | None,
        handling: Handling,
    ) -> list[str]:
        """`translate`, for the rest of the package."""
        advance = local_engine(self.engine(search, batch_tokens, handling))
        most = window_lines(self._runner.device.type)
        parts = translations([advance], windows(_checked(sentences), most))
        return [line for lines in parts for line in lines]

    def engine(self, search: "Asked", batch_tokens: int | None, handling: Handling) -> Engine:
        search.check(self.model.config)
        runner = self._runner
        if search != Search():
            runner = Runner(self.model, search.opened(self._reranker))
        return Engine(runner, self._tokenizer, batch_tokens, handling)

    def _reranker(self, name: "Translator | str | os.PathLike[str]") -> Reranker:
        if isinstance(name, Translator):
            return Reranker(name.model, self.model)
        return Reranker(
            Translator.load(name, self._runner.device, self._precision).model, self.model
        )


Asked = Search[Translator | str | os.PathLike[str]]  # a search whose reranker may not be open yet


def _checked(sentences: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(sentences, 1):
        if not isinstance(line, str):
            raise TypeError(f"sentence {number} is {type(line).__name__}, not str")
        if len(line.encode()) > MAX_LINE_BYTES:
            raise UserError(f"sentence {number} is longer than 1 MiB")
        yield line
