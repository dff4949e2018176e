"""Optimizers."""

from nnframe._utils.lazy_import import explain_missing
from nnframe.optim import lr_scheduler, swa_utils
from nnframe.optim.adam import Adam, AdamW
from nnframe.optim.adam_variants import Adamax, NAdam, RAdam, SparseAdam
from nnframe.optim.adaptive import Adadelta, Adagrad, RMSprop
from nnframe.optim.lbfgs import LBFGS
from nnframe.optim.muon import Muon
from nnframe.optim.optimizer import Optimizer
from nnframe.optim.sgd import SGD

__all__ = [
    "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "LBFGS", "Muon", "NAdam", "Optimizer",
    "RAdam", "RMSprop", "SGD", "SparseAdam", "lr_scheduler", "swa_utils",
]  # fmt: skip
__getattr__ = explain_missing(__name__, __all__)
