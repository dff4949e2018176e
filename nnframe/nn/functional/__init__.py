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
from nnframe.nn.functional.convolution import conv1d, conv2d, conv3d
from nnframe.nn.functional.distances import cosine_similarity, normalize, pairwise_distance
from nnframe.nn.functional.dropping import dropout, dropout1d, dropout2d
from nnframe.nn.functional.lookup import embedding, one_hot
from nnframe.nn.functional.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    l1_loss,
    mse_loss,
)
from nnframe.nn.functional.normalization import group_norm, instance_norm, layer_norm, rms_norm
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
from nnframe.nn.functional.transposed import conv_transpose1d, conv_transpose2d, conv_transpose3d
from nnframe.ops.join import pad
from nnframe.ops.linalg import linear
from nnframe.ops.norm import batch_norm
from nnframe.ops.softmax import log_softmax, softmax
from nnframe.ops.unary import sigmoid, tanh

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "avg_pool1d", "avg_pool2d", "batch_norm", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "celu", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
    "conv_transpose2d", "conv_transpose3d", "cosine_similarity", "cross_entropy", "dropout",
    "dropout1d", "dropout2d", "elu", "embedding", "gelu", "glu", "group_norm", "hardsigmoid",
    "hardswish", "hardtanh", "instance_norm", "l1_loss", "layer_norm", "leaky_relu", "linear",
    "log_softmax", "logsigmoid", "max_pool1d", "max_pool2d", "mish", "mse_loss", "nll_loss",
    "normalize", "one_hot", "pad", "pairwise_distance", "prelu", "relu", "relu6", "rms_norm",
    "scaled_dot_product_attention", "selu", "sigmoid", "silu", "softmax", "softplus", "softsign",
    "tanh",
]  # fmt: skip
__getattr__ = explain_missing(__name__, __all__)
