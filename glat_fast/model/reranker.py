"""An autoregressive model that scores another model's candidates."""

from typing import TYPE_CHECKING

from torch import Tensor

from glat_fast.batching import padded
from glat_fast.errors import UserError
from glat_fast.model.archs import autoregressive
from glat_fast.tokenizer import Tokenizer

if TYPE_CHECKING:
    from glat_fast.model.network import GLAT


class Reranker:
    """Where the two models have different pieces, it goes through text."""

    def __init__(self, model: "GLAT", judged: "GLAT") -> None:
        if not model.config.architecture.causal:
            raise UserError(f"the reranker must be autoregressive (at), not {model.config.arch}")
        self.model, self._tokenizers = model, None
        if judged.tokenizer is not None and model.tokenizer is not None:
            if judged.tokenizer.vocabulary != model.tokenizer.vocabulary:
                self._tokenizers = judged.tokenizer, model.tokenizer
        elif (size := model.config.vocab_size) != judged.config.vocab_size:
            raise UserError(
                f"the reranker has another vocabulary: {size} pieces, "
                f"where the model has {judged.config.vocab_size}"
            )

    def scores(self, sources: Tensor, candidates: Tensor) -> Tensor:
        """The mean log-probability of each candidate's tokens. Each source has as many, in a row.

        Text that is too long in the reranker's own pieces is scored as far as it fits.
        """
        if self._tokenizers is not None:
            (judged, own), config = self._tokenizers, self.model.config
            in_own = own.encode(_text(sources, judged))
            sources = padded([ids[: config.max_source] for ids in in_own])
            in_own = own.encode_targets(_text(candidates, judged))
            candidates = padded([ids[: config.max_target] for ids in in_own])
        return autoregressive.score(self.model, sources, candidates)


def _text(ids: Tensor, tokenizer: Tokenizer) -> list[str]:
    return tokenizer.decode([[piece for piece in row if piece >= 0] for row in ids.tolist()])
