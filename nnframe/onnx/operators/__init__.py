"""ONNX's operators in Tensor ops. Importing a family adds it to the registry."""

from nnframe.onnx.operators import (  # noqa: F401
    conv_pool,
    elementwise,
    indexing,
    layers,
    recurrent,
    reductions,
    resize,
    shapes,
)
from nnframe.onnx.operators.registry import OPERATORS

__all__ = ["OPERATORS"]
