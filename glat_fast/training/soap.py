"""SOAP (Vyas et al., 2024, arXiv 2409.11321): Adam, along the principal axes of the gradients."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

BLOCK = 512  # a larger matrix is cut up, which bounds the cost for each weight
DECAY = 0.98  # of the covariances, which take in every second gradient
REFRESH_STEPS = 32
EPSILON = 1e-12  # along most axes a gradient is far smaller than usual

_State = dict[str, Tensor]


class SOAP(torch.optim.Optimizer):
    """A group whose `precondition` is false gets plain AdamW.

    As torch's fused optimisers do, it divides by `grad_scale`, and changes no weight if `found_inf`
    is set. Each side of each block has a covariance, and a basis that follows its eigenvectors.
    """

    grad_scale: Tensor | float = 1.0
    found_inf: Tensor | None = None

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
        dtype: torch.dtype = torch.float32,
        agree: Callable[[Tensor], Tensor] = lambda basis: basis,
    ) -> None:
        """`dtype` is that of the products. `agree` gives every rank the first one's tensor."""
        options = {"lr": lr, "betas": betas, "weight_decay": weight_decay, "precondition": True}
        super().__init__(params, options)
        self._dtype, self._agree = dtype, agree
        for group, weight in self._weights():
            state = self.state[weight]
            state |= {"step": weight.new_zeros(()), "exp_avg": torch.zeros_like(weight)}
            state |= {"exp_avg_sq": torch.zeros_like(weight)}
            if group["precondition"]:
                state["soap.steps"] = torch.tensor(0)
                for n, size in enumerate(size for block in _blocks(weight) for size in block.shape):
                    state[f"soap.covariance.{n}"] = weight.new_zeros(size, size)
                    state[f"soap.basis.{n}"] = torch.eye(size, device=weight.device, dtype=dtype)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group, weight in self._weights():
            grad, state = weight.grad / self.grad_scale, self.state[weight]
            if not group["precondition"]:
                self._adam(weight, grad, state, group, 1e-8)
                continue
            good = torch.tensor(True) if self.found_inf is None else self.found_inf == 0
            change, rotated = torch.zeros_like(weight), self._rotated(grad.where(good, 0), state)
            self._adam(change, rotated, state, group, EPSILON)
            if group["weight_decay"]:  # Adam has decayed only zeros
                weight *= 1 - good * (group["lr"] * group["weight_decay"])
            for to, block, (left, right) in zip(
                _blocks(weight), _blocks(change), _pairs(state, "basis"), strict=True
            ):
                to += left @ block.to(self._dtype) @ right.T

    def _weights(self) -> list[tuple[dict[str, Any], Any]]:
        return [(group, weight) for group in self.param_groups for weight in group["params"]]

    def _adam(self, weight: Tensor, grad: Tensor, state: _State, group: Any, eps: float) -> None:
        adamw(
            [weight], [grad], [state["exp_avg"]], [state["exp_avg_sq"]], [], [state["step"]],
            fused=True, found_inf=self.found_inf, amsgrad=False, maximize=False, eps=eps,
            beta1=group["betas"][0], beta2=group["betas"][1], lr=group["lr"],
            weight_decay=group["weight_decay"],
        )  # fmt: skip

    def _rotated(self, grad: Tensor, state: _State) -> Tensor:
        """Overwrites `grad`, once the axes have taken it in."""
        step, blocks = int(state["soap.steps"].add_(1)), [x.to(self._dtype) for x in _blocks(grad)]
        if step % 2:
            for block, sides in zip(blocks, _pairs(state, "covariance"), strict=True):
                for covariance, side in zip(sides, (block, block.T), strict=True):
                    covariance.lerp_((side @ side.T).float(), 1 - DECAY)
        if step % REFRESH_STEPS == 0 or REFRESH_STEPS % step == 0:  # more often at first
            self._refresh(state)
        for out, block, (left, right) in zip(
            _blocks(grad), blocks, _pairs(state, "basis"), strict=True
        ):
            out.copy_(left.T @ block @ right)
        return grad

    def _refresh(self, state: _State) -> None:
        """Adam's moments move to the new axes, the second as if the old ones were independent."""
        sides = zip(_pairs(state, "covariance"), _pairs(state, "basis"), strict=True)
        maps = [[*map(self._power_step, covariances, bases)] for covariances, bases in sides]
        for key, power in (("exp_avg", 1), ("exp_avg_sq", 2)):
            for block, (left, right) in zip(_blocks(state[key]), maps, strict=True):
                block.copy_(left**power @ block.to(self._dtype) @ (right**power).T)

    def _power_step(self, covariance: Tensor, basis: Tensor) -> Tensor:
        """Updates `basis`, and returns the map from its old axes to the new."""
        old, size = basis.float(), covariance.trace().clamp(min=1e-30)
        images = (covariance / size) @ old + 1e-8 * old
        order = (images * old).sum(0).argsort(descending=True, stable=True)
        new = self._agree(torch.linalg.qr(images[:, order]).Q.contiguous()).to(basis.dtype)
        change = new.T @ basis
        basis.copy_(new)
        return change


def _blocks(matrix: Tensor) -> Iterator[Tensor]:
    return (block for rows in matrix.split(BLOCK) for block in rows.split(BLOCK, 1))


def _pairs(state: _State, kind: str) -> Iterator[tuple[Tensor, Tensor]]:
    """For each block, its left side's and its right's."""
    sides = [value for key, value in state.items() if key.startswith(f"soap.{kind}.")]
    return zip(sides[::2], sides[1::2], strict=True)
