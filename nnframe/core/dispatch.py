"""The one way in for every op."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nnframe.core import dtypes
from nnframe.core.device import CPU
from nnframe.core.hidden import fetch, live_exports, store
from nnframe.core.kernel import backend_of
from nnframe.core.mode import mode, using
from nnframe.core.node import next_serial
from nnframe.core.op import Op
from nnframe.core.origin import here, landmark
from nnframe.core.plan import Plan, plan_for
from nnframe.core.spec import Spec, strided
from nnframe.core.storage import Storage
from nnframe.core.tape import OpNode
from nnframe.core.tensor import Tensor, wrap
from nnframe.core.watching import Event, show, watchers
from nnframe.errors import ArgumentError, DTypeError, SparseError, is_pytorchs

Number = bool | int | float
Interceptor = Callable[[Op, Sequence[Tensor], Any, Tensor | None], Any]


@landmark("op")
def apply(op: Op, inputs: Sequence[Tensor], attrs: Any = None, into: Tensor | None = None) -> Any:
    """Check an op's operands, launch or record it, and put it on the tape.

    Gives a tensor, or a list for an op with several outputs. `into` is for `writes.write` alone: it
    stands for the output, and the result is a second handle on it.
    """
    if mode.interceptor is not None:
        return mode.interceptor(op, inputs, attrs, into)
    try:
        specs = [tensor._spec for tensor in inputs]
    except AttributeError:
        raise not_a_tensor(op.name, *inputs) from None
    except SparseError:
        sparse = next(x for x in inputs if x.is_sparse_csr or x.is_sparse)
        return sparse._elementwise(op, inputs, in_place=into is not None)
    plan = plan_for(op, attrs, None if into is None else into._spec, *specs)
    if plan.detour:
        return _detour(plan, inputs, into)

    if plan.offset is not None:
        outputs = [wrap(inputs[0]._storage, plan.call.outputs[0], inputs[0]._offset + plan.offset)]
    elif op.forward is not None:
        with using(grad=False, casts=None):
            outputs = [op.forward(attrs, *inputs).detach()]
    else:
        outputs = _launch(plan, inputs, into)

    if plan.differentiable and mode.grad:
        edges = [t._edge if t._base is None else t._current_edge() for t in inputs]
        if any(edges):
            OpNode(plan, edges, inputs, outputs)
    return outputs[0] if plan.single else outputs


def intercepting(interceptor: Interceptor) -> AbstractContextManager[None]:
    """Inside the block, `interceptor` gets the arguments of each `apply` and gives its result.

    It calls `apply` in turn, and is not shown that call or the ops that it consists of.
    """
    outer = mode.interceptor

    def intercept(*arguments: Any) -> Any:
        with using(interceptor=outer):
            return interceptor(*arguments)

    return using(interceptor=intercept)


@landmark("launch")
def _launch(plan: Plan, inputs: Sequence[Tensor], into: Tensor | None) -> list[Tensor]:
    recorder = mode.recorder
    if into is not None:
        outputs = [wrap(into._storage, into._spec, into._offset)]
    elif recorder is not None:
        outputs = [wrap(recorder.allocate(spec), spec) for spec in plan.call.outputs]
    else:
        outputs = []
        for spec in plan.call.outputs:
            memory = plan.allocate(spec.nbytes or 1)
            outputs.append(wrap(Storage(memory, memory.ptr, spec.nbytes, spec), spec))

    if plan.empty:
        if into is None and outputs[0]._spec.numel:
            with using(grad=False):
                outputs[0].zero_()  # a sum of nothing
    elif recorder is not None:
        recorder.launch(plan, inputs, outputs)
    else:
        kernel = plan.kernel
        if live_exports:
            fetch((*inputs, *outputs))
        words = [t._storage.address + t._offset for t in (*inputs, *outputs)]
        if kernel.workspace:
            workspace = plan.backend.allocate(kernel.workspace)
            words.append(workspace.ptr)
        if watchers:
            event = Event(plan.call.op, plan.call.attrs, inputs, outputs, kernel, here())
            show(event, partial(kernel.launch, *words))
        else:
            kernel.launch(*words)
        if live_exports:
            store(outputs)
    if into is not None:
        into._storage.version += 1
    return outputs


def _detour(plan: Plan, inputs: Sequence[Tensor], into: Tensor | None) -> Any:
    op, attrs = plan.call.op, plan.call.attrs
    if plan.widen:
        wide = apply(op, [x.float() if x.is_floating_point() else x for x in inputs], attrs)
        narrow = [y.to(s.dtype) for y, s in zip([wide] if plan.single else wide, plan.call.outputs)]
        return narrow[0] if plan.single else narrow
    if plan.fallback and op.definition:
        with using(casts=None):
            return op.definition(attrs, *inputs)
    ready = list(inputs)
    for i in plan.strays:
        ready[i] = ready[i].to(plan.device)
    for i, order in plan.copies.items():
        ready[i] = ready[i]._copy_in(order)
    return apply(op, ready, attrs, into)


def allocate(spec: Spec) -> Tensor:
    """An uninitialised tensor."""
    if mode.recorder is not None:
        return wrap(mode.recorder.allocate(spec), spec)
    memory = backend_of(spec.device).allocate(spec.nbytes or 1)
    storage = Storage(memory, memory.ptr, spec.nbytes, spec)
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
