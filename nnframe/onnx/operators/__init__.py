"""ONNX's operators in Tensor ops. Importing a family adds it to the table."""

from nnframe.onnx.operators import (  # noqa: F401
    arithmetic,
    indexing,
    layers,
    recurrent,
    reductions,
    resize,
    shapes,
    windows,
)
from nnframe.onnx.operators.table import OPERATORS

__all__ = ["OPERATORS"]
