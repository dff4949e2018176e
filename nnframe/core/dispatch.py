"""The dispatcher: every op goes through `apply`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnframe.core import dtypes
from nnframe.core.device import CPU, Device
from nnframe.core.dtypes import DType
from nnframe.core.hidden import fetch, live_exports, store
from nnframe.core.modes import (
    Autocast,
    Deferral,
    LaunchEvent,
    Recorder,
    ThreadState,
    current_thread,
    observers,
    thread,
    unobserved,
    using,
)
from nnframe.core.node import next_serial
from nnframe.core.op import Op
from nnframe.core.primitives import COPY, TRANSFER, Transfer
from nnframe.core.runtime.backend import backend_of
from nnframe.core.runtime.launch import address_of, launch_at, launch_on
from nnframe.core.runtime.native import Entry, allocate_storage, float_bits
from nnframe.core.runtime.plan import Plan, find_plan
from nnframe.core.runtime.segment import can_defer, defer, placeholder, with_snapshots
from nnframe.core.scope import Origin, Scope, current_origin
from nnframe.core.spec import Order, Spec, row_major, strided
from nnframe.core.storage import Pager, Storage, new_storage, pin, pinned, register, unpin
from nnframe.core.tape import record_op
from nnframe.core.tensor import Tensor, TensorBase, wrap
from nnframe.errors import ArgumentError, DTypeError, is_pytorchs

Number = bool | int | float

_FLOAT, _INT, _BOOL, _COMPLEX, _UNSIGNED = (
    strided((), (), (), dtype, CPU, immediate=True)
    for dtype in (dtypes.float64, dtypes.int64, dtypes.bool_, dtypes.complex128, dtypes.uint64)
)
# What runs an op on a kind of numbers that kernels lack, given its call, inputs and `into`.
DECOMPOSITIONS: dict[dtypes.Kind, Callable[..., Any]] = {}
_LEAST, _GREATEST, _ALL_BITS = -(2**63), 2**63 - 1, 2**64 - 1


def apply(op: Op, inputs: Sequence[Tensor], attrs: Any = None, into: Tensor | None = None) -> Any:
    """Check an op's operands, launch or record it, and put it on the tape.

    Return a tensor, or a list for an op with several outputs. `into` is for `writes.write` alone:
    the op writes to it instead of a new output, and returns an alias of it.
    """
    state = current_thread()
    interceptor = state.interceptor
    if interceptor is not None:
        with using(without=interceptor):
            return interceptor.function(op, inputs, attrs, into)
    if observers or state.recorder is not None:
        with Scope("op", op):
            return _apply(op, list(inputs), attrs, into, state)
    return _apply(op, list(inputs), attrs, into, state)


def _apply(
    op: Op, inputs: list[Tensor], attrs: Any, into: Tensor | None, state: ThreadState
) -> Any:
    for value in inputs:
        if not isinstance(value, TensorBase):
            raise not_a_tensor(op.name, value)
        x = value
        if x._is_wrapper:
            return value._dispatch(op, inputs, attrs, into)
    builder, state.builder = state.builder, None  # the call cache must not record planning
    try:
        plan = find_plan(op, attrs, None if into is None else into._spec, inputs)
        is_direct = not plan.is_composite or (plan.pieces is not None and state.recorder is None)
        is_decomposed = state.recorder is not None and decomposes(op, attrs, inputs)
        if is_direct and not (plan.is_slow or is_decomposed):
            result = execute(plan, inputs, into, state.grad, state)
            if builder is not None:
                builder.note(plan, inputs, result) if into is None else builder.abandon()
            return result
    finally:
        state.builder = builder
    if plan.is_slow:
        return _slow_path(plan, inputs, into)
    if is_decomposed:
        return _by_definition(plan, inputs)
    assert op.forward is not None
    with using(without=Autocast, grad=False):
        value = op.forward(attrs, *inputs)
    result = _adopted(plan, value, *inputs)
    if builder is not None:
        builder.note(_adopted, (plan, value, *inputs), result)
    return result


def decomposes(op: Op, attrs: Any, operands: Sequence[Tensor]) -> bool:
    """Tell whether the thread's recorder wants a fused op's definition in place of its kernels."""
    recorder = current_thread().recorder
    if recorder is None or op.definition is None or op.forward is not None:
        return False
    return recorder.decomposes(op, attrs, operands)


def _by_definition(plan: Plan, inputs: list[Tensor]) -> Any:
    definition: Any = plan.call.op.definition
    with using(without=Autocast):
        return definition(plan.call.attrs, *inputs)


def _adopted(plan: Plan, value: Tensor, *inputs: Tensor) -> Tensor:
    """Return what a composite op has computed, as the op's own output."""
    result = wrap(value._storage, value._spec, value._offset)
    if plan.differentiable and current_thread().grad:
        record_op(plan, list(inputs), result)
    return result


