"""One warp grows each row's tree. Its lattice, forward vectors and frontier lie in global memory,
with a barrier between each write and the next read.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from glat_fast.ops._common.lattice_triton import from_left
from glat_fast.ops._common.triton import INF, OPTIONS
from glat_fast.ops.ctc_draft import reference
from glat_fast.ops.ngram_lm import trie

_LANES = tl.constexpr(reference.CANDIDATES + 2)  # the last two: the language model's, and the end's
_HISTORY, _FLOOR = tl.constexpr(reference.HISTORY), tl.constexpr(reference.FLOOR)
_LEAST_LOG, _LAST_ID = tl.constexpr(reference.LEAST_LOG), tl.constexpr(2**31 - 1)
_START, _END = tl.constexpr(trie.START), tl.constexpr(trie.END)


@triton.jit
def _score(log_prob_ptr, at, inside):
    x = tl.load(log_prob_ptr + at, mask=inside, other=-INF).to(tl.float32)
    return tl.minimum(tl.where(x == x, x, -INF), 1e30)


@triton.jit
def _odds(log_prob_ptr, at, inside, top, temperature):
    x = (_score(log_prob_ptr, at, inside) - top) / temperature
    return tl.where(x < _LEAST_LOG, 0.0, tl.exp(x))


@triton.jit
def _read_lattice(
    log_prob_ptr, indices_ptr, probs_ptr, ids_ptr, blanks_ptr, frames, columns, blank, temperature,
    skip, FRAMES: tl.constexpr,
):  # fmt: skip
    """As [columns, frames], renormalised, and with the blank apart. Counts the bad ids."""
    bad = tl.zeros((FRAMES,), tl.int32)
    for start in range(0, frames, FRAMES):
        t = start + tl.arange(0, FRAMES)
        inside, at = t < frames, t.to(tl.int64) * columns
        top = tl.full((FRAMES,), -1e30, tl.float32)
        total, blanks = tl.zeros((FRAMES,), tl.float32), tl.zeros((FRAMES,), tl.float32)
        for k in range(columns):
            top = tl.maximum(top, _score(log_prob_ptr, at + k, inside))
        for k in range(columns):
            total += _odds(log_prob_ptr, at + k, inside, top, temperature)
        for k in range(columns):
            p = _odds(log_prob_ptr, at + k, inside, top, temperature) / tl.maximum(total, 1.0)
            ids = tl.load(indices_ptr + at + k, mask=inside, other=0)
            bad |= ((ids < 0) | (ids > _LAST_ID)).to(tl.int32)
            blanks += tl.where(ids == blank, p, 0.0)
            tl.store(probs_ptr + k * frames + t, tl.where(ids == blank, 0.0, p), mask=inside)
            tl.store(ids_ptr + k * frames + t, ids.to(tl.int32), mask=inside)
        tl.store(blanks_ptr + t, blanks + skip * (1 - blanks), mask=inside)
    tl.debug_barrier()
    return tl.sum(bad)


@triton.jit
def _then(factor, term, next_factor, next_term):
    return factor * next_factor, term * next_factor + next_term


@triton.jit
def _recur(first, factors, terms, FRAMES: tl.constexpr):
    """x[t + 1] = factors[t] * x[t] + terms[t], from x[0] = first; and the last of those."""
    factors, terms = tl.associative_scan((factors, terms), 0, _then)
    x = first * factors + terms
    return x, tl.sum(tl.where(tl.arange(0, FRAMES) == FRAMES - 1, x, 0.0))


# A forward vector is frames + 1 weights in a word, as many after one, and then the largest of their
# sums, by which its readers divide.


@triton.jit
def _forward(forward_ptr, t, inside, frames):
    scale = 1 / tl.load(forward_ptr + 2 * frames + 2)
    in_word = tl.load(forward_ptr + t, mask=inside, other=0.0)
    return in_word * scale, tl.load(forward_ptr + frames + 1 + t, mask=inside, other=0.0) * scale


@triton.jit
def _begin(to_ptr, blanks_ptr, frames, FRAMES: tl.constexpr):
    carried = tl.full((), 1.0, tl.float32)
    tl.store(to_ptr, 0.0)
    tl.store(to_ptr + frames + 1, 1.0)
    tl.store(to_ptr + 2 * frames + 2, 1.0)
    for start in range(0, frames, FRAMES):
        t = start + tl.arange(0, FRAMES)
        blanks = tl.load(blanks_ptr + t, mask=t < frames, other=0.0)
        after_word, carried = _recur(
            carried, blanks, tl.full((FRAMES,), _FLOOR, tl.float32), FRAMES
        )
        tl.store(to_ptr + 1 + t, tl.zeros((FRAMES,), tl.float32), mask=t < frames)
        tl.store(to_ptr + frames + 2 + t, after_word, mask=t < frames)
    tl.debug_barrier()


@triton.jit
def _advance(
    from_ptr, to_ptr, last, token, probs_ptr, ids_ptr, blanks_ptr, frames, columns, stay, jump,
    FRAMES: tl.constexpr,
):  # fmt: skip
    # With no frame read, no word has begun.
    top = stay * tl.load(from_ptr + frames + 1) / tl.load(from_ptr + 2 * frames + 2)
    tl.store(to_ptr, 0.0)
    tl.store(to_ptr + frames + 1, top)
    carried_in, carried_after = tl.zeros((), tl.float32), tl.zeros((), tl.float32)
    for start in range(0, frames, FRAMES):
        t = start + tl.arange(0, FRAMES)
        inside, offered = t < frames, tl.zeros((FRAMES,), tl.float32)
        for k in range(columns):
            own = tl.load(ids_ptr + k * frames + t, mask=inside, other=-1) == token
            offered += tl.where(own, tl.load(probs_ptr + k * frames + t, mask=inside, other=0.0), 0)
        old_in, old_after = _forward(from_ptr, t, inside, frames)
        entering = old_after + tl.where(token == last, 0.0, old_in) + jump
        in_word, last_in = _recur(carried_in, offered, offered * entering, FRAMES)
        blanks = tl.load(blanks_ptr + t, mask=inside, other=0.0)
        leaving = from_left(in_word, carried_in, FRAMES) * blanks + _FLOOR
        after_word, carried_after = _recur(carried_after, blanks, leaving, FRAMES)
        carried_in = last_in
        old_in, old_after = _forward(from_ptr, t + 1, inside, frames)
        after_word += stay * (old_in + old_after)
        tl.store(to_ptr + 1 + t, in_word, mask=inside)
        tl.store(to_ptr + frames + 2 + t, after_word, mask=inside)
        top = tl.maximum(top, tl.max(tl.where(inside, in_word + after_word, 0.0)))
    tl.store(to_ptr + 2 * frames + 2, top)
    tl.debug_barrier()


@triton.jit
def _heavier(heaviest, token, weights, ids):
    """A tie goes to the lowest id."""
    top = tl.max(weights)
    lowest = tl.min(tl.where(weights == top, ids, _LAST_ID))
    wins = (top > heaviest) | ((top == heaviest) & (lowest < token))
    return tl.maximum(top, heaviest), tl.where(wins, lowest, token)


@triton.jit
def _candidates(
    from_ptr, last, probs_ptr, ids_ptr, weights_ptr, frames, columns, jump, ENTRIES: tl.constexpr
):
    """Tokens and their masses, which are 0 in an unused lane. The last lane has the end's."""
    entries, lanes = frames * columns, tl.arange(0, _LANES)
    heaviest, token = tl.zeros((), tl.float32), tl.zeros((), tl.int32)
    for start in range(0, entries, ENTRIES):
        i = start + tl.arange(0, ENTRIES)
        ids = tl.load(ids_ptr + i, mask=i < entries, other=0)
        in_word, after_word = _forward(from_ptr, i % frames, i < entries, frames)
        weights = after_word + tl.where(ids == last, 0.0, in_word) + jump
        weights *= tl.load(probs_ptr + i, mask=i < entries, other=0.0)
        tl.store(weights_ptr + i, weights, mask=i < entries)
        heaviest, token = _heavier(heaviest, token, weights, ids)
    in_word, after_word = _forward(from_ptr, frames + lanes, lanes == 0, frames)
    masses = tl.where(lanes == _LANES - 1, tl.sum(in_word + after_word), 0.0)
    tokens, lane = tl.zeros((_LANES,), tl.int32), tl.zeros((), tl.int32)
    while (heaviest > 0) & (lane < _LANES - 2):
        tl.debug_barrier()
        taken, mass, heaviest = token, tl.zeros((), tl.float32), tl.zeros((), tl.float32)
        for start in range(0, entries, ENTRIES):
            i = start + tl.arange(0, ENTRIES)
            ids = tl.load(ids_ptr + i, mask=i < entries, other=0)
            weights = tl.load(weights_ptr + i, mask=i < entries, other=0.0)
            mass += tl.sum(tl.where(ids == taken, weights, 0.0))
            weights = tl.where(ids == taken, 0.0, weights)
            tl.store(weights_ptr + i, weights, mask=i < entries)
            heaviest, token = _heavier(heaviest, token, weights, ids)
        tokens, masses = (
            tl.where(lanes == lane, taken, tokens),
            tl.where(lanes == lane, mass, masses),
        )
        lane += 1
    return tokens, masses


