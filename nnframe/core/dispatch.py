"""The one way in for every op."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nnframe.core import dtypes
from nnframe.core.backend import backend_of
from nnframe.core.device import CPU, Device
from nnframe.core.dtypes import DType
from nnframe.core.hidden import fetch, live_exports, store
from nnframe.core.modes import Autocast, LaunchEvent, observers, thread, unobserved, using
from nnframe.core.node import next_serial
from nnframe.core.op import Op
from nnframe.core.plan import Plan, plan_for
from nnframe.core.primitives import COPY, TRANSFER, Transfer
from nnframe.core.scope import Scope, current_origin
from nnframe.core.spec import Order, Spec, row_major, strided
from nnframe.core.storage import Storage, pin, unpin
from nnframe.core.tape import OpNode
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import ArgumentError, DTypeError, is_pytorchs

Number = bool | int | float


def apply(op: Op, inputs: Sequence[Tensor], attrs: Any = None, into: Tensor | None = None) -> Any:
    """Check an op's operands, launch or record it, and put it on the tape.

    Return a tensor, or a list for an op with several outputs. `into` is for `writes.write` alone:
    it stands for the output, and the result is a second handle on it.
    """
    if (interceptor := thread.interceptor) is not None:
        with using(without=interceptor):
            return interceptor.function(op, inputs, attrs, into)
    if observers or thread.recorder is not None:
        with Scope("op", op):
            return _apply(op, inputs, attrs, into)
    return _apply(op, inputs, attrs, into)


def _apply(op: Op, inputs: Sequence[Tensor], attrs: Any, into: Tensor | None) -> Any:
    for x in inputs:
        if not isinstance(x, Tensor):
            raise not_a_tensor(op.name, x)
        if x._is_wrapper:
            return x._dispatch(op, inputs, attrs, into)
    plan = plan_for(op, attrs, None if into is None else into._spec, *[x._spec for x in inputs])
    if plan.is_slow:
        return _slow_path(plan, inputs, into)

    if plan.offset is not None:
        outputs = [wrap(inputs[0]._storage, plan.call.outputs[0], inputs[0]._offset + plan.offset)]
    elif op.forward is not None:
        with using(without=Autocast, grad=False):
            outputs = [op.forward(attrs, *inputs).detach()]
    else:
        outputs = _run(plan, inputs, into)

    if plan.differentiable and thread.grad:
        edges = [t._edge if t._base is None else t._current_edge() for t in inputs]
        if any(edges):
            OpNode(plan, edges, inputs, outputs)
    return outputs[0] if plan.single else outputs


def _run(plan: Plan, inputs: Sequence[Tensor], into: Tensor | None) -> list[Tensor]:
    """Allocate the outputs, and launch or record the kernel. No operand is evicted meanwhile."""
    recorder, pinned = thread.recorder, list[Storage]()
    try:
        if plan.pins:
            pin(pinned := [x._storage for x in (inputs if into is None else (*inputs, into))])
        outputs = [] if into is None else [wrap(into._storage, into._spec, into._offset)]
        for spec in plan.call.outputs[len(outputs) :]:
            storage = plan.new_storage(spec) if recorder is None else recorder.allocate(spec)
            outputs.append(wrap(storage, spec))
            if plan.pins:
                pin([storage])
                pinned.append(storage)
        if plan.empty:
            if into is None and outputs[0]._spec.numel:  # a sum of nothing
                apply(COPY, (operand("copy", 0),), (outputs[0].dtype, None), outputs[0])
        elif recorder is not None:
            recorder.launch(plan, inputs, outputs)
        else:
            _launch(plan, inputs, outputs)
    finally:
        unpin(pinned)
    if into is not None:
        into._storage.version += 1
    return outputs


def _launch(plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    kernel = plan.kernel
    if live_exports:
        fetch((*inputs, *outputs))
    words = [t._storage.address + t._offset for t in (*inputs, *outputs)]
    if kernel.workspace:
        workspace = plan.backend.allocate(kernel.workspace)
        words.append(workspace.ptr)
    if observers:
        event = LaunchEvent(
            plan.call.op, plan.call.attrs, inputs, outputs, kernel, current_origin()
        )
        launch_observed(event, partial(kernel.launch, *words))
    else:
        kernel.launch(*words)
    if live_exports:
        store(outputs)


def launch_observed(event: LaunchEvent, launch: Callable[[], object]) -> None:
    for observer in tuple(observers) if thread.observed else ():
        launch = partial(observer.observe, event, launch)
    with unobserved():
        launch()


def _slow_path(plan: Plan, inputs: Sequence[Tensor], into: Tensor | None) -> Any:
    """Bring the operands into a form that a kernel takes, or run the op's definition."""
    op, attrs = plan.call.op, plan.call.attrs
    if plan.upcast:
        wide = apply(
            op, [cast(x, dtypes.float32) if x.is_floating_point() else x for x in inputs], attrs
        )
        results = zip([wide] if plan.single else wide, plan.call.outputs)
        narrow = [cast(y, spec.dtype) for y, spec in results]
        return narrow[0] if plan.single else narrow
    if plan.fallback and op.definition:
        with using(without=Autocast):
            return op.definition(attrs, *inputs)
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
    """Copy one block. A layout of our own choosing stays behind, as each device has its own."""
    if not x._spec.is_dense(row_major):
        x = copy_in(x, row_major if x.is_contiguous() else None)
    result: Tensor = apply(TRANSFER, (x,), Transfer(device, bool(non_blocking)))
    return result


