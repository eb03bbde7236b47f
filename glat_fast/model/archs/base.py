"""What the network, the trainer and the engine ask of an architecture."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from glat_fast.model.config import GLATConfig
from glat_fast.model.found import Found
from glat_fast.model.objective import Objective, Sums
from glat_fast.model.packing import Source
from glat_fast.model.search import Search

if TYPE_CHECKING:
    from glat_fast.model.network import GLAT
    from glat_fast.model.reranker import Reranker

GLANCING_SETTINGS = ("glance_start", "glance_until", "distance", "glance_count", "share_dropout")


class Architecture(ABC):
    """It has no state. A loss takes padded ids, and a search the encoded source."""

    causal = False  # whether a position of the decoder sees only earlier ones
    glances = False
    one_pass = False  # if so it has `search_fixed`, which a CUDA graph can hold
    upsamples = False
    # Whether, for one sentence in int8, only native kernels read a value. A recording can then hold
    # its whole search, unless that has a reranker.
    recordable = False
    search_options: tuple[str, ...] = ()  # the fields of Search that it takes, and "scores"
    validation_search: Search[Any] = Search()
    teacher_search: Search[Any] = Search()

    settings: tuple[str, ...] = ()  # of training, beyond those that every architecture takes
    default_copy = "uniform"
    default_label_smoothing = 0.1
    default_glance_ratios = 0.5, 0.3  # at the start and at the end

    def extra_weights(self, config: GLATConfig) -> dict[str, nn.Module]:
        return {}

    def writes_marker(self, config: GLATConfig) -> bool:
        """Whether its searches can pick the id after the last piece."""
        return False

    def max_target(self, config: GLATConfig) -> int:
        return config.max_positions

    def can_write(self, config: GLATConfig, source: list[int], target: list[int]) -> bool:
        """For a pair within the limits of length."""
        return True

    @abstractmethod
    def loss(self, net: GLAT, source: Tensor, target: Tensor, objective: Objective) -> Sums: ...

    @abstractmethod
    def search(self, net: GLAT, source: Source, search: Search[Reranker]) -> Found:
        """`search.kept` candidates for each source, with scores if `search.n_best` is given."""

    def search_fixed(
        self, net: GLAT, source: Source, rows: int, search: Search[Reranker]
    ) -> tuple[Tensor, ...]:
        """The device's share of a search with one decoder row for each source, and no scores.

        Each result has a row for each source, and the second holds lengths.
        """
        raise ValueError(f"{net.config.arch} does not translate in one pass")

    def concluded(self, net: GLAT, results: tuple[Tensor, ...], search: Search[Reranker]) -> Found:
        """The host's share, after `search_fixed`."""
        return Found(*results)

    def decoder_rows(self, search: Search[Any]) -> int:
        """For each source, in this model or its reranker."""
        return search.lengths * search.width

    def written_by(self, config: GLATConfig, path: list[int], tokens: int) -> int:
        """How many tokens of a translation stand for the first `tokens` of its source."""
        raise ValueError(f"{config.arch} gives no paths")
