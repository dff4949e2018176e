"""Mixed precision."""

from nnframe._utils.lazy_import import explain_missing
from nnframe.amp.casting import autocast, is_autocast_available
from nnframe.amp.functions import custom_bwd, custom_fwd
from nnframe.amp.scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]
__getattr__ = explain_missing(__name__, __all__)
