import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch

from glat_fast.ops.ngram_lm import NGramLM, arpa

_BOUNDARIES = "▁|"

Tables = tuple[torch.Tensor, torch.Tensor, int, int]


class Lexicon:
    """The words that `ctc_beam_search` knows, and any n-gram model over them.

    `pieces` holds the text of each id. In it, white space, ▁ and | end a word. So does any other
    character that is no letter and is in no word, and a piece such as <unk>.
    """

    def __init__(self, words: Iterable[str], pieces: Sequence[str]) -> None:
        words = words if isinstance(words, str) else [*words]
        for name, texts in (("words", words), ("pieces", pieces)):
            if isinstance(texts, str) or not {*map(type, texts)} <= {str}:
                raise TypeError(f"{name} must be a list of strings")
        self.words = sorted(dict.fromkeys(filter(None, words)))
        self.lm: NGramLM | None = None
        self._size = len(self.words)
        listed = "\0".join([*self.words, ""])
        if re.search(rf"[\s{_BOUNDARIES}]", listed) or listed.count("\0") > len(self.words):
            raise ValueError(f"a word cannot hold white space, or one of {_BOUNDARIES}")
        spelt = re.sub(r"(?<=\0)<[^\0]+>(?=\0)", " ", "\0".join(["", *pieces, ""]))[1:]
        ending = {x: " " for x in {*spelt} - {"\0"} if not (x.isalpha() or x in listed)}
        spelt = spelt.translate(str.maketrans(ending))
        data = np.frombuffer((listed + spelt).encode(), np.uint8)
        ends = np.flatnonzero(data == 0)
        self.text = torch.from_numpy(np.append(data[data != 0], np.uint8(0)))
        self.starts = torch.from_numpy(np.append(0, ends - np.arange(len(ends))).astype(np.int32))
        # That one token can end: one at its start, and one after each of its own.
        self.most_words = 1 + max(
            (x.count(" ", 1) for x in spelt.split("\0") if " " in x[1:]), default=0
        )

    def tables(self) -> Tables:
        return self.text, self.starts, self.most_words, self._size

    @classmethod
    def of(cls, tables: Tables) -> "Lexicon":
        """Only for the kernels: from another's tables, with neither its `words` nor its model."""
        lexicon = cls.__new__(cls)
        lexicon.text, lexicon.starts, lexicon.most_words, lexicon._size = tables
        lexicon.lm = None
        return lexicon

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], pieces: Sequence[str]) -> "Lexicon":
        """A word on each line. Any spelling after it, as flashlight has them, is not needed."""
        lines = Path(path).read_text("utf-8-sig").split("\n")
        return cls([line.split()[0] for line in lines if line.strip()], pieces)

    @classmethod
    def from_arpa(cls, path: str | os.PathLike[str], pieces: Sequence[str]) -> "Lexicon":
        """A model over words, which may be gzipped. Its unigrams are the known words."""
        words = (x for x in arpa.unigrams(Path(path)) if not re.search(rf"[\s\0{_BOUNDARIES}]", x))
        lexicon = cls(words, pieces)
        lexicon.lm = NGramLM.from_arpa(path, lexicon.words)
        return lexicon

    def __len__(self) -> int:
        return self._size
