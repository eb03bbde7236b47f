"""Stretches the encoder's output into a one-pass decoder's input."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glat_fast.model.config import NetworkConfig
from glat_fast.model.packing import Packing, Source
from glat_fast.ops.nn.add_norm import add_norm
from glat_fast.ops.nn.gather import blend, rows_at

SOFT_COPY_TEMPERATURE = 0.3  # in source positions
SOFT_COPY_REACH = 4  # further from the nearest one, a weight is 0


class Copier(nn.Module):
    """The prefix is never copied, and the source's end only into frames.

    "projected" is for a pretrained decoder, which expects an embedding and not an encoder's state:
    it maps the normalised state, and adds a vector for the position's turn among those of its
    token: first, second, and so on. The last vector serves all later ones.
    """

    plain_norm: Tensor

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.kind, self.copies_end = config.copy, config.upsamples
        if self.kind == "projected":
            self.project = nn.Linear(config.width, config.width, bias=False)
            self.turns = nn.Parameter(torch.zeros(config.form.turns, config.width))
            terms = torch.arange(2.0)[:, None].repeat(1, config.width)
            self.register_buffer("plain_norm", terms, persistent=False)

    def forward(self, source: Source, target: Packing) -> Tensor:
        """Padded inputs. `target` may hold several candidates for each source."""
        first = target.for_each(source.packing.offsets[:-1, None]) + source.prefix
        if self.kind == "soft":
            return self._soft(source, target, first)
        origins = self.origins(source, target)
        if self.kind == "uniform":
            return rows_at(source.encoded, first + origins)
        zeros, ones = self.plain_norm
        _, normed = add_norm(source.encoded, None, zeros, ones, zeros, 0, False, 1e-6)
        turns = F.pad(origins.diff() == 0, (1, 0)).long()
        if len(self.turns) == 3:
            turns = turns * (1 + F.pad(turns[:, :-1], (1, 0)))
        return rows_at(self.project(normed), first + origins, added=rows_at(self.turns, turns))

    def origins(self, source: Source, target: Packing) -> Tensor:
        """[B, longest]: the source token that each position is nearest to."""
        return uniform_copy(self._copied(source, target), target.lengths, target.longest)

    def _copied(self, source: Source, target: Packing) -> Tensor:
        return target.for_each(source.device_lengths + self.copies_end)

    def _soft(self, source: Source, target: Packing, first: Tensor) -> Tensor:
        copied, encoded = self._copied(source, target), source.encoded
        if encoded.is_cpu and encoded.dtype == torch.float32 and not self.training:
            # A product's order of sums changes with the padding, and int8 would turn that into
            # other words. A band of rows is added in one order.
            band = torch.arange(-SOFT_COPY_REACH, SOFT_COPY_REACH + 1)
            places = self.origins(source, target)[..., None] + band
            weights = soft_copy(copied, target.lengths, target.longest, places)
            rows = first[..., None] + places.minimum(copied[:, None, None] - 1).clamp(min=0)
            return blend(encoded, rows, weights)
        places = torch.arange(source.packing.longest, device=copied.device)
        states = F.embedding(first + places.minimum(copied[:, None] - 1).clamp(min=0), encoded)
        return soft_copy(copied, target.lengths, target.longest, places).to(states.dtype) @ states


def uniform_copy(source_lengths: Tensor, target_lengths: Tensor, longest: int) -> Tensor:
    """[B, longest]: the source position under the middle of each target position."""
    middles = 2 * torch.arange(longest, device=source_lengths.device) + 1
    source, target = source_lengths[:, None], target_lengths[:, None].clamp(min=1)
    return torch.minimum(middles * source // (2 * target), source - 1).clamp(min=0)


def soft_copy(
    source_lengths: Tensor, target_lengths: Tensor, longest: int, places: Tensor
) -> Tensor:
    """Each target position's attention over source positions, by distance.

    `places` are those positions: [K], or [B, longest, K] like the result.
    """
    source = source_lengths.clamp(min=1)[:, None, None]
    stretch = source / target_lengths.clamp(min=1)[:, None, None]
    middles = (torch.arange(longest, device=source.device)[:, None] + 0.5) * stretch
    scores = (middles - (places + 0.5)).abs() / -SOFT_COPY_TEMPERATURE
    scores = scores.masked_fill((places < 0) | (places >= source), -torch.inf)
    # Far weights become 0 rather than denormal numbers, which are slow to multiply on a CPU.
    return F.threshold(scores.softmax(2), 1e-6, 0)
