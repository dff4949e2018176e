"""What the ops export to `Tensor`, for type checkers alone. Made by docs/generate.py."""

# ruff: noqa
# fmt: off
from typing import Any
from nnframe.core.tensor import Tensor
import nnframe.ops.copy
import nnframe.ops.elementwise.binary
import nnframe.ops.elementwise.bitwise
import nnframe.ops.elementwise.comparison
import nnframe.ops.elementwise.special
import nnframe.ops.elementwise.trigonometric
import nnframe.ops.elementwise.unary
import nnframe.ops.indexing.gather_scatter
import nnframe.ops.indexing.index_update
import nnframe.ops.indexing.search
import nnframe.ops.indexing.sort
import nnframe.ops.indexing.subscript
import nnframe.ops.inplace
import nnframe.ops.io.interop
import nnframe.ops.linalg.blas
import nnframe.ops.linalg.distance
import nnframe.ops.linalg.matmul
import nnframe.ops.linalg.matrix_functions
import nnframe.ops.linalg.solvers
import nnframe.ops.nn.softmax
import nnframe.ops.random
import nnframe.ops.reduce.cumulative
import nnframe.ops.reduce.norms
import nnframe.ops.reduce.reduction
import nnframe.ops.reduce.statistics
import nnframe.ops.shape.diagonals
import nnframe.ops.shape.rearrange
import nnframe.ops.shape.views
import nnframe.ops.shape.windows

