"""A low-rank copy of the output layer, from which greedy search takes its candidates."""

from torch import Tensor, nn

from glat_fast.ops.nn.screen import Factors

ON_A_GPU = False  # whether half precision uses a screen there. int8 always does, and fp32 never


class Screen(nn.Module):
    """It moves with its network, but is not among its weights."""

    def __init__(self, factors: Factors) -> None:
        super().__init__()
        for name, factor in factors._asdict().items():
            self.register_buffer(name, factor, persistent=False)

    @property
    def factors(self) -> Factors:
        return Factors(*map(self.get_buffer, Factors._fields))

    @staticmethod
    def suits(hidden: Tensor) -> bool:
        """For states in floating point."""
        return ON_A_GPU and hidden.is_cuda and hidden.itemsize == 2
