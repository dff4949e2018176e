"""The IR that an export builds. Only the values that the outputs depend on are written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnframe._utils.lazy_import import extra
from nnframe.core import dtypes
from nnframe.core.dtypes import DType
from nnframe.core.spec import Ints
from nnframe.errors import users_line

OPSET = 20


@dataclass(eq=False)
class Value:
    """The result of an ONNX operator, or of one of these, whose names are in lower case:

    input     a graph's input, whose name is the `data`
    tensor    a weight or another tensor that the model holds, which is the `data`
    numbers   an array, which is the `data`. It may depend on the sizes of the inputs.
    part      output number `data` of its one input, whose `data` is the number of its outputs
    refused   what ONNX cannot compute; the `data` says why
    """

    op: str
    inputs: tuple[Value | None, ...]
    attrs: dict[str, Any]
    dtype: DType
    data: Any = None
    shape: Ints | None = None  # known once a tensor holds the value

    @property
    def is_stored(self) -> bool:
        return self.op in ("tensor", "numbers")

    def array(self) -> Any:
        return self.data if self.op == "numbers" else self.data.numpy(force=True)


def node(op: str, *inputs: Any, dtype: DType | None = None, **attrs: Any) -> Value:
    """Make a node, by default of its first input's dtype. Integer arguments become int64."""
    values = tuple(x if isinstance(x, Value | None) else numbers(x) for x in inputs)
    first: Any = values[0]
    return Value(op, values, attrs, dtype or first.dtype)


def numbers(data: Any, dtype: DType = dtypes.int64) -> Value:
    with np.errstate(over="ignore"):
        array = np.asarray(data).astype(dtype.numpy)
    return Value("numbers", (), {}, dtype, array, array.shape)


def parts(whole: Value, *kinds: DType) -> list[Value]:
    whole.data = len(kinds)
    return [Value("part", (whole,), {}, dtype, i) for i, dtype in enumerate(kinds)]


def refused(what: str, dtype: DType = dtypes.float32) -> Value:
    message = f"export: nnframe cannot write {what} as ONNX.\n  At {users_line()}."
    return Value("refused", (), {}, dtype, message)


def element_type(dtype: DType) -> int:
    return int(extra("onnx", "onnx").helper.np_dtype_to_tensor_dtype(dtype.numpy))


def cast(x: Value, dtype: DType) -> Value:
    if x.dtype is dtype:
        return x
    if x.op == "numbers":
        return numbers(x.data, dtype)
    return node("Cast", x, dtype=dtype, to=element_type(dtype))


def source(x: Value) -> Value:
    """Return the input of `x` if it is a Reshape, and else `x`."""
    return x.inputs[0] if x.op == "Reshape" and x.inputs[0] else x


def reshape(x: Value, shape: Sequence[int]) -> Value:
    x = source(x)
    return x if x.shape == tuple(shape) else node("Reshape", x, shape, allowzero=1)


def iota(n: int) -> Value:
    return node("Range", 0, n, 1)


def topological_order(outputs: Sequence[Value]) -> list[Value]:
    """Return the values that the outputs depend on, each after its inputs."""
    done: dict[Value, None] = {}
    stack = list(outputs)
    while stack:
        if waiting := [x for x in stack[-1].inputs if x and x not in done]:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)