def allocate(spec: Spec) -> Tensor:
    """Return an uninitialised tensor."""
    if thread.recorder is not None:
        return wrap(thread.recorder.allocate(spec), spec)
    storage = backend_of(spec.device).new_storage(spec)
    storage.born = next_serial()
    return wrap(storage, spec)


def operand(op: str, value: Any) -> Tensor:
    """An elementwise op's operand: a tensor, or a number wrapped so that it is passed by value.

    Kernels get numbers at launch, so a value that changes at each step costs no new kernel.
    """
    if isinstance(value, Tensor):
        return value
    if isinstance(value, float):
        return _immediate(value, math.copysign(1, value))  # 0.0 and -0.0 are equal as keys
    if isinstance(value, int):
        return _immediate(value, 0)
    if isinstance(value, np.generic) and isinstance(number := value.item(), Number):
        return operand(op, number)
    raise not_a_tensor(op, value)


@lru_cache(maxsize=1 << 10, typed=True)
def _immediate(value: Number, sign: float) -> Tensor:
    if isinstance(value, float):
        dtype, word = dtypes.float64, struct.unpack("Q", struct.pack("d", value))[0]
    elif -(1 << 63) <= value < 1 << 63:
        dtype, word = dtypes.bool_ if isinstance(value, bool) else dtypes.int64, value % (1 << 64)
    else:
        raise ArgumentError(f"the integer {value} does not fit in 64 bits. Write it as a float.")
    return wrap(Storage(value, word, 0), strided((), (), (), dtype, CPU, immediate=True))


def not_a_tensor(op: str, *values: object) -> DTypeError:
    culprit = next(value for value in values if not isinstance(value, Tensor))
    kind = f"{type(culprit).__module__}.{type(culprit).__name__}".removeprefix("builtins.")
    if isinstance(culprit, tuple) and culprit and isinstance(culprit[0], Tensor):
        advice = "Unpack it first; an LSTM, for one, returns (output, state)."
    elif is_pytorchs(culprit):
        advice = "It is PyTorch's: look for a remaining `import torch`, or use nnframe.as_tensor."
    else:
        advice = "nnframe.as_tensor(...) converts arrays, lists and other libraries' tensors."
    return DTypeError(f"{op}: expected an nnframe Tensor, but got {kind}. {advice}")