class Exported:
    __abs__ = nnframe.ops.elementwise.unary.abs
    def __add__(self, other: Any) -> Tensor: ...
    def __and__(self, other: Any) -> Tensor: ...
    def __eq__(self, other: Any) -> Tensor: ...  # type: ignore[override]
    def __floordiv__(self, other: Any) -> Tensor: ...
    def __ge__(self, other: Any) -> Tensor: ...
    def __gt__(self, other: Any) -> Tensor: ...
    __iadd__ = nnframe.ops.inplace.add_
    def __imul__(self, other: Any) -> Tensor: ...
    __invert__ = nnframe.ops.elementwise.bitwise.bitwise_not
    def __ipow__(self, other: Any) -> Tensor: ...
    __isub__ = nnframe.ops.inplace.sub_
    __itruediv__ = nnframe.ops.inplace.div_
    def __le__(self, other: Any) -> Tensor: ...
    def __lshift__(self, other: Any) -> Tensor: ...
    def __lt__(self, other: Any) -> Tensor: ...
    def __matmul__(self, other: Any) -> Tensor: ...
    def __mod__(self, other: Any) -> Tensor: ...
    def __mul__(self, other: Any) -> Tensor: ...
    def __ne__(self, other: Any) -> Tensor: ...  # type: ignore[override]
    __neg__ = nnframe.ops.elementwise.unary.neg
    def __or__(self, other: Any) -> Tensor: ...
    __pos__ = nnframe.ops.elementwise.unary.positive
    def __pow__(self, other: Any) -> Tensor: ...
    def __radd__(self, other: Any) -> Tensor: ...
    def __rand__(self, other: Any) -> Tensor: ...
    def __rfloordiv__(self, other: Any) -> Tensor: ...
    def __rmatmul__(self, other: Any) -> Tensor: ...
    def __rmod__(self, other: Any) -> Tensor: ...
    def __rmul__(self, other: Any) -> Tensor: ...
    def __ror__(self, other: Any) -> Tensor: ...
    def __rpow__(self, other: Any) -> Tensor: ...
    def __rshift__(self, other: Any) -> Tensor: ...
    def __rsub__(self, other: Any) -> Tensor: ...
    def __rtruediv__(self, other: Any) -> Tensor: ...
    def __rxor__(self, other: Any) -> Tensor: ...
    def __sub__(self, other: Any) -> Tensor: ...
    def __truediv__(self, other: Any) -> Tensor: ...
    def __xor__(self, other: Any) -> Tensor: ...
    abs = nnframe.ops.elementwise.unary.abs
    def abs_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    absolute = nnframe.ops.elementwise.unary.abs
    acos = nnframe.ops.elementwise.trigonometric.acos
    def acos_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    acosh = nnframe.ops.elementwise.trigonometric.acosh
    def acosh_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    add = nnframe.ops.elementwise.binary.add
    addbmm = nnframe.ops.linalg.blas.addbmm
    def addbmm_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    addcdiv = nnframe.ops.elementwise.binary.addcdiv
    addcmul = nnframe.ops.elementwise.binary.addcmul
    addmm = nnframe.ops.linalg.blas.addmm
    def addmm_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    addmv = nnframe.ops.linalg.blas.addmv
    def addmv_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    addr = nnframe.ops.linalg.blas.addr
    def addr_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    all = nnframe.ops.reduce.reduction.all
    allclose = nnframe.ops.elementwise.comparison.allclose
    amax = nnframe.ops.reduce.reduction.amax
    amin = nnframe.ops.reduce.reduction.amin
    aminmax = nnframe.ops.reduce.statistics.aminmax
    any = nnframe.ops.reduce.reduction.any
    arccos = nnframe.ops.elementwise.trigonometric.acos
    arccosh = nnframe.ops.elementwise.trigonometric.acosh
    arcsin = nnframe.ops.elementwise.trigonometric.asin
    arcsinh = nnframe.ops.elementwise.trigonometric.asinh
    arctan = nnframe.ops.elementwise.trigonometric.atan
    arctan2 = nnframe.ops.elementwise.trigonometric.atan2
    arctanh = nnframe.ops.elementwise.trigonometric.atanh
    argmax = nnframe.ops.reduce.reduction.argmax
    argmin = nnframe.ops.reduce.reduction.argmin
    argsort = nnframe.ops.indexing.sort.argsort
    argwhere = nnframe.ops.indexing.search.argwhere
    asin = nnframe.ops.elementwise.trigonometric.asin
    def asin_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    asinh = nnframe.ops.elementwise.trigonometric.asinh
    def asinh_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    atan = nnframe.ops.elementwise.trigonometric.atan
    atan2 = nnframe.ops.elementwise.trigonometric.atan2
    def atan2_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def atan_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    atanh = nnframe.ops.elementwise.trigonometric.atanh
    def atanh_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    baddbmm = nnframe.ops.linalg.blas.baddbmm
    def baddbmm_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    bernoulli = nnframe.ops.random.bernoulli
    bernoulli_ = nnframe.ops.random.bernoulli_
    bincount = nnframe.ops.indexing.search.bincount
    bitwise_and = nnframe.ops.elementwise.bitwise.bitwise_and
    def bitwise_and_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    bitwise_left_shift = nnframe.ops.elementwise.bitwise.bitwise_left_shift
    bitwise_not = nnframe.ops.elementwise.bitwise.bitwise_not
    def bitwise_not_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    bitwise_or = nnframe.ops.elementwise.bitwise.bitwise_or
    def bitwise_or_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    bitwise_right_shift = nnframe.ops.elementwise.bitwise.bitwise_right_shift
    bitwise_xor = nnframe.ops.elementwise.bitwise.bitwise_xor
    def bitwise_xor_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    bmm = nnframe.ops.linalg.matmul.bmm
    broadcast_to = nnframe.ops.shape.rearrange.broadcast_to
    ceil = nnframe.ops.elementwise.unary.ceil
    def ceil_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    chunk = nnframe.ops.shape.views.chunk
    clamp = nnframe.ops.elementwise.binary.clamp
    def clamp_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    clamp_max = nnframe.ops.elementwise.binary.clamp_max
    def clamp_max_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    clamp_min = nnframe.ops.elementwise.binary.clamp_min
    def clamp_min_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    clip = nnframe.ops.elementwise.binary.clamp
    def clip_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    clone = nnframe.ops.copy.clone
    contiguous = nnframe.ops.copy.contiguous
    copy_ = nnframe.ops.copy.copy_
    copysign = nnframe.ops.elementwise.binary.copysign
    def copysign_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    corrcoef = nnframe.ops.reduce.statistics.corrcoef
    cos = nnframe.ops.elementwise.trigonometric.cos
    def cos_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    cosh = nnframe.ops.elementwise.trigonometric.cosh
    def cosh_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    count_nonzero = nnframe.ops.reduce.statistics.count_nonzero
    cov = nnframe.ops.reduce.statistics.cov
    cross = nnframe.ops.linalg.blas.cross
    cummax = nnframe.ops.reduce.cumulative.cummax
    cummin = nnframe.ops.reduce.cumulative.cummin
    cumprod = nnframe.ops.reduce.cumulative.cumprod
    def cumprod_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    cumsum = nnframe.ops.reduce.cumulative.cumsum
    def cumsum_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    cupy = nnframe.ops.io.interop.cupy
    data_ptr = nnframe.ops.io.interop.data_ptr
    deg2rad = nnframe.ops.elementwise.trigonometric.deg2rad
    det = nnframe.ops.linalg.solvers.det
    diag = nnframe.ops.shape.diagonals.diag
    diag_embed = nnframe.ops.shape.diagonals.diag_embed
    diagflat = nnframe.ops.shape.diagonals.diagflat
    diagonal = nnframe.ops.shape.diagonals.diagonal
    diff = nnframe.ops.reduce.cumulative.diff
    digamma = nnframe.ops.elementwise.special.digamma
    def digamma_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    dist = nnframe.ops.linalg.distance.dist
    div = nnframe.ops.elementwise.binary.div
    div_ = nnframe.ops.inplace.div_
    divide = nnframe.ops.elementwise.binary.div
    divide_ = nnframe.ops.inplace.div_
    dot = nnframe.ops.linalg.matmul.dot
    dsplit = nnframe.ops.shape.rearrange.dsplit
    eq = nnframe.ops.elementwise.comparison.eq
    def eq_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    equal = nnframe.ops.elementwise.comparison.equal
    erf = nnframe.ops.elementwise.unary.erf
    def erf_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    erfc = nnframe.ops.elementwise.special.erfc
    def erfc_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    erfinv = nnframe.ops.elementwise.special.erfinv
    def erfinv_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    exp = nnframe.ops.elementwise.unary.exp
    exp2 = nnframe.ops.elementwise.unary.exp2
    def exp2_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def exp_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    expand = nnframe.ops.shape.views.expand
    expm1 = nnframe.ops.elementwise.unary.expm1
    def expm1_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    exponential_ = nnframe.ops.random.exponential_
    fill_ = nnframe.ops.inplace.fill_
    fill_diagonal_ = nnframe.ops.shape.diagonals.fill_diagonal_
    fix = nnframe.ops.elementwise.unary.trunc
    flatten = nnframe.ops.shape.views.flatten
    flip = nnframe.ops.shape.rearrange.flip
    fliplr = nnframe.ops.shape.rearrange.fliplr
    flipud = nnframe.ops.shape.rearrange.flipud
    float_power = nnframe.ops.elementwise.binary.float_power
    floor = nnframe.ops.elementwise.unary.floor
    def floor_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    floor_divide = nnframe.ops.elementwise.binary.floor_divide
    def floor_divide_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    fmax = nnframe.ops.elementwise.binary.fmax
    fmin = nnframe.ops.elementwise.binary.fmin
    fmod = nnframe.ops.elementwise.binary.fmod
    def fmod_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    frac = nnframe.ops.elementwise.unary.frac
    def frac_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    gather = nnframe.ops.indexing.gather_scatter.gather
    ge = nnframe.ops.elementwise.comparison.ge
    def ge_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    ger = nnframe.ops.linalg.matmul.outer
    greater = nnframe.ops.elementwise.comparison.gt
    greater_equal = nnframe.ops.elementwise.comparison.ge
    gt = nnframe.ops.elementwise.comparison.gt
    def gt_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    heaviside = nnframe.ops.elementwise.binary.heaviside
    histc = nnframe.ops.indexing.search.histc
    hsplit = nnframe.ops.shape.rearrange.hsplit
    hypot = nnframe.ops.elementwise.trigonometric.hypot
    def hypot_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    index_add = nnframe.ops.indexing.index_update.index_add
    index_add_ = nnframe.ops.indexing.index_update.index_add_
    index_copy = nnframe.ops.indexing.index_update.index_copy
    index_copy_ = nnframe.ops.indexing.index_update.index_copy_
    index_fill = nnframe.ops.indexing.index_update.index_fill
    index_fill_ = nnframe.ops.indexing.index_update.index_fill_
    index_put = nnframe.ops.indexing.index_update.index_put
    index_put_ = nnframe.ops.indexing.index_update.index_put_
    index_reduce = nnframe.ops.indexing.index_update.index_reduce
    def index_reduce_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    index_select = nnframe.ops.indexing.gather_scatter.index_select
    inner = nnframe.ops.linalg.blas.inner
    inverse = nnframe.ops.linalg.solvers.inv
    is_pinned = nnframe.ops.io.interop.is_pinned
    isclose = nnframe.ops.elementwise.comparison.isclose
    isfinite = nnframe.ops.elementwise.comparison.isfinite
    isinf = nnframe.ops.elementwise.comparison.isinf
    isnan = nnframe.ops.elementwise.comparison.isnan
    isneginf = nnframe.ops.elementwise.comparison.isneginf
    isposinf = nnframe.ops.elementwise.comparison.isposinf
    item = nnframe.ops.io.interop.item
    kron = nnframe.ops.linalg.blas.kron
    kthvalue = nnframe.ops.reduce.statistics.kthvalue
    ldexp = nnframe.ops.elementwise.binary.ldexp
    le = nnframe.ops.elementwise.comparison.le
    def le_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    lerp = nnframe.ops.elementwise.binary.lerp
    def lerp_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    less = nnframe.ops.elementwise.comparison.lt
    less_equal = nnframe.ops.elementwise.comparison.le
    lgamma = nnframe.ops.elementwise.special.lgamma
    def lgamma_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    log = nnframe.ops.elementwise.unary.log
    log10 = nnframe.ops.elementwise.unary.log10
    def log10_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    log1p = nnframe.ops.elementwise.unary.log1p
    def log1p_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    log2 = nnframe.ops.elementwise.unary.log2
    def log2_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    def log_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    log_softmax = nnframe.ops.nn.softmax.log_softmax
    logaddexp = nnframe.ops.elementwise.special.logaddexp
    logaddexp2 = nnframe.ops.elementwise.special.logaddexp2
    logcumsumexp = nnframe.ops.reduce.cumulative.logcumsumexp
    logdet = nnframe.ops.linalg.solvers.logdet
    logical_and = nnframe.ops.elementwise.bitwise.logical_and
    def logical_and_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    logical_not = nnframe.ops.elementwise.bitwise.logical_not
    def logical_not_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    logical_or = nnframe.ops.elementwise.bitwise.logical_or
    def logical_or_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    logical_xor = nnframe.ops.elementwise.bitwise.logical_xor
    def logical_xor_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    logit = nnframe.ops.elementwise.special.logit
    def logit_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    logsumexp = nnframe.ops.reduce.reduction.logsumexp
    lt = nnframe.ops.elementwise.comparison.lt
    def lt_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    masked_fill = nnframe.ops.elementwise.binary.masked_fill
    def masked_fill_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    masked_scatter = nnframe.ops.indexing.index_update.masked_scatter
    def masked_scatter_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    masked_select = nnframe.ops.indexing.index_update.masked_select
    matmul = nnframe.ops.linalg.matmul.matmul
    matrix_power = nnframe.ops.linalg.matrix_functions.matrix_power
    max = nnframe.ops.reduce.reduction.max
    maximum = nnframe.ops.elementwise.binary.maximum
    mean = nnframe.ops.reduce.reduction.mean
    median = nnframe.ops.reduce.statistics.median
    min = nnframe.ops.reduce.reduction.min
    minimum = nnframe.ops.elementwise.binary.minimum
    mm = nnframe.ops.linalg.matmul.mm
    mode = nnframe.ops.reduce.statistics.mode
    moveaxis = nnframe.ops.shape.views.movedim
    movedim = nnframe.ops.shape.views.movedim
    mul = nnframe.ops.elementwise.binary.mul
    def mul_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    multinomial = nnframe.ops.random.multinomial
    multiply = nnframe.ops.elementwise.binary.mul
    def multiply_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    mv = nnframe.ops.linalg.blas.mv
    nan_to_num = nnframe.ops.elementwise.unary.nan_to_num
    def nan_to_num_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    nanmean = nnframe.ops.reduce.statistics.nanmean
    nanmedian = nnframe.ops.reduce.statistics.nanmedian
    nanquantile = nnframe.ops.reduce.statistics.nanquantile
    nansum = nnframe.ops.reduce.statistics.nansum
    narrow = nnframe.ops.shape.views.narrow
    ne = nnframe.ops.elementwise.comparison.ne
    def ne_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    neg = nnframe.ops.elementwise.unary.neg
    def neg_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    negative = nnframe.ops.elementwise.unary.neg
    nonzero = nnframe.ops.indexing.subscript.nonzero
    norm = nnframe.ops.reduce.norms.norm
    normal_ = nnframe.ops.random.normal_
    not_equal = nnframe.ops.elementwise.comparison.ne
    numpy = nnframe.ops.io.interop.numpy
    outer = nnframe.ops.linalg.matmul.outer
    permute = nnframe.ops.shape.views.permute
    pin_memory = nnframe.ops.io.interop.pin_memory
    pinverse = nnframe.ops.linalg.matrix_functions.pinv
    positive = nnframe.ops.elementwise.unary.positive
    pow = nnframe.ops.elementwise.binary.pow
    def pow_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    prod = nnframe.ops.reduce.reduction.prod
    quantile = nnframe.ops.reduce.statistics.quantile
    rad2deg = nnframe.ops.elementwise.trigonometric.rad2deg
    random_ = nnframe.ops.random.random_
    ravel = nnframe.ops.shape.rearrange.ravel
    reciprocal = nnframe.ops.elementwise.unary.reciprocal
    def reciprocal_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    relu = nnframe.ops.elementwise.unary.relu
    def relu_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    remainder = nnframe.ops.elementwise.binary.remainder
    def remainder_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    renorm = nnframe.ops.reduce.norms.renorm
    def renorm_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    repeat = nnframe.ops.shape.rearrange.repeat
    repeat_interleave = nnframe.ops.indexing.search.repeat_interleave
    reshape = nnframe.ops.shape.views.reshape
    roll = nnframe.ops.shape.rearrange.roll
    rot90 = nnframe.ops.shape.rearrange.rot90
    round = nnframe.ops.elementwise.unary.round
    def round_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    rsqrt = nnframe.ops.elementwise.unary.rsqrt
    def rsqrt_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    scatter = nnframe.ops.indexing.gather_scatter.scatter
    scatter_ = nnframe.ops.indexing.gather_scatter.scatter_
    scatter_add = nnframe.ops.indexing.gather_scatter.scatter_add
    scatter_add_ = nnframe.ops.indexing.gather_scatter.scatter_add_
    scatter_reduce = nnframe.ops.indexing.index_update.scatter_reduce
    def scatter_reduce_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    select = nnframe.ops.shape.views.select
    sgn = nnframe.ops.elementwise.unary.sign
    sigmoid = nnframe.ops.elementwise.unary.sigmoid
    def sigmoid_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    sign = nnframe.ops.elementwise.unary.sign
    def sign_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    signbit = nnframe.ops.elementwise.binary.signbit
    sin = nnframe.ops.elementwise.trigonometric.sin
    def sin_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    sinc = nnframe.ops.elementwise.special.sinc
    def sinc_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    sinh = nnframe.ops.elementwise.trigonometric.sinh
    def sinh_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    slogdet = nnframe.ops.linalg.solvers.slogdet
    softmax = nnframe.ops.nn.softmax.softmax
    sort = nnframe.ops.indexing.sort.sort
    sqrt = nnframe.ops.elementwise.unary.sqrt
    def sqrt_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    square = nnframe.ops.elementwise.unary.square
    def square_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    squeeze = nnframe.ops.shape.views.squeeze
    std = nnframe.ops.reduce.norms.std
    storage_offset = nnframe.ops.io.interop.storage_offset
    sub = nnframe.ops.elementwise.binary.sub
    subtract = nnframe.ops.elementwise.binary.sub
    sum = nnframe.ops.reduce.reduction.sum
    sum_to_size = nnframe.ops.reduce.reduction.sum_to_size
    swapaxes = nnframe.ops.shape.rearrange.swapaxes
    swapdims = nnframe.ops.shape.rearrange.swapaxes
    t = nnframe.ops.shape.views.t
    take = nnframe.ops.indexing.index_update.take
    take_along_dim = nnframe.ops.indexing.index_update.take_along_dim
    tan = nnframe.ops.elementwise.trigonometric.tan
    def tan_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    tanh = nnframe.ops.elementwise.unary.tanh
    def tanh_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    tensor_split = nnframe.ops.shape.rearrange.tensor_split
    tile = nnframe.ops.shape.rearrange.tile
    to = nnframe.ops.copy.to
    tolist = nnframe.ops.io.interop.tolist
    topk = nnframe.ops.indexing.sort.topk
    trace = nnframe.ops.shape.diagonals.trace
    transpose = nnframe.ops.shape.views.transpose
    tril = nnframe.ops.shape.diagonals.tril
    def tril_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    triu = nnframe.ops.shape.diagonals.triu
    def triu_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    true_divide = nnframe.ops.elementwise.binary.true_divide
    def true_divide_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    trunc = nnframe.ops.elementwise.unary.trunc
    def trunc_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    unbind = nnframe.ops.shape.views.unbind
    unflatten = nnframe.ops.shape.views.unflatten
    unfold = nnframe.ops.shape.windows.unfold
    uniform_ = nnframe.ops.random.uniform_
    unique = nnframe.ops.indexing.search.unique
    unique_consecutive = nnframe.ops.indexing.search.unique_consecutive
    unsqueeze = nnframe.ops.shape.views.unsqueeze
    var = nnframe.ops.reduce.norms.var
    vdot = nnframe.ops.linalg.matmul.dot
    view = nnframe.ops.shape.views.view
    vsplit = nnframe.ops.shape.rearrange.vsplit
    xlogy = nnframe.ops.elementwise.special.xlogy
    def xlogy_(self, *args: Any, **kwargs: Any) -> Tensor: ...
    zero_ = nnframe.ops.inplace.zero_
