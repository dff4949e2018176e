"""nnframe: an autograd neural-network framework with PyTorch's interface."""

import os as _os
from math import e, inf, nan, pi
from typing import TYPE_CHECKING

from nnframe import autograd, cuda, errors
from nnframe import methods as _methods  # noqa: F401 (gives Tensor its methods)
from nnframe._utils.lazy_import import import_on_use as _import_on_use
from nnframe.autograd.grad_mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from nnframe.compat import pickles as _pickles
from nnframe.compat.legacy import TYPES as _TYPES
from nnframe.compat.legacy import set_default_tensor_type
from nnframe.config import (
    are_deterministic_algorithms_enabled,
    channels_last,
    channels_last_3d,
    contiguous_format,
    finfo,
    get_default_dtype,
    get_float32_matmul_precision,
    get_num_threads,
    iinfo,
    is_tensor,
    preserve_format,
    set_default_dtype,
    set_float32_matmul_precision,
    set_num_threads,
    set_tf32,
    use_deterministic_algorithms,
)
from nnframe.core.device import Device as device
from nnframe.core.device import get_default_device, set_default_device
from nnframe.core.dtypes import DType as dtype
from nnframe.core.dtypes import (
    bfloat16,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    uint8,
    uint16,
    uint32,
    uint64,
)
from nnframe.core.dtypes import bool_ as bool
from nnframe.core.layout import Layout as layout
from nnframe.core.spec import Size
from nnframe.core.tensor import Tensor
from nnframe.errors import OutOfMemoryError
from nnframe.ops import FUNCTIONS_ON_USE as _FUNCTIONS_ON_USE
from nnframe.ops.random import Generator
from nnframe.ops.registry import NAMESPACES as _NAMESPACES

__version__ = "0.1.0"

short, int, long = int16, int32, int64
strided, sparse_coo, sparse_csr = layout
half, float, double, cfloat, cdouble = float16, float32, float64, complex64, complex128
numel, detach = Tensor.numel, Tensor.detach
is_floating_point, is_complex = Tensor.is_floating_point, Tensor.is_complex
newaxis = None
BoolTensor = _TYPES["BoolTensor"]
ByteTensor = _TYPES["ByteTensor"]
CharTensor = _TYPES["CharTensor"]
ShortTensor = _TYPES["ShortTensor"]
IntTensor = _TYPES["IntTensor"]
LongTensor = _TYPES["LongTensor"]
HalfTensor = _TYPES["HalfTensor"]
BFloat16Tensor = _TYPES["BFloat16Tensor"]
FloatTensor = _TYPES["FloatTensor"]
DoubleTensor = _TYPES["DoubleTensor"]

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor",
    "Generator", "HalfTensor", "IntTensor", "LongTensor", "OutOfMemoryError", "ShortTensor", "Size",
    "Tensor", "are_deterministic_algorithms_enabled", "autograd", "bfloat16", "bool",
    "channels_last", "channels_last_3d", "contiguous_format", "cuda", "detach", "device", "double",
    "dtype", "e", "enable_grad", "errors", "finfo", "float", "float16", "float32", "float64",
    "get_default_dtype", "get_float32_matmul_precision", "get_num_threads", "half", "iinfo", "inf",
    "inference_mode", "int", "int16", "int32", "int64", "int8", "is_complex", "is_floating_point",
    "is_grad_enabled", "is_tensor", "layout", "long", "nan", "newaxis", "no_grad", "numel", "pi",
    "preserve_format", "promote_types", "set_default_dtype", "set_float32_matmul_precision",
    "set_default_tensor_type", "set_grad_enabled", "set_num_threads", "set_tf32", "short",
    "sparse_coo", "sparse_csr", "strided", "uint8", "use_deterministic_algorithms",
]  # fmt: skip
if TYPE_CHECKING:
    from nnframe._stubs.functions import *  # noqa: F403
else:
    globals().update(_NAMESPACES["nnframe"])
    __all__ += [*_NAMESPACES["nnframe"], *_FUNCTIONS_ON_USE.split()]

