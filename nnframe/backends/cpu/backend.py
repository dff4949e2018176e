"""The back end over one build of the C++ kernels."""

from __future__ import annotations

from importlib import import_module

from nnframe.backends.cpu import _runtime
from nnframe.backends.cpu.recipes import LAYOUTS, RECIPES
from nnframe.backends.cpu.threads import default_threads
from nnframe.backends.reference import Reference
from nnframe.core.kernel import Backend, Call, Kernel, Kernels
from nnframe.core.op import Op
from nnframe.ops.linalg import MATMUL


class Native(Backend):
    allocate = staticmethod(_runtime.allocate)  # type: ignore[assignment]  # takes no keyword

    def __init__(self, name: str, instruction_set: str) -> None:
        self.name = name
        self.kernels = Kernels()
        self._factory = import_module(f"{__package__}._{instruction_set}").factory
        self._reference = Reference()
        left_to_numpy: set[Op] = {MATMUL} if name == "blas" else set()
        for op in RECIPES.keys() - left_to_numpy:
            self.kernels.register(op, *LAYOUTS[op])(self._prepare_native)

    def prepare(self, call: Call) -> Kernel | None:
        native = self.kernels.prepare.get(call.op)
        return (native and native(call)) or self._reference.prepare(call)

    def _prepare_native(self, call: Call) -> Kernel | None:
        recipe = RECIPES[call.op](call)
        if recipe is None:
            return None
        operands = len(call.inputs) + len(call.outputs)
        threads = call.settings.threads or default_threads()
        launch = _runtime.prepare(
            self._factory, recipe.kernel, recipe.packed(), operands, threads, recipe.index_error
        )
        return Kernel(f"{self.name} {recipe.kernel}", launch, launch.workspace, launch.reserve)
