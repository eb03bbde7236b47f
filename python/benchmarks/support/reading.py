"""What BLEU does not see in German output: words that do not exist, meaning that is lost, text
that is invented, and lines that are still English.

It needs hunspell with its de_DE dictionary (Debian's hunspell and hunspell-de-de), and a
multilingual sentence encoder from the hub. Neither is any part of a model that it scores.
"""

import os
import subprocess

import regex
import torch
import transformers
from sacrebleu.metrics import BLEU, CHRF

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# How much further a line is from its source than the reference is, in cosine.
LOST_BELOW, INVENTED_BELOW = 0.1, 0.3
BATCH_LINES = 64
# The encoder is multilingual, so it cannot see English. A sixth of such a line's words are these.
ENGLISH = regex.compile(
    r"(?i)\b(?:a|i|be|is|it|of|on|to|he|my|we|and|are|but|for|not|she|the|you|have|that|they|this"
    r"|very|were|with)\b"
)

_words = regex.compile(r"\p{L}+").findall


class Reader:
    def __init__(self, sources: list[str], references: list[str]) -> None:
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(ENCODER)
        self._encoder = transformers.AutoModel.from_pretrained(ENCODER)
        self._known: dict[str, torch.Tensor] = {}  # most lines recur from one system to the next
        self._references, self._sources = references, self._meanings(sources)
        self._usual = self._nearness(references)
        self._excused = [
            {word + ending for word in _words(" ".join(pair).lower()) for ending in ("", "s")}
            for pair in zip(sources, references, strict=True)
        ]

    def scores(self, output: list[str]) -> dict[str, float]:
        """All but BLEU and chrF are percentages of the lines."""
        misspelt = _misspelt({word for line in output for word in _words(line)})
        broken = sum(
            not excused.issuperset(word.lower() for word in misspelt.intersection(_words(line)))
            for line, excused in zip(output, self._excused, strict=True)
        )
        return {
            "bleu": BLEU().corpus_score(output, [self._references]).score,
            "chrf": CHRF().corpus_score(output, [self._references]).score,
            "broken": 100 * broken / len(output),
            "lost": 100 * len(self.below(output, LOST_BELOW)) / len(output),
            "invented": 100 * len(self.below(output, INVENTED_BELOW)) / len(output),
            "english": 100 * sum(map(_is_english, output)) / len(output),
        }

    def below(self, output: list[str], margin: float) -> set[int]:
        """The lines that are so much further from their sources than the references are."""
        return {*(self._nearness(output) < self._usual - margin).nonzero().flatten().tolist()}

    def _nearness(self, lines: list[str]) -> torch.Tensor:
        return torch.cosine_similarity(self._meanings(lines), self._sources)

    @torch.inference_mode()
    def _meanings(self, lines: list[str]) -> torch.Tensor:
        """The sum of each line's states."""
        distinct, found = sorted(set(lines) - self._known.keys(), key=len), self._known
        for first in range(0, len(distinct), BATCH_LINES):
            part = distinct[first : first + BATCH_LINES]
            inputs = self._tokenizer(part, padding=True, truncation=True, return_tensors="pt")
            states = self._encoder(**inputs).last_hidden_state
            sums = torch.einsum("btd,bt->bd", states, inputs.attention_mask.float())
            found |= zip(part, sums, strict=True)
        return torch.stack([found[line] for line in lines])


def hasty(lines: list[str]) -> list[str]:
    """As people type in a hurry."""
    return [line.lower().rstrip(". ") for line in lines]


def _is_english(line: str) -> bool:
    return len(ENGLISH.findall(line)) >= max(2, len(line.split()) / 6)


def _misspelt(words: set[str]) -> set[str]:
    command, env = ["hunspell", "-l", "-d", "de_DE"], os.environ | {"LC_ALL": "C.UTF-8"}
    return set(subprocess.check_output(command, input="\n".join(words), env=env, text=True).split())