@triton.jit
def _among(tokens, prefix_ptr, written):
    found = tl.zeros((_LANES,), tl.int32)
    for start in range(0, written, _LANES):
        i = start + tl.arange(0, _LANES)
        ids = tl.load(prefix_ptr + i, mask=i < written, other=-1).to(tl.int32)
        found += tl.sum((tokens[:, None] == ids[None, :]).to(tl.int32), 1)
    return found > 0


@triton.jit
def _scored(by_id_ptr, links_ptr, lm_ptr, pieces, lm_stride, state, tokens):
    """Each lane's log-probability and next state, as `Tables.step`. The last lane is the end."""
    words = tl.load(by_id_ptr + tokens, mask=(tokens >= 0) & (tokens < pieces), other=0)
    words = tl.where(tl.arange(0, _LANES) == _LANES - 1, _END, words)
    nodes, backed_off = 1 + words, tl.zeros((_LANES,), tl.float32)
    seeking = tl.full((_LANES,), 1, tl.int1)
    while state != 0:
        first = tl.load(links_ptr + lm_stride + state)
        children = tl.load(links_ptr + lm_stride + state + 1) - first
        at, count = tl.zeros((_LANES,), tl.int32) + first, children
        while count > 1:
            at += tl.where(tl.load(links_ptr + at + count // 2) <= words, count // 2, 0)
            count -= count // 2
        found = tl.load(links_ptr + at, mask=seeking & (children > 0), other=-1) == words
        nodes, seeking = tl.where(found, at, nodes), seeking & ~found
        backed_off += tl.where(seeking, tl.load(lm_ptr + lm_stride + state), 0.0)
        state = tl.load(links_ptr + 2 * lm_stride + state)
    return backed_off + tl.load(lm_ptr + nodes), nodes


@triton.jit(
    do_not_specialize=[
        *("most_frames", "columns", "room", "nodes", "blank", "pad_id", "pieces", "lm_stride"),
        *("floats_stride", "ints_stride"),
    ]
)
def _draft_kernel(
    log_prob_ptr, indices_ptr, lengths_ptr, prefix_ptr, prefix_lengths_ptr, by_id_ptr, links_ptr,
    lm_ptr, guesses_ptr, floats_ptr, ints_ptr, tokens_ptr, parents_ptr, positions_ptr, sizes_ptr,
    most_frames, columns, room, nodes, blank, pad_id, pieces, lm_stride,
    floats_stride, ints_stride, lm_weight, temperature, skip, stay, jump, guess, again,
    FRAMES: tl.constexpr, ENTRIES: tl.constexpr,
):  # fmt: skip
    row, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, _LANES)
    frames, written = tl.load(lengths_ptr + row), tl.load(prefix_lengths_ptr + row)
    valid = (frames >= 0) & (frames <= most_frames) & (written >= 0) & (written <= room)
    frames = tl.where(valid, frames, 0).to(tl.int32)
    written = tl.where(valid, written, 0).to(tl.int32)
    prefix_ptr += row * room
    tokens_ptr += row * nodes
    parents_ptr += row * nodes
    positions_ptr += row * nodes
    entries, vector = frames * columns, 2 * frames + 3
    scores_ptr = floats_ptr + row * floats_stride  # of the frontier, as are the next two
    children_ptr = ints_ptr + row * ints_stride
    states_ptr = children_ptr + nodes * _LANES
    ids_ptr, probs_ptr = states_ptr + nodes * _LANES, scores_ptr + nodes * _LANES
    weights_ptr, blanks_ptr = probs_ptr + entries, probs_ptr + 2 * entries
    forwards_ptr = blanks_ptr + frames

    bad = _read_lattice(
        log_prob_ptr + row * most_frames * columns, indices_ptr + row * most_frames * columns,
        probs_ptr, ids_ptr, blanks_ptr, frames, columns, blank, temperature, skip, FRAMES,
    )  # fmt: skip
    for start in range(0, written, FRAMES):
        t = start + tl.arange(0, FRAMES)
        ids = tl.load(prefix_ptr + t, mask=t < written, other=0)
        bad += tl.sum(((ids < 0) | (ids > _LAST_ID)).to(tl.int32))
    valid &= bad == 0
    root = tl.load(prefix_ptr + tl.maximum(written - 1, 0), mask=written > 0, other=-1)
    for start in range(0, nodes, FRAMES):
        i = start + tl.arange(0, FRAMES)
        tl.store(tokens_ptr + i, tl.where((i == 0) & (written > 0), root, pad_id), mask=i < nodes)
        tl.store(parents_ptr + i, tl.full((FRAMES,), -1, tl.int64), mask=i < nodes)
        tl.store(positions_ptr + i, tl.zeros((FRAMES,), tl.int64) + written, mask=i < nodes)

    size = tl.zeros((), tl.int32)
    if valid & (frames > 0) & (nodes > 1):
        # The prefix's vectors take turns between a spare one and node 0's, and end there.
        _begin(forwards_ptr + written % 2 * nodes * vector, blanks_ptr, frames, FRAMES)
        token, state = tl.full((), -1, tl.int32), tl.where(written > _HISTORY, 0, 1 + _START)
        for n in range(written):
            last, token = token, tl.load(prefix_ptr + n).to(tl.int32)
            _advance(
                forwards_ptr + (written - n) % 2 * nodes * vector,
                forwards_ptr + (written - n - 1) % 2 * nodes * vector,
                last, token, probs_ptr, ids_ptr, blanks_ptr, frames, columns, stay, jump, FRAMES,
            )  # fmt: skip
            if links_ptr is not None:  # noqa: SIM102 (the first is settled when it compiles)
                if written - n <= _HISTORY:
                    same = tl.zeros((_LANES,), tl.int32) + token
                    _, after = _scored(by_id_ptr, links_ptr, lm_ptr, pieces, lm_stride, state, same)
                    state = tl.sum(tl.where(lanes == 0, after, 0))

        score = tl.zeros((), tl.float32)
        while (score > -INF) & (size + 1 < nodes):
            children, masses = _candidates(
                forwards_ptr + size * vector, token, probs_ptr, ids_ptr, weights_ptr, frames,
                columns, jump, ENTRIES,
            )  # fmt: skip
            odds, states = tl.zeros_like(masses), tl.zeros_like(children)
            if links_ptr is not None:
                listed, guessed = (masses > 0) & (lanes < _LANES - 1), tl.load(guesses_ptr + state)
                spare = guess * tl.max(tl.where(listed, masses, 0.0))
                new = tl.sum((listed & (children == guessed)).to(tl.int32)) == 0
                added = (lanes == _LANES - 2) & new & (guessed >= 0) & (guessed != blank)
                children = tl.where(added, guessed, children)
                log_probs, states = _scored(
                    by_id_ptr, links_ptr, lm_ptr, pieces, lm_stride, state, children
                )
                masses += tl.where(listed | added, spare * tl.exp(tl.minimum(log_probs, 0.0)), 0.0)
                odds += lm_weight * tl.maximum(log_probs, -1e4)
            masses *= tl.where(
                _among(children, prefix_ptr, written) & (lanes < _LANES - 1), again, 1.0
            )
            odds += tl.where(masses > 0, tl.log(masses), -INF)
            odds -= tl.max(odds)
            odds += score - tl.log(tl.sum(tl.exp(odds)))
            tl.store(scores_ptr + size * _LANES + lanes, tl.where(lanes < _LANES - 1, odds, -INF))
            tl.store(children_ptr + size * _LANES + lanes, children)
            tl.store(states_ptr + size * _LANES + lanes, states)
            tl.debug_barrier()

            score, best = tl.full((), -INF, tl.float32), tl.zeros((), tl.int32)
            for start in range(0, (size + 1) * _LANES, ENTRIES):
                at = start + tl.arange(0, ENTRIES)
                scores = tl.load(scores_ptr + at, mask=at < (size + 1) * _LANES, other=-INF)
                score, best = _heavier(score, best, scores, at)
            if score > -INF:
                size += 1
                parent = best // _LANES
                token, state = tl.load(children_ptr + best), tl.load(states_ptr + best)
                last = tl.where(parent > 0, tl.load(tokens_ptr + parent), root).to(tl.int32)
                position = tl.load(positions_ptr + parent) + 1
                tl.debug_barrier()
                tl.store(scores_ptr + best, -INF)
                tl.store(tokens_ptr + size, token)
                tl.store(parents_ptr + size, parent)
                tl.store(positions_ptr + size, position)
                _advance(
                    forwards_ptr + parent * vector, forwards_ptr + size * vector, last, token,
                    probs_ptr, ids_ptr, blanks_ptr, frames, columns, stay, jump, FRAMES,
                )  # fmt: skip
    tl.store(sizes_ptr + row, tl.where(valid, size, -1))


def draft_tree(
    log_prob: Tensor,
    indices: Tensor,
    lengths: Tensor,
    prefix: Tensor,
    prefix_lengths: Tensor,
    size: int,
    blank: int,
    pad_id: int,
    by_id: Tensor | None,
    links: Tensor | None,
    weights: Tensor | None,
    guesses: Tensor | None,
    lm_weight: float,
    temperature: float,
    skip: float,
    stay: float,
    jump: float,
    guess: float,
    again: float,
    *outputs: Tensor,
) -> None:
    (batch, frames, columns), nodes = log_prob.shape, size + 1
    entries, frontier = frames * columns, nodes * _LANES.value
    vectors = frames + (nodes + 1) * (2 * frames + 3)
    floats = log_prob.new_empty((batch, frontier + 2 * entries + vectors), dtype=torch.float32)
    ints = log_prob.new_empty((batch, 2 * frontier + entries), dtype=torch.int32)
    lm_sizes = (0, 0) if by_id is None or links is None else (len(by_id), links.shape[1])
    block = 32 if frames <= 32 else 128
    _draft_kernel[(batch,)](
        log_prob, indices, lengths, prefix, prefix_lengths, by_id, links, weights, guesses,
        floats, ints, *outputs, frames, columns, prefix.shape[1], nodes, blank, pad_id, *lm_sizes,
        floats.shape[1], ints.shape[1], lm_weight, temperature, skip, stay, jump, guess, again,
        FRAMES=block, ENTRIES=4 * block, num_warps=1, maxnreg=255, **OPTIONS,
    )  # fmt: skip
