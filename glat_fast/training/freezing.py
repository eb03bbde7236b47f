"""Makes the frozen part of a network cheap: no gradients, and on a CPU int8 and a cache."""

import hashlib

import torch
from torch import Tensor, nn

from glat_fast.hardware import resolve_precision
from glat_fast.model import int8
from glat_fast.model.network import GLAT
from glat_fast.model.packing import Packing
from glat_fast.model.storage import Weights
from glat_fast.training.tuning import Tuning

CACHE_BYTES = 2 << 30


def freeze(model: GLAT, tuning: Tuning, device: torch.device, dtype: torch.dtype) -> Weights:
    """Changes `model`, which is still on the CPU in fp32, and returns its frozen weights."""
    frozen = {
        name: model.get_parameter(name).requires_grad_(False).data for name in sorted(tuning.frozen)
    }
    if tuning.frozen_layers and resolve_precision(None, device, translating=True) == "int8":
        int8.quantise_frozen(model, tuning.frozen_layers, dtype)
        if tuning.frozen_layers == model.config.encoder_layers and not model.config.dropout:
            model.add_module("encoder", _Cached(model.encoder))
    return frozen


class _Cached(nn.Module):
    """Encodes a sentence once, while there is room to keep it.

    In int8 its states do not depend on its batch, and they are rounded to fp16 whether kept or
    not. So the cache changes no result, and a resumed run needs none of it.
    """

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder, self._room = encoder, CACHE_BYTES
        self._states: dict[bytes, Tensor] = {}

    def forward(self, x: Tensor, source: Packing) -> Tensor:
        inputs = x.split(source.lengths.tolist())
        keys = [hashlib.sha1(rows.view(torch.uint8).numpy().data).digest() for rows in inputs]
        new = {k: rows for k, rows in zip(keys, inputs, strict=True) if k not in self._states}
        if new:
            lengths = [len(rows) for rows in new.values()]
            packing = Packing.of(torch.tensor(lengths), x.device)
            states = self.encoder(torch.cat(list(new.values())), packing).half()
            new = dict(zip(new, states.split(lengths), strict=True))
            if states.nbytes <= self._room:
                self._states |= new
                self._room -= states.nbytes
        return torch.cat([new[k] if k in new else self._states[k] for k in keys]).to(x.dtype)
