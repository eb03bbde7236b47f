"""An autoregressive model's scores of translations that another search wrote."""

import numpy as np
import torch

from glat_fast.archs.autoregressive.scoring import score
from glat_fast.glat import GLAT
from glat_fast.inference.codec import FlatCodec
from glat_fast.model.packing import padded


@torch.inference_mode()
def log_probs(net: GLAT, codec: FlatCodec, sources: list[str], texts: list[str]) -> np.ndarray:
    """Each is scored alone, so that it depends on no other, and as far as it fits the model."""
    found = []
    pairs = zip(codec.encode_flat(sources).rows(), codec.encode_targets(texts).rows(), strict=True)
    for read, written in pairs:
        read, written = read[: net.config.max_source], written[: net.config.max_target]
        found.append(score(net, padded([read]), padded([written])).item() * (len(written) + 1))
    return np.array(found)
