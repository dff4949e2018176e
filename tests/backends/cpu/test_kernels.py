"""The C++ kernels against the reference, on every instruction set.

Kernels are prepared and launched directly, on NumPy's memory, so that the tests choose the strides.
The variable SEED gives other random shapes.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import nnframe as nf
from nnframe.backends import cpu
from nnframe.backends.cpu.conv import describe_conv
from nnframe.backends.cpu.superinstructions import EXACT, FUSED, with_superinstructions
from nnframe.core import dtypes
from nnframe.core.backend import Call, Launch
from nnframe.core.device import CPU
from nnframe.core.fusion_group import FusionGroup, ScalarOp
from nnframe.core.op import MAP
from nnframe.core.settings import Settings
from nnframe.core.spec import Spec, channels_last, row_major, strided
from nnframe.ops.compiler_ops import EPILOGUE, MAP_REDUCE, Epilogue, MapReduce
from nnframe.ops.creation import IOTA
from nnframe.ops.elementwise.define import SCALARS
from nnframe.ops.indexing.gather_scatter import GATHER, SCATTER, IndexOptions, ScatterReduce
from nnframe.ops.linalg.matmul import MATMUL, Gemm
from nnframe.ops.linalg.spmm import SPMM
from nnframe.ops.nn import rnn_cells as cells
from nnframe.ops.nn.attention import ATTENTION, ATTENTION_GRAD, Attention
from nnframe.ops.nn.batch_norm import BATCH_NORM, BATCH_NORM_GRAD
from nnframe.ops.nn.conv import CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD, Conv
from nnframe.ops.nn.cross_entropy import CROSS_ENTROPY, CROSS_ENTROPY_GRAD, CrossEntropyOptions
from nnframe.ops.nn.group_norm import GROUP_NORM, GROUP_NORM_GRAD, GroupNormOptions
from nnframe.ops.nn.layer_norm import LAYER_NORM, LAYER_NORM_GRAD, LayerNormOptions
from nnframe.ops.nn.pool import MAX_POOL, MAX_POOL_GRAD, SUM_POOL, SUM_POOL_GRAD, Axis, Window
from nnframe.ops.nn.recurrence import RECUR, RECUR_GRAD, Pass
from nnframe.ops.nn.softmax import SOFTMAX_GRAD, SOFTMAX_VALUES, Softmax
from nnframe.ops.random import UNIFORM
from nnframe.ops.reduce.reduction import REDUCE, Reduce

INSTRUCTION_SETS = [name for name in cpu.available() if name not in ("blas", "reference")]
FLOATS = (np.float32, np.float64)
f32, f64, i64 = dtypes.float32, dtypes.float64, dtypes.int64


def spec_of(array):
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return strided(array.shape, strides, strides, dtypes.by_name(array.dtype.name), CPU)


def garbage(spec):
    """An output or a workspace, full of NaN so that whatever a kernel forgets to write shows."""
    raw = np.full(spec.nbytes, 0xFF, np.uint8)
    strides = [stride * spec.dtype.itemsize for stride in spec.strides]
    return np.ndarray(spec.shape, spec.dtype.numpy, raw, strides=strides)


def launch(name, threads, op, attrs, inputs, outputs=None):
    specs = tuple(map(spec_of, inputs))
    if outputs is None:
        shapes = op.shapes(attrs, *specs)
        outputs = [garbage(spec) for spec in ([shapes] if isinstance(shapes, Spec) else shapes)]
    call = Call(op, attrs, specs, tuple(map(spec_of, outputs)), Settings(threads=threads))
    kernel = cpu.create(name).prepare(call)
    assert kernel.name.startswith("numpy" if name == "reference" else name)
    reserve, workspace = (
        [np.full(size, 0xFF, np.uint8)] if size else []
        for size in (kernel.reserve, kernel.workspace)
    )
    kernel.launch(*(array.ctypes.data for array in (*inputs, *outputs, *reserve, *workspace)))
    return [*outputs, *reserve]


def reference(op, attrs, inputs, outputs=None):
    return launch("reference", 1, op, attrs, inputs, outputs)


@pytest.fixture(
    params=[(name, threads) for name in INSTRUCTION_SETS for threads in (1, 3, 16)], ids=str
)
def run(request):
    return lambda *call: launch(*request.param, *call)


@pytest.fixture(params=INSTRUCTION_SETS)
def run_alone(request):
    return lambda *call: launch(request.param, 1, *call)


@pytest.fixture
def draw(request):
    """Random sizes and arrays, which differ from test to test and not from run to run."""
    rng = np.random.default_rng(list((request.node.name + os.environ.get("SEED", "")).encode()))

    def pick(*options):
        return options[rng.integers(len(options))]

    def array(shape, dtype, order=row_major):
        axes = order(len(shape))
        values = rng.standard_normal([shape[axis] for axis in axes])
        if np.dtype(dtype).kind in "biu":
            values = np.rint(3 * values).astype(np.int64)
        return np.asarray(values).astype(dtype).transpose(np.argsort(axes))

    def any_layout(shape, dtype):
        gaps = [pick(1, 1, 1, 2) for _ in shape]
        whole = array([n * gap for n, gap in zip(shape, gaps)], dtype, rng.permutation)
        return whole[(*(slice(None, None, gap) for gap in gaps), ...)]

    return SimpleNamespace(rng=rng, pick=pick, array=array, any_layout=any_layout)


def assert_close(actual, expected):
    """Within rounding errors of the largest value, as befits sums of many terms."""
    for got, wanted in zip(actual, expected, strict=True):
        if got.dtype not in FLOATS:
            np.testing.assert_array_equal(got, wanted)
            continue
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=64 * np.finfo(got.dtype).eps * scale)


def assert_same(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        if got.dtype.name == "bfloat16":  # NumPy's test does not know its NaN
            got, wanted = got.astype(np.float32), wanted.astype(np.float32)
        np.testing.assert_array_equal(got, wanted)


def check(run, *call):
    expected = reference(*call)
    assert_close(run(*call), expected)
    return expected


# Elementwise groups


def function(name, dtype, arity):
    loads = [ScalarOp("load", dtype, (i,)) for i in range(arity)]
    return FusionGroup(arity, (*loads, ScalarOp(name, dtype, tuple(range(arity)))), (arity,))


def evaluate(run, name, *arrays):
    group = function(name, dtypes.by_name(arrays[0].dtype.name), len(arrays))
    return run(MAP, group, arrays, [np.empty(arrays[0].shape, arrays[0].dtype)])[0]


ULPS = {"exp": 2, "expm1": 3, "log": 2, "log1p": 3, "sin": 3, "cos": 3, "tanh": 4, "sigmoid": 4}
ULPS |= {"erf": 2, "sqrt": 1, "rsqrt": 2}
EDGES = [
    0.0,
    -0.0,
    1,
    -1,
    0.5,
    -0.5,
    1.5,
    2.5,
    1e-40,
    -1e-40,
    88.7,
    -103,
    3e38,
    np.inf,
    -np.inf,
    np.nan,
]


@pytest.mark.parametrize("name", ULPS)
def test_float32_functions_are_accurate(run_alone, draw, name):
    any_bits = draw.rng.integers(1 << 32, size=20_000).astype(np.uint32).view(np.float32)
    usual = draw.array([20_000], np.float32) * draw.rng.choice(np.float32([1, 30]), 20_000)
    x = np.concatenate(
        [any_bits, usual, np.float32(EDGES), np.float32(np.arange(5000) * np.pi / 2)]
    )
    got = evaluate(run_alone, name, x)
    with np.errstate(all="ignore"):
        exact = evaluate(reference, name, x.astype(np.float64))
        rounded = exact.astype(np.float32)
    ordinary = np.isfinite(rounded) & (exact != 0)
    np.testing.assert_array_equal(got[~ordinary], rounded[~ordinary])
    np.testing.assert_array_equal(np.signbit(got[x == 0]), np.signbit(rounded[x == 0]))
    errors = np.abs(got[ordinary] - exact[ordinary]) / np.spacing(np.abs(rounded[ordinary]))
    assert errors.max() <= ULPS[name]


UNARY = ["neg", "abs", "sign", "relu"]
BINARY = ["add", "sub", "mul", "floor_divide", "remainder", "maximum", "minimum", "gate"]
BINARY += ["eq", "ne", "lt", "le"]
ROUNDING = ["floor", "ceil", "round", "trunc"]
BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor"]


LIBRARY = dict.fromkeys("tan asin acos atan sinh cosh asinh acosh atanh erfc lgamma".split(), 1)
LIBRARY |= dict.fromkeys(["atan2", "hypot", "copysign", "fmod"], 2)


def test_every_function_is_tested():
    exact = {*UNARY, *BINARY, *ROUNDING, *BITWISE, "div", "where"}
    assert {*ULPS, *LIBRARY, *exact, "pow"} == set(SCALARS)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_librarys_functions_at_the_edges(run_alone, dtype):
    operands = [np.ascontiguousarray(x, dtype) for x in np.meshgrid(EDGES, EDGES)]
    for name, count in LIBRARY.items():
        got, wanted = (evaluate(run, name, *operands[:count]) for run in (run_alone, reference))
        np.testing.assert_allclose(got, wanted, 16 * np.finfo(dtype).eps, 1e-44, err_msg=name)


@pytest.mark.parametrize("dtype", [*FLOATS, np.int64])
def test_exact_functions_at_the_edges(run_alone, dtype):
    integers = dtype is np.int64
    edges = np.array(
        [0, 1, -1, 2, -2, 7, -7, 63, -(2**63), 2**63 - 1] if integers else EDGES, dtype
    )
    a, b = (np.ascontiguousarray(x) for x in np.meshgrid(edges, edges))
    calls = [(name, a) for name in UNARY + ROUNDING * (not integers)] + [("where", a, b, -b)]
    calls += [(name, a, b) for name in BINARY + (BITWISE if integers else ["div"])]
    for call in calls:
        np.testing.assert_array_equal(
            evaluate(run_alone, *call), evaluate(reference, *call), call[0]
        )


def test_powers(run_alone):
    bases, exponents = np.array([[3, -2, 0, 1, -1, -1, 2, 0, 2], [4, 5, 0, -3, -3, -2, -1, -1, 64]])
    assert evaluate(run_alone, "pow", bases, exponents).tolist() == [81, -32, 1, 1, -1, 1, 0, 0, 0]
    for dtype in FLOATS:
        call = "pow", bases.astype(dtype), exponents.astype(dtype) / 2
        np.testing.assert_allclose(evaluate(run_alone, *call), evaluate(reference, *call), 2e-7)
    x = np.float32(EDGES * 4)
    for exponent in 1, 2, 3:  # which are multiplied out
        call = "pow", x, np.full_like(x, exponent)
        np.testing.assert_allclose(evaluate(run_alone, *call), evaluate(reference, *call), 2e-7)


@pytest.mark.parametrize("source", dtypes.ALL, ids=str)
def test_conversions(run_alone, draw, source):
    x = draw.array([301], source.numpy)
    for target in dtypes.ALL:
        values = np.abs(x) if source.is_floating_point and target is dtypes.uint8 else x
        load = ScalarOp("load", source.compute, (0,))
        for steps, result in (((load,), target), ((load, ScalarOp("cast", target, (0,))), f64)):
            call = MAP, FusionGroup(1, steps, (len(steps) - 1,)), [values]
            outputs = [[np.empty(301, result.numpy)] for _ in range(2)]
            assert_same(run_alone(*call, outputs[0]), reference(*call, outputs[1]))


@pytest.mark.parametrize("half", [dtypes.float16, dtypes.bfloat16], ids=str)
def test_half_precision_rounds_to_nearest_even(run_alone, half):
    copy = FusionGroup(1, (ScalarOp("load", f32, (0,)),), (0,))
    every = np.arange(1 << 16).astype(np.uint16).view(half.numpy)
    (wide,) = run_alone(MAP, copy, [every], [np.empty(1 << 16, np.float32)])
    with np.errstate(all="ignore"):
        assert_same([wide], [every.astype(np.float32)])
        ties = wide[:-1] / 2 + wide[1:] / 2
        x = np.concatenate([wide, ties, np.nextafter(ties, 0), np.float32([65519, 65520, 1e30])])
        assert_same(
            run_alone(MAP, copy, [x], [np.empty(len(x), half.numpy)]), [x.astype(half.numpy)]
        )


def random_group(draw, inputs):
    steps = [ScalarOp("load", f32, (i,)) for i in range(inputs)]
    for _ in range(draw.pick(0, 1, 4, 30)):
        name, arity = draw.pick(("add", 2), ("sub", 2), ("maximum", 2), ("where", 3), ("neg", 1))
        steps.append(ScalarOp(name, f32, tuple(draw.rng.integers(len(steps), size=arity).tolist())))
    others = draw.rng.integers(len(steps), size=draw.pick(0, 0, 2)).tolist()
    return FusionGroup(inputs, tuple(steps), (len(steps) - 1, *others))


def test_groups_on_any_strides(run, draw):
    for _ in range(30):
        group, inputs, outputs = random_group(draw, draw.pick(1, 2, 4)), [], []
        types = [draw.pick(np.float32, np.float32, np.int16) for _ in range(group.inputs)]
        for _ in range(draw.pick(1, 1, 5)):
            shape = [draw.pick(1, 2, 3, 7, 16) for _ in range(draw.pick(0, 1, 2))]
            shape += [draw.pick(1, 5, 37, 300) for _ in range(draw.pick(0, 1, 2 - len(shape) // 2))]
            inputs += [draw.any_layout([draw.pick(n, n, n, 1) for n in shape], t) for t in types]
            outputs += [draw.any_layout(shape, np.float32) for _ in group.results]
        expected = reference(MAP, group, inputs, [np.empty_like(y) for y in outputs])
        assert_same(run(MAP, group, inputs, outputs), expected)


def test_groups_load_every_input_before_they_store(run, draw):
    for size in [20_011] * 20 + [600_001]:
        group = random_group(draw, 3)
        arrays = [draw.array([size], np.float32) for _ in range(3)]
        expected = reference(MAP, group, arrays, [np.empty_like(arrays[0]) for _ in group.results])
        assert_same(run(MAP, group, arrays, arrays[: len(group.results)]), expected)


@pytest.mark.parametrize("dtype", [*FLOATS, np.int64, np.uint8])
def test_changes_of_layout(run, draw, dtype):
    copy = FusionGroup(
        1, (ScalarOp("load", dtypes.by_name(np.dtype(dtype).name).compute, (0,)),), (0,)
    )
    for shape in (2, 3, 9, 11), (3, 50, 13, 7), (1, 131, 1, 257):
        for orders in (row_major, channels_last), (channels_last, row_major):
            x, y = (draw.array(shape, dtype, order) for order in orders)
            assert_same(run(MAP, copy, [x], [y]), [x])


def spelled_out(pattern, arity, dtype):
    """A group of training state that computes one of the formulas, function by function."""
    steps = [ScalarOp("load", dtype, (i,)) for i in range(arity)]

    def emit(part):
        if isinstance(part, int):
            return part
        steps.append(ScalarOp(part[0], dtype, tuple(map(emit, part[1:]))))
        return len(steps) - 1

    result = emit(pattern)
    return FusionGroup(arity, tuple(steps), (result,), guarded=True)


@pytest.mark.parametrize(("name", "arity"), [*zip(EXACT | FUSED, (4, 4, 3, 4, 6), strict=True)])
def test_formulas_do_what_their_functions_do(run, draw, name, arity):
    group, wide = (spelled_out((EXACT | FUSED)[name], arity, dtype) for dtype in (f32, f64))
    shared = group._replace(results=(*group.results, arity))
    assert [step.fn for step in with_superinstructions(group).values()] == ["load"] * arity + [name]
    for other in shared, wide, *[group._replace(guarded=False)] * (name in FUSED):
        assert tuple(with_superinstructions(other).values()) == other.steps

    def fed(place):
        """Another function comes first, so that the formula takes its result in a pipeline."""
        moved = {place: arity} | {i: i + 1 for i in range(arity, len(group.steps))}
        rest = [
            s._replace(args=tuple(moved.get(i, i) for i in s.args)) for s in group.steps[arity:]
        ]
        steps = (*group.steps[:arity], ScalarOp("sqrt", f32, (place,)), *rest)
        return group._replace(steps=steps, results=(len(steps) - 1,))

    for each in group, shared, *map(fed, range(arity)):
        inputs = [np.abs(draw.array(draw.pick([5003], [1]), np.float32)) + 1 for _ in range(arity)]
        got, wanted = ([np.empty(5003, np.float32) for _ in each.results] for _ in range(2))
        assert_close(run(MAP, each, inputs, got), reference(MAP, each, inputs, wanted))


@pytest.mark.parametrize("name", EXACT)
def test_exact_formulas_at_the_edges(run_alone, name):
    group = spelled_out(EXACT[name], 4, f32)._replace(guarded=False)
    a, b = (x.ravel() for x in np.meshgrid(*[np.float32(EDGES)] * 2))
    inputs = [a, b, a[::-1].copy(), b[::-1].copy()]
    assert_same(*(f(MAP, group, inputs, [np.empty_like(a)]) for f in (run_alone, reference)))


@pytest.mark.parametrize("shape", [(700, 24), (3, 50, 70), (5, 2500)])
def test_a_row_that_is_repeated(run, draw, shape):
    """It is loaded once for all blocks, also where it is itself a result."""
    loads = tuple(ScalarOp("load", f32, (i,)) for i in range(3))
    scaled = FusionGroup(
        3, (*loads, ScalarOp("mul", f32, (0, 1)), ScalarOp("sub", f32, (3, 2))), (4,)
    )
    x = draw.array(shape, np.float32)
    inputs = [x, draw.any_layout(shape[-1:], np.float32), draw.array(shape[-1:], np.float16)]
    for group in scaled, scaled._replace(results=(1,)), scaled._replace(results=(4, 2)):
        got, wanted = ([garbage(spec_of(x)) for _ in group.results] for _ in range(2))
        assert_same(run(MAP, group, inputs, got), reference(MAP, group, inputs, wanted))


def test_adam_consists_of_formulas():
    p = nf.ones(3, requires_grad=True)
    p.grad = nf.ones(3)
    step = nf.compile(nf.optim.Adam([p]).step)
    step()
    group = step._last_step().executable.program.instructions[-1].attrs
    assert group.guarded
    assert [s.fn for s in with_superinstructions(group).values() if s.fn != "load"] == list(FUSED)


def test_only_training_state_flushes_denormals(run):
    x, tiny = np.full(100_000, 1e-20, np.float32), np.float32(1e-20)
    square = function("mul", f32, 2)
    assert not run(MAP, square._replace(guarded=True), [x, x], [np.empty_like(x)])[0].any()
    assert tiny * tiny > 0
    assert (run(MAP, square, [x, x], [np.empty_like(x)])[0] == tiny * tiny).all()


# Other primitives


def test_reductions(run, draw):
    for _ in range(60):
        shape = [draw.pick(1, 2, 5, 19) for _ in range(draw.pick(0, 1, 2))]
        shape += [draw.pick(1, 3, 40, 300) for _ in range(draw.pick(0, 1, 2 - len(shape) // 2))]
        dims = tuple(axis for axis in range(len(shape)) if draw.pick(True, False))
        kind, dtype = (
            draw.pick("sum", "sum", "max", "min", "prod"),
            draw.pick(f32, f32, f64, i64, dtypes.int8),
        )
        x = draw.any_layout(shape, dtype.numpy)
        if kind == "prod":
            np.copyto(x, np.where(x > 0, 1, -1))
        elif dtype.is_floating_point and draw.pick(True, False, False):
            x[tuple(draw.rng.integers(n) for n in shape)] = np.nan
        result = dtype if kind in ("max", "min") else dtype.compute
        check(run, REDUCE, Reduce(kind, dims, draw.pick(True, False), result), [x])


@pytest.mark.parametrize("kind", ["argmax", "argmin"])
def test_places_of_extremes(run, draw, kind):
    for shape, dim in ((9, 3), 0), ((3, 300, 40), 2), ((4, 21, 30, 5), 2), ((4, 21, 30, 5), 0):
        x = np.rint(draw.array(shape, draw.pick(*FLOATS), channels_last))  # with many ties
        x[x == 3], x[x == -2], x[x == 2] = np.nan, -np.inf, np.inf
        check(run, REDUCE, Reduce(kind, (dim,), draw.pick(True, False), i64), [x])


@pytest.mark.parametrize("shape", [(3_000_000,), (300_000, 10)])
def test_long_sums_keep_their_digits(run, shape):
    (total,) = run(REDUCE, Reduce("sum", (0,), False, f32), [np.full(shape, 0.1, np.float32)])
    np.testing.assert_allclose(total, shape[0] * 0.1, rtol=2e-6)


def test_matrix_products(run, draw):
    for _ in range(40):
        rows, columns, depth = (draw.pick(1, 2, 5, 17, 50, 64, 203, 270) for _ in range(3))
        batch, dtype = draw.pick((), (), (3,)), draw.pick(*FLOATS)
        flips = Gemm(draw.pick(True, False), draw.pick(True, False))
        make = draw.pick(draw.array, draw.array, draw.any_layout)
        a = make((*batch, *(rows, depth)[:: -1 if flips.a else 1]), dtype)
        b = make((*batch, *(depth, columns)[:: -1 if flips.b else 1]), dtype)
        if batch and draw.pick(True, False):
            b = np.broadcast_to(b[:1], b.shape)
        check(run, MATMUL, flips, [a, b, *draw.pick([], [draw.array([columns], dtype)])])


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(2, 70_001, 9), (601, 530, 141), (9, 2100, 600), (270, 3300, 7)]
)
def test_products_of_several_blocks(run, draw, rows, depth, columns):
    a, b, bias = (draw.array(s, np.float32) for s in ((rows, depth), (columns, depth), [columns]))
    check(run, MATMUL, Gemm(False, True), [a, b, bias])
    check(run, MATMUL, Gemm(True, False), [a.T.copy(), b.T.copy()])


def test_a_matrix_times_its_transpose(run, draw):
    for rows, depth in (96, 300), (157, 97), (531, 100):
        x, flip = draw.any_layout((rows, depth), draw.pick(*FLOATS)), draw.pick(True, False)
        check(run, MATMUL, Gemm(flip, not flip), [x.T if flip else x] * 2)


def test_sparse_products(run, draw):
    for rows, depth, width in (
        (1, 1, 1),
        (300, 7, 64),
        (9, 3000, 150),
        (530, 40, 21),
        (40, 3000, 70),
    ):
        dtype, kept = draw.pick(*FLOATS), draw.rng.random((rows, depth)) < draw.pick(0.01, 0.3)
        kept[0, 0] = True
        starts, columns = np.cumsum([0, *kept.sum(1)]), kept.nonzero()[1].copy()
        inputs = [starts, columns, draw.array(columns.shape, dtype)]
        for by_columns in False, True:
            check(run, SPMM, by_columns, [*inputs, draw.any_layout((depth, width), dtype)])


def check_convolution(run, draw, conv, x_shape, w_shape, dtype):
    x = draw.array(x_shape, dtype, channels_last)
    w = draw.array(w_shape, dtype, draw.pick(row_major, channels_last, draw.rng.permutation))
    (y,) = check(run, CONV, conv, [x, w, *draw.pick([], [draw.array(w_shape[:1], dtype)])])
    g = draw.array(y.shape, dtype, channels_last)
    check(run, CONV_INPUT_GRAD, (conv, x_shape), [g, w])
    check(run, CONV_WEIGHT_GRAD, conv, [g, x, w])


def test_convolutions(run, draw):
    for _ in range(25):
        kernel, stride, padding, dilation = (
            (draw.pick(*options), draw.pick(*options))
            for options in ((1, 2, 3, 3, 5), (1, 1, 2, 3), (0, 1, 2, 4), (1, 1, 1, 2))
        )
        sizes = [
            max(1, d * (k - 1) + 1 - 2 * p) + draw.pick(0, 3, 10)
            for k, p, d in zip(kernel, padding, dilation)
        ]
        groups, inputs, outputs = draw.pick(
            (draw.pick(1, 1, 3), draw.pick(1, 3, 9, 33), draw.pick(1, 7, 16, 70)),
            (1, draw.pick(1, 3, 16, 50), draw.pick(8, 50, 64)),
            (draw.pick(2, 21, 32), 1, 1),
        )
        shapes = (draw.pick(1, 2, 7), groups * inputs, *sizes), (groups * outputs, inputs, *kernel)
        check_convolution(
            run, draw, Conv(stride, padding, dilation, groups), *shapes, draw.pick(*FLOATS)
        )


@pytest.mark.parametrize("kernel", [3, 5])
def test_convolutions_by_winograds_method(run, draw, kernel):
    for images, inputs, outputs in (37, 8, 9), (33, 50, 33), (2, 130, 70):
        conv = Conv((1, 1), (draw.pick(0, 1, 2), draw.pick(0, 1, 2, 5)), (1, 1), 1)
        shapes = (images, inputs, draw.pick(15, 16, 17), 18), (outputs, inputs, kernel, kernel)
        x, w = (spec_of(np.empty(shape, np.float32)) for shape in shapes)
        call = Call(CONV, conv, (x, w), (CONV.shapes(conv, x, w),), Settings())
        assert describe_conv(call).kernel == "winograd_conv"
        check_convolution(run, draw, conv, *shapes, np.float32)


def assert_within_reach(run, op, attrs, inputs, filled=0):
    """Each result's error is small beside the values of `inputs[filled]` in its own sum."""
    sizes = [np.abs(x) if i == filled else x != 0 for i, x in enumerate(inputs)]
    (wanted,), (reached,) = (
        run(op, attrs, [x.astype("f8") for x in arrays]) for arrays in (inputs, sizes)
    )  # float64 is always summed directly
    (got,), finite = run(op, attrs, inputs), np.isfinite(wanted)
    np.testing.assert_array_equal(got[~finite], wanted[~finite])
    assert (np.abs(got[finite] - wanted[finite]) <= 1e-5 * reached[finite]).all()


