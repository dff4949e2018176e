"""Mixed precision."""

from nnframe._utils.lazy_import import explain_missing
from nnframe.amp.casting import autocast
from nnframe.amp.scaler import GradScaler

__all__ = ["GradScaler", "autocast"]
__getattr__ = explain_missing(__name__, __all__)
