"""Dynamic shapes, found by tracing at several sizes and comparing the graphs.

The graphs may differ only in whole numbers that are sums of products of the sizes, such as
`12 * batch` or `steps - 1`. Those are fitted to some of the traces, and checked against the rest.
Then the general graph is tried at the sizes where a model is likely to do something else.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import compress, product
from typing import Any

import numpy as np

from nnframe.core import dtypes
from nnframe.core.storage import Array
from nnframe.errors import ArgumentError, TraceError
from nnframe.onnx.ir import Value, cast, node, numbers, topological_order
from nnframe.onnx.tracing import view_key

MAX_DYNAMIC = 4  # each doubles the number of traces
HUGE = 1 << 20  # traces run on shapes alone, so this costs no more than a small size
Sizes = dict[str, int]
Shape = list[int | str | None]


Run = Callable[[Sizes], list[Value]]


def attempt(run: Run, sizes: Sizes) -> list[Value]:
    """Return no outputs if the model fails, as it may well have a smallest and a largest size."""
    try:
        return run(sizes)
    except (TraceError, NotImplementedError) as error:  # outside a trace it would have worked
        raise not_dynamic(sizes, f"it cannot be traced: {error}") from error
    except Exception:
        return []


def usual(given: Sizes) -> Sizes:
    """Return the sizes that the graph is fitted at."""
    return {name: max(size, 4) for name, size in given.items()}


def _traces(run: Run, given: Sizes) -> Iterator[tuple[Sizes, Any]]:
    """Yield the traces to fit, then those to check. Size 1 is avoided, as it broadcasts."""
    high = usual(given)
    for corner in product(*((size, size - 1) for size in high.values())):
        sizes = dict(zip(high, corner))
        try:
            outputs = run(sizes)
        except Exception as error:
            raise not_dynamic(sizes, f"it fails: {error}") from error
        yield sizes, outputs
    for name, size in high.items():
        for other in sorted({2, size - 2, 4 * size + 1009}):
            if outputs := attempt(run, high | {name: other}):
                yield high | {name: other}, outputs


def _nearly_largest(run: Run, sizes: Sizes, name: str) -> int:
    """Return a size just below the largest at which the model runs, such as a table's length."""
    works, fails = sizes[name], HUGE
    if attempt(run, sizes | {name: HUGE}):
        return HUGE
    while fails - works > 1:
        middle = max(math.isqrt(works * fails), works + 1)
        works, fails = (middle, fails) if attempt(run, sizes | {name: middle}) else (works, middle)
    return works - 1


def edge_case_traces(
    run: Run, given: Sizes, branch_sizes: Collection[int]
) -> Iterator[tuple[Sizes, list[Value]]]:
    """Trace at the example's sizes, at 1, at equal sizes, at `branch_sizes`, and at the largest."""
    high = usual(given)
    special = [given, *(dict(zip(high, at)) for at in product(*((1, n) for n in high.values())))]
    for size in sorted({*branch_sizes, *high.values()}):
        special += [dict.fromkeys(high, size), *(high | {name: size} for name in high)]
    for sizes in {tuple(sizes.values()): sizes for sizes in special}.values():
        if outputs := attempt(run, sizes):
            yield sizes, outputs
    for name in high:
        if outputs := attempt(run, sizes := high | {name: _nearly_largest(run, high, name)}):
            yield sizes, outputs


def not_dynamic(sizes: Sizes, reason: str) -> ArgumentError:
    listed = ", ".join(f"{name}={size}" for name, size in sizes.items()) or "the same sizes"
    return ArgumentError(
        f"export: no one graph serves all sizes of this model. With {listed}, {reason}\n"
        "  Name the axes that are free in dynamic_axes; dynamic_axes={} fixes them all."
    )


def _structure(outputs: Sequence[Value]) -> list[Any]:
    """Return everything about a graph except its arrays, for comparison."""
    places: dict[Any, int] = {value: i for i, value in enumerate(topological_order(outputs))}
    return [places[x] for x in outputs] + [
        (x.op, x.attrs, x.dtype, [*map(places.get, x.inputs)], x.is_stored or x.data)
        for x in places
    ]


def _varies(versions: Sequence[Value]) -> bool:
    first = versions[0]
    if first.op == "tensor" and len({view_key(x.data) for x in versions}) == 1:
        return False
    return first.is_stored and len({(x.shape, x.array().tobytes()) for x in versions}) > 1


def _terms(names: Collection[str]) -> list[list[str]]:
    return [list(compress(names, used)) for used in product((0, 1), repeat=len(names))]


def _monomials(sizes: Sizes) -> Array:
    return np.array([math.prod(map(sizes.__getitem__, term)) for term in _terms(sizes)], float)


def _predicts(coefficients: Array, sizes: Sizes, x: Value) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        fitted = np.tensordot(_monomials(sizes), coefficients, 1).astype(x.dtype.numpy)
    return np.array_equal(fitted, x.array())


