from torch import Tensor

from glat_fast import _C


def path_sums(
    match: Tensor,
    links: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    posteriors: bool,
    loss: Tensor,
    visits: Tensor,
    steps: Tensor,
) -> None:
    if not visits.numel():  # the kernel would take that for no posteriors
        steps.zero_()
    wanted = (visits, steps) if posteriors else (None, None)
    _C.dag_loss(match, links, input_lengths, target_lengths, loss, *wanted)
