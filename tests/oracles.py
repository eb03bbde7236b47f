"""CTC and DAGs by brute force, and in fp64 by torch. Nothing here uses glat_fast."""

import itertools
from collections import Counter

import torch
import torch.nn.functional as F


def collapse(labels, blank):
    return [label for label, _ in itertools.groupby(labels) if label != blank]


def state_labels(target, blank):
    return [blank, *itertools.chain.from_iterable((token, blank) for token in target)]


def paths(target, frames, blank):
    """Every sequence of states that spells `target` in `frames` frames."""
    labels = state_labels(target, blank)
    found = [(0,)]  # a frame before the first, in the first blank
    for _ in range(frames):
        found = [
            (*path, state)
            for path in found
            for state in range(path[-1], min(path[-1] + 3, len(labels)))
            if state < path[-1] + 2 or labels[state] != labels[path[-1]]
        ]
    return [path[1:] for path in found if path[-1] >= len(labels) - 2]


def path_scores(scores, target, blank, forced=None):
    """The paths through one row's `scores` [T, V], and the score of each."""
    every = paths(target, len(scores), blank)
    if forced is not None:
        every = [p for p in every if all(f in (-1, s) for f, s in zip(forced, p, strict=True))]
    states = torch.tensor(every, dtype=torch.int64).view(len(every), len(scores))
    labels = torch.tensor(state_labels(target, blank))[states]
    return every, scores[torch.arange(len(scores)), labels].sum(1)


def rows(scores, targets, input_lengths, target_lengths):
    for row, target, frames, length in zip(
        scores, targets.tolist(), input_lengths, target_lengths, strict=True
    ):
        yield row[:frames], target[:length]


def lattice(batch, frames, size, vocab, blank=0, feasible=False):
    """Random targets with -100 as padding, and their lengths. The first row fills the batch."""
    targets = (torch.randint(1, vocab, (batch, size)) + blank) % vocab
    lengths = torch.randint(size + 1, (batch,))
    input_lengths = torch.randint(frames + 1, (batch,))
    lengths[0], input_lengths[0] = size, frames
    if feasible:
        input_lengths = torch.maximum(input_lengths, 2 * lengths)
    return targets.masked_fill(torch.arange(size) >= lengths[:, None], -100), input_lengths, lengths


def torch_ctc(logits, targets, input_lengths, target_lengths, blank=0, smoothing=0.0, **options):
    """Each row's loss. F.ctc_loss has the right gradient behind a log-softmax."""
    log_probs = logits.log_softmax(2)
    rest = targets.clamp(min=0), input_lengths, target_lengths, blank, "none"
    loss = F.ctc_loss(log_probs.transpose(0, 1), *rest, **options)
    live = torch.arange(logits.shape[1]) < input_lengths[:, None]
    return (1 - smoothing) * loss - smoothing * (log_probs.mean(2) * live).sum(1)


def reduced(loss, target_lengths, reduction):
    if reduction == "mean":
        return (loss / target_lengths.clamp(min=1)).mean()
    return loss.sum() if reduction == "sum" else loss


def ngrams(words, order):
    return [tuple(words[i : i + order]) for i in range(len(words) - order + 1)]


def bigram_loss_by_every_path(log_probs, targets, blank, order=2):
    """`log_probs` has [T, V] for each row."""
    matched = size = 0
    for row, target in zip(log_probs, targets, strict=True):
        (frames, vocab), expected, length = row.shape, Counter(), 0
        for path in itertools.product(range(vocab), repeat=frames):
            chance = row[range(frames), path].sum().exp()
            words = collapse(path, blank)
            length = length + chance * len(words)
            for gram in ngrams(words, order):
                expected[gram] = expected[gram] + chance
        for gram, count in Counter(ngrams(target, order)).items():
            matched = matched + min(expected[gram], count)
        size = size + max(length - order + 1, 0) + max(len(target) - order + 1, 0)
    return 1 - 2 * matched / size


def dag_paths(own, links, size, count):
    """The paths of `count` vertices through one graph, and their scores. `own` is [S, L]."""
    every = [
        path
        for path in itertools.combinations(range(size), count)
        if path[:1] + path[-1:] == (0, size - 1)
        and all(j - i <= links.shape[1] for i, j in itertools.pairwise(path))
    ]
    return every, [
        own[range(count), path].sum()
        + sum(links[i, j - i - 1] for i, j in itertools.pairwise(path))
        for path in every
    ]
