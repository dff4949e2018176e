"""Optimizers."""

from nnframe.core.missing import explain_missing
from nnframe.optim import lr_scheduler
from nnframe.optim.adam import Adam, AdamW
from nnframe.optim.optimizer import Optimizer
from nnframe.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "lr_scheduler"]
__getattr__ = explain_missing(__name__, __all__)
