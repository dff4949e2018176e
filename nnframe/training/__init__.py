"""The training loop, and what can be hung on it."""

from nnframe._utils.lazy_import import explain_missing
from nnframe.training.callbacks import BestWeights, Callback, EarlyStopping
from nnframe.training.history import History
from nnframe.training.loggers import CSVLog, TensorBoardLog
from nnframe.training.measures.metrics import accuracy
from nnframe.training.trainer import Trainer

__all__ = [
    "BestWeights", "CSVLog", "Callback", "EarlyStopping", "History", "TensorBoardLog", "Trainer",
    "accuracy",
]  # fmt: skip
__getattr__ = explain_missing(__name__, __all__)
