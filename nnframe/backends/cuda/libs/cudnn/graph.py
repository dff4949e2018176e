"""A builder of cuDNN's operation graphs, each of which runs in one call."""

from __future__ import annotations

import ctypes
from itertools import count
from typing import NamedTuple

from nnframe.backends.cuda.libs.cudnn import api as cudnn
from nnframe.backends.cuda.libs.cudnn.api import Descriptor
from nnframe.backends.cuda.libs.cudnn.enums import Attr, Kind, OpAttr, Pointwise, Reduction, Type
from nnframe.core import dtypes
from nnframe.core.dtypes import DType
from nnframe.core.spec import Ints, dense_strides
from nnframe.ops.nn.conv import Conv

CUDNN_CROSS_CORRELATION = 1


class Operation(NamedTuple):
    """A kind of operation descriptor, and the attributes through which it is filled in."""

    kind: Kind
    inputs: tuple[OpAttr, ...]  # in the order of our op's inputs
    output: OpAttr
    details: OpAttr | None = None  # takes a convolution, pointwise, matmul or reduction descriptor
    factors: tuple[OpAttr, ...] = ()  # alpha, and a convolution's beta


FORWARD = Operation(
    Kind.OPERATION_CONVOLUTION_FORWARD,
    inputs=(OpAttr.CONVOLUTION_FORWARD_X, OpAttr.CONVOLUTION_FORWARD_W),
    output=OpAttr.CONVOLUTION_FORWARD_Y,
    details=OpAttr.CONVOLUTION_FORWARD_CONV_DESC,
    factors=(OpAttr.CONVOLUTION_FORWARD_ALPHA, OpAttr.CONVOLUTION_FORWARD_BETA),
)
INPUT_GRADIENT = Operation(
    Kind.OPERATION_CONVOLUTION_BACKWARD_DATA,
    inputs=(OpAttr.CONVOLUTION_BWD_DATA_DY, OpAttr.CONVOLUTION_BWD_DATA_W),
    output=OpAttr.CONVOLUTION_BWD_DATA_DX,
    details=OpAttr.CONVOLUTION_BWD_DATA_CONV_DESC,
    factors=(OpAttr.CONVOLUTION_BWD_DATA_ALPHA, OpAttr.CONVOLUTION_BWD_DATA_BETA),
)
WEIGHT_GRADIENT = Operation(
    Kind.OPERATION_CONVOLUTION_BACKWARD_FILTER,
    inputs=(OpAttr.CONVOLUTION_BWD_FILTER_DY, OpAttr.CONVOLUTION_BWD_FILTER_X),
    output=OpAttr.CONVOLUTION_BWD_FILTER_DW,
    details=OpAttr.CONVOLUTION_BWD_FILTER_CONV_DESC,
    factors=(OpAttr.CONVOLUTION_BWD_FILTER_ALPHA, OpAttr.CONVOLUTION_BWD_FILTER_BETA),
)
_POINTWISE = Operation(
    Kind.OPERATION_POINTWISE,
    inputs=(OpAttr.POINTWISE_XDESC, OpAttr.POINTWISE_BDESC, OpAttr.POINTWISE_TDESC),
    output=OpAttr.POINTWISE_YDESC,
    details=OpAttr.POINTWISE_PW_DESCRIPTOR,
    factors=(OpAttr.POINTWISE_ALPHA1,),
)
_MATMUL = Operation(
    Kind.OPERATION_MATMUL,
    inputs=(OpAttr.MATMUL_ADESC, OpAttr.MATMUL_BDESC),
    output=OpAttr.MATMUL_CDESC,
    details=OpAttr.MATMUL_DESC,
)
_REDUCTION = Operation(
    Kind.OPERATION_REDUCTION,
    inputs=(OpAttr.REDUCTION_XDESC,),
    output=OpAttr.REDUCTION_YDESC,
    details=OpAttr.REDUCTION_DESC,
)
_RESHAPE = Operation(
    Kind.OPERATION_RESHAPE, inputs=(OpAttr.RESHAPE_XDESC,), output=OpAttr.RESHAPE_YDESC
)


class GraphTensor(NamedTuple):
    descriptor: Descriptor
    shape: Ints
    strides: Ints
    dtype: DType


def flipped(sizes: Ints) -> Ints:
    return (*sizes[:-2], sizes[-1], sizes[-2])