@pytest.mark.parametrize("kernel", [3, 5])
@pytest.mark.parametrize("fill", [np.nan, -np.inf, 1e36, 1e20, 1e9, -9999])
def test_a_fill_value_stays_within_a_convolutions_reach(run_alone, draw, kernel, fill):
    conv = Conv((1, 1), (0, 0), (1, 1), 1)
    x_shape, w = (3, 9, 18, 18), draw.array((20, 9, kernel, kernel), np.float32)
    g_shape = (3, 20, 19 - kernel, 19 - kernel)

    def filled(shape, y, x):
        images = draw.array(shape, np.float32, channels_last)
        images[1, draw.pick(0, 8, slice(None)), y, x] = fill
        return images

    for place in (1, 6), (-2, -1), (7, slice(None)), draw.rng.integers(12, size=2):
        x, g = filled(x_shape, *place), filled(g_shape, *place)
        assert_within_reach(run_alone, CONV, conv, [x, w, w[:, 0, 0, 0].copy()])
        assert_within_reach(run_alone, CONV_INPUT_GRAD, (conv, x_shape), [g, w])
        # Zeros in the other factor, as from a masked loss or a ReLU, keep the fill from some taps.
        sparse_x, sparse_g = (
            np.maximum(draw.array(a.shape, "f4", channels_last), 0) for a in (x, g)
        )
        sparse_g[1, :, 6:8] = sparse_x[1, :, 7] = 0
        assert_within_reach(run_alone, CONV_WEIGHT_GRAD, conv, [sparse_g, x, w], 1)
        assert_within_reach(run_alone, CONV_WEIGHT_GRAD, conv, [g, sparse_x, w])


