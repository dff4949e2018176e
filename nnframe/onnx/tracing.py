"""Traces a model on shapes alone into the export's IR, with writes and views functionalised."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from nnframe._utils.pytree import tree_leaves, tree_structure, tree_unflatten
from nnframe.compiler.dry_run import DryRun
from nnframe.core import settings
from nnframe.core.dispatch import allocate, apply
from nnframe.core.modes import Autocast, Interceptor, is_tracing, thread, using
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, TraceError, users_call
from nnframe.nn.modules.module import Module
from nnframe.onnx.elementwise import elementwise
from nnframe.onnx.ir import Value, iota, node, numbers, refused, reshape
from nnframe.onnx.translations import TRANSLATIONS, viewed


class View(NamedTuple):
    parent: Tensor
    call: Call


def view_key(x: Tensor) -> Hashable:
    """Return a key that is equal for tensors that view the same elements."""
    return x._storage, x._offset, x._spec.shape, x._spec.strides


class Tracer(DryRun):
    """The tracer derives a view from its parent when read, and turns a write into a new parent."""

    def __init__(self) -> None:
        super().__init__()
        self.bases: dict[Hashable, Value] = {}
        self.views: dict[Hashable, View] = {}
        self.derived: dict[Storage, dict[Hashable, Value]] = {}  # since the storage's last write

    def read(self, x: Tensor) -> Value:
        if x._spec.immediate:
            return numbers(x._storage.owner, x.dtype)
        if view := self.views.get(key := view_key(x)):
            derived = self.derived.setdefault(x._storage, {})
            if key not in derived:
                derived[key] = viewed(view.call, self.read(view.parent))
                derived[key].shape = x._spec.shape
            return derived[key]
        if key not in self.bases:
            self.check_own([x])
            fresh = node("Expand", numbers(0, x.dtype), x.shape)
            self.bind(x, fresh if self.owns(x._storage) else Value("tensor", (), {}, x.dtype, x))
        return self.bases[key]

    def bind(self, x: Tensor, value: Value) -> None:
        self.bases[view_key(x)], value.shape = value, x._spec.shape
        self.derived.pop(x._storage, None)

    def write(self, x: Tensor, value: Value) -> None:
        if not self.owns(x._storage):
            raise TraceError(
                "export: the model writes to a tensor that outlives the call, and a graph has no "
                "state. Pass that tensor in, and return its new value."
            )
        while view := self.views.get(view_key(x)):
            x, size = view.parent, view.parent.numel()
            if view.call.op.name != "reshape":
                places = reshape(viewed(view.call, reshape(iota(size), x.shape)), [-1])
                old = reshape(self.read(x), [size])
                value = node("ScatterElements", old, places, reshape(value, [-1]))
            value = reshape(value, x.shape)
        self.bind(x, value)

    def intercept(self, op: Op, inputs: Sequence[Tensor], attrs: Any, into: Tensor | None) -> Any:
        if not is_tracing():  # a constant is being made
            return apply(op, inputs, attrs, into)
        if thread.recorder is not self or any(getattr(x, "_is_wrapper", 0) for x in inputs):
            what = "sparse tensors" if thread.recorder is self else "scan"
            raise NotImplementedError(refused(what).data)
        if op.name == "uniform":
            raise NotImplementedError(refused(f"random numbers (in {users_call()})").data)
        result = apply(op, inputs, attrs, into)
        outputs = [result] if isinstance(result, Tensor) else result
        given, made = (tuple(x._spec for x in tensors) for tensors in (inputs, outputs))
        call = Call(op, attrs, given, made, settings.current)
        if op.offset:
            self.read(inputs[0])  # so that a tensor that is new here is registered as a base
            if (key := view_key(result)) not in self.bases:
                self.views.setdefault(key, View(inputs[0], call))
            return result

        translate = elementwise if op.lower else TRANSLATIONS.get(op.name)
        values = translate and translate(call, *map(self.read, inputs))
        if not values and (plain := op.definition or op.forward):
            with using(Interceptor(self.intercept)):
                return plain(attrs, *inputs)
        what = f"the op {op.name} (in {users_call()})"
        values = values or [refused(what, x.dtype) for x in outputs]
        for x, value in zip(outputs, [values] if isinstance(values, Value) else values):
            if into is None:
                self.bind(x, value)
            else:
                fills = any(spec.shape == x.shape for spec in call.inputs)
                self.write(x, value if fills else node("Expand", value, x.shape))
        return result


def trace(model: Module, arguments: Any, inputs: dict[str, Spec]) -> list[Value]:
    """Return the outputs in eval mode, with `inputs` for the tensors in `(args, kwargs)`."""
    tracer = Tracer()
    tracer.enters(model)
    # With gradients on, a recurrent layer takes its sequence whole, whatever the batch size.
    with using(without=Autocast, grad=True), tracer.watching():
        tensors = [allocate(spec) for spec in inputs.values()]
        for name, x in zip(inputs, tensors):
            tracer.bind(x, Value("input", (), {}, x.dtype, name))
        args, kwargs = tree_unflatten(tensors, tree_structure(arguments, Tensor))
        with using(Interceptor(tracer.intercept)):
            outputs = tree_leaves(model.eval()(*args, **kwargs), Tensor)
        if not outputs:
            raise ArgumentError("export: the model returns no tensor.")
        return [tracer.read(x) for x in outputs]
