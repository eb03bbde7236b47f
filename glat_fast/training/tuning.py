"""How a pretrained network is trained on: which weights stay, and how fast the others move."""

from dataclasses import dataclass, field

from torch import Tensor

from glat_fast.model.network import GLAT

# In units of the learning rate, for weights whose size says nothing of how far they should move.
_FIXED_UNITS = {"distance_bias": 7.5, "source_bias": 7.5, "vocabulary.bias": 2.5}
_LEAST_UNIT = 0.02
_COPIER_UNIT = 0.04  # of an embedded token's size: it starts small, and has far to go


@dataclass(frozen=True)
class Tuning:
    frozen: frozenset[str] = frozenset()
    frozen_layers: int = 0  # the encoder's first
    units: dict[str, float] = field(default_factory=dict)  # each weight's rate over the run's

    @classmethod
    def of(cls, model: GLAT, thaw: int | None, relative_rates: bool) -> "Tuning":
        """Unless `thaw` is None, the embedding is frozen, and the encoder below its top `thaw`."""
        weights, layers = dict(model.named_parameters()), 0
        frozen: frozenset[str] = frozenset()
        if thaw is not None:
            layers = max(0, model.config.encoder_layers - thaw)
            below = [f"encoder.{kind}.{n}." for kind in ("attend", "feed") for n in range(layers)]
            stems = "embedding", "vocabulary.weight", "encoder.norm.", "encoder.distance_bias"
            frozen = frozenset(name for name in weights if name.startswith((*stems, *below)))
        units = {}
        if relative_rates:
            token = model.scale * rms(model.embedding)
            units = {k: _unit(k, weight, token) for k, weight in weights.items() if k not in frozen}
        return cls(frozen, layers, units)


def rms(weight: Tensor) -> float:
    return weight.detach().square().mean().sqrt().item()


def _unit(name: str, weight: Tensor, token: float) -> float:
    """A weight moves in proportion to its size, since T5's differ a thousandfold."""
    for ending, unit in _FIXED_UNITS.items():
        if name.endswith(ending):
            return unit
    least = _COPIER_UNIT * token if name == "copier.project.weight" else _LEAST_UNIT
    return max(rms(weight), least)
