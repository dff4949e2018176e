"""Free sizes, found by tracing at several and comparing the graphs.

The graphs may differ only in whole numbers that are sums of products of the sizes, such as
`12 * batch` or `steps - 1`. Those are fitted to some of the traces, and checked against the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import compress, product
from typing import Any

import numpy as np

from nnframe.core import dtypes
from nnframe.errors import ArgumentError
from nnframe.onnx.tracing import window
from nnframe.onnx.values import Value, cast, in_order, node, numbers

MAX_FREE = 4  # each doubles the number of traces
Sizes = dict[str, int]
Shape = list[int | str | None]


def _traces(run: Callable[[Sizes], list[Value]], given: Sizes) -> Iterator[tuple[Sizes, Any]]:
    """First those to fit to. A size of 1 is avoided, as broadcasting makes it special."""
    high = {name: max(size, 4) for name, size in given.items()}
    for corner in product(*((size, size - 1) for size in high.values())):
        sizes = dict(zip(high, corner))
        try:
            outputs = run(sizes)
        except Exception as error:
            raise _not_free(sizes, f"it fails: {error}") from error
        yield sizes, outputs
    for name, size in high.items():
        for other in sorted({2, size - 2, 4 * size + 1009}):
            outputs = []
            with suppress(Exception):  # a model may well have a smallest and a largest size
                outputs = run(high | {name: other})
            if outputs:
                yield high | {name: other}, outputs


def _not_free(sizes: Sizes, reason: str) -> ArgumentError:
    listed = ", ".join(f"{name}={size}" for name, size in sizes.items())
    return ArgumentError(
        f"export: no one graph serves all sizes of this model. With {listed}, {reason}\n"
        "  Name the axes that are free in dynamic_axes; dynamic_axes={} fixes them all."
    )


def _outline(values: Sequence[Value]) -> list[Any]:
    """All about a graph but its arrays."""
    places: dict[Value | None, int] = {value: i for i, value in enumerate(values)}
    return [
        (x.op, x.attrs, x.dtype, [*map(places.get, x.inputs)], x.is_stored or x.data)
        for x in values
    ]


def _varies(versions: Sequence[Value]) -> bool:
    first = versions[0]
    if first.op == "tensor" and len({window(x.data) for x in versions}) == 1:
        return False
    return first.is_stored and len({(x.shape, x.array().tobytes()) for x in versions}) > 1


def _formula(versions: Sequence[Value], probes: Sequence[Sizes], free: dict[str, Value]) -> Value:
    terms = [list(compress(free, used)) for used in product((0, 1), repeat=len(free))]
    table = np.array([[math.prod(at[name] for name in term) for term in terms] for at in probes])
    for sizes, x in zip(probes, versions):
        if x.shape != versions[0].shape:
            raise _not_free(sizes, "it makes a tensor of another shape from Python's values.")
    seen = np.array([x.array().reshape(-1) for x in versions], np.float64)
    factors = np.linalg.solve(table[: len(terms)], seen[: len(terms)]).round()
    for sizes, fitted, actual in zip(probes, table @ factors, seen):
        if (fitted != actual).any():
            raise _not_free(sizes, "it uses a number that is no sum of products of the sizes.")
    addends = [
        reduce(lambda x, name: node("Mul", x, free[name]), term, numbers(factor))
        for term, factor in zip(terms, factors.reshape(len(terms), *versions[0].array().shape))
        if factor.any()
    ]
    return cast(reduce(lambda a, b: node("Add", a, b), addends), versions[0].dtype)


def _open_shape(versions: Sequence[Any]) -> Value | None:
    """The shape for a Reshape, if -1 can stand for all that varies in it."""
    seen = np.array([x.inputs[1].data for x in versions])
    varies = (seen != seen[0]).any(0)
    return numbers(np.where(varies, -1, seen[0])) if varies.sum() == 1 and seen.min() > 0 else None


def _shape(versions: Sequence[Any], probes: Sequence[Sizes]) -> Shape:
    named = {tuple(sizes[name] for sizes in probes): name for name in probes[0]}
    axes = zip(*(x.shape for x in versions))
    return [seen[0] if len(set(seen)) == 1 else named.get(seen) for seen in axes]


def generalized(
    run: Callable[[Sizes], list[Value]], given: Sizes, places: dict[str, tuple[str, int]]
) -> tuple[list[Value], list[Shape]]:
    """The outputs for any sizes, and their shapes. Each size has a place: an input and its axis."""
    probes, results = zip(*_traces(run, given))
    graphs = [in_order(outputs) for outputs in results]
    outline = _outline(graphs[0])
    for sizes, graph in zip(probes, graphs):
        if _outline(graph) != outline:
            raise _not_free(sizes, "it runs other ops.")
    free = {
        size: node("Gather", node("Shape", Value("input", (), {}, dtypes.int64, name)), axis)
        for size, (name, axis) in places.items()
    }
    varying = {versions[0]: versions for versions in zip(*graphs) if _varies(versions)}
    formulas: dict[Value, Value] = {}

    def general(x: Any) -> Any:
        if x in varying and x not in formulas:
            formulas[x] = _formula(varying[x], probes, free)
        return formulas.get(x, x)

    for versions in zip(*graphs):
        x = versions[0]
        if x.op == "Reshape" and (shape := _open_shape(versions)):
            x.inputs = (x.inputs[0], shape)
        x.inputs = tuple(map(general, x.inputs))
    return list(map(general, results[0])), [_shape(each, probes) for each in zip(*results)]
