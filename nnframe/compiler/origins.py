"""The layer and source line of each instruction, which survive the passes' rewrites."""

from __future__ import annotations

from collections.abc import Hashable

from nnframe.compiler.ir import Instruction
from nnframe.core.scope import Origin


class Origins:
    def __init__(self) -> None:
        self._known: dict[Hashable, Origin] = {}

    def note(self, step: Instruction, origin: Origin) -> None:
        self._known |= {ref.storage: origin for ref in step.outputs}
        if len(step.inputs) > 1:
            self._known[step.op, step.attrs, step.inputs[1].storage] = origin

    def of(self, step: Instruction) -> Origin | None:
        """Look a fused GEMM or convolution up by its weight, and any other by its storages."""
        keys: list[Hashable] = [ref.storage for ref in (*step.outputs, *step.inputs)]
        if hasattr(step.attrs, "producer"):
            keys.insert(0, (*step.attrs.producer, step.inputs[1].storage))
        return next((self._known[key] for key in keys if key in self._known), None)