# These are imported at first use, which keeps `import nnframe` quick.
if TYPE_CHECKING:
    from nnframe import (
        accelerator,
        amp,
        backends,
        distributed,
        distributions,
        fft,
        func,
        hub,
        linalg,
        models,
        multiprocessing,
        nn,
        onnx,
        optim,
        overrides,
        profiler,
        random,
        serialization,
        signal,
        sparse,
        special,
        testing,
        training,
        utils,
        vision,
    )
    from nnframe.amp.casting import autocast, get_autocast_dtype, is_autocast_enabled
    from nnframe.amp.scaler import GradScaler
    from nnframe.compat.launcher.environment import replace_torch
    from nnframe.compiler.capture.compiled import compile
    from nnframe.compiler.scan.api import scan
    from nnframe.compiler.scan.linear import associative_scan, linear_recurrence
    from nnframe.diagnostics import (
        debug_mode,
        describe,
        detect_anomaly,
        draw,
        profile,
        summary,
        track_tensors,
    )
    from nnframe.func import vmap
    from nnframe.nn.functional import (
        adaptive_avg_pool1d,
        avg_pool1d,
        bilinear,
        celu,
        channel_shuffle,
        conv1d,
        conv2d,
        conv3d,
        conv_transpose1d,
        conv_transpose2d,
        conv_transpose3d,
        cosine_similarity,
        group_norm,
        hardshrink,
        layer_norm,
        max_pool1d,
        max_pool2d,
        max_pool3d,
        pairwise_distance,
        pixel_shuffle,
        pixel_unshuffle,
        prelu,
        relu_,
        rms_norm,
        selu,
        threshold,
    )
    from nnframe.nn.functional.top_level import dropout, embedding
    from nnframe.ops.io.storage import TypedStorage, UntypedStorage
    from nnframe.random import default_generator, seed
    from nnframe.serialization import load, save
    from nnframe.signal.short_time import istft, stft
    from nnframe.signal.windows import (
        bartlett_window,
        blackman_window,
        hamming_window,
        hann_window,
        kaiser_window,
    )
    from nnframe.sparse.creation import sparse_coo_tensor, sparse_csr_tensor
    from nnframe.sparse.functional import spmm
    from nnframe.training import Trainer
__all__ += [
    "GradScaler", "Trainer", "TypedStorage", "UntypedStorage", "accelerator", "adaptive_avg_pool1d",
    "amp", "associative_scan", "autocast", "avg_pool1d", "backends", "bartlett_window", "bilinear",
    "blackman_window", "cdouble", "celu", "cfloat", "channel_shuffle", "compile", "complex128",
    "complex64", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d",
    "conv_transpose3d", "cosine_similarity", "debug_mode", "default_generator", "describe",
    "detect_anomaly", "distributed", "distributions", "draw", "dropout", "embedding", "fft", "func",
    "get_autocast_dtype", "get_default_device", "group_norm", "hamming_window", "hann_window",
    "hardshrink", "hub", "is_autocast_enabled", "istft", "kaiser_window", "layer_norm", "linalg",
    "linear_recurrence", "load", "max_pool1d", "max_pool2d", "max_pool3d", "models",
    "multiprocessing", "nn", "onnx", "optim", "overrides", "pairwise_distance", "pixel_shuffle",
    "pixel_unshuffle", "prelu", "profile", "profiler", "random", "relu_", "replace_torch",
    "rms_norm", "save", "scan", "seed", "selu", "serialization", "set_default_device", "signal",
    "sparse", "sparse_coo_tensor", "sparse_csr_tensor", "special", "spmm", "stft", "summary",
    "testing", "threshold", "track_tensors", "training", "uint16", "uint32", "uint64", "utils",
    "vision", "vmap",
]  # fmt: skip
__getattr__ = _import_on_use(
    globals(),
    {
        "amp.casting": "autocast get_autocast_dtype is_autocast_enabled",
        "amp.scaler": "GradScaler",
        "compat.launcher.environment": "replace_torch",
        "compiler.capture.compiled": "compile",
        "compiler.scan.api": "scan",
        "compiler.scan.linear": "associative_scan linear_recurrence",
        "diagnostics": "debug_mode describe detect_anomaly draw profile summary track_tensors",
        "func": "vmap",
        "nn.functional": """adaptive_avg_pool1d avg_pool1d bilinear celu channel_shuffle conv1d
            conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d cosine_similarity
            group_norm hardshrink layer_norm max_pool1d max_pool2d max_pool3d pairwise_distance
            pixel_shuffle pixel_unshuffle prelu relu_ rms_norm selu threshold""",
        "nn.functional.top_level": "dropout embedding",
        "ops.io.storage": "TypedStorage UntypedStorage",
        "ops.on_use": _FUNCTIONS_ON_USE,
        "random": "default_generator seed",
        "serialization": "load save",
        "signal.short_time": "istft stft",
        "signal.windows": """bartlett_window blackman_window hamming_window hann_window
            kaiser_window""",
        "sparse.creation": "sparse_coo_tensor sparse_csr_tensor",
        "sparse.functional": "spmm",
        "training": "Trainer",
    },
)

_pickles.install()
if _os.environ.get("PMI_SIZE", "1") != "1":  # MPICH lets ranks wait for one that fails early
    __getattr__("distributed").abort.abort_on_exception()
