"""Fused ops that only the compiler creates. A back end that gains nothing by one declines it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from nnframe.core.fusion_group import FusionGroup
from nnframe.core.loop_nest import LOOP, LoopNest
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec
from nnframe.ops.linalg.matmul import MATMUL, Gemm
from nnframe.ops.reduce.reduction import Reduce


class Epilogue(NamedTuple):
    """An op whose first output gets an add, a ReLU or ReLU's backward before it is stored.

    The inputs are `op`'s, then the addend, then the gate's tensor. Those two are aligned, have the
    output's shape, strides and dtype, and do not overlap it.
    """

    op: Op  # matmul, conv, conv_input_grad or batch_norm
    attrs: Any
    add: bool = False
    relu: bool = False
    gate: bool = False  # 0 wherever the gate's tensor is <= 0; never together with `relu`

    @property
    def producer(self) -> tuple[Op, Any]:
        return self.op, self.attrs

    def inner(self, call: Call) -> Call:
        """Return the call of `op` without its epilogue."""
        own = call.inputs[: len(call.inputs) - self.add - self.gate]
        return replace(call, op=self.op, attrs=self.attrs, inputs=own)


class GemmNest(NamedTuple):
    """A GEMM with a general epilogue: a loop nest over the rows of its product.

    The nest's first inputs are the product's `parts`, which are equal slices of its columns. The
    instruction's inputs are the GEMM's, and then the nest's others.
    """

    gemm: Gemm
    gemm_inputs: int  # 3 with a bias
    nest: LoopNest
    parts: tuple[Spec, ...]
    keeps: int  # so many last outputs only store a part for other readers

    @property
    def producer(self) -> tuple[Op, Any]:
        return MATMUL, self.gemm

    def product(self, call: Call) -> Spec:
        product: Spec = MATMUL.shapes(self.gemm, *call.inputs[:2])
        return product

    def loop(self, call: Call) -> Call:
        """Return the call of the nest alone."""
        inputs = (*self.parts, *call.inputs[self.gemm_inputs :])
        return replace(call, op=LOOP, attrs=self.nest, inputs=inputs)


class ClampedNorm(NamedTuple):
    """A batch or group norm with a clamp after it, or the gradient of the two.

    The gradient is 0 at the bounds and beyond, and takes the norm's bias as its last input.
    """

    op: Op
    attrs: Any
    bounds: tuple[float, float]

    @property
    def producer(self) -> tuple[Op, Any]:
        return self.op, self.attrs


class MapReduce(NamedTuple):
    """A sum fused with the elementwise group before it. The inputs are the group's."""

    group: FusionGroup
    values: Spec  # what the stored result would have been; its dtype is float32 or float64
    reduce: Reduce


def _products(call: Call) -> int:
    inner: Call = call.attrs.inner(call)
    return inner.op.products(inner) if inner.op.products else 0


EPILOGUE = Op("epilogue", lambda attrs, *specs: (), products=_products)
GEMM_NEST = Op(
    "gemm_nest",
    lambda attrs, *specs: (),
    products=lambda call: call.inputs[0].numel * call.attrs.product(call).shape[1],
)
# A GEMM on weights in panels, (panels, depth, width), and a bias. Its attribute is its columns.
PACKED_MATMUL = Op(
    "packed_matmul",
    lambda columns, a, *rest: a.new((a.shape[0], columns)),
    products=lambda call: call.inputs[0].numel * call.attrs,
)
CLAMPED_NORM = Op("clamped_norm", lambda attrs, *specs: ())
MAP_REDUCE = Op("map_reduce", lambda attrs, *specs: ())
# Batch norm's gradient, for a g that has yet to pass a ReLU. The first also takes the norm's bias.
# The second also takes the ReLU's result and perhaps a term to add to g, and gives what passed.
RECTIFIED_NORM_GRAD = Op("rectified_norm_grad", lambda attrs, *specs: ())
GATED_NORM_GRAD = Op("gated_norm_grad", lambda attrs, *specs: ())
