"""nnframe: an autograd neural-network framework with PyTorch's interface."""

import os as _os
from math import e, inf, nan, pi
from typing import TYPE_CHECKING

from nnframe import autograd, cuda, errors, sparse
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
from nnframe.core.dtypes import DType as dtype
from nnframe.core.dtypes import (
    bfloat16,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    uint8,
)
from nnframe.core.dtypes import bool_ as bool
from nnframe.core.layout import Layout as layout
from nnframe.core.spec import Size
from nnframe.core.tensor import Tensor
from nnframe.errors import OutOfMemoryError
from nnframe.ops.copy import clone
from nnframe.ops.creation import (
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    logspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from nnframe.ops.custom import custom_op
from nnframe.ops.elementwise.binary import (
    add,
    addcdiv,
    addcmul,
    allclose,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    clamp,
    clamp_max,
    clamp_min,
    div,
    eq,
    equal,
    floor_divide,
    ge,
    gt,
    isclose,
    le,
    lerp,
    logical_and,
    logical_or,
    lt,
    masked_fill,
    maximum,
    minimum,
    mul,
    ne,
    pow,
    remainder,
    sub,
    where,
)
from nnframe.ops.elementwise.binary_special import (
    atan2,
    bitwise_left_shift,
    bitwise_right_shift,
    copysign,
    float_power,
    fmax,
    fmin,
    fmod,
    heaviside,
    hypot,
    ldexp,
    logaddexp,
    logaddexp2,
    logical_xor,
    rsub,
    signbit,
    true_divide,
    xlogy,
)
from nnframe.ops.elementwise.unary import (
    abs,
    bitwise_not,
    ceil,
    cos,
    erf,
    exp,
    expm1,
    floor,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    logical_not,
    neg,
    reciprocal,
    relu,
    round,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sqrt,
    square,
    tanh,
    trunc,
)
from nnframe.ops.elementwise.unary_special import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    cosh,
    deg2rad,
    digamma,
    erfc,
    erfinv,
    exp2,
    frac,
    isneginf,
    isposinf,
    lgamma,
    logit,
    nan_to_num,
    positive,
    rad2deg,
    sinc,
    sinh,
    tan,
)
from nnframe.ops.indexing.gather_scatter import gather, index_select, scatter, scatter_add
from nnframe.ops.indexing.index_update import (
    index_add,
    index_copy,
    index_fill,
    index_put,
    index_reduce,
    masked_scatter,
    masked_select,
    scatter_reduce,
    take,
    take_along_dim,
)
from nnframe.ops.indexing.search import (
    argwhere,
    bincount,
    bucketize,
    histc,
    isin,
    repeat_interleave,
    searchsorted,
    unique,
    unique_consecutive,
)
from nnframe.ops.indexing.sort import argsort, sort, topk
from nnframe.ops.indexing.subscript import nonzero
from nnframe.ops.io.interop import as_tensor, from_dlpack, from_numpy, tensor
from nnframe.ops.io.printing import set_printoptions
from nnframe.ops.linalg.cdist import cdist, dist, pdist
from nnframe.ops.linalg.einsum import einsum, tensordot
from nnframe.ops.linalg.matmul import bmm, dot, matmul, mm, outer
from nnframe.ops.linalg.matrix_functions import matrix_power, renorm
from nnframe.ops.linalg.matrix_functions import pinv as pinverse
from nnframe.ops.linalg.products import addbmm, addmm, addmv, addr, baddbmm, cross, inner, kron, mv
from nnframe.ops.linalg.solvers import det, logdet, slogdet
from nnframe.ops.linalg.solvers import inv as inverse
from nnframe.ops.nn.softmax import log_softmax, softmax
from nnframe.ops.out import give_out as _give_out
from nnframe.ops.random import (
    Generator,
    bernoulli,
    get_rng_state,
    initial_seed,
    manual_seed,
    multinomial,
    normal,
    rand,
    rand_like,
    randint,
    randint_like,
    randn,
    randn_like,
    randperm,
    set_rng_state,
)
from nnframe.ops.reduce.cumulative import (
    cummax,
    cummin,
    cumprod,
    cumsum,
    diff,
    logcumsumexp,
    trapezoid,
)
from nnframe.ops.reduce.norms import norm, std, var
from nnframe.ops.reduce.reduction import (
    all,
    amax,
    amin,
    any,
    argmax,
    argmin,
    logsumexp,
    max,
    mean,
    min,
    prod,
    sum,
)
from nnframe.ops.reduce.statistics import (
    aminmax,
    corrcoef,
    count_nonzero,
    cov,
    kthvalue,
    median,
    mode,
    nanmean,
    nanmedian,
    nanquantile,
    nansum,
    quantile,
    std_mean,
    var_mean,
)
from nnframe.ops.shape.diagonals import (
    block_diag,
    diag,
    diag_embed,
    diagflat,
    diagonal,
    trace,
    tril,
    tril_indices,
    triu,
    triu_indices,
)
from nnframe.ops.shape.join import cat, flip, stack
from nnframe.ops.shape.rearrange import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    broadcast_shapes,
    broadcast_tensors,
    broadcast_to,
    cartesian_prod,
    column_stack,
    dsplit,
    dstack,
    fliplr,
    flipud,
    hsplit,
    hstack,
    meshgrid,
    ravel,
    roll,
    rot90,
    swapaxes,
    tensor_split,
    tile,
    vsplit,
    vstack,
)
from nnframe.ops.shape.views import (
    chunk,
    flatten,
    movedim,
    narrow,
    permute,
    reshape,
    select,
    split,
    squeeze,
    t,
    transpose,
    unbind,
    unflatten,
    unsqueeze,
)
from nnframe.sparse.creation import sparse_csr_tensor

