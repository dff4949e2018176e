"""Exports a model to an ONNX file."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import nnframe
from nnframe._utils.atomic_files import PathLike, replacing
from nnframe._utils.lazy_import import extra
from nnframe._utils.pytree import tree_leaves
from nnframe.core.spec import axis_of
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, refuse
from nnframe.nn.modules.module import Module
from nnframe.onnx.branch_search import branch_traces
from nnframe.onnx.branch_sizes import reachable
from nnframe.onnx.dynamic_shapes import MAX_DYNAMIC, DynamicGraph, Shape, Sizes, not_dynamic
from nnframe.onnx.equivalence import difference
from nnframe.onnx.ir import OPSET, Value, element_type, topological_order
from nnframe.onnx.loading import as_module
from nnframe.onnx.tracing import trace, view_key
from nnframe.utils.containers import ContainerSnapshot, attributes_of

MAX_BYTES = 2_000_000_000  # of weights, which leaves the nodes room in a protobuf's 2 GiB
Axes = Mapping[str, Mapping[int, str] | Sequence[int]]


def export(
    model: Module,
    args: Any,
    f: PathLike,
    *,
    kwargs: dict[str, Any] | None = None,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    dynamic_axes: Axes | None = None,
    opset_version: int | None = None,
    **unsupported: Any,
) -> None:
    """Write what `model(*args)` computes in eval mode to the path `f`.

    The batch size is free: it is dim 0 of the first tensor, and of each that agrees with it there.
    `dynamic_axes`, such as `{"input": {0: "batch", 1: "steps"}}`, names the free axes instead.
    """
    stores_weights = bool(unsupported.get("export_params"))
    hints = {"verbose", "do_constant_folding", "dynamo", *["export_params"] * stores_weights}
    refuse("export", **dict.fromkeys(unsupported.keys() - hints, True))
    if opset_version not in (None, OPSET):
        raise NotImplementedError(f"export: the only opset_version is {OPSET}.")
    if not isinstance(model, Module) or not isinstance(f, str | os.PathLike):
        kinds = ", ".join(type(x).__name__ for x in (model, args, f))
        raise DTypeError(f"export: expected (module, arguments, path), but got ({kinds}).")
    arguments = (args if isinstance(args, tuple) else (args,), kwargs or {})
    if not (tensors := tree_leaves(arguments, Tensor)):
        raise DTypeError("export: the arguments hold no nnframe tensor. Pass an example input.")
    inputs = dict(zip(_names("input", input_names, len(tensors)), tensors))
    containers = ContainerSnapshot(attributes_of(model.modules()))

    def run(shapes: Mapping[str, Sequence[Any]]) -> list[Value]:
        try:
            return trace(model, arguments, {k: x._spec.new(shapes[k]) for k, x in inputs.items()})
        finally:
            containers.restore()  # a cache must not keep a traced tensor, which has no values

    def shapes_at(sizes: Sizes) -> dict[str, list[Any]]:
        return {k: [sizes.get(str(n), n) for n in shapes[k]] for k in inputs}

    def run_at(sizes: Sizes) -> list[Value]:
        return run(shapes_at(sizes))

    def runnable(outputs: list[Value]) -> Module:
        ends = {f"/output_{i}": x for i, x in enumerate(outputs)}
        return as_module(
            _proto(model, inputs, ends, shapes | {name: [] for name in ends}).graph, OPSET
        )

    example = run({name: x.shape for name, x in inputs.items()})
    _check_writable(topological_order(example))
    names = _names("output", output_names, len(example))
    shapes = _input_shapes(inputs, names, dynamic_axes)
    places = {n: (k, i) for k, s in shapes.items() for i, n in enumerate(s) if isinstance(n, str)}
    if len(places) > MAX_DYNAMIC:
        raise ArgumentError(f"export: at most {MAX_DYNAMIC} sizes can be free, not {list(places)}.")
    given = {size: inputs[name].shape[axis] for size, (name, axis) in places.items()}
    for name, shape in shapes_at(given).items():
        if tuple(shape) != inputs[name].shape:
            raise ArgumentError(
                f"export: axes of one name have one size, so {name} should be of the shape "
                f"{tuple(shape)}, not {tuple(inputs[name].shape)}."
            )
    general = DynamicGraph(run_at, given, places)
    with branch_traces(run_at, given, reachable(model, arguments) if given else []) as traces:
        for sizes, outputs in traces:
            if not general.matches(sizes, outputs):  # other ops may still give the same values
                examples = [(inputs[name], shape) for name, shape in shapes_at(sizes).items()]
                if reason := difference(general.outputs, outputs, runnable, examples):
                    raise not_dynamic(sizes, reason)

    shapes |= zip(names, general.shapes)
    data = _proto(model, inputs, dict(zip(names, general.outputs)), shapes).SerializeToString()
    with replacing(f) as file:
        file.write(data)


def _names(kind: str, given: Sequence[str], count: int) -> list[str]:
    usual = [kind] if count == 1 else [f"{kind}_{i}" for i in range(count)]
    names = [*(given or ()), *usual[len(given or ()) :]]
    if isinstance(given, str) or not len(names) == len({*names} - {""}) == count:
        raise ArgumentError(
            f"export: {kind}_names must be a list of at most {count} distinct names, not {given!r}."
        )
    return names


def _input_shapes(
    inputs: dict[str, Tensor], outputs: list[str], free: Axes | None
) -> dict[str, Shape]:
    """Return the inputs' shapes, with a name in place of each dynamic size."""
    if free is None:
        batch = next((x.shape[:1] for x in inputs.values() if x.ndim), None)
        free = {name: {0: "batch"} for name, x in inputs.items() if x.shape[:1] == batch}
    if unknown := free.keys() - {*inputs, *outputs}:
        raise ArgumentError(
            f"export: dynamic_axes names {sorted(unknown)}, but the inputs are {list(inputs)}."
        )
    shapes: dict[str, Shape] = {name: list(x.shape) for name, x in inputs.items()}
    for name, shape in shapes.items():
        axes = free.get(name, {})
        for axis in axes:
            size = axes[axis] if isinstance(axes, Mapping) else f"{name}_axis_{axis}"
            shape[axis_of("export", axis, len(shape))] = size
    return shapes


