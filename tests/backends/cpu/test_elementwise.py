"""The C++ elementwise kernels: accuracy, special values, strides and superinstructions."""

import numpy as np
import pytest

import nnframe as nf
from nnframe.backends.cpu.superinstructions import EXACT, FUSED, with_superinstructions
from nnframe.core import dtypes
from nnframe.core.fusion_group import FusionGroup, ScalarOp
from nnframe.core.op import MAP
from nnframe.core.spec import channels_last, row_major
from nnframe.ops.elementwise.define import SCALARS
from tests.backends.cpu.kernels import (
    FLOATS,
    assert_close,
    assert_same,
    f32,
    f64,
    function,
    garbage,
    random_group,
    reference,
    spec_of,
)
from tests.support.compiled import last_replay


def evaluate(run, name, *arrays):
    group = function(name, dtypes.by_name(arrays[0].dtype.name), len(arrays))
    return run(MAP, group, arrays, [np.empty(arrays[0].shape, arrays[0].dtype)])[0]


ULPS = {"exp": 2, "expm1": 3, "log": 2, "log1p": 3, "sin": 3, "cos": 3, "tanh": 4, "sigmoid": 4}
ULPS |= {"erf": 2, "erfc": 3, "sqrt": 1, "rsqrt": 2}
ULPS |= {"tan": 4, "asin": 4, "acos": 4, "atan": 3, "sinh": 3, "cosh": 3}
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


@pytest.mark.parametrize("name", ULPS)
def test_float64_functions_are_accurate(run_alone, draw, name):
    """The C library is the oracle, so its own error is allowed on top."""
    any_bits = draw.rng.integers(1 << 64, size=5000, dtype=np.uint64).view(np.float64)
    usual = draw.array([20_000], np.float64) * draw.rng.choice([1e-3, 1, 3, 300], 20_000)
    edges = [*EDGES, 5e-324, 1e-310, 709.78, 709.79, -745.1, -745.2, 1.7e308]
    x = np.concatenate([any_bits, usual, edges, np.arange(5000) * np.pi / 2])
    got, wanted = (evaluate(run, name, x) for run in (run_alone, reference))
    if name == "sigmoid":  # the reference takes a logarithm on the way, and loses digits
        small = np.exp(-np.abs(x))
        wanted = np.where(x < 0, small, 1) / (1 + small)
    ordinary = np.isfinite(wanted) & (wanted != 0)
    np.testing.assert_array_equal(got[~ordinary], wanted[~ordinary])
    np.testing.assert_array_equal(np.signbit(got[x == 0]), np.signbit(wanted[x == 0]))
    errors = np.abs(got[ordinary] - wanted[ordinary]) / np.spacing(np.abs(wanted[ordinary]))
    assert errors.max() <= ULPS[name] + 1


UNARY = ["neg", "abs", "sign", "relu"]
BINARY = ["add", "sub", "mul", "floor_divide", "remainder", "maximum", "minimum", "gate"]
BINARY += ["eq", "ne", "lt", "le"]
ROUNDING = ["floor", "ceil", "round", "trunc"]
BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"]


LIBRARY = dict.fromkeys("tan asin acos atan sinh cosh asinh acosh atanh erfc lgamma".split(), 1)
LIBRARY |= dict.fromkeys(["atan2", "hypot", "copysign", "fmod"], 2)


def test_every_function_is_tested():
    exact = {*UNARY, *BINARY, *ROUNDING, *BITWISE, "div", "where", "clamp"}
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
    calls = [(name, a) for name in UNARY + ROUNDING * (not integers)]
    calls += [("where", a, b, -b), ("clamp", a, b, -b), ("clamp", a, b[::-1].copy(), b)]
    calls += [(name, a, b) for name in BINARY + (BITWISE if integers else ["div"])]
    for call in calls:
        np.testing.assert_array_equal(
            evaluate(run_alone, *call), evaluate(reference, *call), call[0]
        )


@pytest.mark.parametrize("dtype", FLOATS)
def test_atan2_is_accurate(run_alone, draw, dtype):
    y, x = (draw.array([20_000], dtype) * 10 ** draw.array([20_000], dtype) for _ in range(2))
    got, wanted = evaluate(run_alone, "atan2", y, x), np.arctan2(y, x, dtype=np.longdouble)
    assert (np.abs(got - wanted) / np.spacing(np.abs(got))).max() <= 3


@pytest.mark.parametrize("name", ["fmod", "remainder", "floor_divide"])
@pytest.mark.parametrize("dtype", [*FLOATS, np.int64])
def test_divisions_are_exact(run_alone, draw, name, dtype):
    """The quotients grow past the mantissa, and many lie next to a whole number."""
    quotients = np.rint(2 ** np.linspace(-2, 54, 9000)) * draw.rng.choice([-1, 1], 9000)
    b = (30 * draw.array([9000], np.float64)).astype(dtype)
    a = quotients.astype(dtype) * b
    nearby = a + 1 if dtype is np.int64 else np.nextafter(a, dtype(0))
    for dividend in a, nearby, a - 1, a[::-1].copy():
        got, wanted = (evaluate(run, name, dividend, b) for run in (run_alone, reference))
        np.testing.assert_array_equal(got, wanted)
        if name != "remainder":  # whose zeros have another sign in NumPy than in PyTorch
            np.testing.assert_array_equal(np.signbit(got), np.signbit(wanted))


