"""Tensor's methods and operators: the functions of `nnframe.ops`, bound to the class."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from nnframe._utils.lazy_import import MissingNameError
from nnframe.autograd import engine, function
from nnframe.compat import legacy
from nnframe.core import dtypes, settings
from nnframe.core.device import CPU, DeviceLike
from nnframe.core.dispatch import Number, copy_in, not_a_tensor
from nnframe.core.tensor import Tensor, wrap
from nnframe.cuda import streams
from nnframe.errors import is_pytorchs
from nnframe.ops import copy, creation, inplace, random
from nnframe.ops.elementwise import binary, unary
from nnframe.ops.elementwise import binary_special as arithmetic
from nnframe.ops.elementwise import unary_special as special
from nnframe.ops.indexing import gather_scatter as gather
from nnframe.ops.indexing import index_update as updates
from nnframe.ops.indexing import search as searching
from nnframe.ops.indexing import sort as sorting
from nnframe.ops.indexing import subscript as indexing
from nnframe.ops.inplace import direct, through_copy
from nnframe.ops.io import interop, pickling, printing
from nnframe.ops.linalg import cdist as distance
from nnframe.ops.linalg import matmul as linalg
from nnframe.ops.linalg import matrix_functions as matrices
from nnframe.ops.linalg import products, solvers
from nnframe.ops.nn import softmax
from nnframe.ops.reduce import cumulative, reduction, statistics
from nnframe.ops.reduce import norms as lengths
from nnframe.ops.shape import diagonals, join, views
from nnframe.ops.shape import rearrange as arrange
from nnframe.sparse import creation as sparse


def _operator(op: Callable[..., Tensor], swap: bool = False) -> Callable[[Any, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        if not isinstance(other, _OPERANDS):
            if is_pytorchs(other):
                raise not_a_tensor(op.__name__, other)
            if not isinstance(other, np.ndarray):
                return cast(Tensor, NotImplemented)
            other = interop.from_numpy(other)
        return op(other, self) if swap else op(self, other)

    return method


_OPERANDS = (Tensor, int, float, np.generic)


def _converter(dtype: dtypes.DType) -> Callable[[Any], Tensor]:
    return lambda self: self if self._spec.dtype is dtype else copy_in(self, None, dtype)


def _new(factory: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda self, *args, **options: factory(*args, **creation.like(self, options))


def _as_other(method: Callable[..., Tensor]) -> Callable[[Any, Tensor], Tensor]:
    return lambda self, other: method(self, other.shape)


class Methods:
    """Type checkers see this as Tensor's base class. At run time its members are copied there."""

    def __new__(cls, *args: Any, device: DeviceLike | None = None) -> Any:
        data = legacy.construct(args, settings.current.default_dtype, device)
        return wrap(data._storage, data._spec, data._offset, cast(type[Tensor], cls))

    def __getattr__(self, name: str) -> Any:
        raise MissingNameError("Tensor", name, vars(Tensor).keys)

    # Gradients
    def backward(
        self: Any,
        gradient: Tensor | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
        inputs: engine.Tensors | None = None,
    ) -> None:
        """Add this tensor's gradient to the `.grad` of every leaf that it was computed from."""
        engine.backward(self, gradient, retain_graph, create_graph, inputs)

    register_hook = function.register_hook
    retain_grad = function.retain_grad

    # Python's protocols, and other libraries'
    def __iter__(self: Any) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __contains__(self: Any, value: Tensor | Number) -> builtins.bool:
        return bool((self == value).any())

    def __bool__(self: Any) -> builtins.bool:
        return bool(self.item())

    def __int__(self: Any) -> builtins.int:
        return int(self.item())

    def __float__(self: Any) -> builtins.float:
        return float(self.item())

    __hash__ = object.__hash__
    __index__ = interop.as_integer
    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    __repr__ = printing.as_text
    __format__ = printing.formatted
    __reduce__ = pickling.reduce
    __deepcopy__ = pickling.deepcopy
    __array__ = interop.as_array
    __array_priority__ = 1000  # `array * tensor` is ours to compute
    __dlpack__ = interop.dlpack
    __dlpack_device__ = interop.dlpack_device
    __cuda_array_interface__ = property(interop.cuda_array_interface)
    data_ptr = interop.data_ptr
    storage_offset = interop.storage_offset
    item = interop.item
    tolist = interop.tolist
    numpy = interop.numpy
    cupy = interop.cupy

    # Operators
    __neg__ = unary.neg
    __abs__ = unary.abs
    __invert__ = unary.bitwise_not
    __add__ = _operator(binary.add)
    __radd__ = _operator(binary.add, swap=True)
    __sub__ = _operator(binary.sub)
    __rsub__ = _operator(binary.sub, swap=True)
    __mul__ = _operator(binary.mul)
    __rmul__ = _operator(binary.mul, swap=True)
    __truediv__ = _operator(binary.div)
    __rtruediv__ = _operator(binary.div, swap=True)
    __floordiv__ = _operator(binary.floor_divide)
    __rfloordiv__ = _operator(binary.floor_divide, swap=True)
    __mod__ = _operator(binary.remainder)
    __rmod__ = _operator(binary.remainder, swap=True)
    __pow__ = _operator(binary.pow)
    __rpow__ = _operator(binary.pow, swap=True)
    __and__ = _operator(binary.bitwise_and)
    __rand__ = _operator(binary.bitwise_and, swap=True)
    __or__ = _operator(binary.bitwise_or)
    __ror__ = _operator(binary.bitwise_or, swap=True)
    __xor__ = _operator(binary.bitwise_xor)
    __rxor__ = _operator(binary.bitwise_xor, swap=True)
    __pos__ = special.positive
    __lshift__ = _operator(arithmetic.bitwise_left_shift)
    __rshift__ = _operator(arithmetic.bitwise_right_shift)
    __matmul__ = _operator(linalg.matmul)
    __rmatmul__ = _operator(linalg.matmul, swap=True)
    __eq__ = _operator(binary.eq)  # type: ignore[assignment]
    __ne__ = _operator(binary.ne)  # type: ignore[assignment]
    __lt__ = _operator(binary.lt)
    __le__ = _operator(binary.le)
    __gt__ = _operator(binary.gt)
    __ge__ = _operator(binary.ge)

    # Writes in place
    __iadd__ = inplace.add_
    __isub__ = inplace.sub_
    add_ = legacy.factor_first(inplace.add_, "alpha", 1)
    sub_ = subtract_ = legacy.factor_first(inplace.sub_, "alpha", 1)
    mul_ = multiply_ = __imul__ = direct(binary.MUL)
    div_ = divide_ = __itruediv__ = inplace.div_
    pow_ = __ipow__ = through_copy(binary.pow)
    __ifloordiv__ = binary.checks_divisor(direct(binary.FLOOR_DIVIDE))
    __imod__ = binary.checks_divisor(direct(binary.REMAINDER))
    __iand__ = direct(binary.BITWISE_AND)
    __ior__ = direct(binary.BITWISE_OR)
    __ixor__ = direct(binary.BITWISE_XOR)
    neg_ = direct(unary.NEG)
    abs_ = direct(unary.ABS)
    sqrt_ = direct(unary.SQRT)
    exp_ = direct(unary.EXP)
    log_ = direct(unary.LOG)
    tanh_ = direct(unary.TANH)
    sigmoid_ = direct(unary.SIGMOID)
    relu_ = direct(unary.RELU)
    floor_ = through_copy(unary.floor)
    round_ = through_copy(unary.round)
    clamp_ = clip_ = through_copy(binary.clamp)
    lerp_ = through_copy(binary.lerp)
    addcmul_ = legacy.factor_first(through_copy(binary.addcmul), "value", 2)
    addcdiv_ = legacy.factor_first(through_copy(binary.addcdiv), "value", 2)
    masked_fill_ = through_copy(binary.masked_fill)
    copy_ = copy.copy_
    fill_ = inplace.fill_
    zero_ = inplace.zero_
    scatter_ = gather.scatter_
    scatter_add_ = gather.scatter_add_
    uniform_ = random.uniform_
    normal_ = random.normal_
    bernoulli_ = random.bernoulli_
    random_ = random.random_
    exponential_ = random.exponential_
    scatter_reduce_ = through_copy(updates.scatter_reduce)
    squeeze_ = inplace.reshaping(views.squeeze)
    unsqueeze_ = inplace.reshaping(views.unsqueeze)
    transpose_ = inplace.reshaping(views.transpose)
    t_ = inplace.reshaping(views.t)
    resize_ = legacy.resize_
    resize_as_ = _as_other(legacy.resize_)

    # Copies and conversions
    def cpu(self: Any) -> Tensor:
        return copy.to(self, CPU)

    def cuda(
        self: Any, device: DeviceLike | None = None, non_blocking: builtins.bool = False
    ) -> Tensor:
        return copy.to(self, "cuda" if device is None else device, non_blocking=non_blocking)

    def type_as(self: Any, other: Tensor) -> Tensor:
        return copy.to(self, other)

    def new(self: Any, *args: Any) -> Tensor:
        return legacy.construct(args, self.dtype, self.device)

    def to_dense(self: Any) -> Any:
        return self

    to_sparse_csr = sparse.to_sparse_csr
    _from_scipy = staticmethod(sparse.from_scipy)
    to = copy.to
    clone = copy.clone
    contiguous = copy.contiguous
    pin_memory = interop.pin_memory
    is_pinned = interop.is_pinned
    record_stream = streams.record_stream
    type = legacy.type_
    bool = _converter(dtypes.bool_)
    byte = _converter(dtypes.uint8)
    char = _converter(dtypes.int8)
    short = _converter(dtypes.int16)
    int = _converter(dtypes.int32)
    long = _converter(dtypes.int64)
    half = _converter(dtypes.float16)
    bfloat16 = _converter(dtypes.bfloat16)
    float = _converter(dtypes.float32)
    double = _converter(dtypes.float64)
    new_empty = _new(creation.empty)
    new_zeros = _new(creation.zeros)
    new_ones = _new(creation.ones)
    new_full = _new(creation.full)
    new_tensor = _new(interop.tensor)

    # Views and shapes
    @property
    def T(self: Any) -> Tensor:
        return views.permute(self, *reversed(range(self.ndim)))

    @property
    def mT(self: Any) -> Tensor:
        return views.transpose(self, -2, -1)

    mH = mT

    def split(self: Any, split_size: Any, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        return views.split(self, split_size, dim)

    def ndimension(self: Any) -> builtins.int:
        return len(self.shape)

    def nelement(self: Any) -> builtins.int:
        return int(self._spec.numel)

    view = views.view
    reshape = views.reshape
    flatten = views.flatten
    unflatten = views.unflatten
    squeeze = views.squeeze
    unsqueeze = views.unsqueeze
    permute = views.permute
    transpose = views.transpose
    t = views.t
    movedim = views.movedim
    expand = views.expand
    select = views.select
    narrow = views.narrow
    unbind = views.unbind
    chunk = views.chunk
    view_as = _as_other(views.view)
    reshape_as = _as_other(views.reshape)
    expand_as = _as_other(views.expand)
    flip = join.flip
    repeat = join.repeat
    nonzero = indexing.nonzero
    index_select = gather.index_select
    scatter = gather.scatter
    scatter_add = gather.scatter_add
    gather = gather.gather

    # Elementwise
    def where(self: Any, condition: Tensor, other: Tensor | Number) -> Tensor:
        return binary.where(condition, self, other)

    neg = unary.neg
    abs = unary.abs
    sign = unary.sign
    floor = unary.floor
    ceil = unary.ceil
    round = unary.round
    trunc = unary.trunc
    sqrt = unary.sqrt
    rsqrt = unary.rsqrt
    square = unary.square
    reciprocal = unary.reciprocal
    exp = unary.exp
    expm1 = unary.expm1
    log = unary.log
    log1p = unary.log1p
    log2 = unary.log2
    log10 = unary.log10
    sin = unary.sin
    cos = unary.cos
    tanh = unary.tanh
    sigmoid = unary.sigmoid
    erf = unary.erf
    relu = unary.relu
    isnan = unary.isnan
    isinf = unary.isinf
    isfinite = unary.isfinite
    logical_not = unary.logical_not
    bitwise_not = unary.bitwise_not
    add = binary.add
    sub = binary.sub
    mul = binary.mul
    div = binary.div
    floor_divide = binary.floor_divide
    remainder = binary.remainder
    pow = binary.pow
    maximum = binary.maximum
    minimum = binary.minimum
    eq = binary.eq
    ne = binary.ne
    lt = binary.lt
    le = binary.le
    gt = binary.gt
    ge = binary.ge
    logical_and = binary.logical_and
    logical_or = binary.logical_or
    bitwise_and = binary.bitwise_and
    bitwise_or = binary.bitwise_or
    bitwise_xor = binary.bitwise_xor
    masked_fill = binary.masked_fill
    lerp = binary.lerp
    addcmul = binary.addcmul
    addcdiv = binary.addcdiv
    isclose = binary.isclose
    allclose = binary.allclose
    equal = binary.equal
    clamp = clip = binary.clamp
    clamp_min = binary.clamp_min
    clamp_max = binary.clamp_max

    # Products, reductions and sorting
    matmul = linalg.matmul
    mm = linalg.mm
    bmm = linalg.bmm
    dot = linalg.dot
    outer = linalg.outer
    sum = reduction.sum
    prod = reduction.prod
    mean = reduction.mean
    var = lengths.var
    std = lengths.std
    norm = lengths.norm
    amax = reduction.amax
    amin = reduction.amin
    max = reduction.max
    min = reduction.min
    argmax = reduction.argmax
    argmin = reduction.argmin
    any = reduction.any
    all = reduction.all
    logsumexp = reduction.logsumexp
    sum_to_size = reduction.sum_to_size
    sort = sorting.sort
    argsort = sorting.argsort
    topk = sorting.topk
    bernoulli = random.bernoulli
    multinomial = random.multinomial
    log_softmax = softmax.log_softmax
    softmax = softmax.softmax

    # Special
    tan = special.tan
    asin = special.asin
    acos = special.acos
    atan = special.atan
    sinh = special.sinh
    cosh = special.cosh
    asinh = special.asinh
    acosh = special.acosh
    atanh = special.atanh
    lgamma = special.lgamma
    erfc = special.erfc
    digamma = special.digamma
    erfinv = special.erfinv
    sinc = special.sinc
    logit = special.logit
    exp2 = special.exp2
    frac = special.frac
    deg2rad = special.deg2rad
    rad2deg = special.rad2deg
    positive = special.positive
    isposinf = special.isposinf
    isneginf = special.isneginf
    nan_to_num = special.nan_to_num

    # Arithmetic
    atan2 = arithmetic.atan2
    hypot = arithmetic.hypot
    copysign = arithmetic.copysign
    fmod = arithmetic.fmod
    signbit = arithmetic.signbit
    true_divide = arithmetic.true_divide
    float_power = arithmetic.float_power
    ldexp = arithmetic.ldexp
    fmax = arithmetic.fmax
    fmin = arithmetic.fmin
    heaviside = arithmetic.heaviside
    logical_xor = arithmetic.logical_xor
    bitwise_left_shift = arithmetic.bitwise_left_shift
    bitwise_right_shift = arithmetic.bitwise_right_shift
    logaddexp = arithmetic.logaddexp
    logaddexp2 = arithmetic.logaddexp2
    xlogy = arithmetic.xlogy

    # Cumulative
    cumsum = cumulative.cumsum
    cumprod = cumulative.cumprod
    logcumsumexp = cumulative.logcumsumexp
    cummax = cumulative.cummax
    cummin = cumulative.cummin
    diff = cumulative.diff

    # Statistics
    aminmax = statistics.aminmax
    count_nonzero = statistics.count_nonzero
    nansum = statistics.nansum
    nanmean = statistics.nanmean
    cov = statistics.cov
    corrcoef = statistics.corrcoef
    kthvalue = statistics.kthvalue
    median = statistics.median
    mode = statistics.mode
    renorm = matrices.renorm
    nanmedian = statistics.nanmedian
    quantile = statistics.quantile
    nanquantile = statistics.nanquantile

    # Updates
    take = updates.take
    take_along_dim = updates.take_along_dim
    index_add = updates.index_add
    index_copy = updates.index_copy
    index_fill = updates.index_fill
    index_put = updates.index_put
    index_reduce = updates.index_reduce
    masked_select = updates.masked_select
    masked_scatter = updates.masked_scatter
    scatter_reduce = updates.scatter_reduce
    index_add_ = updates.index_add_
    index_copy_ = updates.index_copy_
    index_fill_ = updates.index_fill_
    index_put_ = updates.index_put_

    # Searching
    argwhere = searching.argwhere
    bincount = searching.bincount
    histc = searching.histc
    unique = searching.unique
    unique_consecutive = searching.unique_consecutive
    repeat_interleave = searching.repeat_interleave

    # Arrange
    tensor_split = arrange.tensor_split
    hsplit = arrange.hsplit
    vsplit = arrange.vsplit
    dsplit = arrange.dsplit
    broadcast_to = arrange.broadcast_to
    ravel = arrange.ravel
    swapaxes = arrange.swapaxes
    tile = arrange.tile
    roll = arrange.roll
    fliplr = arrange.fliplr
    flipud = arrange.flipud
    rot90 = arrange.rot90

    # Diagonals
    diagonal = diagonals.diagonal
    diag_embed = diagonals.diag_embed
    diag = diagonals.diag
    diagflat = diagonals.diagflat
    trace = diagonals.trace
    tril = diagonals.tril
    triu = diagonals.triu
    unfold = diagonals.unfold
    fill_diagonal_ = diagonals.fill_diagonal_

    # Products
    mv = products.mv
    addmm = products.addmm
    addmv = products.addmv
    addr = products.addr
    baddbmm = products.baddbmm
    addbmm = products.addbmm
    inner = products.inner
    kron = products.kron
    cross = products.cross

    # Distance
    dist = distance.dist

    # Solvers
    det = solvers.det
    logdet = solvers.logdet
    slogdet = solvers.slogdet

    # Matrices
    matrix_power = matrices.matrix_power
    inverse = solvers.inv
    pinverse = matrices.pinv

    # Other spellings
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


_ALSO_IN_PLACE = """
acos acosh addbmm addmm addmv addr asin asinh atan atan2 atanh baddbmm bitwise_and
bitwise_not bitwise_or bitwise_xor ceil clamp_max clamp_min copysign cos cosh cumprod cumsum digamma
eq erf erfc erfinv exp2 expm1 floor_divide fmod frac ge gt hypot index_reduce le lgamma log10 log1p
log2 logical_and logical_not logical_or logical_xor logit lt masked_scatter nan_to_num ne reciprocal
remainder renorm rsqrt sign sin sinc sinh square tan tril triu true_divide trunc xlogy"""

for _name in _ALSO_IN_PLACE.split():
    setattr(Methods, f"{_name}_", through_copy(getattr(Methods, _name)))
for _name, _member in vars(Methods).items():
    if _name not in ("__module__", "__doc__", "__dict__", "__weakref__"):
        setattr(Tensor, _name, _member)
