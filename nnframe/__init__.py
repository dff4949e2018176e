"""nnframe: an autograd neural-network framework with PyTorch's interface."""

from math import e, inf, nan, pi

from nnframe import accelerator, autograd, backends, cuda, errors, nn, optim
from nnframe import methods as _methods  # noqa: F401 (gives Tensor its methods)
from nnframe.autograd.grad_mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from nnframe.compiler.compiled import compile
from nnframe.compiler.scan import scan
from nnframe.config import (
    channels_last,
    contiguous_format,
    finfo,
    get_default_dtype,
    get_num_threads,
    iinfo,
    is_tensor,
    preserve_format,
    set_default_dtype,
    set_float32_matmul_precision,
    set_num_threads,
    set_tf32,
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
from nnframe.core.missing import explain_missing as _explain_missing
from nnframe.core.spec import Size
from nnframe.core.tensor import Tensor
from nnframe.ops.binary import (
    add,
    addcdiv,
    addcmul,
    allclose,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    clamp,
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
from nnframe.ops.copy import clone
from nnframe.ops.creation import (
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from nnframe.ops.gather import gather, index_select, scatter, scatter_add
from nnframe.ops.indexing import nonzero
from nnframe.ops.interop import as_tensor, from_dlpack, from_numpy, tensor
from nnframe.ops.join import cat, flip, stack
from nnframe.ops.legacy import TYPES as _TYPES
from nnframe.ops.linalg import bmm, dot, matmul, mm, outer
from nnframe.ops.random import (
    Generator,
    bernoulli,
    manual_seed,
    multinomial,
    normal,
    rand,
    rand_like,
    randint,
    randn,
    randn_like,
    randperm,
)
from nnframe.ops.reduction import (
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
    norm,
    prod,
    std,
    sum,
    var,
)
from nnframe.ops.softmax import log_softmax, softmax
from nnframe.ops.sorting import argsort, sort, topk
from nnframe.ops.unary import (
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
from nnframe.ops.views import (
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

__version__ = "0.1.0"

short, int, long = int16, int32, int64
half, float, double = float16, float32, float64
clip, concat, numel, detach = clamp, cat, Tensor.numel, Tensor.detach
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
    "Generator", "HalfTensor", "IntTensor", "LongTensor", "ShortTensor", "Size", "Tensor", "abs",
    "accelerator", "add", "addcdiv", "addcmul", "all", "allclose", "amax", "amin", "any", "arange",
    "argmax", "argmin", "argsort", "as_tensor", "autograd", "backends", "bernoulli", "bfloat16",
    "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "bmm", "bool", "cat", "ceil",
    "channels_last", "chunk", "clamp", "clip", "clone", "compile", "concat", "contiguous_format",
    "cos", "cuda", "detach", "device", "div", "dot", "double", "dtype", "e", "empty", "empty_like",
    "enable_grad", "eq", "equal", "erf", "errors", "exp", "expm1", "eye", "finfo", "flatten",
    "flip", "float", "float16", "float32", "float64", "floor", "floor_divide", "from_dlpack",
    "from_numpy", "full", "full_like", "gather", "ge", "get_default_dtype", "get_num_threads", "gt",
    "half", "iinfo", "index_select", "inf", "inference_mode", "int", "int16", "int32", "int64",
    "int8", "is_grad_enabled", "is_tensor", "isclose", "isfinite", "isinf", "isnan", "le", "lerp",
    "linspace", "log", "log10", "log1p", "log2", "log_softmax", "logical_and", "logical_not",
    "logical_or", "logsumexp", "long", "lt", "manual_seed", "masked_fill", "matmul", "max",
    "maximum", "mean", "min", "minimum", "mm", "movedim", "mul", "multinomial", "nan", "narrow",
    "ne", "neg", "nn", "no_grad", "nonzero", "norm", "normal", "numel", "ones", "ones_like",
    "optim", "outer", "permute", "pi", "pow", "preserve_format", "prod", "promote_types", "rand",
    "rand_like", "randint", "randn", "randn_like", "randperm", "reciprocal", "relu", "remainder",
    "reshape", "round", "rsqrt", "scan", "scatter", "scatter_add", "select", "set_default_dtype",
    "set_float32_matmul_precision", "set_grad_enabled", "set_num_threads", "set_tf32", "short",
    "sigmoid", "sign", "sin", "softmax", "sort", "split", "sqrt", "square", "squeeze", "stack",
    "std", "sub", "sum", "t", "tanh", "tensor", "topk", "transpose", "trunc", "uint8", "unbind",
    "unflatten", "unsqueeze", "var", "where", "zeros", "zeros_like",
]  # fmt: skip
__getattr__ = _explain_missing(__name__, __all__)
