"""The loss on valid text: that of a training step, without dropout."""

import torch

from glat_fast.batching import batches, padded
from glat_fast.model.objective import Objective
from glat_fast.training.checkpoint import Checkpoint
from glat_fast.training.inputs import Valid
from glat_fast.training.learner import Batch, Learner
from glat_fast.training.tokenised import fault


class HeldOut:
    def __init__(self, run: Checkpoint, valid: Valid) -> None:
        rows = zip(
            run.tokenizer.encode(valid[0]), run.tokenizer.encode_targets(valid[1]), strict=True
        )
        pairs = [pair for pair in rows if not fault(*pair, run.config)]
        costs = [max(run.config.positions(len(source)), len(target)) for source, target in pairs]
        order = sorted(range(len(pairs)), key=costs.__getitem__)
        self._batches = [  # with fixed seeds, so that each validation draws alike
            Batch(padded([pairs[i][0] for i in batch]), padded([pairs[i][1] for i in batch]), seed)
            for seed, batch in enumerate(batches(order, costs, run.settings.batch_tokens))
        ]

    def usable(self) -> bool:
        return bool(self._batches)

    def measure(self, learner: Learner, objective: Objective) -> tuple[float | None, float | None]:
        """The loss for a token and the share revealed, over the pairs that training could use."""
        if not self.usable():
            return None, None
        sums = torch.stack([learner.score(batch, objective) for batch in self._batches]).sum(0)
        loss, scored, positions, _, revealed = sums.tolist()
        return loss / max(scored, 1), revealed / positions if positions else None