@pytest.mark.parametrize(("name", "exact"), [("pow", np.power), ("hypot", np.hypot)])
def test_float32_functions_that_go_through_doubles(run_alone, draw, name, exact):
    """Each pair of edges fills whole vectors, so that no neighbour sends it to the C library."""
    edges = [np.float32(x).repeat(16) for x in np.meshgrid(EDGES, EDGES)]
    drawn = np.abs(draw.array([9600], np.float32)) ** 9, 5 * draw.array([9600], np.float32)
    for a, b in edges, drawn:
        with np.errstate(all="ignore"):
            wanted = exact(a, b, dtype=np.float64).astype(np.float32)
        np.testing.assert_allclose(evaluate(run_alone, name, a, b), wanted, 2e-7, 2e-45)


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


@pytest.mark.parametrize("source", dtypes.REAL, ids=str)
def test_conversions(run_alone, draw, source):
    x = draw.array([301], source.numpy)
    for target in dtypes.REAL:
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


def test_conversions_on_any_strides(run, draw):
    for _ in range(60):
        source, target = draw.pick(*dtypes.REAL), draw.pick(*dtypes.REAL)
        shape = [draw.pick(1, 3, 70), draw.pick(1, 2, 45, 3000)]
        x = draw.any_layout([draw.pick(n, n, 1) for n in shape], source.numpy)
        np.abs(x, out=x)
        call = MAP, FusionGroup(1, (ScalarOp("load", source.compute, (0,)),), (0,)), [x]
        expected = reference(*call, [np.empty(shape, target.numpy)])
        assert_same(run(*call, [draw.any_layout(shape, target.numpy)]), expected)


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


@pytest.mark.parametrize("half", dtypes.HALVES, ids=str)
def test_heads_that_are_merged_and_rounded(run, draw, half):
    group = FusionGroup(1, (ScalarOp("load", f32, (0,)), ScalarOp("cast", half, (0,))), (1,))
    for shape in (3, 2, 70, 8), (2, 4, 33, 32), (2, 70, 3, 5):
        x = draw.array(shape, np.float32).swapaxes(1, 2)
        assert_same(run(MAP, group, [x], [np.empty(x.shape, half.numpy)]), [x.astype(half.numpy)])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_repeated_column_keeps_its_bits(dtype):
    """Integers are copied as floats, and these are a denormal, a signalling NaN and -0."""
    limits, floats = np.iinfo(dtype), f"f{np.dtype(dtype).itemsize}"
    column = np.array([[1], [np.array(np.inf, floats).view(dtype) + 1], [limits.min]], dtype)
    np.testing.assert_array_equal(
        nf.tensor(column).expand(3, 21).contiguous(), column.repeat(21, 1)
    )


def spelled_out(pattern, arity, dtype):
    """Return a group that computes a superinstruction on training state, op by op."""
    steps = [ScalarOp("load", dtype, (i,)) for i in range(arity)]

    def emit(part):
        if isinstance(part, int):
            return part
        steps.append(ScalarOp(part[0], dtype, tuple(map(emit, part[1:]))))
        return len(steps) - 1

    result = emit(pattern)
    return FusionGroup(arity, tuple(steps), (result,), guarded=True)


@pytest.mark.parametrize(("name", "arity"), [*zip(EXACT | FUSED, (4, 4, 3, 3, 4, 6), strict=True)])
def test_superinstructions_do_what_their_functions_do(run, draw, name, arity):
    group, wide = (spelled_out((EXACT | FUSED)[name], arity, dtype) for dtype in (f32, f64))
    shared = group._replace(results=(*group.results, arity))
    for each in group, wide:
        assert [s.fn for s in with_superinstructions(each).values()] == ["load"] * arity + [name]
    inputs = [np.abs(draw.array([503], np.float64)) for _ in range(arity)]
    assert_close(*(f(MAP, wide, inputs, [np.empty(503)]) for f in (run, reference)))
    for other in shared, *[group._replace(guarded=False)] * (name in FUSED):
        assert tuple(with_superinstructions(other).values()) == other.steps

    def fed(place):
        """Another op comes first, so that the superinstruction reads its result."""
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
def test_exact_superinstructions_at_the_edges(run_alone, name):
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


def test_adam_consists_of_superinstructions():
    p = nf.ones(3, requires_grad=True)
    p.grad = nf.ones(3)
    step = nf.compile(nf.optim.Adam([p]).step)
    step()
    group = last_replay(step).program.instructions[-1].attrs
    assert group.guarded
    assert [s.fn for s in with_superinstructions(group).values() if s.fn != "load"] == list(FUSED)


def test_only_training_state_flushes_denormals(run):
    x, tiny = np.full(100_000, 1e-20, np.float32), np.float32(1e-20)
    square = function("mul", f32, 2)
    assert not run(MAP, square._replace(guarded=True), [x, x], [np.empty_like(x)])[0].any()
    assert tiny * tiny > 0
    assert (run(MAP, square, [x, x], [np.empty_like(x)])[0] == tiny * tiny).all()
