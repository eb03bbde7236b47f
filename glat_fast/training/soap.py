"""SOAP (Vyas et al., 2024, arXiv 2409.11321): Adam, along the principal axes of the gradients.

The fused Adam still does the update. It is handed a matrix of zeros in place of each weight, with
the turned gradient, and what it writes there is turned back and added to the weight.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

BLOCK = 512  # a larger matrix is cut up, which bounds the cost for each weight
DECAY = 0.98  # of the covariances, which take in every second gradient
REFRESH_STEPS = 32
EPSILON = 1e-12  # for Adam: along most axes a gradient is far smaller than usual


def _blocks(matrix: Tensor) -> Iterator[Tensor]:
    return (block for rows in matrix.split(BLOCK) for block in rows.split(BLOCK, 1))


class _Axes:
    """Of one side of a block: orthonormal columns that follow its covariance's eigenvectors."""

    def __init__(self, size: int, device: torch.device, dtype: torch.dtype) -> None:
        self.covariance = torch.zeros(size, size, device=device)
        self.basis = torch.eye(size, device=device, dtype=dtype)

    def observe(self, grad: Tensor) -> None:
        self.covariance.lerp_((grad @ grad.T).float(), 1 - DECAY)

    def refresh(self, agree: Callable[[Tensor], Tensor]) -> Tensor:
        """One step of the power method. Returns the map from the old axes to the new."""
        old, size = self.basis.float(), self.covariance.trace().clamp(min=1e-30)
        images = (self.covariance / size) @ old + 1e-8 * old
        order = (images * old).sum(0).argsort(descending=True, stable=True)
        new = agree(torch.linalg.qr(images[:, order]).Q.contiguous()).to(self.basis.dtype)
        change, self.basis = new.T @ self.basis, new
        return change


class Turned:
    """One weight matrix. Adam steps on `change`, between `prepare` and `apply`."""

    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        """`dtype` is that of the products."""
        self._weight, self._dtype, self.change = weight, dtype, torch.zeros_like(weight)
        self.change.grad = self._turned = torch.zeros_like(weight)
        self._steps = torch.tensor(0)
        self._axes = [
            [_Axes(size, weight.device, dtype) for size in block.shape] for block in _blocks(weight)
        ]

    def prepare(
        self, grad: Tensor, moments: dict[str, Tensor], agree: Callable[[Tensor], Tensor]
    ) -> None:
        """`grad` is finite and has no scale. `agree` gives every rank the first one's tensor."""
        step = int(self._steps.add_(1))
        blocks = [block.to(self._dtype) for block in _blocks(grad)]
        if step % 2:
            for block, (left, right) in zip(blocks, self._axes, strict=True):
                left.observe(block)
                right.observe(block.T)
        if step % REFRESH_STEPS == 0 or REFRESH_STEPS % step == 0:  # more often at first
            self._refresh(moments, agree)
        for out, block, (left, right) in zip(
            _blocks(self._turned), blocks, self._axes, strict=True
        ):
            out.copy_(left.basis.T @ block @ right.basis)

    def apply(self) -> None:
        parts = _blocks(self._weight), _blocks(self.change), self._axes
        for weight, change, (left, right) in zip(*parts, strict=True):
            weight += left.basis @ change.to(self._dtype) @ right.basis.T
        self.change.zero_()

    def _refresh(self, moments: dict[str, Tensor], agree: Callable[[Tensor], Tensor]) -> None:
        """Adam's moments move to the new axes, the second as if the old ones were independent."""
        maps = [[side.refresh(agree) for side in sides] for sides in self._axes]
        for key, power in (("exp_avg", 1), ("exp_avg_sq", 2)) if moments else ():
            for block, (left, right) in zip(_blocks(moments[key]), maps, strict=True):
                block.copy_(left**power @ block.to(self._dtype) @ (right**power).T)

    def state(self) -> dict[str, Tensor]:
        """The tensors themselves, so that a saved state can be copied into them."""
        sides = [side for sides in self._axes for side in sides]
        named = {f"{key}.{n}": x for n, side in enumerate(sides) for key, x in vars(side).items()}
        return named | {"steps": self._steps}
