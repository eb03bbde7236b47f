"""One training step. Nothing here reads a value back, so a GPU is never waited for."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from glat_fast.errors import UserError
from glat_fast.model.network import GLAT
from glat_fast.model.objective import Objective, Sums
from glat_fast.training import soap
from glat_fast.training.freezing import freeze
from glat_fast.training.ranks import Ranks
from glat_fast.training.settings import MAX_GRADIENT_NORM, WEIGHT_DECAY
from glat_fast.training.tuning import Tuning

BETAS = (0.9, 0.98)
LOSS_SCALE_GROWTH = 2 ** (1 / 1000)  # on each good fp16 step; a bad one halves the scale
USUAL_TOKENS = 1024  # in a batch
_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


class Batch(NamedTuple):
    source: Tensor
    target: Tensor
    seed: int | None = None  # of its dropout and glances


class _Loss(nn.Module):
    def __init__(self, model: GLAT) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: Tensor, target: Tensor, objective: Objective) -> Sums:
        return self.model.sums(source, target, objective)


class Learner:
    """A model in the working precision, its fp32 weights, and their optimiser.

    In half precision the weights are cast once in a step, after the update, where autocast would
    cast them in each pass.
    """

    def __init__(
        self,
        model: GLAT,
        ranks: Ranks,
        dtype: torch.dtype,
        tuning: Tuning | None = None,
        *,
        weight_decay: float = WEIGHT_DECAY,
        clip_norm: float | None = None,
        optimizer: str = "adam",
    ) -> None:
        """`model` is in fp32 on the CPU, and is moved and converted in place."""
        self._ranks, device, self._half = ranks, ranks.device, dtype != torch.float32
        tuning, self._clip_norm = tuning or Tuning(), clip_norm or MAX_GRADIENT_NORM
        self.frozen = freeze(model, tuning, device, dtype)
        trained = {k: p for k, p in model.to(device).named_parameters() if p.requires_grad}
        self._weights = {name: weight.detach() for name, weight in trained.items()}
        self.model = model.to(dtype)
        self._loss: nn.Module = _Loss(model)
        if ranks.count > 1:  # with no `device_ids`, so that it leaves the ids on the CPU
            self._loss = DistributedDataParallel(self._loss)
        self._working, self._masters = list(trained.values()), list(self._weights.values())
        if self._half:
            for master in self._masters:
                master.grad = torch.empty_like(master)
        self._turned, self._units = {}, tuning.units  # pretrained weights each have their own rate
        if optimizer == "soap":
            linear = (f"{k}.weight" for k, x in model.named_modules() if isinstance(x, nn.Linear))
            products = torch.float32 if dtype == torch.float16 else dtype
            self._turned = {
                k: soap.Turned(self._weights[k], products) for k in linear if k in trained
            }
            self._units = self._units or dict.fromkeys(trained, 1.0)
        self._stepped = self._weights | {k: turned.change for k, turned in self._turned.items()}
        groups = [
            {"params": [self._stepped[k]], "unit": unit}
            | ({"eps": soap.EPSILON} if k in self._turned else {})
            for k, unit in self._units.items()
        ]
        self._adam = torch.optim.AdamW(
            groups or [{"params": self._masters, "unit": 1.0}],
            betas=BETAS,
            weight_decay=weight_decay,
            fused=True,
        )
        self._scaled = dtype == torch.float16
        self._loss_scale = torch.tensor(1024.0 if self._scaled else 1.0, device=device)

    def step(self, batches: Sequence[Batch], objective: Objective, lr: float) -> Tensor:
        """One update, on the loss for each token scored in all the batches of all the ranks.

        Returns [1, loss, accuracy, revealed], or zeros after skipping a non-finite step.
        """
        # The number of tokens is known only afterwards. A rough one keeps fp16 within its range.
        scale = self._loss_scale / (USUAL_TOKENS * len(batches))
        parts = []
        for number, batch in enumerate(batches, 1):
            parts.append(self._backward(batch, objective, scale, last=number == len(batches)))
            if self._half and number < len(batches):
                self._carry(first=number == 1, last=number == len(batches) - 1)
        loss, scored, positions, right, revealed = self._ranks.total(torch.stack(parts).sum(0))
        scored, positions = scored.clamp(min=1), positions.clamp(min=1)
        grads = _gradients(self._working)
        if self._half:
            torch._foreach_copy_(_gradients(self._masters), grads)
        else:
            for master, grad in zip(self._masters, grads, strict=True):
                master.grad = grad
        for weight in self._working:
            weight.grad = None
        norm = torch.nn.utils.get_total_norm(_gradients(self._masters), foreach=True)
        good = (norm + loss).isfinite()

        # The fused optimiser divides by `grad_scale`, which unscales and clips at once, and changes
        # nothing if `found_inf` is set. GradScaler drives it in the same way.
        surplus = scale * scored / self._ranks.count  # the ranks' gradients were averaged
        clipped = torch.maximum(surplus, norm / self._clip_norm)
        for group in self._adam.param_groups:
            group["lr"] = lr * group["unit"]
        vars(self._adam).update(grad_scale=clipped, found_inf=(~good).float())
        if self._turned:
            self._turn(clipped, good)
        self._adam.step()
        for turned in self._turned.values():
            turned.apply()
        if self._half:
            self._cast()
        if self._scaled:
            change = torch.where(good, LOSS_SCALE_GROWTH, 0.5)
            self._loss_scale = (self._loss_scale * change).clamp(min=1)
        means = good.float(), loss / scored, right / positions, revealed / positions
        return torch.where(good, torch.stack(means), 0)

    def _turn(self, scale: Tensor, good: Tensor) -> None:
        """SOAP keeps statistics of the gradients, so they lose their scale here and not in Adam."""
        vars(self._adam).update(grad_scale=None)
        torch._foreach_div_(_gradients(self._masters), scale)
        for name, group in zip(self._units, self._adam.param_groups, strict=True):
            if (turned := self._turned.get(name)) is not None:
                weight = self._weights[name]
                grad = torch.where(good, cast(Tensor, weight.grad), 0)
                turned.prepare(grad, self._adam.state.get(turned.change, {}), self._ranks.agreed)
                if group["weight_decay"]:  # Adam decays only its zeros
                    weight *= 1 - good * (group["lr"] * group["weight_decay"])

    @torch.no_grad()
    def score(self, batch: Batch, objective: Objective) -> Tensor:
        """The batch's `Sums`, without dropout."""
        if batch.seed is not None:
            _seed(self._ranks.device, batch.seed)
        try:
            return torch.stack(self.model.eval().sums(batch.source, batch.target, objective))
        finally:
            self.model.train()

    def _backward(self, batch: Batch, objective: Objective, scale: Tensor, last: bool) -> Tensor:
        """Adds to the gradients, which the ranks share after the `last` batch."""
        if batch.seed is not None:
            _seed(self._ranks.device, batch.seed)
        alone = isinstance(self._loss, DistributedDataParallel) and not last
        with cast(DistributedDataParallel, self._loss).no_sync() if alone else nullcontext():
            loss, *counts = self._loss(batch.source, batch.target, objective)
            loss.backward(scale)
        return torch.stack([loss.detach(), *counts])

    def _carry(self, first: bool, last: bool) -> None:
        """Sums gradients in fp32, and hands the sum back for the step's last batch to add to."""
        narrow, wide = _gradients(self._working), _gradients(self._masters)
        (torch._foreach_copy_ if first else torch._foreach_add_)(wide, narrow)
        if last:
            torch._foreach_copy_(narrow, wide)
        else:
            torch._foreach_zero_(narrow)

    def weights(self) -> dict[str, Tensor]:
        """Those that are not frozen."""
        return {name: weight.cpu() for name, weight in self._weights.items()}

    def state(self) -> dict[str, Tensor]:
        """Everything that the next step depends on, by name."""
        state = {
            f"weight/{name}": weight for name, weight in (self.frozen | self.weights()).items()
        }
        for name, group in zip(self._units, self._adam.param_groups, strict=False):
            state[f"unit/{name}"] = torch.tensor(group["unit"], dtype=torch.float64)
        for name, weight in self._stepped.items():
            for key, value in self._adam.state.get(weight, {}).items():
                state[f"{key}/{name}"] = value.cpu()
        state |= {name: value.cpu() for name, value in self._axes().items()}
        if self._scaled:
            state["loss_scale"] = self._loss_scale.cpu()
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, weight in self._weights.items():
            weight.copy_(state[f"weight/{name}"])
            if f"step/{name}" in state:
                moments = {key: state[f"{key}/{name}"] for key in _ADAM_STATE}
                self._adam.state[self._stepped[name]] = {
                    k: v.to(weight.device, copy=True) for k, v in moments.items()
                }
        if any(name.startswith("step/") for name in state):
            for name, value in self._axes().items():
                if name not in state or state[name].shape != value.shape:
                    raise UserError(f"cannot resume: the checkpoint lacks {name}")
                value.copy_(state[name])
        for name, group in zip(self._units, self._adam.param_groups, strict=False):
            group["unit"] = float(state.get(f"unit/{name}", group["unit"]))
        if self._scaled and "loss_scale" in state:
            self._loss_scale.copy_(state["loss_scale"])
        self._cast()

    def _axes(self) -> dict[str, Tensor]:
        turned = self._turned.items()
        return {f"soap.{key}/{name}": x for name, each in turned for key, x in each.state().items()}

    @torch.no_grad()
    def _cast(self) -> None:
        torch._foreach_copy_(self._working, self._masters)  # type: ignore[arg-type]


def _gradients(weights: Sequence[Tensor]) -> list[Tensor]:
    return [cast(Tensor, weight.grad) for weight in weights]


def _seed(device: torch.device, seed: int) -> None:
    """Only this device's generator: torch.manual_seed would visit every kind of device."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        with torch.accelerator.device_index(device.index):
            torch.get_device_module(device).manual_seed(seed)
