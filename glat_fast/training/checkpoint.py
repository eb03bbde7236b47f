"""checkpoint.safetensors: all that --resume needs, in one file that is replaced atomically."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from glat_fast.atomic import write_atomically
from glat_fast.errors import UserError
from glat_fast.model.config import GLATConfig
from glat_fast.model.folder import check_version
from glat_fast.tokenizer import Tokenizer
from glat_fast.training.settings import Settings

FORMAT_VERSION = 3  # 1 and 2 lack some fields, which take their defaults
CHECKPOINT = "checkpoint.safetensors"
WORK = "resume"  # the folder beside it, for the tokenised text and the best checkpoints
_PROTOS = ("tokenizer", "target_tokenizer")


@dataclass
class Position:
    """How far a run has come."""

    corpus: str = ""  # its fingerprint
    step: int = 0
    seconds: float = 0
    epoch: int = 0
    batch: int = 0
    skipped: int = 0
    valid: str = ""  # the fingerprint of the text that `best_bleu` was measured on
    best_bleu: float = -1  # of the model in the folder
    best_step: int = 0
    averaged: list[int] = field(default_factory=list)  # its steps, if it is an average
    best: list[tuple[float, int]] = field(default_factory=list)  # BLEU and step
    ranks: int = 1
    validated_step: int = 0
    validated_seconds: float = 0

    def kept(self) -> str:
        """Describes the model in the folder."""
        if self.best_bleu < 0:
            return f"the model of step {self.step}"
        steps = ", ".join(map(str, self.averaged))
        which = f"the average of steps {steps}" if steps else f"the model of step {self.best_step}"
        return f"{which}, with valid BLEU {self.best_bleu:.2f}"


@dataclass
class Checkpoint:
    settings: Settings
    config: GLATConfig
    tokenizer: Tokenizer
    position: Position
    tensors: dict[str, Tensor]

    def save(self, folder: Path) -> None:
        parts = {"settings": self.settings, "config": self.config, "position": self.position}
        fields = {"format_version": FORMAT_VERSION} | {k: asdict(v) for k, v in parts.items()}  # type: ignore[call-overload]
        protos = zip(_PROTOS, (self.tokenizer.proto, self.tokenizer.target_proto), strict=True)
        pieces = {k: torch.frombuffer(bytearray(p), dtype=torch.uint8) for k, p in protos if p}
        data = safetensors.torch.save(self.tensors | pieces, {"run": json.dumps(fields)})
        write_atomically(folder / CHECKPOINT, data)

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        path = folder / CHECKPOINT
        if not path.is_file():
            raise UserError(f"there is nothing to resume: {folder} has no {CHECKPOINT}")
        try:
            with safe_open(path, "pt") as file:
                fields = json.loads((file.metadata() or {}).get("run", "{}"))
            check_version(fields, FORMAT_VERSION)
            tensors = safetensors.torch.load_file(path)
            return cls(
                Settings(**fields["settings"]),
                GLATConfig.from_json(fields["config"]),
                Tokenizer(*(tensors.pop(k).numpy().tobytes() for k in _PROTOS if k in tensors)),
                Position(**fields["position"]),
                tensors,
            )
        except (SafetensorError, ValueError, TypeError, KeyError) as error:
            raise UserError(f"cannot read {path}: {error}") from None