__version__ = "0.1.0"

short, int, long = int16, int32, int64
strided, sparse_coo, sparse_csr = layout
half, float, double = float16, float32, float64
clip, concat, numel, detach = clamp, cat, Tensor.numel, Tensor.detach
arcsin = asin
arccos = acos
arctan = atan
arctan2 = atan2
arcsinh = asinh
arccosh = acosh
arctanh = atanh
absolute = abs
negative = neg
multiply = mul
divide = div
subtract = sub
greater = gt
greater_equal = ge
less = lt
less_equal = le
not_equal = ne
fix = trunc
sgn = sign
ger = outer
vdot = dot
swapdims = swapaxes
moveaxis = movedim
concatenate = cat
row_stack = vstack
trapz = trapezoid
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
    "Tensor", "abs", "absolute", "acos", "acosh", "add", "addbmm", "addcdiv", "addcmul", "addmm",
    "addmv", "addr", "all", "allclose", "amax", "amin", "aminmax", "any", "arange", "arccos",
    "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
    "are_deterministic_algorithms_enabled", "argmax", "argmin", "argsort", "argwhere", "as_tensor",
    "asin", "asinh", "atan", "atan2", "atanh", "atleast_1d", "atleast_2d", "atleast_3d", "autograd",
    "baddbmm", "bernoulli", "bfloat16", "bincount", "bitwise_and", "bitwise_left_shift",
    "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "block_diag", "bmm", "bool",
    "broadcast_shapes", "broadcast_tensors", "broadcast_to", "bucketize", "cartesian_prod", "cat",
    "channels_last_3d",
    "cdist", "ceil", "channels_last", "chunk", "clamp", "clamp_max", "clamp_min", "clip", "clone",
    "column_stack", "concat", "concatenate", "contiguous_format", "copysign", "corrcoef", "cos",
    "cosh", "count_nonzero", "cov", "cross", "cuda", "cummax", "cummin", "cumprod", "cumsum",
    "custom_op", "deg2rad", "det", "detach", "device", "diag", "diag_embed", "diagflat", "diagonal",
    "diff", "digamma", "dist", "div", "divide", "dot", "double", "dsplit", "dstack", "dtype", "e",
    "einsum", "empty", "empty_like", "enable_grad", "eq", "equal", "erf", "erfc", "erfinv",
    "errors", "exp", "exp2", "expm1", "eye", "finfo", "fix", "flatten", "flip", "fliplr", "flipud",
    "float", "float16", "float32", "float64", "float_power", "floor", "floor_divide", "fmax",
    "fmin", "fmod", "frac", "from_dlpack", "from_numpy", "full", "full_like", "gather", "ge", "ger",
    "get_default_dtype", "get_float32_matmul_precision", "get_num_threads", "get_rng_state",
    "greater", "greater_equal", "gt", "half", "heaviside", "histc", "hsplit", "hstack", "hypot",
    "iinfo", "index_add", "index_copy", "index_fill", "index_put", "index_reduce", "index_select",
    "inf", "inference_mode", "initial_seed", "inner", "int", "int16", "int32", "int64", "int8",
    "inverse", "is_complex", "is_floating_point", "is_grad_enabled", "is_tensor", "isclose",
    "isfinite", "isin", "isinf", "isnan", "isneginf", "isposinf", "kron", "kthvalue", "layout",
    "ldexp", "le", "lerp", "less", "less_equal", "lgamma", "linspace", "log", "log10", "log1p",
    "log2", "log_softmax", "logaddexp", "logaddexp2", "logcumsumexp", "logdet", "logical_and",
    "logical_not", "logical_or", "logical_xor", "logit", "logspace", "logsumexp", "long", "lt",
    "manual_seed", "masked_fill", "masked_scatter", "masked_select", "matmul", "matrix_power",
    "max", "maximum", "mean", "median", "meshgrid", "min", "minimum", "mm", "mode", "moveaxis",
    "movedim", "mul", "multinomial", "multiply", "mv", "nan", "nan_to_num", "nanmean", "nanmedian",
    "nanquantile", "nansum", "narrow", "ne", "neg", "negative", "newaxis", "no_grad", "nonzero",
    "norm", "normal", "not_equal", "numel", "ones", "ones_like", "outer", "pdist", "permute", "pi",
    "pinverse", "positive", "pow", "preserve_format", "prod", "promote_types", "quantile",
    "rad2deg", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm",
    "ravel", "reciprocal", "relu", "remainder", "renorm", "repeat_interleave", "reshape", "roll",
    "rot90", "round", "row_stack", "rsqrt", "rsub", "scatter", "scatter_add", "scatter_reduce",
    "searchsorted", "select", "set_default_dtype", "set_float32_matmul_precision",
    "set_grad_enabled", "set_num_threads", "set_printoptions", "set_rng_state", "set_tf32", "sgn",
    "short", "sigmoid", "sign", "signbit", "sin", "sinc", "sinh", "slogdet", "softmax", "sort",
    "sparse", "sparse_coo", "sparse_csr", "sparse_csr_tensor", "split", "sqrt", "square", "squeeze",
    "stack", "std", "std_mean", "strided", "sub", "subtract", "sum", "swapaxes", "swapdims", "t",
    "take", "take_along_dim", "tan", "tanh", "tensor", "tensor_split", "tensordot", "tile", "topk",
    "trace", "transpose", "trapezoid", "trapz", "tril", "tril_indices", "triu", "triu_indices",
    "true_divide", "trunc", "uint8", "unbind", "unflatten", "unique", "unique_consecutive",
    "unsqueeze", "use_deterministic_algorithms", "var", "var_mean", "vdot", "vsplit", "vstack",
    "where", "xlogy", "zeros", "zeros_like",
]  # fmt: skip
_give_out(globals())

