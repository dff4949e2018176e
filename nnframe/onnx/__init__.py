"""Stored graphs, in and out."""

from nnframe.core.missing import explain_missing
from nnframe.onnx.exporting import export
from nnframe.onnx.loading import load

__all__ = ["export", "load"]
__getattr__ = explain_missing(__name__, __all__)