@pytest.mark.parametrize("fill", [1e9, -9999])
def test_fills_in_most_channels_do_not_hide_one_at_the_border(run_alone, draw, fill):
    x, g = (draw.array((3, 32, 16, 16), "f4", channels_last) for _ in range(2))
    x[0, 1:, 8, 8] = x[1, 0, 0, 5] = fill
    inputs = [g, x, draw.array((32, 32, 3, 3), "f4")]
    conv = Conv((1, 1), (1, 1), (1, 1), 1)
    (got,), (wanted,) = (
        run_alone(CONV_WEIGHT_GRAD, conv, inputs),
        reference(CONV_WEIGHT_GRAD, conv, inputs),
    )
    assert_close([got[:, 0, 2]], [wanted[:, 0, 2]])  # the taps that the top row never meets


def test_winograds_repairs_on_any_threads_with_padding_and_an_epilogue(run, draw):
    conv = Conv((1, 1), (draw.pick(1, 2), draw.pick(1, 5)), (1, 1), 1)
    x, w = draw.array((2, 10, 16, 15), np.float32, channels_last), draw.array((70, 10, 3, 3), "f4")
    x[1], x[0, 3, -1, 2], x[1, 0, 5, 5] = 0, 1e9, 1  # windows of zeros give exact zeros
    assert_within_reach(run, CONV, conv, [x, w])
    (y,) = run(CONV, conv, [x, w])
    addend = draw.array(y.shape, np.float32, channels_last)
    fused = run(
        EPILOGUE, Epilogue(CONV, conv, True, True, False), [x, w, addend], [np.empty_like(y)]
    )
    assert_same(fused, [np.maximum(y + addend, 0)])


