"""Tools that work on a model's parameters, and on batches of sequences."""

from nnframe.core.missing import explain_missing
from nnframe.nn.utils import rnn
from nnframe.nn.utils.clip import clip_grad_norm_, clip_grad_value_

__all__ = ["clip_grad_norm_", "clip_grad_value_", "rnn"]
__getattr__ = explain_missing(__name__, __all__)
