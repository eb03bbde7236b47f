"""checkpoint.safetensors: all that --resume needs, in one file that is replaced atomically."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from glat_fast.archs.config import GLATConfig
from glat_fast.archs.search import Fusion
from glat_fast.atomic import write_atomically
from glat_fast.errors import UserError
from glat_fast.hardware import is_out_of_memory
from glat_fast.store import ngrams
from glat_fast.store.folder import check_version
from glat_fast.store.stored_model import StoredModel
from glat_fast.store.tensors import is_finite
from glat_fast.text.tokenizer import Tokenizer
from glat_fast.training.run import Run

# Up to 3, the run is in two parts, `settings` and `inputs`, and 1 and 2 lack some of their fields.
FORMAT_VERSION = 4
CHECKPOINT = "checkpoint.safetensors"
WORK = "resume"  # the folder beside it, for the tokenised text and the best checkpoints
VALID = f"{WORK}/valid.json"
UNSTARTED = f"{WORK}/unstarted"  # until the first checkpoint: so far there is nothing to lose
WEIGHT = "weight/"  # begins the name of a weight; the optimiser's tensors have other such words
_LM = "lm/"
_MOMENTS = ("exp_avg/", "exp_avg_sq/")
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
    stale: int = 0  # validations since BLEU last rose
    greedy_won: bool = False  # over the beam with the run's language model
    first_loss: float = 0
    parts: list[int] = field(default_factory=list)  # the usable pairs of each --src
    changed_at: list[int] = field(default_factory=list)  # the steps at which a setting changed

    def kept(self) -> str:
        """Describes the model in the folder."""
        if self.best_bleu < 0:
            return f"the model of step {self.step}"
        steps = ", ".join(map(str, self.averaged))
        which = f"the average of steps {steps}" if steps else f"the model of step {self.best_step}"
        return f"{which}, with valid BLEU {self.best_bleu:.2f}"


@dataclass
class Checkpoint:
    run: Run
    config: GLATConfig
    tokenizer: Tokenizer
    position: Position
    tensors: dict[str, Tensor]
    fusion: Fusion | None = None  # that came with the first weights
    # The model's teacher or drafter, which does not train. Only the model folder stores it.
    partner: StoredModel | None = None

    def own_and_partner(self, both: StoredModel) -> tuple[StoredModel, StoredModel | None]:
        """Of a folder's models: the one that this run trains, and any other."""
        student = replace(both, teacher=None)
        if both.teacher is not None and self.config.causal:
            return both.teacher, student
        return student, both.teacher

    def weights(self) -> dict[str, Tensor]:
        return {k.removeprefix(WEIGHT): x for k, x in self.tensors.items() if k.startswith(WEIGHT)}

    def out_of_patience(self) -> bool:
        return self.position.stale >= (self.run.patience or math.inf)

    def save(self, folder: Path) -> None:
        parts = ("run", "config", "position")
        fields: dict[str, Any] = {"format_version": FORMAT_VERSION}
        fields |= {name: asdict(getattr(self, name)) for name in parts}
        protos = zip(_PROTOS, (self.tokenizer.proto, self.tokenizer.target_proto), strict=True)
        pieces = {k: torch.frombuffer(bytearray(p), dtype=torch.uint8) for k, p in protos if p}
        if self.fusion is not None:
            fields["ranking"] = self.fusion.settings()
            fields["words"] = self.fusion.words
            pieces |= {_LM + name: x for name, x in ngrams.stored(self.fusion.lm).items()}
        data = safetensors.torch.save(self.tensors | pieces, {"run": json.dumps(fields)})
        write_atomically(folder / CHECKPOINT, data)

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        path = folder / CHECKPOINT
        with _opened(folder) as fields:
            saved = safetensors.torch.load_file(path)
            state = cls(
                _run_of(fields),
                GLATConfig.from_json(fields["config"]),
                Tokenizer(*(saved.pop(k).numpy().tobytes() for k in _PROTOS if k in saved)),
                Position(**fields["position"]),
                saved,
            )
            if lm := {k.removeprefix(_LM): saved.pop(k) for k in [*saved] if k.startswith(_LM)}:
                state.fusion = Fusion(
                    ngrams.restored(lm), words=fields.get("words", ""), **fields["ranking"]
                )
            state._check()
        return state

    def _check(self) -> None:
        """A weight or a moment that is missing would silently start afresh."""
        weights = {name: x for name, x in self.weights().items() if x.is_floating_point()}
        StoredModel(replace(self.config, shortlist=0), weights, None).check("it")
        for name, tensor in self.tensors.items():
            if not is_finite(tensor):
                raise ValueError(f"{name} holds a NaN or an infinity")
        for name, weight in weights.items():
            for key in (kind + name for kind in _MOMENTS if f"step/{name}" in self.tensors):
                if key not in self.tensors or self.tensors[key].shape != weight.shape:
                    raise ValueError(f"it lacks {key}")


def recorded_run(folder: Path) -> Run:
    """Without reading any tensor."""
    with _opened(folder) as fields:
        return _run_of(fields)


def _run_of(fields: dict[str, Any]) -> Run:
    if "run" in fields:
        return Run(**fields["run"])
    old = fields["settings"] | fields.get("inputs", {})
    old["glance_ratio"] = f"{old.pop('glance_start')}:{old.pop('glance_end')}"
    return Run(**({"weight_decay": 0.0} if old.get("relative_rates") else {}) | old)


@contextmanager
def _opened(folder: Path) -> Iterator[dict[str, Any]]:
    path = folder / CHECKPOINT
    if not path.is_file():
        raise UserError(f"there is nothing to resume: {folder} has no {CHECKPOINT}")
    try:
        with safe_open(path, "pt") as file:
            fields = json.loads((file.metadata() or {}).get("run", "{}"))
        check_version(fields, FORMAT_VERSION)
        yield fields
    except (SafetensorError, ValueError, TypeError, KeyError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise UserError(f"cannot read {path}: {error}") from None
