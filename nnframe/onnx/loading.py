"""Loads an ONNX file as a module."""

from __future__ import annotations

import inspect
import math
import os
from typing import Any

import numpy as np

from nnframe._utils.atomic_files import PathLike
from nnframe._utils.lazy_import import extra
from nnframe.core.dtypes import DType
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError, FileError
from nnframe.onnx.graph import Graph, Input, Node
from nnframe.onnx.operators import OPERATORS
from nnframe.onnx.operators.registry import dtype_of
from nnframe.ops.io.interop import tensor
from nnframe.serialization.shards import sibling_path

OPSETS = range(7, 30)
_STANDARD = ("", "ai.onnx")


def load(path: PathLike) -> Graph:
    """Load an ONNX file as a module, whose parameters are the graph's weights."""
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"load: expected a path, not a {type(path).__name__}.")
    onnx = extra("onnx", "onnx")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if model.functions:
            model = extra("onnx.inliner", "onnx").inline_local_functions(model)
        opset = _supported_opset(model)
        weights = _take_weights(model.graph, path)
        onnx.checker.check_model(model)
        return _graph(model.graph, weights, opset)
    except FileError as error:
        raise FileError(f"load: {path} {error}") from None
    except NotImplementedError as error:
        raise NotImplementedError(f"load: {path}: {error}") from None
    except (OSError, MemoryError):
        raise
    except Exception as error:  # damage can surface as anything, in any of the parsers
        raise FileError(f"load: {path} is cut off, damaged or no ONNX model ({error}).") from error


def _supported_opset(model: Any) -> int:
    versions = [each.version for each in model.opset_import if each.domain in _STANDARD]
    used = {
        node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"
        for node in model.graph.node
    }
    if lacking := sorted(used - OPERATORS.keys() - {"Constant"}):
        raise NotImplementedError(f"nnframe lacks the operator(s) {', '.join(lacking)}.")
    if not versions:
        raise ValueError("it names no opset")
    if versions[0] not in OPSETS:
        raise NotImplementedError(
            f"it has opset {versions[0]}, and nnframe reads {OPSETS[0]} to {OPSETS[-1]}. "
            "onnx.version_converter changes a file's opset."
        )
    return int(versions[0])


def _array(stored: Any) -> Array:
    dtype = dtype_of(stored.data_type)
    return np.asarray(extra("onnx", "onnx").numpy_helper.to_array(stored), dtype.numpy)


def _external(stored: Any, path: PathLike) -> Array:
    """Read a tensor from a file beside the model. ONNX's own reader refuses symbolic links."""
    where = {entry.key: entry.value for entry in stored.external_data}
    file, offset = sibling_path(path, where["location"]), int(where.get("offset", 0))
    dtype, count = dtype_of(stored.data_type), math.prod(stored.dims)
    nbytes = count * dtype.itemsize
    if int(where.get("length", nbytes)) != nbytes or offset + nbytes > file.stat().st_size:
        raise ValueError(f"{file.name} does not hold all of {stored.name}")
    if min(offset, *stored.dims, 0) < 0:
        raise ValueError(f"{stored.name} has a negative size or offset")
    return np.fromfile(file, dtype.numpy, count, offset=offset).reshape(tuple(stored.dims))


def _take_weights(graph: Any, path: PathLike) -> dict[str, Tensor]:
    """Return the initializers, and leave a graph that has them as inputs and names no file."""
    if graph.sparse_initializer:
        raise NotImplementedError("nnframe does not support sparse initializers.")
    declare = extra("onnx", "onnx").helper.make_tensor_value_info
    weights, inputs = {}, {end.name for end in graph.input}
    for x in graph.initializer:
        weights[x.name] = tensor(_external(x, path) if x.data_location == x.EXTERNAL else _array(x))
        if x.name not in inputs:
            graph.input.append(declare(x.name, x.data_type, x.dims))
    graph.ClearField("initializer")
    for x in (attribute.t for node in graph.node for attribute in node.attribute):
        if x.data_location == x.EXTERNAL:
            x.raw_data, x.data_location = _external(x, path).tobytes(), x.DEFAULT
            x.ClearField("external_data")
    return weights


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode()
    return _array(value) if hasattr(value, "raw_data") else value


def _attributes(node: Any) -> dict[str, Any]:
    read = extra("onnx", "onnx").helper.get_attribute_value
    return {attribute.name: _plain(read(attribute)) for attribute in node.attribute}


def _constant(node: Any) -> Tensor:
    ((kind, value),) = _attributes(node).items()
    if kind == "value":
        return tensor(value)
    if not kind.startswith(("value_int", "value_float")):
        raise NotImplementedError(f"nnframe does not support Constant's attribute {kind}.")
    return tensor(np.array(value, np.int64 if "int" in kind else np.float32))


def _node(node: Any, opset: int) -> Node:
    attrs, known = _attributes(node), inspect.signature(OPERATORS[node.op_type]).parameters
    if lacking := sorted(attrs.keys() - known.keys()):
        raise NotImplementedError(
            f"nnframe does not support {node.op_type}'s attribute(s) {', '.join(lacking)}."
        )
    for name in attrs.keys() & {"to", "dtype"}:
        dtype_of(attrs[name])
    context = {"opset": opset, "outputs": sum(map(bool, node.output)), "device": None}
    attrs |= {name: value for name, value in context.items() if name in known}
    return Node(node.op_type, node.name, tuple(node.input), tuple(node.output), attrs)


def _dtype(end: Any) -> DType:
    if (kind := end.type.WhichOneof("value")) != "tensor_type":
        raise NotImplementedError(f"{end.name} has the {kind}, and nnframe only has tensors.")
    return dtype_of(end.type.tensor_type.elem_type)


def _input(end: Any) -> Input:
    dims = end.type.tensor_type.shape.dim
    shape = tuple(dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in dims)
    return Input(end.name, _dtype(end), shape)


def as_module(graph: Any, opset: int) -> Graph:
    """Return the module for a graph that holds all its values itself."""
    return _graph(graph, _take_weights(graph, ""), opset)


def _graph(graph: Any, weights: dict[str, Tensor], opset: int) -> Graph:
    constants = {x.output[0]: _constant(x) for x in graph.node if x.op_type == "Constant"}
    nodes = [_node(node, opset) for node in graph.node if node.op_type != "Constant"]
    inputs = [_input(end) for end in graph.input if end.name not in weights]
    return Graph(inputs, [end.name for end in graph.output], nodes, weights, constants)