def _fit_coefficients(versions: Sequence[Value], probes: Sequence[Sizes]) -> Array:
    """Fit each element of a stored value as a multilinear polynomial in the sizes."""
    for sizes, x in zip(probes, versions):
        if x.shape != versions[0].shape:
            raise not_dynamic(sizes, "it makes a tensor of another shape from Python's values.")
    count = 2 ** len(probes[0])
    seen = np.array([x.array() for x in versions[:count]], np.float64)
    table = np.array([_monomials(sizes) for sizes in probes[:count]])
    coefficients = np.linalg.solve(table, seen.reshape(count, -1)).round().reshape(seen.shape)
    for sizes, x in zip(probes, versions):
        if not np.isfinite(coefficients).all() or not _predicts(coefficients, sizes, x):
            raise not_dynamic(sizes, "it uses a number that is no sum of products of the sizes.")
    return coefficients


def _polynomial(coefficients: Array, free: dict[str, Value]) -> Value:
    addends = [
        reduce(lambda x, name: node("Mul", x, free[name]), term, numbers(factor))
        for term, factor in zip(_terms(free), coefficients)
        if factor.any()
    ]
    return reduce(lambda a, b: node("Add", a, b), addends)


def _open_shape(versions: Sequence[Any]) -> Value | None:
    """Return a Reshape's shape with -1 for the one size that varies, or None."""
    seen = np.array([x.inputs[1].data for x in versions])
    varies = (seen != seen[0]).any(0)
    return numbers(np.where(varies, -1, seen[0])) if varies.sum() == 1 and seen.min() > 0 else None


def _shape(versions: Sequence[Any], probes: Sequence[Sizes]) -> Shape:
    named = {tuple(sizes[name] for sizes in probes): name for name in probes[0]}
    axes = zip(*(x.shape for x in versions))
    return [seen[0] if len(set(seen)) == 1 else named.get(seen) for seen in axes]


def _rewritten(
    outputs: Sequence[Value], substitute: Callable[[Value, Value], Value]
) -> list[Value]:
    """Copy a graph, except its leaves. `substitute(value, copy)` gives what stands for each."""
    new: dict[Value | None, Any] = {None: None}
    for x in topological_order(outputs):
        copy = replace(x, inputs=tuple(new[each] for each in x.inputs)) if x.inputs else x
        new[x] = substitute(x, copy)
    return [new[x] for x in outputs]


def _table_length(versions: Sequence[Any]) -> int | None:
    """Return the length of the axis that a Slice cuts, if that is the same at all sizes."""
    lengths = set()
    for x in versions:
        axis, whole = x.inputs[3].data[0], x.inputs[0]
        while whole.shape is None and whole.op in ("Slice", "Gather"):  # cuts of later axes
            whole = whole.inputs[0]
        lengths.add(whole.shape[axis] if whole.shape else None)
    return lengths.pop() if len(lengths) == 1 else None


class DynamicGraph:
    """This graph's `outputs` hold for any sizes. `places` gives each size's input and axis."""

    def __init__(self, run: Run, given: Sizes, places: dict[str, tuple[str, int]]) -> None:
        probes, results = zip(*_traces(run, given))
        self._traced, self._structure = results[0], _structure(results[0])
        for sizes, outputs in zip(probes, results):
            if _structure(outputs) != self._structure:
                raise not_dynamic(sizes, "it runs other ops.")
        free = {
            size: node("Gather", node("Shape", Value("input", (), {}, dtypes.int64, name)), axis)
            for size, (name, axis) in places.items()
        }
        every = list(zip(*map(topological_order, results)))
        self._tables = {
            xs[0]: n for xs in every if xs[0].op == "Slice" and (n := _table_length(xs))
        }
        self._open: dict[Value | None, Value] = {}  # what replaces the shape of a Reshape
        self._coefficients: dict[Value, Array] = {}
        for versions in every:
            if versions[0].op == "Reshape" and (shape := _open_shape(versions)):
                self._open[versions[0].inputs[1]] = shape
        general: dict[Any, Any] = dict(self._open)
        for versions in every:
            if (x := versions[0]) not in self._open and _varies(versions):
                self._coefficients[x] = _fit_coefficients(versions, probes)
                general[x] = cast(_polynomial(self._coefficients[x], free), x.dtype)
        self.outputs = _rewritten(self._traced, general.get)
        self.shapes = [_shape(each, probes) for each in zip(*results)]

    def matches(self, sizes: Sizes, outputs: Sequence[Value]) -> bool:
        """Return whether it has the traced graph's ops and numbers at these sizes."""
        own, structure = self._traced, self._structure
        if idle := {x for x in self._tables if self._takes_all(x, sizes)}:  # a trace omits those
            own = _rewritten(own, lambda x, copy: (x in idle and copy.inputs[0]) or copy)
            structure = _structure(own)
        pairs = zip(topological_order(own), topological_order(outputs))
        return _structure(outputs) == structure and all(self._holds(*x, sizes) for x in pairs)

    def _takes_all(self, cut: Any, sizes: Sizes) -> bool:
        """Return whether a Slice, as in `positions[:steps]`, covers its table at these sizes."""
        _, start, stop, _, step = cut.inputs
        wanted = (start, 0), (stop, self._tables[cut]), (step, 1)
        return all(self._holds(x, numbers([n]), sizes) for x, n in wanted)

    def _holds(self, own: Value, traced: Value, sizes: Sizes) -> bool:
        if own in self._coefficients:
            return _predicts(self._coefficients[own], sizes, traced)
        if own in self._open:
            shape = self._open[own].data
            return len(shape) == len(traced.data) and ((shape == traced.data) | (shape < 0)).all()
        return not _varies([own, traced])