def execute(
    plan: Plan, inputs: list[Tensor], into: Tensor | None, taped: bool, state: ThreadState
) -> Any:
    """Run a plan that needs no more checks: a view, or one launch."""
    if plan.is_view:
        result = view_of(inputs[0], plan.outputs[0], plan.offset)
    elif state.deferral is not None and not plan.empty and can_defer(plan, inputs, into):
        result = _deferred(plan, inputs, into, state.deferral)
    elif plan.pins:  # no operand may be evicted to make room for the outputs
        held = pinned([x._storage for x in (inputs if into is None else [*inputs, into])])
        try:
            result = _run(plan, inputs, into, state, held)
        finally:
            unpin(held)
    else:
        result = _run(plan, inputs, into, state, None)
    if taped and plan.differentiable:
        record_op(plan, inputs, result)
    return result[0] if plan.single and type(result) is list else result


def view_of(x: Tensor, spec: Spec, offset: int) -> Tensor:
    """Return a view that knows its base, as a write through it changes the base's history."""
    view, base = wrap(x._storage, spec, x._offset + offset), x if x._base is None else x._base
    view._base, view._base_edge = base, base._edge
    return view


def _deferred(plan: Plan, inputs: list[Tensor], into: Tensor | None, deferral: Deferral) -> Any:
    """Log the launch, and return placeholders."""
    if into is None:
        outputs = [wrap(placeholder(plan.outputs[0], plan.sizes[0]), plan.outputs[0])]
    else:
        outputs = [wrap(into._storage, into._spec, into._offset)]
    for i in range(1, len(plan.outputs)):
        outputs.append(wrap(placeholder(plan.outputs[i], plan.sizes[i]), plan.outputs[i]))
    defer(deferral, plan, with_snapshots(inputs), outputs)
    if into is not None:
        into._storage.version += 1
    return outputs


def _run(
    plan: Plan,
    inputs: list[Tensor],
    into: Tensor | None,
    state: ThreadState,
    held: list[Storage] | None,
) -> Any:
    """Allocate the outputs, and launch or record the kernel."""
    recorder = state.recorder
    if into is None:
        first = _new_output(plan, 0, recorder, held)
    else:
        first = wrap(into._storage, into._spec, into._offset)
    outputs = None
    if _is_simple(plan) and recorder is None and not observers and not live_exports:
        launch_on(plan.prepared().entry(), inputs, first)
    else:
        outputs = [first] + [
            _new_output(plan, i, recorder, held) for i in range(1, len(plan.outputs))
        ]
        if plan.empty:
            if into is None and first._spec.numel:  # a reduction over an empty input
                apply(COPY, (operand("copy", 0),), (first._spec.dtype, None), first)
        elif recorder is not None:
            recorder.launch(plan, inputs, outputs)
        else:
            launch(plan, inputs, outputs)
    if into is not None:
        into._storage.version += 1
    return first if outputs is None else outputs


def _is_simple(plan: Plan) -> bool:
    """Tell whether a launch takes just the inputs and one output."""
    launcher = plan.launcher
    is_bare = launcher is not None and not launcher.workspace and plan.pieces is None
    return is_bare and plan.single and len(plan.outputs) == 1


def _new_output(
    plan: Plan, i: int, recorder: Recorder | None, held: list[Storage] | None
) -> Tensor:
    spec = plan.outputs[i]
    if recorder is not None:
        return wrap(recorder.allocate(spec), spec)
    storage = allocate_storage(plan.allocation, plan.sizes[i], spec)
    if held is not None:
        pin(storage)
        held.append(storage)
    return wrap(register(storage, plan.pager), spec)


def launch(
    plan: Plan, inputs: list[Tensor], outputs: list[Tensor], origin: Origin | None = None
) -> None:
    launcher, places = plan.prepared(), plan.places
    if live_exports:
        fetch(inputs + outputs)
    addresses = [address_of(x) for x in inputs + outputs]
    if launcher.workspace:
        workspace = allocate_storage(plan.backend.allocation, launcher.workspace, None)
        places += ((len(addresses), 0),)
        addresses.append(workspace.resident_address)
    if observers:
        call, origin = plan.call, origin or current_origin()
        event = LaunchEvent(call.op, call.attrs, inputs, outputs, launcher.kernel, origin)
        launch_observed(event, partial(launch_at, launcher.entry(), addresses, places))
    else:
        launch_at(launcher.entry(), addresses, places)
    if live_exports:
        store(outputs)


def submit(plan: Plan, inputs: list[Tensor], outputs: list[Tensor]) -> None:
    """Record, log or make a launch whose outputs exist already, perhaps as placeholders."""
    state = current_thread()
    if state.recorder is not None:
        state.recorder.launch(plan, inputs, outputs)
    elif state.deferral is not None and can_defer(plan, inputs, outputs[0]):
        defer(state.deferral, plan, with_snapshots(inputs), outputs)
    else:
        held = pinned([x._storage for x in inputs + outputs])
        try:
            launch(plan, inputs, outputs)
        finally:
            unpin(held)


