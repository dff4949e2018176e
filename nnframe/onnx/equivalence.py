"""Tests whether two graphs with different ops compute the same, by running both.

At a size of 1, or one that fills a table, a trace lacks the broadcasts and slices that other sizes
need. That alone is no reason to refuse a model.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nnframe._utils.pytree import tree_leaves
from nnframe.core import dtypes
from nnframe.core.modes import Autocast, using
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.nn.modules.module import Module
from nnframe.onnx.ir import Value, topological_order
from nnframe.ops.io.interop import tensor, values

MAX_ELEMENTS = 1 << 28  # of any one tensor in a graph that is run
MASKED = 1e3  # a larger value may be a fill value, which must not set the tolerance
Examples = Sequence[tuple[Tensor, Sequence[int]]]  # each input, and the shape that it is to have


def _trials(examples: Examples) -> Iterator[list[Array]]:
    """Yield the example's values, then random ones, as an example of zeros shows nothing."""
    random = np.random.default_rng(0)
    yield [np.resize(values("export", x), shape) for x, shape in examples]
    yield [
        random.standard_normal(shape) if x.is_floating_point() else random.integers(2, size=shape)
        for x, shape in examples
    ]


def _close(a: Tensor, b: Tensor) -> bool:
    """Return whether the two differ by no more than rounding."""
    first, second = values("export", a), values("export", b)
    if not a.is_floating_point():
        return np.array_equal(first, second)
    scale = np.abs(first[np.abs(first) < MASKED]).max(initial=0)
    tolerance = 1e-2 if a.dtype in dtypes.HALVES else 1e-5
    return np.allclose(first, second, tolerance, tolerance * scale, equal_nan=True)


def difference(
    general: list[Value],
    traced: list[Value],
    runnable: Callable[[list[Value]], Module],
    examples: Examples,
) -> str | None:
    """Return how the traced graph departs from the general one, or None if it does not."""
    nodes = topological_order(traced)
    largest = max(math.prod(x.shape or ()) for x in nodes if x.op != "tensor")
    if len(general) != len(traced) or largest > MAX_ELEMENTS:
        return "it runs other ops."
    reason: str | None = "it runs other ops."
    with using(without=Autocast, grad=False):
        for arrays in _trials(examples):
            inputs = [tensor(np.asarray(a), dtype=x.dtype) for a, (x, _) in zip(arrays, examples)]
            try:
                expected = tree_leaves(runnable(traced)(*inputs), Tensor)
            except Exception:  # the values do not suit these sizes, as lengths may not
                continue
            try:
                actual = tree_leaves(runnable(general)(*inputs), Tensor)
            except Exception as error:
                return f"it runs other ops, and the usual ones fail: {error}"
            if reason := _mismatch(expected, actual):
                break
    return reason


def _mismatch(expected: Sequence[Tensor], actual: Sequence[Tensor]) -> str | None:
    for a, b in zip(expected, actual):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            hint = " Does a squeeze() lack its dim?" * (a.ndim < b.ndim)
            return f"it returns a {a._spec} in place of a {b._spec}.{hint}"
        if not _close(a, b):
            return "it runs other ops, which give other values."
    return None
