"""The Glancing Transformer (Qian et al., ACL 2021, arXiv 2008.07905), and its rivals."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glat_fast.model.config import GLATConfig
from glat_fast.model.copying import Copier
from glat_fast.model.found import Found
from glat_fast.model.layers import Decoder, Encoder, sinusoids
from glat_fast.model.objective import Objective, Sums
from glat_fast.model.packing import Packing, Source, left_aligned, send
from glat_fast.model.reranker import Reranker
from glat_fast.model.search import Search
from glat_fast.model.vocabulary import Projection, Vocabulary, random_rows
from glat_fast.ops._common.backends import choose
from glat_fast.ops._network.gather import rows_at

if TYPE_CHECKING:
    from glat_fast.model.ranking import Ranking
    from glat_fast.tokenizer import Tokenizer


class GlancingLoss(NamedTuple):
    loss: Tensor  # for each target token that is scored
    accuracy: Tensor  # of the first pass; 0 without glancing
    revealed: Tensor  # the share of positions


class GLAT(nn.Module):
    """Translates in one decoder pass, unless its config's `arch` is "at" or "mask-predict".

    Batches are ids [B, T], in which any negative id is padding. Leave them on the CPU: the network
    packs them there and moves them itself, and then a training step never waits for the GPU.

    The interface is `forward`, `translate`, `load` and `save`. The other methods are the steps that
    the architectures are made of.
    """

    sinusoids: Tensor | None
    prefix: Tensor

    def __init__(self, config: GLATConfig) -> None:
        super().__init__()
        self.config, self.architecture = config, config.architecture
        self.tokenizer: Tokenizer | None = None  # a loaded model has its folder's
        self.ranking: Ranking | None = None  # likewise
        self.quantised = False
        # The id after the last piece: CTC's blank, Mask-Predict's mask, and by default the start
        # and the end. A source's end is its length token.
        self.marker = config.vocab_size
        self.start_id = self.marker if config.start_id is None else config.start_id
        self.end_id = self.marker if config.end_id is None else config.end_id
        self.scale = config.form.embedding_scale or config.width**0.5
        self.embedding = random_rows(config.vocab_size + 1, config.width)
        self.encoder, self.decoder = Encoder(config), Decoder(config)
        self.copier, self.vocabulary = Copier(config), Vocabulary(config)
        for name, module in self.architecture.extra_weights(config).items():
            self.add_module(name, module)
        relative = config.form.relative_reach > 0
        table = None if relative else sinusoids(config.max_positions, config.width)
        self.register_buffer("sinusoids", table, persistent=False)
        self.register_buffer("prefix", torch.tensor(config.prefix).long(), persistent=False)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "GLAT":
        """A model folder, or a T5 or Marian model's folder or hub name: on the CPU, in fp32.

        Of a folder that has a student and its teacher, this is the student.
        """
        from glat_fast.model import loading

        return loading.load(path, needs_tokenizer=False).eval()

    def save(
        self, path: str | os.PathLike[str], tokenizer: str | os.PathLike[str] | None = None
    ) -> None:
        """Write a model folder, in fp32.

        `tokenizer` is a SentencePiece file. A model that was loaded has one already, and a folder
        without one opens with `GLAT.load` alone.
        """
        from glat_fast.model import folder

        folder.save_model(self, Path(path), None if tokenizer is None else Path(tokenizer))

    def forward(
        self,
        source: Tensor,
        target: Tensor,
        ratio: float | Tensor = 0.5,
        label_smoothing: float = 0.0,
        distance: str = "hamming",
    ) -> GlancingLoss:
        """Decode, reveal `ratio` x errors of the target, and score a second pass.

        `distance` counts the errors: "hamming" by position, and "levenshtein" or "lcs" between the
        first pass's translation and the target. Without glancing there is only the second pass.
        """
        objective = Objective(label_smoothing=label_smoothing, ratio=ratio, distance=distance)
        loss, scored, positions, right, revealed = self.sums(source, target, objective)
        positions = positions.clamp(min=1)
        return GlancingLoss(loss / scored.clamp(min=1), right / positions, revealed / positions)

    @torch.no_grad()
    def translate(
        self,
        source: Tensor,
        *,
        lengths: int = 1,
        reranker: "GLAT | None" = None,
        iterations: int | None = None,
        beam: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The translations' ids [B, T], padded with -100, and their lengths [B].

        The options are those of `Translator.translate`.
        """
        search = self.settled(Search(lengths, reranker, iterations, beam))
        found = self.search(source, search.opened(lambda model: Reranker(model, self)))
        return found.tokens, found.lengths

    def settled(self, search: Search[Any], has_drafter: bool = False) -> Search[Any]:
        return search.settled(self.config, self.ranking.beam if self.ranking else 1, has_drafter)

    @property
    def recordable(self) -> bool:
        """Whether every layer is a native kernel, so that a `Recording` can hold them."""
        return self.quantised and choose(self.embedding.device) == "native"

    def sums(self, source: Tensor, target: Tensor, objective: Objective) -> Sums:
        self._check("source", source)
        self._check("target", target)
        if len(target) != len(source):
            raise ValueError(f"source has {len(source)} rows, but target has {len(target)}")
        return self.architecture.loss(self, source, target, objective)

    @torch.no_grad()
    def search(self, source: Tensor, search: Search[Reranker]) -> Found:
        self._check("source", source)
        return self.architecture.search(self, self.encode(source), search)

    @torch.no_grad()
    def search_fixed(
        self, source: Tensor, rows: int, search: Search[Reranker]
    ) -> tuple[Tensor, ...]:
        """One pass, with shapes that depend on no value, and `rows` positions in the decoder.

        Past its length a translation is undefined. So is one that does not end within `rows`,
        which cannot happen with CTC if `rows` is enough for sources without padding. The
        architecture's `concluded` takes the results.
        """
        return self.architecture.search_fixed(self, self.encode(source, fixed=True), rows, search)

    def encode(self, source: Tensor, fixed: bool = False) -> Source:
        ids, before = F.pad(source, (0, 1), value=self.end_id), len(self.config.prefix)
        if before:  # the buffer is for ids that are on the device already
            prefix = torch.tensor(self.config.prefix) if ids.is_cpu else self.prefix
            ids = torch.cat([prefix.expand(len(ids), -1), ids], 1)
        ids, sizes = left_aligned(ids, trim=not fixed)
        packing = Packing.fitted(sizes, ids.shape[1], ids.numel()) if fixed else self.packing(sizes)
        ids = send(ids, self.embedding.device)
        inputs = self.placed(self.embed(packing.pack(ids)), packing.positions)
        encoded = self.encoder(inputs, packing)
        memories = self.decoder.memories(encoded)
        return Source(ids, encoded, memories, packing, sizes - (before + 1), before)

    def embed(self, ids: Tensor) -> Tensor:
        return rows_at(self.embedding, ids, self.scale)

    def placed(self, x: Tensor, positions: Tensor) -> Tensor:
        """Packed inputs with their sinusoids, if the form has those."""
        return x if self.sinusoids is None else rows_at(self.sinusoids, positions, added=x)

    def decode(self, inputs: Tensor, rows: Packing, source: Source) -> Tensor:
        """From padded inputs to packed states. `rows` may hold several candidates for a source."""
        origins = None
        if self.config.form.source_reach:
            origins = rows.pack(self.copier.origins(source, rows)) + source.prefix
        x = self.placed(rows.pack(inputs), rows.positions)
        own, cross = rows.attending(rows, self.architecture.causal), rows.attending(source.packing)
        return self.decoder(x, rows.positions, own, cross, source.memories, origins=origins)

    def projection(self, searching: bool = False) -> Projection:
        return self.vocabulary.projection(self.embedding, searching)

    def best(self, hidden: Tensor, rows: Packing, source: Source) -> Tensor:
        """The best id for each packed row, within any shortlist."""
        return self.vocabulary(hidden, self.embedding, rows, rows.for_each(source.ids))

    def leaders(
        self, hidden: Tensor, rows: Packing, source: Source | None, k: int
    ) -> tuple[Tensor, Tensor]:
        """Each packed row's `k` best log-probabilities and ids. With no `source`, of all words."""
        ids = None if source is None else rows.for_each(source.ids)
        return self.vocabulary.leaders(hidden, self.embedding, rows, ids, k)

    def packing(self, lengths: Tensor) -> Packing:
        packing = Packing.of(lengths, self.embedding.device)
        if not 0 < packing.longest <= self.config.max_positions:
            raise ValueError(
                f"the batch needs {packing.longest} positions, "
                f"and the model takes from 1 to {self.config.max_positions}"
            )
        return packing

    def _check(self, name: str, ids: Tensor) -> None:
        if ids.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"{name} must be int32 or int64, not {ids.dtype}")
        if ids.ndim != 2 or len(ids) == 0:
            raise ValueError(f"{name} must be [B, T] with B > 0, not {list(ids.shape)}")
        if ids.is_cpu and (ids >= self.marker).any():  # on a GPU, this would cost a wait
            raise ValueError(f"{name} holds {ids.max()}, outside the vocabulary of {self.marker}")
