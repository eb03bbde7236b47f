"""One training step. Nothing here reads a value back, so a GPU is never waited for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from glat_fast.archs.objective import Objective, Sums
from glat_fast.errors import UserError
from glat_fast.glat import GLAT
from glat_fast.training.freezing import Tuning, freeze
from glat_fast.training.ranks import Ranks
from glat_fast.training.run import Run
from glat_fast.training.soap import SOAP

BETAS = (0.9, 0.98)
LOSS_SCALE_GROWTH = 2 ** (1 / 1000)  # on each good fp16 step; a bad one halves the scale
USUAL_TOKENS = 1024  # in a batch
_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


class Batch(NamedTuple):
    source: Tensor
    target: Tensor
    seed: int | None = None  # of its dropout and glances


Loss = Callable[[GLAT, Tensor, Tensor, Objective], Sums]  # of a batch's sources and targets


def own_loss(model: GLAT, source: Tensor, target: Tensor, objective: Objective) -> Sums:
    """That of the model's architecture."""
    return model.sums(source, target, objective)


class _Loss(nn.Module):
    def __init__(self, model: GLAT, loss: Loss) -> None:
        super().__init__()
        self.model, self.forward = model, partial(loss, model)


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
        loss: Loss = own_loss,
        weight_decay: float = Run.weight_decay,
        clip_norm: float | None = None,
        optimizer: str = Run.optimizer,
    ) -> None:
        """`model` is in fp32 on the CPU, and is moved and converted in place."""
        self._ranks, device, self._half = ranks, ranks.device, dtype != torch.float32
        tuning, self._clip_norm = tuning or Tuning(), clip_norm or Run.clip_norm
        self.frozen = freeze(model, tuning, device, dtype)
        trained = {k: p for k, p in model.to(device).named_parameters() if p.requires_grad}
        self._weights = {name: weight.detach() for name, weight in trained.items()}
        self.model = model.to(dtype).train()
        self.steady = Objective()  # under which losses are compared
        self._sums = _Loss(model, loss)
        self._loss: nn.Module = self._sums
        if ranks.count > 1:  # with no `device_ids`, so that it leaves the ids on the CPU
            self._loss = DistributedDataParallel(self._loss)
        self._working, self._masters = list(trained.values()), list(self._weights.values())
        if self._half:
            for master in self._masters:
                master.grad = torch.empty_like(master)
        self._lr_scales = tuning.lr_scales  # pretrained weights each have their own rate
        if optimizer == "soap":
            self._lr_scales = self._lr_scales or dict.fromkeys(trained, 1.0)
        linear = {f"{k}.weight" for k, x in model.named_modules() if isinstance(x, nn.Linear)}
        groups = [
            {"params": [self._weights[name]], "lr_scale": scale, "precondition": name in linear}
            for name, scale in self._lr_scales.items()
        ] or [{"params": self._masters, "lr_scale": 1.0}]
        kind: Any = partial(torch.optim.AdamW, fused=True)
        if optimizer == "soap":
            products = torch.float32 if dtype == torch.float16 else dtype
            kind = partial(SOAP, dtype=products, agree=ranks.agreed)
        self._optimizer = kind(groups, betas=BETAS, weight_decay=weight_decay)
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
        for group in self._optimizer.param_groups:
            group["lr"] = lr * group["lr_scale"]
        vars(self._optimizer).update(grad_scale=clipped, found_inf=(~good).float())
        self._optimizer.step()
        if self._half:
            self._cast()
        if self._scaled:
            change = torch.where(good, LOSS_SCALE_GROWTH, 0.5)
            self._loss_scale = (self._loss_scale * change).clamp(min=1)
        means = good.float(), loss / scored, right / positions, revealed / positions
        return torch.where(good, torch.stack(means), 0)

    @torch.no_grad()
    def score(
        self, batches: Sequence[Batch], objective: Objective | None = None
    ) -> tuple[float, float | None]:
        """Without dropout: the loss for a token, and any share of positions revealed."""
        sums = []
        try:
            self.model.eval()
            for source, target, seed in batches:
                _seed(self._ranks.device, seed or 0)
                sums.append(
                    torch.stack(self._sums(source, target, objective or self.steady)).double()
                )
        finally:
            self.model.train()
        loss, scored, positions, _, revealed = torch.stack(sums).sum(0).tolist()
        return loss / max(scored, 1), revealed / positions if positions else None

    @contextmanager
    def holding(self, weights: dict[str, Tensor]) -> Iterator[None]:
        """Meanwhile the model has these weights, to be scored."""
        own = [working.data for working in self._working]
        try:
            for name, working in zip(self._weights, self._working, strict=True):
                working.data = weights[name].to(working)
            yield
        finally:
            for working, data in zip(self._working, own, strict=True):
                working.data = data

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
        for name, group in zip(self._lr_scales, self._optimizer.param_groups, strict=False):
            state[f"unit/{name}"] = torch.tensor(group["lr_scale"], dtype=torch.float64)
        for name, weight in self._weights.items():
            for key, value in self._optimizer.state.get(weight, {}).items():
                state[f"{key}/{name}"] = value.cpu()
        if self._scaled:
            state["loss_scale"] = self._loss_scale.cpu()
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, weight in self._weights.items():
            weight.copy_(state[f"weight/{name}"])
            if f"step/{name}" not in state:
                continue
            own = self._optimizer.state[weight]
            for key in [*own] or _ADAM_STATE:
                like, saved = own.get(key), state.get(f"{key}/{name}")
                if saved is None or (like is not None and saved.shape != like.shape):
                    raise UserError(f"cannot resume: the checkpoint lacks {key}/{name}")
                own[key] = saved.to(weight if like is None else like, copy=True)
        for name, group in zip(self._lr_scales, self._optimizer.param_groups, strict=False):
            group["lr_scale"] = float(state.get(f"unit/{name}", group["lr_scale"]))
        if self._scaled and "loss_scale" in state:
            self._loss_scale.copy_(state["loss_scale"])
        self._cast()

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
