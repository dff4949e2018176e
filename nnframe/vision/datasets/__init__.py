"""Data sets of labelled images."""

from nnframe._utils.lazy_import import explain_missing
from nnframe.vision.datasets.fake import FakeData
from nnframe.vision.datasets.folder import ImageFolder
from nnframe.vision.datasets.public import CIFAR10, CIFAR100, MNIST, FashionMNIST

__all__ = ["CIFAR10", "CIFAR100", "FakeData", "FashionMNIST", "ImageFolder", "MNIST"]
__getattr__ = explain_missing(__name__, __all__)
