"""The form of a network's layers, as data. The defaults are those of a model trained here."""

from dataclasses import dataclass

from glat_fast.errors import UserError

NORMS = ("layer", "rms")
ACTIVATIONS = ("relu", "gelu", "gelu-tanh", "silu")


@dataclass(frozen=True, kw_only=True)
class LayerForm:
    norm: str = "layer"
    norm_after: bool = False  # of each residual sum, in place of before each block
    epsilon: float = 1e-5
    activation: str = "relu"
    gated: bool = False  # the activation is multiplied by a second projection

    block_bias: bool = True  # inside a feed-forward block, and on every block's output
    attention_bias: bool = False  # on queries, keys and values
    output_bias: bool = False  # on each id's logit

    head_width: int | None = None  # by default the width over the heads
    # Self-attention learns a bias for each distance up to this. With 0, sinusoids are added.
    relative_reach: int = 0
    # Cross-attention does likewise, by the distance from the token that a position was copied from.
    source_reach: int = 0
    turns: int = 2  # how many of a token's positions the "projected" copy tells apart

    embedding_scale: float | None = None  # by default the square root of the width
    attention_scale: float | None = None  # by default 1 over that of a head's width
    output_scale: float = 1.0
    tied: bool = True  # the embedding is the output matrix too
    own_blank: bool = False  # CTC's blank has an output row apart, so that the rest can be frozen
    fits_fp16: bool = True

    def __post_init__(self) -> None:
        for name, known in (("norm", NORMS), ("activation", ACTIVATIONS)):
            if (value := getattr(self, name)) not in known:
                raise UserError(f"{name} must be one of {', '.join(known)}, not {value!r}")
        for name in ("relative_reach", "source_reach"):
            if not (isinstance(value := getattr(self, name), int) and 0 <= value <= 4096):
                raise UserError(f"{name} must be an integer from 0 to 4096, not {value!r}")
        if self.turns not in (2, 3) or not isinstance(self.turns, int):
            raise UserError(f"turns must be 2 or 3, not {self.turns!r}")
        for name in ("epsilon", "head_width", "embedding_scale", "attention_scale", "output_scale"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise UserError(f"{name} must be positive, not {value!r}")
