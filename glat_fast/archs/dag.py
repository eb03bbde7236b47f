"""dag: DA-Transformer (Huang et al., ICML 2022, arXiv 2205.07459).

Each position is a vertex of a graph, with a word and links to later vertices. A translation is a
path, whose first and last vertices write the marker.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glat_fast import ops
from glat_fast.archs.base import Architecture
from glat_fast.archs.ctc import Task, task_of
from glat_fast.archs.glancing import Comparison, glance
from glat_fast.archs.objective import Objective, Sums
from glat_fast.archs.search import Hypotheses, Search
from glat_fast.errors import UserError
from glat_fast.model.config import NetworkConfig
from glat_fast.model.network import Network
from glat_fast.model.packing import PAD, Packing, Source
from glat_fast.ops.nn import before
from glat_fast.ops.nn.ngram_losses import gathered

METHOD = "lookahead"
REACH = 32  # longer steps share one bias
TOP_K = 4  # of each vertex's ids: those that a beam may write


class Links(nn.Module):
    """Each head has a softmax over the later vertices, and a gate mixes the heads."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.heads, self.size = config.heads, max(1, config.width // config.heads)
        self.project = nn.Linear(config.width, self.heads * (2 * self.size + 1))
        # At first a step is about as long as a source token.
        prior = -torch.arange(float(REACH)) / config.upsampling
        self.step_bias = nn.Parameter(prior.repeat(self.heads, 1))

    def forward(self, hidden: Tensor, rows: Packing) -> Tensor:
        """[B, L, L - 1], as the ops take them, from packed states."""
        normed = F.rms_norm(hidden.float(), hidden.shape[1:]).to(self.step_bias.dtype)
        heads = rows.pad(self.project(normed)).unflatten(2, (self.heads, -1))
        queries, keys, gates = heads.split([self.size, self.size, 1], 3)
        return ops.dag_links(queries, keys, gates[..., 0], rows.lengths, step_bias=self.step_bias)


class DAG(Architecture):
    one_pass = upsamples = glances = True
    upsampling = 4, 8
    search_options = ("beam", "n_best", "scores", "lm")
    settings = (
        *("copy", "upsampling", "softmax_pieces"),
        *("glance_ratio", "glance_until", "glance_count", "share_dropout"),
    )
    default_copy = "soft"
    default_label_smoothing = 0.0
    default_glance_ratios = 0.5, 0.1

    def extra_weights(self, config: NetworkConfig) -> dict[str, nn.Module]:
        return {"links": Links(config)}

    def max_target(self, config: NetworkConfig) -> int:
        return config.max_positions - 2

    def can_write(self, config: NetworkConfig, source: list[int], target: list[int]) -> bool:
        return len(target) + 2 <= config.positions(len(source))

    def loss(self, net: Network, source: Tensor, target: Tensor, objective: Objective) -> Sums:
        if objective.label_smoothing or objective.distance != "hamming":
            raise UserError("dag takes no label smoothing, and no distance but hamming")
        context, words = net.encode(source), task_of(net, source, target, objective.softmax_pieces)
        task, rows = _marked(words), net.packing(net.config.positions(context.lengths))
        inputs, counts = net.copier(context, rows).to(net.embedding.dtype), None
        if objective.ratio is not None:
            compare = _Comparer(net, rows, task)
            inputs, revealed, counts = glance(net, inputs, rows, context, objective, compare)
        match, links = _graph(net, net.decode(inputs, rows, context), rows, task)
        if objective.ratio is not None:  # a revealed target stays on its vertex, at no cost
            pinned = compare.path & revealed[:, None]
            match = torch.where(pinned.any(2, keepdim=True), pinned.float().log(), match)
        lengths = rows.lengths, task.lengths
        loss = ops.dag_loss(match, links, *lengths, reduction="sum", zero_infinity=True)
        return Sums.of(loss, words.lengths.sum(), counts)

    def search(self, net: Network, source: Source, search: Search) -> Hypotheses:
        rows = net.packing(net.config.positions(source.lengths))
        hidden = net.decode(net.copier(source, rows), rows, source)
        found = self.concluded(net, _decoded(net, hidden, rows, source, search), search)
        if search.n_best is None:
            return found
        tokens, scores = found.tokens[:, : int(found.lengths.max())], []
        links = net.get_submodule("links")(hidden, rows)
        for n in range(search.kept):
            own = tokens[n :: search.kept], found.lengths[n :: search.kept]
            task = _marked(Task(net.projection(), None, *own))
            match = _match(net, hidden, rows, task)
            scores.append(-ops.dag_loss(match, links, rows.lengths, task.lengths, reduction="none"))
        return found._replace(scores=torch.stack(scores, 1).flatten())

    def search_fixed(
        self, net: Network, source: Source, rows: int, search: Search
    ) -> tuple[Tensor, ...]:
        config, tokens = net.config, source.ids.shape[1] - source.prefix - 1
        longest = min(config.positions(tokens), config.max_positions)
        fitted = Packing.fitted(config.positions(source.lengths), longest, rows)
        hidden = net.decode(net.copier(source, fitted), fitted, source)
        return _decoded(net, hidden, fitted, source, search)

    def concluded(self, net: Network, results: tuple[Tensor, ...], search: Search) -> Hypotheses:
        if search.width == 1:
            return Hypotheses(*results)
        log_probs, lengths, ids, links = results
        marks = {"blank": net.marker, "pad_id": PAD}
        options: dict[str, Any] = search.fused | marks | {"n_best": search.kept}
        found = ops.dag_beam_search(log_probs, ids, links, lengths, **options)
        tokens, sizes, ranks = (part.flatten(0, 1) for part in found)
        return Hypotheses(*ops.ctc_collapse(tokens, sizes, **marks), sort_keys=ranks)

    def decoder_rows(self, search: Search) -> int:
        return 1


