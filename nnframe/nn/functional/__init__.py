"""The layers and losses, as functions."""

from nnframe.core.missing import explain_missing
from nnframe.nn.functional.activations import (
    celu,
    elu,
    gelu,
    glu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    selu,
    silu,
    softplus,
    softsign,
)
from nnframe.nn.functional.attention import scaled_dot_product_attention
from nnframe.nn.functional.classification import cross_entropy, nll_loss
from nnframe.nn.functional.dropping import dropout, dropout1d, dropout2d
from nnframe.nn.functional.lookup import embedding, one_hot
from nnframe.nn.functional.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    l1_loss,
    mse_loss,
)
from nnframe.nn.functional.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)
from nnframe.ops.conv import conv1d, conv2d
from nnframe.ops.join import pad
from nnframe.ops.linalg import linear
from nnframe.ops.norm import batch_norm, layer_norm
from nnframe.ops.softmax import log_softmax, softmax
from nnframe.ops.unary import sigmoid, tanh

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "avg_pool1d", "avg_pool2d", "batch_norm", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "celu", "conv1d", "conv2d", "cross_entropy", "dropout",
    "dropout1d", "dropout2d", "elu", "embedding", "gelu", "glu", "hardsigmoid", "hardswish",
    "hardtanh", "l1_loss", "layer_norm", "leaky_relu", "linear", "log_softmax", "logsigmoid",
    "max_pool1d", "max_pool2d", "mish", "mse_loss", "nll_loss", "one_hot", "pad", "prelu", "relu",
    "relu6", "scaled_dot_product_attention", "selu", "sigmoid", "silu", "softmax", "softplus",
    "softsign", "tanh",
]  # fmt: skip
__getattr__ = explain_missing(__name__, __all__)
