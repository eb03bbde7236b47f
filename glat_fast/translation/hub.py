"""A teacher that our network cannot run: `transformers` does, behind the same engine as ours."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from glat_fast.documents.handling import Handling
from glat_fast.documents.segments import Segmenter
from glat_fast.errors import UserError
from glat_fast.hardware import PRECISIONS, resolve_precision
from glat_fast.model.archs.stepping import LENGTH_MARGIN
from glat_fast.model.pretrained.t5 import listed_prefix
from glat_fast.translation.engine import Engine
from glat_fast.translation.plan import pretrained_identity
from glat_fast.translation.protocols import Pending, Translated
from glat_fast.translation.ragged import Ragged

MAX_POSITIONS = 512
LENGTH_RATIO = 3  # above our own, since its pieces may suit one language better than the other
CPU_WINDOW_LINES, GPU_WINDOW_LINES = 256, 4096  # small, since a kill loses the window in hand
GPU_BATCH_TOKENS = 8192


@dataclass(frozen=True, kw_only=True)
class HubPlan:
    """As `Plan`. `name` is on the hub, or a folder."""

    name: str
    prefix: str | None
    precision: str | None
    batch_tokens: int | None
    beam: int
    handling: Handling

    def engine(self, device: torch.device) -> Engine:
        if not find_spec("transformers"):
            raise UserError(
                f"{self.name} cannot run in our network, and as a teacher it needs "
                "transformers: pip install 'glat-fast[hub]'"
            )
        if self.precision == "int8":
            raise UserError(f"{self.name} runs in transformers: in fp32, bf16 or fp16, not int8")
        dtype = PRECISIONS[resolve_precision(self.precision, device)]
        teacher = _Teacher(*_load(self.name, dtype), device, self.prefix, self.beam)
        default = None if device.type == "cpu" else GPU_BATCH_TOKENS
        segmenter = Segmenter(self.handling, None, teacher)
        return Engine(teacher, teacher, segmenter, self.batch_tokens or default)

    def window_lines(self, device: torch.device) -> int:
        return CPU_WINDOW_LINES if device.type == "cpu" else GPU_WINDOW_LINES

    def as_begun(self, identity: str) -> "HubPlan":
        return self

    def identity(self) -> str:
        return pretrained_identity(self.name, self.prefix, self.beam)


def _load(name: str, dtype: torch.dtype) -> tuple[Any, Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        load = transformers.AutoModelForSeq2SeqLM.from_pretrained
        model = load(name, dtype=dtype, trust_remote_code=False)
        return model, transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{name} is neither a glat-fast model folder nor a Hugging Face translation model: "
            f"{cause}"
        ) from None


class _Teacher:
    """The engine's runner, and its tokenizer."""

    asynchronous = False
    thread_tokens = 1024
    n_best: int | None = None
    kept = 1

    def __init__(
        self, model: Any, tokenizer: Any, device: torch.device, prefix: str | None, beam: int
    ) -> None:
        self._model, self._tokenizer = model.to(device).eval(), tokenizer
        self.device, self._beam = device, beam
        prefix = listed_prefix(model.config.to_dict()) if prefix is None else prefix
        # The tokenizer puts its own marks around any text: learn them from a word.
        (word,), whole = self.encode(["a"]), tokenizer("a").input_ids
        at = next(i for i in range(len(whole)) if whole[i : i + len(word)] == word)
        self._before = whole[:at] + self.encode([prefix.strip()])[0]
        self._after = whole[at + len(word) :]
        self._positions = min(MAX_POSITIONS, tokenizer.model_max_length)
        self.max_source = self._positions // 2 - len(self._before) - len(self._after)
        if self.max_source < 1:
            raise UserError("--prefix leaves no room for a sentence")

    def encode(self, lines: list[str]) -> list[list[int]]:
        return self._tokenizer(lines, add_special_tokens=False).input_ids if lines else []

    def decode(self, rows: list[list[int]]) -> list[str]:
        texts = self._tokenizer.batch_decode(rows, skip_special_tokens=True)
        return [" ".join(text.split()) for text in texts]

    def encode_flat(self, lines: list[str]) -> Ragged:
        return Ragged.of(self.encode(lines))

    def decode_padded(self, tokens: np.ndarray, lengths: np.ndarray) -> list[str]:
        return self.decode(tokens.tolist())

    def cost(self, tokens: int) -> int:
        return (len(self._before) + tokens + len(self._after)) * self._beam

    def start(self, source: np.ndarray, budget: int) -> Pending:
        rows = [self._before + ids[ids >= 0].tolist() + self._after for ids in source]
        batch = self._tokenizer.pad({"input_ids": rows}, return_tensors="pt").to(self.device)
        most = min(self._positions - 1, LENGTH_RATIO * source.shape[1] + LENGTH_MARGIN)
        ids = self._model.generate(
            **batch, num_beams=self._beam, do_sample=False, max_new_tokens=most
        )
        return lambda: Translated(ids.cpu().numpy(), np.full(len(ids), ids.shape[1]))

    def written_by(self, path: np.ndarray, tokens: int) -> int:
        raise ValueError("transformers gives no paths")

    def release(self) -> bool:
        return False
