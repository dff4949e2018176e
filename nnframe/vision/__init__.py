"""Image data sets and transforms, with torchvision's names."""

from nnframe._utils.lazy_import import explain_missing
from nnframe.vision import datasets, transforms

__all__ = ["datasets", "transforms"]
__getattr__ = explain_missing(__name__, __all__)