class OperationGraph:
    """A graph whose launch takes an address for each `operand`, in the order of their creation.

    An operation's result is a virtual float32 tensor, unless it goes `into` another tensor.
    """

    def __init__(self) -> None:
        self.operands: list[int] = []  # their unique ids
        self.constants: dict[int, ctypes.c_float] = {}
        self._operations: list[Descriptor] = []
        self._uids = count(1)

    def _value(self, uid: int, shape: Ints, strides: Ints, dtype: DType) -> GraphTensor:
        constant = uid in self.constants
        tensor = Descriptor(Kind.TENSOR).set(Attr.TENSOR_UNIQUE_ID, Type.INT64, uid)
        tensor.set(Attr.TENSOR_DATA_TYPE, Type.DATA_TYPE, cudnn.TYPES[dtype])
        tensor.set(Attr.TENSOR_BYTE_ALIGNMENT, Type.INT64, 16)
        tensor.set(Attr.TENSOR_DIMENSIONS, Type.INT64, *shape)
        tensor.set(Attr.TENSOR_STRIDES, Type.INT64, *strides)
        tensor.set(Attr.TENSOR_IS_VIRTUAL, Type.BOOLEAN, not constant and uid not in self.operands)
        tensor.set(Attr.TENSOR_IS_BY_VALUE, Type.BOOLEAN, constant)
        return GraphTensor(tensor.finalize(), shape, strides, dtype)

    def operand(self, shape: Ints, dtype: DType, strides: Ints = ()) -> GraphTensor:
        self.operands.append(uid := next(self._uids))
        return self._value(uid, shape, strides or dense_strides(shape), dtype)

    def constant(self, number: float) -> GraphTensor:
        self.constants[uid := next(self._uids)] = ctypes.c_float(number)
        return self._value(uid, (1,) * 4, (1,) * 4, dtypes.float32)

    def virtual(
        self, shape: Ints, dtype: DType = dtypes.float32, strides: Ints = ()
    ) -> GraphTensor:
        return self._value(next(self._uids), shape, strides or dense_strides(shape), dtype)

    def _add(
        self, which: Operation, details: Descriptor | None, *values: GraphTensor
    ) -> GraphTensor:
        operation, (*inputs, output) = Descriptor(which.kind), values
        if details and which.details:
            operation.link(which.details, details.finalize())
        for attribute, value in (*zip(which.inputs, inputs), (which.output, output)):
            operation.link(attribute, value.descriptor)
        scalar = Type.DOUBLE if output.dtype is dtypes.float64 else Type.FLOAT
        for attribute, factor in zip(which.factors, (1, 0)):
            operation.set(attribute, scalar, factor)
        self._operations.append(operation.finalize())
        return output

    def convolve(
        self, which: Operation, conv: Conv, a: GraphTensor, b: GraphTensor, into: GraphTensor
    ) -> GraphTensor:
        """Add a convolution. cuDNN infers the number of groups from the shapes."""
        details = _computing(Kind.CONVOLUTION, Attr.CONVOLUTION_COMP_TYPE, a.dtype.compute)
        details.set(Attr.CONVOLUTION_SPATIAL_DIMS, Type.INT64, 2)
        details.set(Attr.CONVOLUTION_CONV_MODE, Type.CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
        details.set(Attr.CONVOLUTION_FILTER_STRIDES, Type.INT64, *conv.stride)
        details.set(Attr.CONVOLUTION_DILATIONS, Type.INT64, *conv.dilation)
        details.set(Attr.CONVOLUTION_PRE_PADDINGS, Type.INT64, *conv.padding)
        details.set(Attr.CONVOLUTION_POST_PADDINGS, Type.INT64, *conv.padding)
        return self._add(which, details, a, b, into)

    def pointwise(
        self,
        function: Pointwise,
        x: GraphTensor,
        *others: GraphTensor,
        into: GraphTensor | None = None,
        axis: int = 0,
    ) -> GraphTensor:
        """Add a pointwise operation, whose other operands broadcast to `x`."""
        compute = dtypes.bool_ if function is Pointwise.CMP_GE else dtypes.float32
        details = _computing(Kind.POINTWISE, Attr.POINTWISE_MATH_PREC, compute)
        details.set(Attr.POINTWISE_MODE, Type.POINTWISE_MODE, function)
        if function is Pointwise.GEN_INDEX:
            details.set(Attr.POINTWISE_AXIS, Type.INT64, axis)
            into = self.virtual(x.shape, dtypes.int32)
        return self._add(_POINTWISE, details, x, *others, into or self.virtual(x.shape, compute))

    def matmul(
        self, a: GraphTensor, b: GraphTensor, into: GraphTensor | None = None
    ) -> GraphTensor:
        into = into or self.virtual((*a.shape[:-1], b.shape[-1]))
        return self._add(_MATMUL, _computing(Kind.MATMUL, Attr.MATMUL_COMP_TYPE), a, b, into)

    def reduce(
        self, how: Reduction, x: GraphTensor, into: GraphTensor | None = None
    ) -> GraphTensor:
        """Add a reduction along the last axis, or to the shape of `into`."""
        details = _computing(Kind.REDUCTION, Attr.REDUCTION_COMP_TYPE)
        details.set(Attr.REDUCTION_OPERATOR, Type.REDUCTION_OPERATOR_TYPE, how)
        return self._add(_REDUCTION, details, x, into or self.virtual((*x.shape[:-1], 1)))

    def transpose(self, x: GraphTensor, dtype: DType) -> GraphTensor:
        into = self.virtual(flipped(x.shape), dtype, flipped(x.strides))
        return self._add(_RESHAPE, None, x, into)

    def finalize(self) -> Descriptor:
        graph = Descriptor(Kind.OPERATIONGRAPH).link(Attr.OPERATIONGRAPH_HANDLE, cudnn.handle())
        return graph.link(Attr.OPERATIONGRAPH_OPS, *self._operations).finalize()


def _computing(kind: Kind, attribute: Attr, dtype: DType = dtypes.float32) -> Descriptor:
    return Descriptor(kind).set(attribute, Type.DATA_TYPE, cudnn.TYPES[dtype])
