"""Mixed precision."""

from nnframe.amp.casting import autocast
from nnframe.amp.scaler import GradScaler
from nnframe.core.missing import explain_missing

__all__ = ["GradScaler", "autocast"]
__getattr__ = explain_missing(__name__, __all__)
