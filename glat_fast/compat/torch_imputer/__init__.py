"""As in the original package, these come from here or from `imputer`."""

from glat_fast.compat.torch_imputer.imputer import (
    ImputerLoss,
    best_alignment,
    ctc_decode,
    imputer_loss,
)

__all__ = ["ImputerLoss", "best_alignment", "ctc_decode", "imputer_loss"]
