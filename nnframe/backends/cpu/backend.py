"""The back end that runs the C++ kernels of one instruction set."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from nnframe.backends.common.reference import Reference
from nnframe.backends.cpu import _runtime
from nnframe.backends.cpu.accelerate import HAS_ACCELERATE, is_for_accelerate
from nnframe.backends.cpu.descriptor import counted, pack
from nnframe.backends.cpu.half import describe_half
from nnframe.backends.cpu.registry import LAYOUTS, WIDE_ONLY, describe
from nnframe.backends.cpu.threads import default_threads
from nnframe.compiler.loop import REPEAT, Loop
from nnframe.core.dtypes import DType
from nnframe.core.op import MAP
from nnframe.core.runtime.backend import (
    Backend,
    Call,
    DynamicAddress,
    Kernel,
    Kernels,
    Launch,
    Runner,
)
from nnframe.ops.compiler_ops import EPILOGUE
from nnframe.ops.linalg.matmul import MATMUL

TOO_LARGE_TO_PLAN = 1 << 34  # bytes; a larger output is first checked to fit in memory


@dataclass(frozen=True, slots=True)
class _Kernel(Kernel):
    inputs: int = 0
    float_outputs: tuple[int, ...] = ()  # their indices in the launch's arguments
    assigns: bool = False  # whether it writes training state


def _interruptible_launches(launches: Sequence[Launch]) -> int:
    """Count the launches before the first that changes a weight or other state.

    That is an `assign`, or a write in place to floats that no earlier launch has made.
    """
    made: set[int] = set()
    for i, (kernel, words, _) in enumerate(launches):
        assert isinstance(kernel, _Kernel)
        written = [words[k] for k in kernel.float_outputs]
        in_place = {slot for slot, _ in set(written).intersection(words[: kernel.inputs])}
        if kernel.assigns or in_place - made:
            return i
        made.update(slot for slot, _ in written)
    return len(launches)


def _loop(call: Call) -> Kernel:
    loop: Loop = call.attrs
    launches, needs = loop.body.replay.launches, loop.body.replay.needs
    kernels = [step.kernel for step in launches if isinstance(step.kernel, _Kernel)]
    if len(kernels) < len(launches):
        return loop.in_python()
    places = [
        n - (n >> 63 << 64 if n > 0 else 0) for x in launches for word in x.words for n in word
    ]
    count, arena = len(call.inputs) + len(call.outputs), sum(nbytes for _, nbytes in needs)
    fields = loop.steps, loop.reverse, counted(loop.body.strides), counted(places), count, arena
    launch = _runtime.loop(tuple(kernel.launch for kernel in kernels), pack(fields), count)
    assigns = any(kernel.assigns for kernel in kernels)
    return _Kernel(f"loop of {len(kernels)} launches", launch, launch.workspace, assigns=assigns)


class Native(Backend):
    allocate = staticmethod(_runtime.allocate)  # type: ignore[assignment]  # takes no keyword

    def __init__(self, name: str, instruction_set: str) -> None:
        self.name = name
        self.kernels = Kernels()
        self._factory = import_module(f"{__package__}._{instruction_set}").factory
        self._reference = Reference()
        self.bfloat16_unit = _runtime.bfloat16_unit() if name == "avx512" else None
        self.panel_bytes = 0 if name == "blas" else 256 if instruction_set == "avx512" else 64
        for op, layouts in LAYOUTS.items():
            if not (op is MATMUL and name == "blas"):
                self.kernels.register(op, *layouts)(self._prepare_native)

    def prepare(self, call: Call) -> Kernel | None:
        if call.op is REPEAT:
            return _loop(call)
        if HAS_ACCELERATE and is_for_accelerate(call):
            return self._reference.prepare(call)
        native = self.kernels.prepare.get(call.attrs.op if call.op is EPILOGUE else call.op)
        return (native and native(call)) or self._reference.prepare(call)

    def upcasts(self, call: Call) -> bool:
        if call.op not in WIDE_ONLY:
            return False
        return not (call.op in self.kernels.prepare and describe_half(call, self.bfloat16_unit))

    def scalar_reader(self, dtype: DType) -> Callable[[int], Any] | None:
        return getattr(_runtime, f"read_{dtype.name}", None)

    def make_runner(self, launches: Sequence[Launch], dynamic: Sequence[DynamicAddress]) -> Runner:
        operands = array("Q", (n % 2**64 for step in launches for word in step.words for n in word))
        kernels = tuple(step.kernel.launch for step in launches)
        return _runtime.chain(kernels, operands.tobytes(), _interruptible_launches(launches))

    def _prepare_native(self, call: Call) -> Kernel | None:
        desc = describe_half(call, self.bfloat16_unit) or describe(call)
        if desc is None:
            return None
        if (largest := max(spec.nbytes for spec in call.outputs)) > TOO_LARGE_TO_PLAN:
            self.allocate(largest)  # fails now, and not after minutes of planning
        operands = len(call.inputs) + len(call.outputs)
        threads = call.settings.threads or default_threads()
        launch = _runtime.prepare(
            self._factory, desc.kernel, desc.packed(), operands, threads, desc.index_error
        )
        outputs = enumerate(call.outputs, len(call.inputs))
        return _Kernel(
            f"{self.name} {desc.kernel}",
            launch,
            launch.workspace,
            launch.reserve,
            inputs=len(call.inputs),
            float_outputs=tuple(k for k, spec in outputs if spec.dtype.is_floating_point),
            assigns=call.op is MAP and call.attrs.guarded,
        )
