"""Transforms of PIL images and of tensors."""

from nnframe._utils.lazy_import import explain_missing
from nnframe.vision.transforms import functional
from nnframe.vision.transforms.augment import (
    ColorJitter,
    RandomApply,
    RandomChoice,
    RandomCrop,
    RandomErasing,
    RandomGrayscale,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomRotation,
    RandomVerticalFlip,
)
from nnframe.vision.transforms.batched import (
    BatchRandomCrop,
    BatchRandomHorizontalFlip,
    BatchRandomVerticalFlip,
)
from nnframe.vision.transforms.fixed import (
    CenterCrop,
    Compose,
    ConvertImageDtype,
    Grayscale,
    Lambda,
    Normalize,
    Pad,
    PILToTensor,
    Resize,
    ToPILImage,
    ToTensor,
)
from nnframe.vision.transforms.geometry import InterpolationMode

__all__ = [
    "BatchRandomCrop", "BatchRandomHorizontalFlip", "BatchRandomVerticalFlip", "CenterCrop",
    "ColorJitter", "Compose", "ConvertImageDtype", "Grayscale", "InterpolationMode", "Lambda",
    "Normalize", "PILToTensor", "Pad", "RandomApply", "RandomChoice", "RandomCrop", "RandomErasing",
    "RandomGrayscale", "RandomHorizontalFlip", "RandomResizedCrop", "RandomRotation",
    "RandomVerticalFlip", "Resize", "ToPILImage", "ToTensor", "functional",
]  # fmt: skip
__getattr__ = explain_missing(__name__, __all__)
