from torch import Tensor

from glat_fast.ops._common.graph import Graphs, Ways, onward
from glat_fast.ops._common.lattice import log_sum


def dag_loss(graphs: Graphs) -> Tensor:
    """Each row's loss."""
    tables = onward(graphs, Ways(graphs.links, graphs.input_lengths), log_sum)
    return -log_sum(tables[0][None, :, 0])
