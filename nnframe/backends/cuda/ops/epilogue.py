"""Epilogue fusion: add, ReLU and ReLU backward (the "gate") in another op's kernel."""

from __future__ import annotations

from collections.abc import Callable

from nnframe.backends.cuda.runtime.launch import KERNELS, Launch, with_optional_words
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Order
from nnframe.ops.compiler_ops import EPILOGUE, Epilogue

Prepare = Callable[[Call, Epilogue], Kernel | None]
_prepare: dict[Op, Prepare] = {}


def register(op: Op, *layouts: Order | None) -> Callable[[Prepare], Prepare]:
    """Register a function that prepares an op with any epilogue, the empty one included."""

    def add(prepare: Prepare) -> Prepare:
        _prepare[op] = prepare
        KERNELS.register(op, *layouts)(lambda call: prepare(call, Epilogue(op, call.attrs)))
        return prepare

    return add


@KERNELS.register(EPILOGUE)
def _epilogue(call: Call) -> Kernel | None:
    return _prepare[call.attrs.op](call.attrs.inner(call), call.attrs)


def is_empty(epilogue: Epilogue) -> bool:
    return not (epilogue.add or epilogue.relu or epilogue.gate)


def kernel(name: str, call: Call, epilogue: Epilogue, launch: Launch, workspace: int) -> Kernel:
    """Wrap a launch on (a, b, bias, addend, gate, *outputs, workspace), where 0 means absent."""
    inputs = (True, True, len(call.inputs) == 3, epilogue.add, epilogue.gate)
    present = (*inputs, *[True] * len(call.outputs), bool(workspace))
    return Kernel(name, with_optional_words(present, launch), workspace)
