"""A step of `convert` on a T5's student, in the best stock PyTorch that we could write."""

import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast import GLAT
from glat_fast.archs.ctc import CTC_SHARE
from glat_fast.bench.eager import gathered_bigram_loss
from glat_fast.model.copying import uniform_copy
from glat_fast.training.freezing import Tuning


class StockStudent:
    """It freezes the same weights, and its softmax covers the same pieces."""

    def __init__(self, model: GLAT, tuning: Tuning, dtype: torch.dtype) -> None:
        self._config, self._dtype = model.config, dtype
        self._weights = {
            name: weight.detach().clone().requires_grad_(name not in tuning.frozen)
            for name, weight in model.named_parameters()
        }
        self._trained = [self._weights[name] for name in tuning.lr_scales]
        groups = [
            {"params": [self._weights[k]], "unit": unit} for k, unit in tuning.lr_scales.items()
        ]
        self._adam = torch.optim.Adam(groups, betas=(0.9, 0.98), fused=True)

    def step(self, source: Tensor, target: Tensor, pieces: Tensor, rate: float) -> Tensor:
        """Returns the loss."""
        with torch.autocast("cpu", self._dtype, enabled=self._dtype != torch.float32):
            hidden, frames = self._decode(source)
            own = source.flatten(), target.flatten(), torch.tensor([self._config.vocab_size])
            ids = torch.cat([pieces, *own]).clamp(min=0).unique()
            words = F.linear(hidden, self._weights["embedding"][ids[:-1]])
            logits = torch.cat([words, F.linear(hidden, self._weights["vocabulary.blank"])], 2)
        log_probs = (logits + self._weights["vocabulary.bias"][ids]).log_softmax(2)
        loss = _loss(log_probs, frames, torch.searchsorted(ids, target), (target >= 0).sum(1))
        self._adam.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._trained, 1.0, foreach=True)
        for group in self._adam.param_groups:
            group["lr"] = rate * group["unit"]
        self._adam.step()
        return loss.detach()

    def _decode(self, source: Tensor) -> tuple[Tensor, Tensor]:
        config, weights, before = self._config, self._weights, len(self._config.prefix)
        tokens = (source >= 0).sum(1)
        ids = torch.cat([torch.tensor(config.prefix).expand(len(source), -1), source], 1)
        ids = F.pad(ids, (0, 1)).scatter(1, before + tokens[:, None], config.end_id or 0)
        read = before + tokens + 1
        with torch.no_grad():
            encoded = self._stack("encoder", weights["embedding"][ids.clamp(min=0)], read)
        frames = config.positions(tokens)
        origins = before + uniform_copy(tokens + 1, frames, int(frames.max()))
        states = self._linear("copier.project", F.rms_norm(encoded, (config.width,), eps=1e-6))
        x = states.take_along_dim(origins[..., None], 1)
        x = x + F.embedding(F.pad(origins.diff() == 0, (1, 0)).long(), weights["copier.turns"])
        cross = [_bias(table, origins, read) for table in weights["decoder.source_bias"]]
        return self._stack("decoder", x, frames, encoded, cross) * config.form.output_scale, frames

    def _stack(
        self,
        side: str,
        stream: Tensor,
        lengths: Tensor,
        encoded: Tensor | None = None,
        cross: list[Tensor] | None = None,
    ) -> Tensor:
        positions = torch.arange(stream.shape[1])[None]
        own, last = _bias(self._weights[f"{side}.distance_bias"], positions, lengths), side
        for layer in range(getattr(self._config, f"{side}_layers")):
            x, last = self._norm(last, stream), f"{side}.attend.{layer}"
            stream = stream + self._attend(
                last, own, *self._linear(f"{last}.project", x).chunk(3, 2)
            )
            if encoded is not None and cross is not None:
                x, last = self._norm(last, stream), f"{side}.cross.{layer}"
                memory = self._linear(f"{side}.recall.{layer}", encoded).chunk(2, 2)
                queries = self._linear(f"{last}.project", x)
                stream = stream + self._attend(last, cross[layer], queries, *memory)
            x, last = self._norm(last, stream), f"{side}.feed.{layer}"
            stream = stream + self._linear(f"{last}.down", self._linear(f"{last}.up", x).relu())
        return self._norm(last, stream)

    def _attend(self, block: str, bias: Tensor, *parts: Tensor) -> Tensor:
        q, k, v = (part.unflatten(2, (self._config.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, bias.to(q.dtype), scale=1.0)
        return self._linear(f"{block}.out", mixed.transpose(1, 2).flatten(2))

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self._weights[f"{name}.weight"])

    def _norm(self, block: str, x: Tensor) -> Tensor:
        gain = self._weights[f"{block}.norm.gain"]
        return F.rms_norm(x.float(), gain.shape, gain, self._config.form.epsilon)


def _bias(table: Tensor, anchors: Tensor, keys: Tensor) -> Tensor:
    """[B, heads, queries, keys], with padding masked."""
    reach, places = table.shape[1] // 2, torch.arange(int(keys.max()))
    distances = (places - anchors[..., None]).clamp(-reach, reach) + reach
    padding = torch.where(places < keys[:, None], 0, -torch.inf)[:, None, None]
    return F.embedding(distances, table.T).permute(0, 3, 1, 2) + padding


def _loss(log_probs: Tensor, frames: Tensor, targets: Tensor, lengths: Tensor) -> Tensor:
    """The blank is the last id."""
    blank, live = log_probs.shape[2] - 1, torch.arange(log_probs.shape[1]) < frames[:, None]
    probs = log_probs[..., :-1].clamp(min=-25).exp()  # as ours, to spare it denormal numbers
    repeats = F.pad((probs[:, 1:] * probs[:, :-1]).sum(2), (1, 0)) * live
    picked = log_probs.take_along_dim(F.pad(targets, (1, 0), value=blank)[:, None], 2)
    in_pairs = gathered_bigram_loss(picked * live[..., None], repeats, targets, frames, lengths)
    in_order = F.ctc_loss(log_probs.transpose(0, 1), targets, frames, lengths, blank, "sum", True)
    return in_pairs + CTC_SHARE * in_order / lengths.sum()
