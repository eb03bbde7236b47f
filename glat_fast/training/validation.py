"""The measure of a model: its BLEU, chrF and loss on valid text."""

import hashlib
import itertools
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from glat_fast.errors import UserError
from glat_fast.hardware import PRECISIONS
from glat_fast.inference.translator import Translator
from glat_fast.model.packing import padded
from glat_fast.store.stored_model import StoredModel
from glat_fast.store.tokenised import fault
from glat_fast.text.options import AS_IT_IS
from glat_fast.text.parallel import Valid
from glat_fast.text.scoring import scorer
from glat_fast.training.checkpoint import Checkpoint, Scores
from glat_fast.training.corpus import batch_bounds
from glat_fast.training.learner import Batch, Learner


class Measure:
    def __init__(self, state: Checkpoint, valid: Valid) -> None:
        self.valid, self.stored = valid, json.dumps(valid).encode()
        self.fingerprint, tokenizer = hashlib.sha256(self.stored).hexdigest(), state.tokenizer
        rows = zip(tokenizer.encode(valid[0]), tokenizer.encode_targets(valid[1]), strict=True)
        self.batches = batched([pair for pair in rows if not fault(*pair, state.config)], state)
        if state.run.measure == "loss" and not self.batches:
            raise UserError("--measure loss needs a valid pair that the model can learn from")
        self._score = scorer(valid[1], state.config.target_language)

    def __call__(self, learner: Learner, model: StoredModel) -> Scores:
        """Without a language model. A compact one translates at the default precision."""
        like = learner.model.embedding
        precision = next(name for name, dtype in PRECISIONS.items() if dtype == like.dtype)
        translator = Translator.of(model, like.device, None if model.compact else precision)
        search = model.config.architecture.validation_search
        bleu, chrf = self._score(translator.run(self.valid[0], search, None, AS_IT_IS, warns=False))
        with learner.holding(model.weights):
            loss = learner.score(self.batches)[0] if self.batches else math.inf
        return Scores(bleu, chrf, math.inf if math.isnan(loss) else loss)


def batched(pairs: Sequence[tuple[Any, Any]], state: Checkpoint) -> list[Batch]:
    """Pairs of ids. The seeds are fixed, so that each validation draws alike."""
    costs = [max(state.config.positions(len(source)), len(target)) for source, target in pairs]
    pairs = [pairs[index] for index in np.argsort(costs, kind="stable")]
    bounds = itertools.pairwise(batch_bounds(np.sort(costs), state.run.batch_tokens))
    return [
        Batch(padded(sources), padded(targets), seed)
        for seed, (first, end) in enumerate(bounds)
        for sources, targets in [zip(*pairs[first:end], strict=True)]
    ]
