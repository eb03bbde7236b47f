"""What a search gives."""

from typing import NamedTuple

from torch import Tensor


class Found(NamedTuple):
    """Each source has as many candidates, in a row and best first."""

    tokens: Tensor  # padded
    lengths: Tensor
    paths: Tensor | None = None  # one for each source, for `Architecture.written_by`
    scores: Tensor | None = None  # log-probabilities; -inf where there is no candidate
    merits: Tensor | None = None  # what ranked the candidates, if their scores did not
    passes: Tensor | None = None  # of a left-to-right decoder, for each source

    def best(self, sources: int, count: int, merits: Tensor) -> "Found":
        """Each source's `count` candidates of most merit."""
        each = len(merits) // sources
        order = merits.view(sources, each).argsort(dim=1, descending=True, stable=True)[:, :count]
        rows = (order + order.new_tensor(range(0, len(merits), each))[:, None]).flatten()
        scores = None if self.scores is None else self.scores[rows]
        return Found(self.tokens[rows], self.lengths[rows], self.paths, scores, merits[rows])
