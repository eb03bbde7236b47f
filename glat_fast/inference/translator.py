import os
import re
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch

from glat_fast.archs.search import Search
from glat_fast.errors import UserError
from glat_fast.glat import GLAT, Reranker
from glat_fast.hardware import PRECISIONS, resolve_device, resolve_precision
from glat_fast.inference.answers import Hypothesis
from glat_fast.inference.codec import FlatCodec
from glat_fast.inference.cuda import queue_of
from glat_fast.inference.drafter import Drafter
from glat_fast.inference.engine import Engine, local_engine, translations, window_lines, windows
from glat_fast.inference.graphs import GraphRunner
from glat_fast.inference.model_spec import ModelSpec
from glat_fast.inference.runners import GreedyRunner, Runner
from glat_fast.model import int8
from glat_fast.ops.backends import choose
from glat_fast.store import pairing
from glat_fast.store.stored_model import StoredModel
from glat_fast.text.options import TextOptions
from glat_fast.text.reading import MAX_LINE_BYTES
from glat_fast.text.segments import Segmenter
from glat_fast.text.tokenizer import Tokenizer

_REMEMBERED = 8  # searches and handlings


class Translator:
    """Text in, text out. Make one with `Translator.load`. Several threads may share it.

    The interface is `load`, `translate`, `hypotheses` and `tokens_per_pass`. It can be pickled.
    """

    def __init__(
        self,
        model: GLAT,
        tokenizer: Tokenizer,
        precision: str | None = None,
        teacher: GLAT | None = None,
    ) -> None:
        self.model, self.teacher, model.tokenizer = model, teacher, tokenizer
        self._precision, self._latest = precision, threading.local()
        self._spec: ModelSpec | None = None
        self._tags: tuple[str, ...] = ()  # of which each line must begin with one
        drafter = None if teacher is None else Drafter(model, teacher)
        self._runner_for = lru_cache(_REMEMBERED)(partial(_runner, drafter))
        self._codec_for = lru_cache(FlatCodec)
        self._segmenter_for = lru_cache(_REMEMBERED)(Segmenter)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._spec is not None:
            return built, (self._spec.portable(),)
        spec = ModelSpec(name=None, device=self.model.embedding.device, precision=self._precision)
        teacher = None if self.teacher is None else self.teacher.stored()
        return built, (spec.carrying(replace(self.model.stored(), teacher=teacher)),)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str] | None = None,
        device: str | torch.device | None = None,
        precision: str | None = None,
        *,
        shortlist: bool = True,
        prefix: str | None = None,
        drafter: str | os.PathLike[str] | None = None,
    ) -> "Translator":
        """Open a model folder, or a T5 or Marian model's folder or hub name.

        The default is the bundled English-German model, whose name is "default". `prefix` goes
        before each sentence, in place of the model's own: a T5 task, or a language's tag. `drafter`
        names a CTC model that drafts for an autoregressive one, which must have all its pieces.

        The default device is a GPU if there is one. `precision` is "fp32", "bf16", "fp16" or, on a
        CPU, "int8"; by default the fastest there. `shortlist=False` ignores a model's shortlist.
        """
        spec = ModelSpec.of(
            path, drafter, device=device, precision=precision, shortlist=shortlist, prefix=prefix
        )
        return built(spec.pinned(), cls)

    @classmethod
    def of(
        cls, parts: StoredModel, device: torch.device, precision: str | None, shortlist: bool = True
    ) -> "Translator":
        """Takes over the weights of a model that has its tokenizer."""
        assert parts.tokenizer is not None
        model, teacher = GLAT.of(parts), None if parts.teacher is None else GLAT.of(parts.teacher)
        if teacher and parts.teacher and pairing.share_encoder(parts, parts.teacher):
            teacher.encoder = model.encoder
        networks = [model] if teacher is None else [model, teacher]
        fits_fp16 = all(net.config.form.fits_fp16 for net in networks)
        precision = resolve_precision(precision, device, True, fits_fp16)
        for net in networks:
            if not shortlist:
                net.vocabulary.common = None
            if precision == "int8":
                int8.quantise(net.float())
            else:
                net.to(device, PRECISIONS[precision])
        return cls(model, parts.tokenizer, precision, teacher)

    @property
    def tokens_per_pass(self) -> float | None:
        """Of this thread's last call: its output tokens, ends included, over the passes of an
        autoregressive decoder, counted for each sentence. None if there were no such passes.
        """
        return getattr(self._latest, "tokens_per_pass", None)

    def translate(
        self,
        sentences: Iterable[str],
        lengths: int = 1,
        reranker: "Translator | str | os.PathLike[str] | None" = None,
        batch_tokens: int | None = None,
        *,
        iterations: int | None = None,
        beam: int | None = None,
        one_pass: bool = False,
        tolerance: float = 0.0,
        draft: int | None = None,
        split: bool = True,
        protect: bool = True,
        keep: Iterable[str | re.Pattern[str]] = (),
        language: str | None = None,
    ) -> list[str]:
        """One translation for each line, in order.

        `split` cuts a line into sentences, by the rules of `language` (by default the model's), and
        keeps the space between them. `protect` sees that URLs, tags, format fields, numbers and the
        like come out as they went in, and whatever a regular expression in `keep` matches.

        If the model has a teacher, the text is the teacher's. Its student drafts at most `draft`
        tokens for each of its passes, by default as many as pay. With a `tolerance`, a drafted
        token stands if it is within so many nats of the teacher's best. `one_pass`, or a
        `reranker`, translates with the student alone.

        `beam` is for an autoregressive or a CTC model: 1 is greedy, and the default is the model's
        own. A model that predicts the length can decode its likeliest `lengths` in one batch. Among
        those, or a CTC model's beam, the model itself picks, or `reranker` does: an autoregressive
        model, loaded or by its name. `iterations` are Mask-Predict's passes (10 by default).
        `batch_tokens` bounds a batch's positions, counted after CTC's upsampling and for every
        candidate that the decoder or the reranker reads.
        """
        search = Search(lengths, reranker, iterations, beam, None, one_pass, tolerance, draft)
        return self.run(
            sentences, search, batch_tokens, TextOptions.of(split, protect, keep, language)
        )

    def hypotheses(
        self,
        sentences: Iterable[str],
        n_best: int = 1,
        *,
        lengths: int = 1,
        reranker: "Translator | str | os.PathLike[str] | None" = None,
        batch_tokens: int | None = None,
        beam: int | None = None,
        one_pass: bool = False,
        tolerance: float = 0.0,
        draft: int | None = None,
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
        search = Search(lengths, reranker, None, beam, n_best, one_pass, tolerance, draft)
        return self.run(
            sentences, search, batch_tokens, TextOptions.of(split, protect, keep, language)
        )

    def run(
        self,
        sentences: Iterable[str],
        search: Search,
        batch_tokens: int | None,
        handling: TextOptions,
    ) -> list[Any]:
        """`translate` or `hypotheses`, for the rest of the package."""
        if isinstance(sentences, str | bytes):
            raise TypeError("sentences must be a list of strings, not one string")
        engine = self.engine(search, batch_tokens, handling)
        most = window_lines(self.model.embedding.device.type)
        parts = translations([local_engine(engine)], windows(_checked(sentences), most))
        translated = [line for lines in parts for line in lines]
        self._latest.tokens_per_pass = engine.tokens / engine.passes if engine.passes else None
        return translated

    def engine(self, search: Search, batch_tokens: int | None, handling: TextOptions) -> Engine:
        net, settled = self.settled(search)
        if search.reranker is None:
            runner = self._runner_for(net, settled, choose(net.embedding.device))
        else:
            runner = Runner(net, replace(settled, reranker=self._reranker(search.reranker)))
        codec = self._codec_for(net.tokenizer)
        segmenter = self._segmenter_for(handling, net.config.language, codec, self._tags)
        return Engine(runner, codec, segmenter, batch_tokens)

    def settled(self, search: Search) -> tuple[GLAT, Search]:
        """The network whose text it is, and the search, checked against that."""
        net = self.model if self.teacher is None or search.wants_student else self.teacher
        return net, net.settled(search, has_drafter=self.teacher is not None)

    def _reranker(self, name: "Translator | str | os.PathLike[str]") -> Reranker:
        if not isinstance(name, Translator):
            name = Translator.load(name, self.model.embedding.device, self._precision)
        return Reranker(name.teacher or name.model, self.model)


def built(spec: ModelSpec, kind: type[Translator] = Translator) -> Translator:
    device = resolve_device(spec.device)
    resolve_precision(spec.precision, device, translating=True)  # refused before any download
    translator = kind.of(spec.read(), device, spec.precision, spec.shortlist)
    translator._spec = spec
    if spec.needs_tags and (tokenizer := (translator.teacher or translator.model).tokenizer):
        translator._tags = tuple(tokenizer.tags)
    return translator


def _runner(drafter: Drafter | None, model: GLAT, search: Search, backend: str) -> Runner:
    device, queue = model.embedding.device, None
    graphs = device.type == "cuda" and os.environ.get("GLAT_FAST_GRAPHS") != "0"
    if graphs and backend == "triton":
        queue = queue_of(device)
    if model.architecture.causal and search.width == 1:
        return GreedyRunner(model, search, drafter, queue)
    if queue and model.architecture.one_pass and search.lengths == 1 and search.n_best is None:
        return GraphRunner(model, search, queue)
    return Runner(model, search)


def _checked(sentences: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(sentences, 1):
        if not isinstance(line, str):
            raise TypeError(f"sentence {number} is {type(line).__name__}, not str")
        if len(line if line.isascii() else line.encode()) > MAX_LINE_BYTES:
            raise UserError(f"sentence {number} is longer than 1 MiB")
        yield line
