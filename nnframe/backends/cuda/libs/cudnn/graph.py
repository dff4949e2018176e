"""Operations as a graph that cuDNN runs in one call. The numbers are those of cudnn_graph.h."""

from __future__ import annotations

import ctypes
from enum import IntEnum
from itertools import count
from typing import NamedTuple

from nnframe.backends.cuda.libs.cudnn import api as cudnn
from nnframe.backends.cuda.libs.cudnn.api import Descriptor, Type
from nnframe.core import dtypes
from nnframe.core.dtypes import DType
from nnframe.core.spec import Ints, dense_strides
from nnframe.ops.nn.conv import Conv

# Kinds of descriptor, each with its attributes.
GRAPH, GRAPH_HANDLE, GRAPH_OPERATIONS = 15, 800, 801
TENSOR, ALIGNMENT, DTYPE, SHAPE, STRIDES = 17, *range(900, 904)
IDENTITY, VIRTUAL, BY_VALUE = range(906, 909)
CONVOLUTION, CONVOLUTION_TYPE, MODE, DILATION, STRIDE, AFTER, BEFORE, RANK = 1, *range(100, 107)
POINTWISE, FUNCTION, POINTWISE_TYPE, AXIS = 0, 0, 1, 9
PRODUCT, PRODUCT_TYPE = 18, 1500
REDUCTION, OPERATOR, REDUCTION_TYPE = 21, 1600, 1601
CROSS_CORRELATION = 1


class Operation(NamedTuple):
    """A kind of descriptor, and its attributes."""

    kind: int
    inputs: Ints  # in our ops' order
    output: int
    details: int = 0  # holds a descriptor that says more
    factors: Ints = ()  # alpha, and a convolution's beta


FORWARD = Operation(10, (704, 703), 705, 702, (700, 701))
INPUT_GRADIENT = Operation(12, (711, 709), 710, 708, (706, 707))
WEIGHT_GRADIENT = Operation(11, (717, 716), 715, 714, (712, 713))
_MAP = Operation(13, (751, 752, 758), 753, 750, (754,))
_MULTIPLY = Operation(19, (1520, 1521), 1522, 1523)
_REDUCE = Operation(22, (1610,), 1611, 1612)
_RESHAPE = Operation(31, (2200,), 2201)


class Function(IntEnum):
    ADD = 0
    MUL = 1
    DIV = 6
    SUB = 9
    EXP = 13
    LOG = 15
    COPY = 21
    AT_LEAST = 303
    INDEX = 501
    SELECT = 601  # the first operand where the third is true, else the second


class Reduction(IntEnum):
    SUM = 0
    MAX = 3


class Value(NamedTuple):
    descriptor: Descriptor
    shape: Ints
    strides: Ints
    dtype: DType


def flipped(sizes: Ints) -> Ints:
    return (*sizes[:-2], sizes[-1], sizes[-2])


class Network:
    """A launch takes an address for each `operand`, in the order in which they were made.

    An operation's result is float32 and never stored, unless it goes `into` another value.
    """

    def __init__(self) -> None:
        self.operands: list[int] = []  # their identities
        self.constants: dict[int, ctypes.c_float] = {}
        self._operations: list[Descriptor] = []
        self._identities = count(1)

    def _value(self, identity: int, shape: Ints, strides: Ints, dtype: DType) -> Value:
        constant = identity in self.constants
        tensor = Descriptor(TENSOR).set(IDENTITY, Type.INT64, identity)
        tensor.set(DTYPE, Type.DATA_TYPE, cudnn.TYPES[dtype]).set(ALIGNMENT, Type.INT64, 16)
        tensor.set(SHAPE, Type.INT64, *shape).set(STRIDES, Type.INT64, *strides)
        tensor.set(VIRTUAL, Type.BOOLEAN, not constant and identity not in self.operands)
        return Value(tensor.set(BY_VALUE, Type.BOOLEAN, constant).finalize(), shape, strides, dtype)

    def operand(self, shape: Ints, dtype: DType, strides: Ints = ()) -> Value:
        self.operands.append(identity := next(self._identities))
        return self._value(identity, shape, strides or dense_strides(shape), dtype)

    def constant(self, number: float) -> Value:
        self.constants[identity := next(self._identities)] = ctypes.c_float(number)
        return self._value(identity, (1,) * 4, (1,) * 4, dtypes.float32)

    def virtual(self, shape: Ints, dtype: DType = dtypes.float32, strides: Ints = ()) -> Value:
        return self._value(next(self._identities), shape, strides or dense_strides(shape), dtype)

    def _add(self, which: Operation, details: Descriptor | None, *values: Value) -> Value:
        operation, (*inputs, output) = Descriptor(which.kind), values
        if details:
            operation.link(which.details, details.finalize())
        for attribute, value in (*zip(which.inputs, inputs), (which.output, output)):
            operation.link(attribute, value.descriptor)
        scalar = Type.DOUBLE if output.dtype is dtypes.float64 else Type.FLOAT
        for attribute, factor in zip(which.factors, (1, 0)):
            operation.set(attribute, scalar, factor)
        self._operations.append(operation.finalize())
        return output

    def convolve(self, which: Operation, conv: Conv, a: Value, b: Value, into: Value) -> Value:
        """cuDNN reads the number of groups off the shapes."""
        details = _computing(CONVOLUTION, CONVOLUTION_TYPE, a.dtype.compute)
        details.set(RANK, Type.INT64, 2).set(MODE, Type.CONVOLUTION_MODE, CROSS_CORRELATION)
        details.set(STRIDE, Type.INT64, *conv.stride).set(DILATION, Type.INT64, *conv.dilation)
        details.set(BEFORE, Type.INT64, *conv.padding).set(AFTER, Type.INT64, *conv.padding)
        return self._add(which, details, a, b, into)

    def map(
        self, function: Function, x: Value, *others: Value, into: Value | None = None, axis: int = 0
    ) -> Value:
        """The others broadcast to `x`."""
        compute = dtypes.bool_ if function is Function.AT_LEAST else dtypes.float32
        details = _computing(POINTWISE, POINTWISE_TYPE, compute)
        details.set(FUNCTION, Type.POINTWISE_MODE, function)
        if function is Function.INDEX:
            details.set(AXIS, Type.INT64, axis)
            into = self.virtual(x.shape, dtypes.int32)
        return self._add(_MAP, details, x, *others, into or self.virtual(x.shape, compute))

    def multiply(self, a: Value, b: Value, into: Value | None = None) -> Value:
        into = into or self.virtual((*a.shape[:-1], b.shape[-1]))
        return self._add(_MULTIPLY, _computing(PRODUCT, PRODUCT_TYPE), a, b, into)

    def reduce(self, how: Reduction, x: Value) -> Value:
        """Along the last axis."""
        details = _computing(REDUCTION, REDUCTION_TYPE).set(OPERATOR, Type.REDUCTION, how)
        return self._add(_REDUCE, details, x, self.virtual((*x.shape[:-1], 1)))

    def transpose(self, x: Value, dtype: DType) -> Value:
        into = self.virtual(flipped(x.shape), dtype, flipped(x.strides))
        return self._add(_RESHAPE, None, x, into)

    def finalize(self) -> Descriptor:
        graph = Descriptor(GRAPH).link(GRAPH_HANDLE, cudnn.handle())
        return graph.link(GRAPH_OPERATIONS, *self._operations).finalize()


def _computing(kind: int, attribute: int, dtype: DType = dtypes.float32) -> Descriptor:
    return Descriptor(kind).set(attribute, Type.DATA_TYPE, cudnn.TYPES[dtype])