class _Comparer:
    """Against the likeliest path that writes the target. It keeps that path."""

    path: Tensor  # [B, S, L]: does the vertex write the target?

    def __init__(self, net: Network, rows: Packing, task: Task) -> None:
        self.net, self.rows, self.task = net, rows, task

    def __call__(self, hidden: Tensor) -> Comparison:
        net, rows, task = self.net, self.rows, self.task
        positions = ops.dag_align(*_graph(net, hidden, rows, task), rows.lengths, task.lengths)[0]
        targets = torch.arange(task.targets.shape[1], device=positions.device)
        self.path = positions[:, None] == targets[:, None]
        visited = rows.pad(hidden).take_along_dim(self.path.byte().argmax(2, keepdim=True), 1)
        guesses = ops.linear_argmax(visited, *net.vocabulary.with_blank(task.words))
        guess, labels = (x.gather(1, positions.clamp(min=0)) for x in (guesses, task.targets))
        labels = labels.masked_fill(labels == task.blank, PAD)  # off the path too: that is target 0
        return Comparison(task.network_ids(guess), task.network_ids(labels))


def _marked(task: Task) -> Task:
    """With the marker before and after each target, and as its padding."""
    targets = F.pad(task.targets, (1, 1), value=PAD)
    targets = targets.masked_fill(targets < 0, task.blank)
    return task._replace(targets=targets, lengths=task.lengths + 2)


def _graph(net: Network, hidden: Tensor, rows: Packing, task: Task) -> tuple[Tensor, Tensor]:
    """Each vertex's log-probability of each target, and the links."""
    return _match(net, hidden, rows, task), net.get_submodule("links")(hidden, rows)


def _match(net: Network, hidden: Tensor, rows: Packing, task: Task) -> Tensor:
    return gathered(rows.pad(hidden), rows.lengths, task.words, net.vocabulary.blank, task.targets)


def _decoded(
    net: Network, hidden: Tensor, rows: Packing, source: Source, search: Search
) -> tuple[Tensor, ...]:
    """The words on a path, with repeats merged, and their number; or else what a beam reads."""
    scores, words = map(rows.pad, net.topk(hidden, rows, source, TOP_K if search.width > 1 else 1))
    inner = before(rows.lengths - 1, rows.longest)[..., None]
    inner[:, 0] = False
    certain = F.pad(scores.new_zeros(1), (0, scores.shape[2] - 1), value=-torch.inf)
    scores, words = scores.where(inner, certain), words.where(inner, net.marker).clamp(min=0)
    links = net.get_submodule("links")(hidden, rows)
    if search.width > 1:
        return scores, rows.lengths, words, links
    graph = words[..., 0], scores[..., 0], links, rows.lengths
    path = ops.dag_decode(*graph, pad_id=PAD, method=METHOD)
    return tuple(ops.ctc_collapse(*path, blank=net.marker, pad_id=PAD))
