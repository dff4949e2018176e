"""Sums over a batch of outer products are taken from the factors.

A linear layer's gradient for each sample is such a product, P[n] = a[n] b[n].T. Its sum is that of
a[n] times that of b[n], and likewise for its squares. A weighted sum over n is the GEMM (s a).T b.
So clipping or averaging the samples' gradients never makes P. Powers of the factors are taken in
float64, where they cannot leave the range.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from nnframe.compiler.ir import Instruction, Program, Ref, eliminate_dead_code
from nnframe.compiler.passes.patterns import Edits, edited, traced
from nnframe.core import dtypes
from nnframe.core.op import MAP
from nnframe.core.spec import row_major
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor
from nnframe.ops.linalg.matmul import MATMUL, Gemm, gemm
from nnframe.ops.reduce.reduction import REDUCE
from nnframe.ops.shape.views import as_shape

LEAST_ELEMENTS, LEAST_SIDE = 1 << 16, 8  # below these, more launches cost more than they save
Pair = tuple[Tensor, Tensor]


class _Outer(NamedTuple):
    """`factors` makes a of (n, rows) and b of (n, columns) from tensors for the `inputs`."""

    factors: Callable[..., Pair]
    inputs: tuple[Ref, ...]
    batch: int
    read_at: tuple[int, ...]  # for each input, the position from which it has to stay as it is

    def mapped(self, function: Callable[[Tensor], Tensor]) -> _Outer:
        def factors(*inputs: Tensor) -> Pair:
            a, b = self.factors(*inputs)
            return function(a.double()), function(b.double())

        return self._replace(factors=factors)

    def scaled(self, weights: Ref, at: int) -> _Outer:
        def factors(weights: Tensor, *inputs: Tensor) -> Pair:
            a, b = self.factors(*inputs)
            return a * as_shape(weights, (-1, 1)), b

        return _Outer(factors, (weights, *self.inputs), self.batch, (at, *self.read_at))

    def totals(self, result: Ref) -> list[Instruction]:
        def total(*inputs: Tensor) -> Tensor:
            a, b = self.factors(*inputs)
            return (a.double().sum(1) * b.double().sum(1)).to(result.spec.dtype)

        return traced(total, result, *self.inputs)

    def summed(self, result: Ref, tf32: bool | None) -> list[Instruction]:
        def total(*inputs: Tensor) -> Tensor:
            return gemm(*self.factors(*inputs), Gemm(True, False, tf32)).to(result.spec.dtype)

        return traced(total, result, *self.inputs)


def _is_plain(ref: Ref) -> bool:
    return ref.is_whole and ref.spec.is_dense(row_major)


def _function(step: Instruction) -> tuple[str, list[Ref]]:
    """Return the function and the operands of a map that does just one thing."""
    *loads, last = step.attrs.steps
    if (
        last.fn == "load"
        or any(x.fn != "load" for x in loads)
        or step.attrs.results != (len(loads),)
    ):
        return "", []
    return last.fn, [step.inputs[loads[register].args[0]] for register in last.args]


def _source(at: int, operands: list[Ref], result: Ref) -> _Outer | None:
    if result.spec.ndim != 3 or any(
        x.spec.dtype is not dtypes.float32 for x in (*operands, result)
    ):
        return None
    count, rows, columns = result.spec.shape
    for a, b in operands, operands[::-1]:
        fits = a.spec.shape == (count, rows, 1) and b.spec.shape == (count, 1, columns)
        if fits and min(rows, columns) >= LEAST_SIDE:
            return _Outer(lambda a, b: (a[:, :, 0], b[:, 0]), (a, b), count, (at, at))
    return None


def _is_first_axis(shape: tuple[int, ...], axes: set[int], count: int) -> bool:
    """Tell whether these axes, apart from those of size 1, come first and make up the batch."""
    long = [axis for axis, n in enumerate(shape) if n > 1]
    own = [axis for axis in long if axis in axes]
    return own == long[: len(own)] and math.prod(shape[axis] for axis in own) == count


class _Rewriter:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.known: dict[Storage, _Outer] = {}

    def outer(self, ref: Ref, at: int) -> _Outer | None:
        found = self.known.get(ref.storage)
        if found is None or not _is_plain(ref):
            return None
        is_stale = any(
            self.program.is_written(x, i, at) for x, i in zip(found.inputs, found.read_at)
        )
        return None if is_stale else found

    def follow(self, at: int, step: Instruction) -> _Outer | None:
        """Return the factors of a map's result."""
        (name, operands), result = _function(step), step.outputs[0]
        if not operands or result.spec.dtype not in (dtypes.float32, dtypes.float64):
            return None
        if name == "abs" or (name == "mul" and operands[0] == operands[1]):
            x, function = operands[0], Tensor.abs if name == "abs" else Tensor.square
            found = self.outer(x, at) if x.spec.shape == result.spec.shape else None
            return found and found.mapped(function)
        if name != "mul":
            return None
        for x, weights in operands, operands[::-1]:
            if (found := self.outer(x, at)) and x.spec.shape == result.spec.shape:
                is_scale = weights.spec.shape == (found.batch, *[1] * (x.spec.ndim - 1))
                is_alike = weights.spec.dtype is x.spec.dtype is result.spec.dtype is dtypes.float32
                return found.scaled(weights, at) if is_scale and is_alike else None
        return _source(at, operands, result)

    def reduction(self, at: int, step: Instruction) -> list[Instruction] | None:
        (x,), (result,), summed = step.inputs, step.outputs, set(step.attrs.dims)
        if step.attrs.kind != "sum" or not (found := self.outer(x, at)):
            return None
        if _is_first_axis(x.spec.shape, set(range(x.spec.ndim)) - summed, found.batch):
            return found.totals(result)
        is_over_batch = _is_first_axis(x.spec.shape, summed, found.batch)
        return found.summed(result, False) if is_over_batch else None

    def product(self, at: int, step: Instruction) -> list[Instruction] | None:
        """Rewrite s @ P for one row s. It may be a batch of one."""
        (weights, x, *bias), (result,) = step.inputs, step.outputs
        if bias or step.attrs.b or not (found := self.outer(x, at)):
            return None
        is_row = weights.spec.numel == x.spec.shape[-2] == found.batch
        if is_row and result.spec.numel * found.batch == x.spec.numel:
            return found.scaled(weights, at).summed(result, step.attrs.tf32)
        return None


def factor_outer_products(program: Program) -> Program:
    rewriter, edits = _Rewriter(program), Edits()
    for at, step in enumerate(program.instructions):
        if step.op is MAP and (result := step.outputs[0]).spec.numel >= LEAST_ELEMENTS:
            found = rewriter.follow(at, step)
            if found and _is_plain(result) and program.is_value(result):
                rewriter.known[result.storage] = found
        elif rewriter.known and step.op in (REDUCE, MATMUL) and _is_plain(step.outputs[0]):
            rewrite = rewriter.reduction if step.op is REDUCE else rewriter.product
            if program.is_value(step.outputs[0]) and (steps := rewrite(at, step)):
                edits[at] = steps
    return eliminate_dead_code(edited(program, edits)) if edits else program