def launch_observed(event: LaunchEvent, run: Callable[[], object]) -> None:
    for observer in tuple(observers) if thread.observed else ():
        run = partial(observer.observe, event, run)
    with unobserved():
        run()


def _slow_path(plan: Plan, inputs: list[Tensor], into: Tensor | None) -> Any:
    """Bring the operands into a form that a kernel takes, or run the op's definition."""
    op, attrs = plan.call.op, plan.call.attrs
    if plan.call.has_unsigned():
        with using(without=Autocast):
            return DECOMPOSITIONS[dtypes.Kind.INT](plan.call, inputs, into)
    if plan.is_complex:
        with using(without=Autocast):
            return DECOMPOSITIONS[dtypes.Kind.COMPLEX](plan.call, inputs, into)
    if plan.upcast:
        wide = apply(
            op, [cast(x, dtypes.float32) if x.is_floating_point() else x for x in inputs], attrs
        )
        results = zip([wide] if plan.single else wide, plan.call.outputs)
        narrow = [cast(y, spec.dtype) for y, spec in results]
        return narrow[0] if plan.single else narrow
    if plan.fallback:
        return _by_definition(plan, inputs)
    ready = list(inputs)
    for i in plan.cpu_scalars:
        ready[i] = transfer(ready[i], plan.device)
    for i, order in plan.copies.items():
        ready[i] = copy_in(ready[i], order)
    return apply(op, ready, attrs, into)


def copy_in(input: Tensor, order: Order | None, dtype: DType | None = None) -> Tensor:
    """Return a copy whose axes lie in memory in this order, or in the input's."""
    result: Tensor = apply(COPY, (input,), (dtype or input._spec.dtype, order))
    return result


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x._spec.dtype is dtype else copy_in(x, None, dtype)


def transfer(x: Tensor, device: Device, non_blocking: bool = False) -> Tensor:
    """Copy to another device. The hidden layout is dropped, as each device chooses its own."""
    if not x._spec.is_dense(row_major):
        x = copy_in(x, row_major if x.is_contiguous() else None)
    result: Tensor = apply(TRANSFER, (x,), Transfer(device, bool(non_blocking)))
    return result


def allocate(spec: Spec) -> Tensor:
    """Return an uninitialised tensor."""
    state = current_thread()
    if state.recorder is not None:
        return wrap(state.recorder.allocate(spec), spec)
    backend = backend_of(spec.device)
    arguments = backend.allocation, backend.pager, spec, spec.nbytes
    builder, state.builder = state.builder, None  # the call cache must not record eviction
    try:
        result = _allocated(*arguments)
    finally:
        state.builder = builder
    if builder is not None:
        builder.note(_allocated, arguments, result)
    return result


def _allocated(allocation: Entry, pager: Pager | None, spec: Spec, nbytes: int) -> Tensor:
    if current_thread().deferral is None:
        storage = register(allocate_storage(allocation, nbytes, spec), pager)
    else:
        storage = placeholder(spec, nbytes)
    storage.born = next_serial()
    return wrap(storage, spec)


def operand(op: str, value: Any) -> Tensor:
    """Return an elementwise op's operand: a tensor, or a number wrapped as an immediate.

    Kernels get immediates by value at launch, so a number that changes costs no new kernel.
    """
    if isinstance(value, TensorBase):
        return value  # type: ignore[return-value]
    if isinstance(value, float):
        return wrap(new_storage(value, float_bits(value), 0, None), _FLOAT)
    if isinstance(value, int):
        if not _LEAST <= value <= _GREATEST:
            if 0 < value <= _ALL_BITS:
                return wrap(new_storage(value, value, 0, None), _UNSIGNED)
            raise ArgumentError(
                f"the integer {value} does not fit in 64 bits. Write it as a float."
            )
        bits = value if value >= 0 else value & _ALL_BITS
        return wrap(new_storage(value, bits, 0, None), _BOOL if isinstance(value, bool) else _INT)
    if isinstance(value, complex):  # which no kernel gets
        return wrap(new_storage(value, 0, 0, None), _COMPLEX)
    if isinstance(value, np.generic) and isinstance(value.item(), Number | complex):
        return operand(op, value.item())
    raise not_a_tensor(op, value)


def not_a_tensor(op: str, *values: object) -> DTypeError:
    culprit = next(value for value in values if not issubclass(type(value), Tensor))
    kind = f"{type(culprit).__module__}.{type(culprit).__name__}".removeprefix("builtins.")
    if isinstance(culprit, tuple) and culprit and isinstance(culprit[0], Tensor):
        advice = "Unpack it first; an LSTM, for one, returns (output, state)."
    elif is_pytorchs(culprit):
        advice = "It is PyTorch's: look for a remaining `import torch`, or use nnframe.as_tensor."
    else:
        advice = "nnframe.as_tensor(...) converts arrays, lists and other libraries' tensors."
    return DTypeError(f"{op}: expected an nnframe Tensor, but got {kind}. {advice}")
