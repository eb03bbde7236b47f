from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from glat_fast.errors import UserError
from glat_fast.model import archs
from glat_fast.model.form import LayerForm

if TYPE_CHECKING:
    from torch import Tensor

    from glat_fast.model.archs.base import Architecture

_Counts = TypeVar("_Counts", int, "Tensor")

ARCHS = tuple(archs.TABLE)
COPIES = ("uniform", "soft", "projected")
_SIZES = ("vocab_size", "width", "feed_forward", "heads", "encoder_layers", "decoder_layers")


@dataclass(frozen=True, kw_only=True)
class GLATConfig:
    """The network's shape. The defaults are the tiny preset's."""

    arch: str = "glat-ctc"
    vocab_size: int = 4000  # the tokenizer's pieces; the network adds one id of its own
    width: int = 128
    feed_forward: int = 512
    heads: int = 4
    encoder_layers: int = 3
    decoder_layers: int = 3
    max_positions: int = 256  # in the encoder and in the decoder
    dropout: float = 0.1
    upsampling: float = 2.0  # CTC's frames, or a DAG's vertices, for each source position
    shortlist: int = 0  # the pieces open to every sentence, besides its own candidates; 0 for all
    copy: str = "uniform"  # how the encoder's output is stretched into a one-pass decoder's input
    form: LayerForm = field(default_factory=LayerForm)
    prefix: tuple[int, ...] = ()  # ids that the encoder reads before every source
    # By default the network's own id, which is always CTC's blank, does these two jobs as well.
    start_id: int | None = None  # an autoregressive decoder's first input
    end_id: int | None = None  # ends a source, and an autoregressive target
    suppressed: tuple[int, ...] = ()  # ids that no search writes
    language: str | None = None  # of the source, if it is known: a code such as "en"

    def __post_init__(self) -> None:
        if self.arch not in ARCHS:
            raise UserError(f"arch must be one of {', '.join(ARCHS)}, not {self.arch!r}")
        if self.copy not in COPIES:
            raise UserError(f"copy must be one of {', '.join(COPIES)}, not {self.copy!r}")
        for name in (*_SIZES, "max_positions", "shortlist"):
            value, least = getattr(self, name), 0 if name == "shortlist" else 1
            if not (isinstance(value, int) and value >= least):
                raise UserError(f"{name} must be an integer of at least {least}, not {value!r}")
        self._settle_upsampling()
        if self.shortlist >= self.vocab_size:
            raise UserError(
                f"a shortlist of {self.shortlist} is not shorter than "
                f"the vocabulary of {self.vocab_size}"
            )
        if (self.width % self.heads and not self.form.head_width) or self.width % 2:
            raise UserError(f"width ({self.width}) must be even, and a multiple of heads")
        if not 4 <= self.max_positions <= 4096:
            raise UserError(f"max_positions must lie between 4 and 4096, not {self.max_positions}")
        if not 0 <= self.dropout < 1:
            raise UserError(f"dropout must be at least 0 and below 1, not {self.dropout}")
        for value in (*self.prefix, *self.suppressed, self.start_id or 0, self.end_id or 0):
            if not (isinstance(value, int) and 0 <= value < self.vocab_size):
                raise UserError(f"the id {value!r} is outside the vocabulary of {self.vocab_size}")
        if not isinstance(self.language, str | None):
            raise UserError(f"language must be a code such as en, not {self.language!r}")
        if len(self.prefix) > self.max_positions - 2:
            raise UserError("the prefix leaves no room for a sentence")

    def _settle_upsampling(self) -> None:
        """A preset's is for CTC. One that needs more gets its least, and room for that."""
        least, most = archs.TABLE[self.arch].upsampling
        if 1 <= self.upsampling <= GLATConfig.upsampling < least:
            object.__setattr__(self, "upsampling", float(least))
            if self.max_positions == GLATConfig.max_positions:
                room = round(self.max_positions * least / GLATConfig.upsampling)
                object.__setattr__(self, "max_positions", room)
        if not least <= self.upsampling <= most:
            raise UserError(
                f"upsampling must lie between {least} and {most}, not {self.upsampling}"
            )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "GLATConfig":
        """From what JSON makes of `asdict(config)`."""
        ids = {name: tuple(fields.get(name, ())) for name in ("prefix", "suppressed")}
        return cls(**dict[str, Any](fields | ids, form=LayerForm(**fields.get("form", {}))))

    @property
    def architecture(self) -> "Architecture":
        return archs.named(self.arch)

    @property
    def ctc(self) -> bool:
        """Whether the decoder writes frames, more than the source has tokens."""
        return self.architecture.upsamples

    @property
    def attention_width(self) -> int:
        return self.heads * self.form.head_width if self.form.head_width else self.width

    @property
    def max_target(self) -> int:
        return self.architecture.max_target(self)

    @property
    def max_source(self) -> int:
        """The most tokens in a source, which also gets the prefix and an end marker."""
        by_decoder = 100 * self.max_positions // self._percent
        return min(by_decoder, self.max_positions - len(self.prefix)) - 1

    @property
    def _percent(self) -> int:
        """Upsampling in hundredths: integers round alike in Python and on every device."""
        return round(100 * self.upsampling) if self.ctc else 100

    def positions(self, source_tokens: _Counts) -> _Counts:
        """What a source costs in a batch: with its marker, and after CTC's upsampling."""
        return ((source_tokens + 1) * self._percent + 99) // 100


PRESETS = {
    "tiny": GLATConfig(),
    "fast": GLATConfig(upsampling=1.5, shortlist=1000),
    "small": GLATConfig(
        vocab_size=10_000, width=256, feed_forward=1024, encoder_layers=5, decoder_layers=5
    ),
    "base": GLATConfig(
        vocab_size=32_000, width=512, feed_forward=2048, heads=8, encoder_layers=6, decoder_layers=6
    ),
}
