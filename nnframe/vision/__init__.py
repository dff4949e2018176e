"""Image data sets, transforms and models, with torchvision's names."""

from typing import TYPE_CHECKING

from nnframe._utils.lazy_import import import_on_use

if TYPE_CHECKING:
    from nnframe.vision import datasets, models, ops, transforms, utils

__all__ = ["datasets", "models", "ops", "transforms", "utils"]
__getattr__ = import_on_use(globals())
