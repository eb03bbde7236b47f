"""Times the training step of `convert` beside the same step in stock PyTorch, on the CPU.

python python/benchmarks/convert_step.py news.en news.de      # from the bundled model's weights
"""

import copy
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import typer
from support.stock_student import StockStudent

from glat_fast import GLAT, hardware
from glat_fast.archs.objective import Objective
from glat_fast.store import tokenised
from glat_fast.store.folder import BUNDLED
from glat_fast.store.owner import WORK, Owner
from glat_fast.store.tokenised import set_aside
from glat_fast.text.parallel import Files
from glat_fast.training import defaults, shortlist
from glat_fast.training.corpus import Corpus
from glat_fast.training.freezing import Tuning
from glat_fast.training.learner import Batch, Learner
from glat_fast.training.loop import SAMPLED_PIECES
from glat_fast.training.ranks import Ranks


def main(source: Path, target: Path, model: Path = BUNDLED, steps: int = 12) -> None:
    net, cpu = GLAT.load(model), torch.device("cpu")
    assert net.tokenizer is not None
    settings, precision = defaults.fresh({}, net.config), hardware.resolve_precision(None, cpu)
    with (
        tempfile.TemporaryDirectory() as work,
        set_aside(Files(source, target).pairs("utf-8")) as text,
    ):
        with tokenised.made(text, net.tokenizer, net.config) as ids:
            ids.store(Owner(Path(work)))
        corpus = Corpus(Path(work) / WORK, net.config)
        drawn = itertools.islice(corpus.stream(settings.batch_tokens, 1, 0, 0), steps + 1)
        batches = [corpus.batch(numbers) for *_, numbers in drawn]
        common = shortlist.commonest(corpus, settings.softmax_pieces)
    pieces = torch.cat([common, torch.randint(net.config.vocab_size, (SAMPLED_PIECES,))])
    tuning, dtype = Tuning.of(net, 0, relative_rates=True), hardware.PRECISIONS[precision]
    stock = StockStudent(net, tuning, dtype)
    learner = Learner(copy.deepcopy(net).train(), Ranks(cpu), dtype, tuning, weight_decay=0)
    objective, rate = Objective(ratio=None, bigram=True, softmax_pieces=pieces), settings.lr / 100

    def ours(batch: Any) -> torch.Tensor:
        return learner.step([Batch(*batch)], objective, rate)[1]

    contenders: dict[str, Callable[[Any], torch.Tensor]] = {
        "Stock PyTorch": lambda batch: stock.step(batch[0], batch[1], pieces, rate),
        "Ours, first epoch": ours,
        "Ours, later epochs": ours,  # the same batch again, whose encoding is kept
    }
    seconds, losses = ({name: list[float]() for name in contenders} for _ in range(2))
    for batch in batches:
        for name, step in contenders.items():
            start = time.perf_counter()
            losses[name].append(step(batch).item())
            seconds[name].append(time.perf_counter() - start)
    sentences = sum(len(batch[0]) for batch in batches[1:])
    speeds = {name: sentences / sum(times[1:]) for name, times in seconds.items()}
    print(f"| Step, in {precision} | Sentences/s | Speed-up | Mean loss |\n|---|---|---|---|")
    for name, speed in speeds.items():
        ratio, loss = speed / speeds["Stock PyTorch"], statistics.mean(losses[name])
        print(f"| {name} | {speed:.1f} | {ratio:.2f} | {loss:.3f} |")


if __name__ == "__main__":
    typer.run(main)
