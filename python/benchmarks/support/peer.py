"""google-t5/t5-small in CTranslate2, from text to text."""

import os
from pathlib import Path
from typing import NamedTuple

import ctranslate2
import sentencepiece
from huggingface_hub import hf_hub_download

NAME = "google-t5/t5-small"
PROMPT = "translate English to German:"
END = "</s>"


class Model(NamedTuple):
    folder: Path
    tokenizer: str
    prompt: str


class Tuning(NamedTuple):
    workers: int  # the cores are shared out among them
    batch_tokens: int
    library: str  # a key of LIBRARIES
    precision: str
    beam: int = 1


# CTranslate2 reads these once in a process. It chooses MKL by itself only on Intel's CPUs.
LIBRARIES = {
    "oneDNN": {"CT2_USE_MKL": "0"},
    "MKL": {"CT2_USE_MKL": "1", "CT2_USE_EXPERIMENTAL_PACKED_GEMM": "0"},
    "packed MKL": {"CT2_USE_MKL": "1", "CT2_USE_EXPERIMENTAL_PACKED_GEMM": "1"},
}


def tokenizer_path() -> str:
    return hf_hub_download(NAME, "spiece.model")


def convert(folder: Path) -> None:
    if not folder.exists():
        ctranslate2.converters.TransformersConverter(NAME).convert(str(folder), quantization="int8")


class Peer:
    """One to a process. `tune` comes before any translation."""

    def __init__(self, model: Model, cores: int, library: str, device: str = "cpu") -> None:
        os.environ.update(LIBRARIES[library])
        self._pieces = sentencepiece.SentencePieceProcessor(model_file=model.tokenizer)
        self._prompt = self._pieces.encode(model.prompt, out_type=str)
        self._folder, self._cores, self._device = model.folder, cores, device

    def tune(self, tuning: Tuning) -> None:
        self._batch_tokens, self._beam = tuning.batch_tokens // tuning.beam, tuning.beam
        self._engine = ctranslate2.Translator(
            str(self._folder),
            self._device,
            compute_type=tuning.precision,
            inter_threads=tuning.workers,
            intra_threads=self._cores // tuning.workers,
        )

    def tokens(self, lines: list[str]) -> list[list[str]]:
        sources = [[*self._prompt, *p, END] for p in self._encode(lines)]
        most = min(256, 2 * max(map(len, sources)) + 10)  # no later than ours stops
        results = self._engine.translate_batch(
            sources,
            beam_size=self._beam,
            max_batch_size=self._batch_tokens,
            batch_type="tokens",
            max_decoding_length=most,
        )
        return [result.hypotheses[0] for result in results]

    def translate(self, lines: list[str]) -> list[str]:
        return [self._pieces.decode(tokens) for tokens in self.tokens(lines)]

    def _encode(self, lines: list[str]) -> list[list[str]]:
        """For a list SentencePiece starts threads, which would slow a single line."""
        if len(lines) == 1:
            return [self._pieces.encode(lines[0], out_type=str)]
        return self._pieces.encode(lines, out_type=str, num_threads=self._cores)
