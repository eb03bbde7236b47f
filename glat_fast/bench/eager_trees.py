"""Drafting and accepting a tree in vectorised stock PyTorch, as in `eager`."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast.ops.ctc_draft.reference import AGAIN, CANDIDATES, FLOOR, JUMP, SKIP, STAY
from glat_fast.ops.nn import before

TINY = 1e-18  # products of two stay clear of denormal numbers


def _recur(factors: Tensor, terms: Tensor) -> Tensor:
    """x[t + 1] = factors[t] * x[t] + terms[t], from x[0] = 0, by doubling."""
    for step in (1 << n for n in range((terms.shape[1] - 1).bit_length())):
        terms = torch.addcmul(terms, factors, F.pad(terms[:, :-step], (step, 0)))
        factors = F.threshold(factors * F.pad(factors[:, :-step], (step, 0)), TINY, 0)
    return F.pad(terms, (1, 0))


def advance(forward: Tensor, repeats: Tensor, offered: Tensor, blanks: Tensor) -> Tensor:
    """[B, 2, T + 1]: the weights in a word and after one, once a token is written."""
    entering = forward[:, 1] + forward[:, 0] * ~repeats[:, None] + JUMP
    in_word = _recur(offered, offered * entering[:, :-1])
    after_word = _recur(blanks, in_word[:, :-1] * blanks + FLOOR) + STAY * forward.sum(1)
    return torch.stack([in_word, after_word], 1) / (in_word + after_word).amax(1)[:, None, None]


def ctc_draft(
    log_prob: Tensor,
    indices: Tensor,
    lengths: Tensor,
    prefix: Tensor,
    prefix_lengths: Tensor,
    size: int,
    blank: int,
    pad_id: int,
    step: Callable[..., Tensor] = advance,
) -> tuple[Tensor, Tensor, Tensor]:
    """With no language model. The rows advance together, over a table of each token's frames."""
    (batch, frames, _), rows = indices.shape, torch.arange(len(indices), device=indices.device)
    probs = log_prob.softmax(2) * before(lengths, frames)[..., None]
    blanks = SKIP + (1 - SKIP) * (probs * (indices == blank)).sum(2)
    ids, order = indices.flatten(1).sort(1)
    slots = F.pad(ids.diff() != 0, (1, 0)).cumsum(1)
    words = ids.new_full((batch, int(slots.max()) + 1), -1).scatter_(1, slots, ids)
    slots = torch.empty_like(slots).scatter_(1, order, slots).view_as(indices)
    table = probs.new_zeros(batch, frames, words.shape[1])
    table.scatter_add_(2, slots, probs * (indices != blank))

    def taken(forward: Tensor, last: Tensor, token: Tensor) -> Tensor:
        offered = (probs * (indices == token[:, None, None])).sum(2)
        return step(forward, token == last, offered, blanks)

    start = F.threshold(F.pad(blanks, (1, 0), value=1).cumprod(1), FLOOR, FLOOR)
    forward, last = F.pad(start[:, None], (0, 0, 1, 0)), torch.full_like(lengths, pad_id)
    for n in range(int(prefix_lengths.max())):
        going = n < prefix_lengths
        forward = taken(forward, last, prefix[:, n]).where(going[:, None, None], forward)
        last = prefix[:, n].where(going, last)

    tree = torch.stack([last, torch.full_like(last, -1), prefix_lengths])[..., None]
    tree, forwards = tree.repeat(1, 1, size + 1), forward[:, None].repeat(1, size + 1, 1, 1)
    most, score = min(CANDIDATES, words.shape[1]), probs.new_zeros(batch)
    scores, children = (
        probs.new_full((batch, size, most), -torch.inf),
        ids.new_zeros(batch, size, most),
    )
    written = before(prefix_lengths, prefix.shape[1])[:, None]
    spent = torch.where(((words[..., None] == prefix[:, None]) & written).any(2), AGAIN, 1)
    for node in range(size):
        in_word, after_word = forward[:, :, :-1, None].unbind(1)
        weights = table * (after_word + JUMP + in_word * (words != last[:, None])[:, None])
        chosen = weights.amax(1).topk(most).indices
        masses, ending = weights.sum(1).gather(1, chosen), forward[rows, :, lengths].sum(1)
        masses = masses * spent.gather(1, chosen)
        shift = score - (masses.sum(1) + ending).log()
        scores[:, node], children[:, node] = masses.log() + shift[:, None], words.gather(1, chosen)
        score, best = scores.flatten(1).max(1)
        scores.flatten(1)[rows, best] = -torch.inf
        parent, last = best // most, children.flatten(1)[rows, best]
        forward = forwards[:, node + 1] = taken(forwards[rows, parent], tree[0, rows, parent], last)
        grown = torch.stack([last, parent, tree[2, rows, parent] + 1])
        tree[..., node + 1] = grown.where(score > -torch.inf, tree[..., 0])
    return tree[0], tree[1], tree[2]


def linear_tree_accept(
    hidden: Tensor, weight: Tensor, tokens: Tensor, parents: Tensor, pad_id: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """With no tolerance, and no two siblings alike: the nodes that stand are then one path."""
    logits = F.linear(hidden, weight)
    top, best = logits.max(2)
    ancestors, order = parents.clamp(min=0), torch.arange(tokens.shape[1], device=tokens.device)
    stands = (order == 0) | ((parents >= 0) & (tokens == best.gather(1, ancestors)))
    for _ in range((len(order) - 1).bit_length()):
        stands, ancestors = stands & stands.gather(1, ancestors), ancestors.gather(1, ancestors)
    lengths, nodes = stands.sum(1), (~stands).int().argsort(dim=1, stable=True)
    inside, log_prob = before(lengths, len(order)), top.float() - logits.float().logsumexp(2)
    accepted = best.gather(1, nodes).where(inside, pad_id)
    return accepted, lengths, nodes.where(inside, -1), log_prob.gather(1, nodes) * inside
