"""Data loading, activation checkpointing, logging and timing, where PyTorch has them."""

from typing import TYPE_CHECKING

from nnframe._utils.lazy_import import import_on_use

if TYPE_CHECKING:
    from nnframe.utils import benchmark, checkpoint, data

# `tensorboard` and `einops` need packages of those names, so they are imported explicitly.
__all__ = ["benchmark", "checkpoint", "data"]
__getattr__ = import_on_use(globals())
