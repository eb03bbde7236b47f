"""What the launchers of several backends share."""

import torch
from torch import Tensor


def pointer_and_value(value: Tensor | float, kind: type, device: torch.device) -> tuple:
    """A tensor on the device is read by the kernel. Anything else is passed by value."""
    if isinstance(value, Tensor) and value.device == device:
        return value, kind(0)
    return None, kind(value)


def stream_of(tensor: Tensor) -> int:
    """The address of the current stream on its device. Tests run the kernels on the host too."""
    return torch._C._cuda_getCurrentRawStream(tensor.get_device()) if tensor.is_cuda else 0


def hidden_gradient(grad: Tensor, mask: Tensor, grad_hidden: Tensor) -> None:
    torch.where(mask.view(-1, 1), grad.new_zeros(()), grad, out=grad_hidden.view(grad.shape))


def sorted_words(tokens: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The revealed ids in order, after a -1 for each other position, and where each came from."""
    return torch.where(mask, tokens, -1).flatten().sort(stable=True)
