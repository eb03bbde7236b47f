"""Fused kernels for the Glancing Transformer, under a thin PyTorch model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from glat_fast import ops
    from glat_fast.model.config import GLATConfig
    from glat_fast.model.network import GLAT
    from glat_fast.ops._common.backends import backend
    from glat_fast.translation.translator import Translator

__version__ = "0.2.0"
__all__ = ["GLAT", "GLATConfig", "Translator", "backend", "ops"]

# Loaded on first use: the ops need no tokenizer, and --help needs no torch.
_HOMES = {
    "GLAT": "model.network",
    "GLATConfig": "model.config",
    "Translator": "translation.translator",
    "backend": "ops._common.backends",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("glat_fast.ops")
    if name in _HOMES:
        return getattr(import_module(f"glat_fast.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'glat_fast' has no attribute {name!r}")
