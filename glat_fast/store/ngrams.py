"""An n-gram language model as tensors in a file."""

import numpy as np
import torch

from glat_fast.ops.ngram_lm import NGramLM
from glat_fast.ops.ngram_lm.trie import Trie
from glat_fast.store.tensors import Weights

# In a compact file a log-probability is a signed byte: so many of this step, from this middle.
_STEP, _MIDDLE = 0.1, -11.0


def stored(lm: NGramLM) -> Weights:
    """Each array in the narrowest type that loses nothing. The last order has no children."""
    trie = lm.tables.trie()
    histories = 1 + max(trie.parents.max(), np.flatnonzero(trie.backoffs).max(initial=0))
    children = np.bincount(trie.parents[1:], minlength=histories)
    ids = {"by_id": trie.by_id, "words": trie.words, "children": children}
    arrays = {name: x.astype(np.int16 if x.max() < 2**15 else np.int32) for name, x in ids.items()}
    for name, x in (("log_probs", trie.log_probs), ("backoffs", trie.backoffs[:histories])):
        arrays[name] = _bytes(x) if np.array_equal(_floats(_bytes(x)), x) else x.copy()
    return {name: torch.from_numpy(x) for name, x in arrays.items()}


def restored(tensors: Weights) -> NGramLM:
    """Raises KeyError or ValueError if they are no language model."""
    arrays = {name: x.numpy() for name, x in tensors.items()}
    words, children = arrays["words"], arrays["children"]
    log_probs, backoffs = _floats(arrays["log_probs"]), _floats(arrays["backoffs"])
    if children.sum() != len(words) - 1 or np.isnan(log_probs).any() or np.isnan(backoffs).any():
        raise ValueError("its n-grams do not add up")
    parents = np.append(0, np.arange(len(children)).repeat(children))
    backoffs = np.pad(backoffs, (0, len(words) - len(backoffs)))
    return NGramLM(Trie(arrays["by_id"], parents, words, log_probs, backoffs))


def rounded(lm: NGramLM) -> NGramLM:
    """It is then stored in half the room."""
    trie = lm.tables.trie()
    log_probs, backoffs = _floats(_bytes(trie.log_probs)), _floats(_bytes(trie.backoffs))
    return NGramLM(trie._replace(log_probs=log_probs, backoffs=backoffs))


def _bytes(x: np.ndarray) -> np.ndarray:
    return ((x - _MIDDLE) / _STEP).round().clip(-128, 127).astype(np.int8)


def _floats(x: np.ndarray) -> np.ndarray:
    if x.dtype != np.int8:
        return x
    return ((x.astype(np.int32) + round(_MIDDLE / _STEP)) * _STEP).astype(np.float32)
