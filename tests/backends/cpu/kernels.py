"""Launches the C++ kernels and the reference directly, on NumPy's memory.

That lets the tests choose the strides. The variable SEED gives other random shapes.
"""

import numpy as np

from nnframe.backends import cpu
from nnframe.core import dtypes
from nnframe.core.device import CPU
from nnframe.core.fusion_group import FusionGroup, ScalarOp
from nnframe.core.runtime.backend import Call
from nnframe.core.settings import Settings
from nnframe.core.spec import Spec, strided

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


def function(name, dtype, arity):
    loads = [ScalarOp("load", dtype, (i,)) for i in range(arity)]
    return FusionGroup(arity, (*loads, ScalarOp(name, dtype, tuple(range(arity)))), (arity,))


def random_group(draw, inputs):
    steps = [ScalarOp("load", f32, (i,)) for i in range(inputs)]
    for _ in range(draw.pick(0, 1, 4, 30)):
        name, arity = draw.pick(("add", 2), ("sub", 2), ("maximum", 2), ("where", 3), ("neg", 1))
        steps.append(ScalarOp(name, f32, tuple(draw.rng.integers(len(steps), size=arity).tolist())))
    others = draw.rng.integers(len(steps), size=draw.pick(0, 0, 2)).tolist()
    return FusionGroup(inputs, tuple(steps), (len(steps) - 1, *others))
