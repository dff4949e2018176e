"""nnframe.vision under torchvision's names, for `nnframe run` where torchvision is missing."""

from importlib import import_module

from nnframe.compat.facade.modules import install

import_module("torch")
install(__name__)
