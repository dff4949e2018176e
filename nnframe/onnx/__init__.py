"""Exporting models to ONNX, and loading ONNX files as modules."""

from nnframe._utils.lazy_import import explain_missing
from nnframe.onnx.exporting import export
from nnframe.onnx.loading import load

__all__ = ["export", "load"]
__getattr__ = explain_missing(__name__, __all__)
