"""Optimizers."""

from typing import TYPE_CHECKING

from nnframe._utils.lazy_import import import_on_use
from nnframe.optim.adam import Adam, AdamW
from nnframe.optim.adam_variants import Adamax, NAdam, RAdam, SparseAdam
from nnframe.optim.adaptive import Adadelta, Adagrad, RMSprop
from nnframe.optim.lbfgs import LBFGS
from nnframe.optim.muon import Muon
from nnframe.optim.optimizer import Optimizer
from nnframe.optim.sgd import SGD

if TYPE_CHECKING:
    from nnframe.optim import lr_scheduler, swa_utils

__all__ = [
    "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "LBFGS", "Muon", "NAdam", "Optimizer",
    "RAdam", "RMSprop", "SGD", "SparseAdam", "lr_scheduler", "swa_utils",
]  # fmt: skip
__getattr__ = import_on_use(globals())