# These are imported at first use, which keeps `import nnframe` quick.
if TYPE_CHECKING:
    from nnframe import (
        accelerator,
        amp,
        backends,
        distributed,
        distributions,
        linalg,
        models,
        nn,
        onnx,
        optim,
        special,
        testing,
        training,
        utils,
        vision,
    )
    from nnframe.amp.casting import autocast, get_autocast_dtype, is_autocast_enabled
    from nnframe.amp.scaler import GradScaler
    from nnframe.compiler.capture.compiled import compile
    from nnframe.compiler.scan.api import scan
    from nnframe.diagnostics import (
        debug_mode,
        describe,
        detect_anomaly,
        draw,
        profile,
        summary,
        track_tensors,
    )
    from nnframe.nn.functional import conv1d, conv2d, conv3d, cosine_similarity, relu_
    from nnframe.serialization import load, save
    from nnframe.training import Trainer
__all__ += [
    "GradScaler", "Trainer", "accelerator", "amp", "autocast", "backends", "compile", "conv1d",
    "conv2d", "conv3d", "cosine_similarity", "debug_mode", "describe", "detect_anomaly",
    "distributed", "distributions", "draw", "get_autocast_dtype", "is_autocast_enabled", "linalg",
    "load", "models", "nn", "onnx", "optim", "profile", "relu_", "save", "scan", "special",
    "summary", "track_tensors", "testing", "training", "utils", "vision",
]  # fmt: skip
__getattr__ = _import_on_use(
    globals(),
    {
        "amp.casting": "autocast get_autocast_dtype is_autocast_enabled",
        "amp.scaler": "GradScaler",
        "compiler.capture.compiled": "compile",
        "compiler.scan.api": "scan",
        "diagnostics": "debug_mode describe detect_anomaly draw profile summary track_tensors",
        "nn.functional": "conv1d conv2d conv3d cosine_similarity relu_",
        "serialization": "load save",
        "training": "Trainer",
    },
)

_pickles.install()
if _os.environ.get("PMI_SIZE", "1") != "1":  # MPICH lets ranks wait for one that fails early
    __getattr__("distributed").faults.end_job_on_exception()
