"""Tools that work on a model's parameters, and on batches of sequences."""

from typing import TYPE_CHECKING

from nnframe._utils.lazy_import import import_on_use

if TYPE_CHECKING:
    from nnframe.nn.utils import fusion, parametrizations, parametrize, rnn
    from nnframe.nn.utils.clip import (
        clip_grad_norm_,
        clip_grad_value_,
        clip_grads_with_norm_,
        get_total_norm,
    )
    from nnframe.nn.utils.computed import (
        remove_spectral_norm,
        remove_weight_norm,
        spectral_norm,
        weight_norm,
    )
    from nnframe.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval
    from nnframe.nn.utils.init import skip_init
    from nnframe.nn.utils.vector import parameters_to_vector, vector_to_parameters

__all__ = [
    "clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "fuse_conv_bn_eval",
    "fuse_linear_bn_eval", "fusion", "get_total_norm", "parameters_to_vector", "parametrizations",
    "parametrize", "remove_spectral_norm", "remove_weight_norm", "rnn", "skip_init",
    "spectral_norm", "vector_to_parameters", "weight_norm",
]  # fmt: skip
__getattr__ = import_on_use(
    globals(),
    {
        "clip": "clip_grad_norm_ clip_grad_value_ clip_grads_with_norm_ get_total_norm",
        "computed": "remove_spectral_norm remove_weight_norm spectral_norm weight_norm",
        "fusion": "fuse_conv_bn_eval fuse_linear_bn_eval",
        "init": "skip_init",
        "vector": "parameters_to_vector vector_to_parameters",
    },
)
