"""Special functions, under the names that `torch.special` has for them."""

from typing import TYPE_CHECKING

from nnframe._utils.lazy_import import explain_missing
from nnframe.ops import on_use as _on_use  # noqa: F401 (declares most of them)
from nnframe.ops.registry import NAMESPACES

if TYPE_CHECKING:
    from nnframe._stubs.special import *  # noqa: F403
else:
    globals().update(NAMESPACES["special"])
    __all__ = [*NAMESPACES["special"]]
    __getattr__ = explain_missing(__name__, __all__)
