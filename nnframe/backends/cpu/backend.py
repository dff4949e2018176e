"""The back end over one build of the C++ kernels."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from importlib import import_module

from nnframe.backends.cpu import _runtime
from nnframe.backends.cpu.recipes import LAYOUTS, WIDE_ONLY, describe
from nnframe.backends.cpu.threads import default_threads
from nnframe.backends.reference import Reference
from nnframe.core.kernel import Backend, Call, Kernel, Kernels, Launch, Moving, Runner
from nnframe.ops.fused import EPILOGUE
from nnframe.ops.linalg import MATMUL


class Native(Backend):
    allocate = staticmethod(_runtime.allocate)  # type: ignore[assignment]  # takes no keyword

    def __init__(self, name: str, instruction_set: str) -> None:
        self.name = name
        self.kernels = Kernels(wide_only=WIDE_ONLY)
        self._factory = import_module(f"{__package__}._{instruction_set}").factory
        self._reference = Reference()
        for op, layouts in LAYOUTS.items():
            if not (op is MATMUL and name == "blas"):
                self.kernels.register(op, *layouts)(self._prepare_native)

    def prepare(self, call: Call) -> Kernel | None:
        native = self.kernels.prepare.get(call.attrs.op if call.op is EPILOGUE else call.op)
        return (native and native(call)) or self._reference.prepare(call)

    def chain(self, launches: Sequence[Launch], moving: Sequence[Moving]) -> Runner:
        places = array("Q", (n % 2**64 for step in launches for word in step.words for n in word))
        return _runtime.chain(tuple(step.kernel.launch for step in launches), places.tobytes())

    def _prepare_native(self, call: Call) -> Kernel | None:
        recipe = describe(call)
        if recipe is None:
            return None
        operands = len(call.inputs) + len(call.outputs)
        threads = call.settings.threads or default_threads()
        launch = _runtime.prepare(
            self._factory, recipe.kernel, recipe.packed(), operands, threads, recipe.index_error
        )
        return Kernel(f"{self.name} {recipe.kernel}", launch, launch.workspace, launch.reserve)
