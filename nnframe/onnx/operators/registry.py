"""The registry of ONNX operators.

An operator's function takes the node's inputs in order, and its attributes by name; so what later
opsets moved from an attribute to an input is one parameter. An input arrives as its annotation
says: as a tensor, which is the default, or else as an array, a list or a number. A function that
names them also gets the `opset`, the number of `outputs` and the `device`. An attribute that it
does not name is refused.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from nnframe._utils.lazy_import import extra
from nnframe.core import dtypes
from nnframe.core.dtypes import DType
from nnframe.core.tensor import Tensor
from nnframe.onnx.ir import element_type

Function = TypeVar("Function", bound=Callable[..., Any])
Floats = list[float] | None
Ints = list[int] | None

OPERATORS: dict[str, Callable[..., Any]] = {}


_READERS: dict[str, Callable[[Any], Any]] = {
    "Array": lambda x: x.numpy(force=True),
    **dict.fromkeys(("Floats", "Ints", "list"), lambda x: x.flatten().tolist()),
    **dict.fromkeys(("bool", "float", "int"), lambda x: x.item()),
}


@cache
def readers(op: str) -> dict[int, Callable[[Tensor], Any]]:
    """Return a converter for each input that an operator does not take as a tensor, by position."""
    parameters = inspect.signature(OPERATORS[op]).parameters.values()
    kinds = [re.split(r"\W", str(p.annotation))[0] for p in parameters]
    return {i: _READERS[kind] for i, kind in enumerate(kinds) if kind in _READERS}


def operator(name: str) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        OPERATORS[name] = function
        return function

    return add


@cache
def dtype_of(code: int) -> DType:
    for dtype in dtypes.REAL:
        if element_type(dtype) == code:
            return dtype
    name = extra("onnx", "onnx").TensorProto.DataType.Name(code)
    raise NotImplementedError(f"nnframe lacks the element type {name}.")


def choice(attribute: str, value: Any, options: dict[Any, Any]) -> Any:
    if value not in options:
        raise NotImplementedError(f"nnframe does not support {attribute}={value!r}.")
    return options[value]