@pytest.mark.parametrize("kernel", [3, 5])
def test_a_masked_kernel_reaches_no_further_than_its_mask(run_alone, draw, kernel):
    x, w = draw.array((3, 8, 16, 16), "f4", channels_last), draw.array((8, 8, kernel, kernel), "f4")
    x[0, 0, 6, 6], w[:, :, kernel // 2 + 1 :] = 1e9, 0
    assert_within_reach(run_alone, CONV, Conv((1, 1), (1, 1), (1, 1), 1), [x, w])


@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
def test_ordinary_data_is_left_to_winograds_method(run_alone, draw, scale):
    """Direct sums of small integers are exact, and Winograd's are not."""
    conv, shape, unit = (
        Conv((1, 1), (1, 1), (1, 1), 1),
        (4, 32, 16, 16),
        2 ** round(math.log2(scale)),
    )
    x, g = (draw.array(shape, np.int64, channels_last).astype("f4") for _ in range(2))
    w = draw.array((32, 32, 3, 3), np.int64).astype("f4")
    x *= (x > 0) * unit  # as after a ReLU
    g *= g * g * (draw.rng.random(shape) < 0.125) * unit  # heavy-tailed, and sparse as from pooling
    for call in (CONV, conv, [x, w]), (CONV_INPUT_GRAD, (conv, shape), [g, w]):
        inexact = run_alone(*call)[0] / unit % 1 != 0
        assert inexact.reshape(4, 32, 4, 4, 4, 4).any((1, 3, 5)).mean() > 0.9  # of the squares
    assert (run_alone(CONV_WEIGHT_GRAD, conv, [g, x, w])[0] / unit**2 % 1).any()


@pytest.mark.parametrize("groups", [1, 9])
def test_convolutions_of_long_signals(run, draw, groups):
    conv = Conv((1, 1), (0, 3), (1, 1), groups)
    check_convolution(run, draw, conv, (2, 9, 1, 777), (9, 9 // groups, 1, 7), np.float32)


def random_axis(draw):
    size = draw.pick(1, 4, 9, 30)
    kernel, stride, dilation = draw.pick(0, 1, 2, 3), draw.pick(1, 2, 3), draw.pick(1, 1, 2)
    padding = draw.pick(0, kernel // 2)
    room = size + 2 * padding - dilation * (kernel - 1) - 1
    if kernel == 0 or room < 0:
        return Axis(size, draw.pick(1, 3, 7))
    return Axis(size, room // stride + 1, kernel, stride, padding, dilation)


def test_pooling(run, draw):
    for _ in range(20):
        window = Window(random_axis(draw), random_axis(draw))
        shape = draw.pick(1, 5), draw.pick(1, 8, 37), window.height.size, window.width.size
        x = np.rint(draw.array(shape, draw.pick(*FLOATS), channels_last))  # with many ties
        (y,) = check(run, SUM_POOL, (window, 0.25), [x])
        check(run, SUM_POOL_GRAD, (window, 0.25), [y])
        x[x == 2], x[x == -1] = np.nan, -np.inf
        _, index = check(run, MAX_POOL, window, [x])
        check(run, MAX_POOL_GRAD, window, [y, index])


def test_gather_and_scatter(run, draw):
    for _ in range(30):
        outer, size, count, inner = (draw.pick(1, 3, 70) for _ in range(4))
        dtype = draw.pick(*FLOATS, np.int64, np.int16, np.uint8)
        lookup = IndexOptions(
            "test",
            wrap=draw.pick(True, False),
            reduce=draw.pick(ScatterReduce.ASSIGN, ScatterReduce.ADD),
        )
        index = draw.rng.integers(-size * lookup.wrap, size, (outer, count, draw.pick(1, inner)))
        index = np.broadcast_to(index, (outer, count, inner))
        table = draw.pick(draw.array, draw.any_layout)((outer, size, inner), dtype)
        (picked,) = check(run, GATHER, lookup, [table, index])
        source, expected = picked + 1, table.copy()
        reference(SCATTER, lookup, [expected, index, source], [expected])
        assert_close(run(SCATTER, lookup, [table, index, source], [table]), [expected])


@pytest.mark.parametrize("bad", [4, -1, -(2**63)])
def test_a_bad_index_raises_before_any_write(run_alone, bad):
    table, index = np.zeros((1, 4, 1), np.float32), np.array([0, bad]).reshape(1, 2, 1)
    with pytest.raises(IndexError, match=f"test: index {bad} is out of range for size 4"):
        run_alone(
            SCATTER, IndexOptions("test"), [table, index, np.ones((1, 2, 1), np.float32)], [table]
        )
    assert not table.any()
    with pytest.raises(IndexError, match=f"cross_entropy: index {bad} is out of range for size 4"):
        run_alone(
            CROSS_ENTROPY, CrossEntropyOptions(-100, "mean"), [np.zeros((2, 4)), index.ravel()]
        )


@pytest.mark.parametrize("count", [1, 7, 256, 100_003])
def test_generators(run, count):
    state = np.array([-(2**40) - 5, 2**33 + 1])
    assert_same(run(UNIFORM, count, [state]), reference(UNIFORM, count, [state]))
    assert_same(run(IOTA, (count, CPU), []), [np.arange(count)])


# Fused ops, against their definitions in float64


def by_definition(op, attrs, inputs, grads):
    """The outputs, and the gradient of each floating input."""
    tensors = [
        nf.tensor(x.astype(np.float64), requires_grad=True) if x.dtype in FLOATS else nf.tensor(x)
        for x in inputs
    ]
    outputs = op.definition(attrs, *tensors)
    outputs = [outputs] if isinstance(outputs, nf.Tensor) else outputs
    sum((y * nf.tensor(g)).sum() for y, g in zip(outputs, grads)).backward()
    return [y.detach().numpy() for y in outputs], [
        x.grad.numpy() for x in tensors if x.requires_grad
    ]


def test_batch_norm(run, draw):
    for shape in (9, 1), (300, 7), (5, 16, 33), (7, 50, 9, 11), (3, 260, 2, 3, 2):
        dtype = draw.pick(np.float32, *FLOATS)
        x, g = (draw.array(shape, dtype, channels_last) for _ in range(2))
        weight, bias = (draw.array(shape[1:2], dtype) for _ in range(2))
        outputs, gradients = by_definition(BATCH_NORM, 1e-5, [x, weight, bias], [g])
        y, *statistics = run(BATCH_NORM, 1e-5, [x, weight, bias])
        assert_close([y, *statistics], outputs)
        assert_close(run(BATCH_NORM_GRAD, 1e-5, [g, x, weight, *statistics]), gradients)


def test_batch_norm_survives_a_large_mean(run, draw):
    x, ones = draw.array((20_000, 3), np.float32) + 1e4, np.ones(3, np.float32)
    _, _, variance = run(BATCH_NORM, 1e-5, [x, ones, ones])
    np.testing.assert_allclose(variance, x.var(0, np.float64), rtol=1e-5)


def test_group_norm(run, draw):
    for shape, groups in (
        ((1, 6, 5), 1),
        ((5, 20, 9, 33), 4),
        ((1, 70, 900), 70),
        ((40, 9, 2, 3), 3),
    ):
        dtype, how = draw.pick(np.float32, *FLOATS), GroupNormOptions(groups, 1e-5)
        x, g = (draw.array(shape, dtype, channels_last) for _ in range(2))
        weight, bias = (draw.array(shape[1:2], dtype) for _ in range(2))
        outputs, gradients = by_definition(GROUP_NORM, how, [x, weight, bias], [g])
        y, *statistics = run(GROUP_NORM, how, [x, weight, bias])
        assert_close([y, *statistics], outputs)
        assert_close(run(GROUP_NORM_GRAD, how, [g, x, weight, *statistics]), gradients)


def test_attention(run, draw):
    for _ in range(8):
        batch, dtype = draw.pick((), (3,), (2, 2)), draw.pick(np.float32, *FLOATS)
        queries, keys = draw.pick(4, 17, 64, 150), draw.pick(1, 17, 64, 300)
        depth, width = (draw.pick(1, 24, 70) for _ in range(2))
        sizes = (queries, depth), (keys, depth), (keys, width), (queries, width)
        *inputs, g = (draw.any_layout((*batch, *size), dtype) for size in sizes)
        if draw.pick(True, False):
            bias = draw.any_layout([draw.pick(n, n, 1) for n in (*batch, queries, keys)], dtype)
            bias[bias < -0.5] = -np.inf
            inputs.append(bias)
        how = Attention(depth**-0.5, causal=draw.pick(True, False))
        outputs, gradients = by_definition(ATTENTION, how, inputs, [g])
        assert_close(run(ATTENTION, how, inputs), outputs)
        assert_close(run(ATTENTION_GRAD, how, [*inputs, g]), gradients[:3])


def test_layer_norm(run, draw):
    for shape in (1, 9), (301, 7), (5, 16, 33), (37, 96), (3, 2500):
        dtype, how = (
            draw.pick(np.float32, *FLOATS),
            LayerNormOptions(1, 1e-5, draw.pick(True, False)),
        )
        x, g = (draw.array(shape, dtype) for _ in range(2))
        inputs = [x, *(draw.array(shape[-1:], dtype) for _ in range(draw.pick(0, 1, 2)))]
        outputs, gradients = by_definition(LAYER_NORM, how, inputs, [g])
        assert_close(run(LAYER_NORM, how, inputs), outputs)
        assert_close(run(LAYER_NORM_GRAD, how, [g, *inputs[:2]])[: len(inputs)], gradients)


@pytest.mark.parametrize("log", [False, True])
def test_softmax(run, draw, log):
    for shape in (1, 2), (301, 7), (5, 16, 33), (3, 2500):
        x, g = (draw.array(shape, dtype) for dtype in [draw.pick(*FLOATS)] * 2)
        x[..., 0], g[..., 0], how = -np.inf, 0, Softmax(len(shape) - 1, log)
        outputs, gradients = by_definition(SOFTMAX_VALUES, how, [x], [g])
        (y,) = run(SOFTMAX_VALUES, how, [x])
        assert_close([y, *run(SOFTMAX_GRAD, how, [g, y])], outputs + gradients)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_cross_entropy(run, draw, reduction):
    criterion = CrossEntropyOptions(1, reduction)
    for rows, classes in (1, 2), (37, 10), (300, 65), (5, 2500):
        logits = 5 * draw.array((rows, classes), draw.pick(*FLOATS))
        logits[:, 1] = -np.inf
        labels = draw.rng.integers(classes, size=rows)
        g = draw.array([rows] * (reduction == "none"), logits.dtype)
        outputs, gradients = by_definition(CROSS_ENTROPY, criterion, [logits, labels], [g])
        loss, stats = run(CROSS_ENTROPY, criterion, [logits, labels])
        assert_close([loss], outputs)
        assert_close(run(CROSS_ENTROPY_GRAD, criterion, [g, logits, labels, stats]), gradients)


@pytest.mark.parametrize("cell", [cells.LSTM, cells.GRU, cells.RNN_TANH, cells.RNN_RELU], ids=str)
def test_recurrence(run, draw, cell):
    for steps, batch, hidden in (
        (1, 1, 1),
        (1, 21, 70),
        (4, 1, 37),
        (3, 7, 16),
        (5, 37, 150),
        (2, 9, 270),
    ):
        dtype, rows = draw.pick(np.float32, *FLOATS), cell.gates * hidden
        how = Pass(cell, False, reverse=draw.pick(True, False), ragged=draw.pick(True, False))
        states = [(1, batch, hidden)] * cell.states
        shapes = [(steps, batch, rows), (rows, hidden), *states, *[(rows,)] * cell.apart]
        lengths = [draw.rng.integers(0, steps + 1, batch)] * how.ragged
        inputs = [*(draw.array(shape, dtype) for shape in shapes), *lengths]
        inputs[1] /= math.sqrt(hidden)
        grads = [draw.array(shape, dtype) for shape in ((steps, batch, hidden), *states)]
        outputs, (dx, dw, *rest) = by_definition(RECUR, how, inputs, grads)
        assert_close(run(RECUR, how, inputs), outputs)
        *results, previous, slopes = run(RECUR, how._replace(training=True), inputs)
        assert_close(results, outputs)
        got = run(RECUR_GRAD, how, [slopes, inputs[1], *grads, *lengths])
        dr = got[-cell.apart].reshape(-1, rows)
        assert_close(
            [*got[: 1 + cell.states], dr.T @ previous.reshape(-1, hidden)],
            [dx, *rest[: cell.states], dw],
        )


# What only the compiler asks for


def producers(draw, dtype):
    def images(*shape):
        return draw.array(shape, dtype, channels_last)

    def plain(*shape):
        return draw.array(shape, dtype)

    yield MATMUL, Gemm(False, True), [plain(2, 300), plain(37, 300), plain(37)]
    yield MATMUL, Gemm(False, True), [plain(9, 5000), plain(20, 5000), plain(20)]
    yield MATMUL, Gemm(False, False), [plain(3, 70, 300), plain(3, 300, 150)]
    yield BATCH_NORM, 1e-5, [images(5, 19, 30, 30), plain(19), plain(19)]
    for stride, groups in (1, 1), (2, 1), (1, 2), (1, 70):  # Winograd's, direct and depthwise
        conv, w = Conv((stride, stride), (1, 1), (1, 1), groups), plain(70, 70 // groups, 3, 3)
        yield CONV, conv, [images(3, 70, 12, 12), w, plain(70)]
        g = images(3, 70, 12 // stride, 12 // stride)
        yield CONV_INPUT_GRAD, (conv, (3, 70, 12, 12)), [g, w]


@pytest.mark.parametrize("dtype", FLOATS)
def test_epilogues_give_the_bits_of_separate_passes(run, draw, dtype):
    for op, attrs, inputs in producers(draw, dtype):
        y, *others = run(op, attrs, inputs)
        addend, keeper = (np.empty_like(y) for _ in range(2))
        addend[...], keeper[...] = (draw.array(y.shape, dtype) for _ in range(2))
        for tail, extra, expected in (
            (Epilogue(op, attrs, relu=True), [], np.maximum(y, 0)),
            (Epilogue(op, attrs, add=True), [addend], y + addend),
            (Epilogue(op, attrs, gate=True), [keeper], y * (keeper > 0)),
            (Epilogue(op, attrs, True, True), [addend], np.maximum(y + addend, 0)),
            (Epilogue(op, attrs, True, gate=True), [addend, keeper], (y + addend) * (keeper > 0)),
        ):
            outputs = [garbage(spec_of(x)) for x in (y, *others)]
            assert_same(run(EPILOGUE, tail, inputs + extra, outputs), [expected, *others])


def test_groups_are_summed_without_being_stored(run, draw):
    for shape in [(), (7,), (3, 1, 50), (37, 300), (5, 301, 200)] * 3:
        group = random_group(draw, 2)
        group = group._replace(results=group.results[:1])
        shapes = ([draw.pick(n, n, 1) for n in shape] for _ in range(2))
        inputs = [draw.any_layout(own, np.float32) for own in shapes]
        (values,) = reference(MAP, group, inputs, [np.empty(shape, np.float32)])
        attrs = MapReduce(
            group, spec_of(values), Reduce("sum", tuple(range(len(shape))), False, f32)
        )
        (total,) = run(MAP_REDUCE, attrs, inputs, [np.empty((), np.float32)])
        assert abs(total - values.sum(dtype=np.float64)) <= 2e-6 * np.abs(values).sum()


def test_a_chain_follows_its_addresses_and_stops_at_a_bad_index():
    backend, table = cpu.create(INSTRUCTION_SETS[0]), np.float32([5, 6, 7]).reshape(1, 3, 1)
    index, picked, state = np.zeros((1, 1, 1), np.int64), *np.zeros((2, 1, 1, 1), np.float32)
    number = strided((), (), (), f64, CPU, immediate=True)
    minus_two = int(np.float64(-2).view(np.uint64))

    def step(op, attrs, inputs, output, words):
        return Launch(backend.prepare(Call(op, attrs, inputs, (output,), Settings())), words)

    one = spec_of(picked)
    lookup = (
        GATHER,
        IndexOptions("test"),
        (spec_of(table), spec_of(index)),
        one,
        ((0, 0), (1, 8), (2, 0)),
    )
    scale = MAP, function("mul", f32, 2), (one, number), one, ((2, 0), (-1, minus_two), (3, 0))
    run = backend.chain([step(*lookup), step(*scale)], [])
    for place, expected in (2, -14), (0, -10):
        indices = np.array([99, place])
        run([x.ctypes.data for x in (table, indices, picked, state)] + [0])
        assert state.item() == expected
    indices[1], picked[...] = 3, 1
    with pytest.raises(IndexError, match="test: index 3 is out of range"):
        run([x.ctypes.data for x in (table, indices, picked, state)] + [0])
    assert state.item() == -10


def test_threads_that_launch_at_once_get_the_same_bits(draw):
    x, g = (draw.array((8, 16, 20, 20), np.float32, channels_last) for _ in range(2))
    operands = [g, x, draw.array((16, 16, 3, 3), np.float32)]
    call = INSTRUCTION_SETS[0], 4, CONV_WEIGHT_GRAD, Conv((1, 1), (1, 1), (1, 1), 1), operands
    expected = launch(*call)
    with ThreadPoolExecutor(6) as threads:
        for result in threads.map(lambda _: launch(*call), range(100)):
            assert_same(result, expected)