def _check_writable(values: Sequence[Value]) -> None:
    for x in values:
        if x.op == "refused":
            raise NotImplementedError(x.data)
    if (size := sum(x.data._spec.nbytes for x in values if x.op == "tensor")) > MAX_BYTES:
        raise ArgumentError(
            f"export: the weights take {size:,} bytes, and one ONNX file holds {MAX_BYTES:,}."
        )


def _proto(
    model: Module, inputs: dict[str, Tensor], outputs: dict[str, Value], shapes: dict[str, Shape]
) -> Any:
    """Build the ModelProto. Parameters become initializers, and other tensors Constant nodes."""
    onnx = extra("onnx", "onnx")
    helper, from_array = onnx.helper, onnx.numpy_helper.from_array
    keys: dict[Hashable, str] = {view_key(x): key for key, x in model.named_parameters()}
    if taken := inputs.keys() & outputs.keys() or shapes.keys() & keys.values():
        raise ArgumentError(f"export: two inputs, outputs or weights are named {min(taken)!r}.")
    opsets = [helper.make_opsetid("", OPSET)]
    proto = helper.make_model_gen_version(
        onnx.GraphProto(name=type(model).__name__),
        opset_imports=opsets,
        producer_name="nnframe",
        producer_version=nnframe.__version__,
    )
    graph = proto.graph
    names: dict[Value | None, str] = {None: ""}
    for x in topological_order(list(outputs.values())):
        name = f"/{x.op}_{len(names)}"
        if x.op == "input":
            name = x.data
        elif x.op == "part":
            name = f"{names[x.inputs[0]]}:{x.data}"
        elif x.op == "tensor" and view_key(x.data) in keys:
            name = keys[view_key(x.data)]
            graph.initializer.append(from_array(x.array(), name))
        elif x.is_stored:
            graph.node.append(helper.make_node("Constant", [], [name], value=from_array(x.array())))
        else:
            made = [f"{name}:{i}" for i in range(x.data)] if x.data else [name]
            operands = [names[each] for each in x.inputs]
            graph.node.append(helper.make_node(x.op, operands, made, name, **x.attrs))
        names[x] = name
    graph.node.extend(helper.make_node("Identity", [names[x]], [k]) for k, x in outputs.items())
    for listed, ends in (graph.input, inputs), (graph.output, outputs):
        for name, end in ends.items():
            listed.append(
                helper.make_tensor_value_info(name, element_type(end.dtype), shapes[name])
            )
    return proto
