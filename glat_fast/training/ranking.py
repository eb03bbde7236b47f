"""Makes a CTC model's language model, and chooses how much its beam should heed it."""

import itertools
import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from sacrebleu.metrics import BLEU

from glat_fast import ops
from glat_fast.errors import UserError
from glat_fast.model import ranking
from glat_fast.model.archs import ctc
from glat_fast.model.config import GLATConfig
from glat_fast.model.packing import PAD
from glat_fast.model.parts import Parts
from glat_fast.model.ranking import Ranking
from glat_fast.model.search import USUAL_BEAM, Search
from glat_fast.training.inputs import Valid
from glat_fast.translation.flat_codec import FlatCodec
from glat_fast.translation.translator import Translator

log = logging.getLogger(__name__)

ORDER, MAX_NGRAMS = 4, 560_000  # about 3 MB beside int8 weights
MAX_TOKENS = 50_000_000  # bounds the memory that counting takes
MAX_VALID_LINES, BATCH_LINES = 1000, 32
STRIDES = (0.2, 1.0), (0.1, 0.5)  # of the weight and the bonus


def suits(config: GLATConfig) -> bool:
    return isinstance(config.architecture, ctc.CTC)


def estimated(
    parts: Parts, lines: Iterable[str], order: int = ORDER, max_ngrams: int = MAX_NGRAMS
) -> Ranking:
    """From text in the target language. A compact model's is rounded, as it will be stored."""
    assert parts.tokenizer is not None
    rows, tokens, lines = list[np.ndarray](), 0, iter(lines)
    while chunk := list(itertools.islice(lines, 20_000)):
        if tokens > MAX_TOKENS:
            log.warning("the language model reads only the first %d lines", len(rows))
            break
        new = [np.array(ids, np.int32) for ids in parts.tokenizer.encode_targets(chunk) if ids]
        rows, tokens = rows + new, tokens + sum(map(len, new))
    if not rows:
        raise UserError("there is no text to estimate a language model from")
    lm = ops.NGramLM.estimate(rows, order, max_ngrams=max_ngrams)
    log.info("the language model has %d n-grams, from %d tokens", len(lm), tokens)
    return Ranking(ranking.rounded(lm) if parts.compact else lm)


def tuned(parts: Parts, start: Ranking, valid: Valid, device: torch.device) -> Ranking:
    """With the two weights of best BLEU. The beam becomes the default, unless greedy search wins.

    The network runs once. Then the search climbs from `start`'s weights, in ever shorter strides.
    """
    assert parts.tokenizer is not None
    codec, blank = FlatCodec(parts.tokenizer), parts.config.vocab_size
    sources, references = (side[:: -(-len(side) // MAX_VALID_LINES)] for side in valid)
    order, batches = _frames(parts, codec, sources, device)
    metric = BLEU(force=True, references=[[references[index] for index in order]])

    @cache
    def bleu(weight: float, bonus: float, beam: int = USUAL_BEAM) -> float:
        texts = []
        for log_probs, lengths, ids in batches:
            tokens, sizes, _ = ops.ctc_beam_search(
                *(log_probs, ids) if beam > 1 else (log_probs[..., :1], ids[..., :1]),
                lengths,
                blank=blank,
                pad_id=PAD,
                beam=beam,
                lm=start.lm,
                lm_weight=weight,
                token_bonus=bonus,
            )
            texts += codec.decode_padded(tokens[:, 0].numpy(), sizes[:, 0].numpy())
        return metric.corpus_score(texts, None).score

    best = start.lm_weight, start.token_bonus
    for by_weight, by_bonus in STRIDES:
        here = None
        while here != best:
            here, turns = best, itertools.product((0, -1, 1), repeat=2)
            near = [(round(best[0] + a * by_weight, 3), best[1] + b * by_bonus) for a, b in turns]
            best = max((point for point in near if point[0] >= 0), key=lambda point: bleu(*point))
    greedy, found = bleu(0, 0, 1), bleu(*best)
    log.info(
        "valid BLEU is %.2f greedy, and %.2f with a beam (weight %g, bonus %g)",
        greedy,
        found,
        *best,
    )
    beam = USUAL_BEAM if found >= greedy else 1
    return replace(start, lm_weight=best[0], token_bonus=best[1], beam=beam)


@torch.inference_mode()
def _frames(
    parts: Parts, codec: FlatCodec, sources: list[str], device: torch.device
) -> tuple[list[int], list[tuple[torch.Tensor, ...]]]:
    """The lines that the model can read whole, and in that order their batches for a beam."""
    net, ids = (
        Translator.of(replace(parts, teacher=None), device, None).model,
        codec.encode_flat(sources),
    )
    sizes = ids.lengths()
    order = [i for i in np.argsort(-sizes).tolist() if 0 < sizes[i] <= net.config.max_source]
    if not order:
        raise UserError("the valid text has no line that the model can read")
    batches = []
    for first in range(0, len(order), BATCH_LINES):
        rows = np.array(order[first : first + BATCH_LINES])
        source = net.encode(torch.from_numpy(ids.padded(rows, sizes[rows[0]])))
        packing = net.packing(net.config.positions(source.lengths))
        frames = ctc.decoded(net, source, packing, Search(beam=USUAL_BEAM))
        batches.append(tuple(part.cpu() for part in frames))
    return order, batches
