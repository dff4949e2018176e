"""A model's layers and the memory of its training step, from shapes alone."""

from __future__ import annotations

import weakref
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

from nnframe._utils.pytree import tree_leaves
from nnframe._utils.tables import Report, count_text, table
from nnframe.autograd.engine import grad
from nnframe.backends.common.memory_report import size_text
from nnframe.compiler.dry_run import DryRun
from nnframe.compiler.ir import Instruction
from nnframe.core.modes import using
from nnframe.core.runtime.backend import Call
from nnframe.core.runtime.plan import Plan
from nnframe.core.scope import current_origin, layer_name
from nnframe.core.spec import Spec
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError, TraceError
from nnframe.nn.modules import registry
from nnframe.nn.modules.module import Module
from nnframe.utils.containers import ContainerSnapshot, attributes_of


class Row(NamedTuple):
    layer: str
    output: tuple[tuple[int, ...], ...]
    parameters: int
    flops: int


@dataclass(repr=False)
class Summary(Report):
    rows: list[Row]
    parameters: int
    trainable: int
    flops: int  # of the forward pass: its matmuls, convolutions and recurrences
    memory: dict[str, int]  # bytes at the peak of an eager training step with Adam

    @property
    def peak_bytes(self) -> int:
        return sum(self.memory.values())

    def __str__(self) -> str:
        rows = (
            [layer, ", ".join(map(str, output)), f"{count:,}" * bool(count), count_text(flops)]
            for layer, output, count, flops in self.rows
        )
        parts = ", ".join(f"{name} {size_text(nbytes)}" for name, nbytes in self.memory.items())
        return (
            f"{table(['layer', 'output', '>parameters', '>FLOPs'], rows)}\n\n"
            f"{self.parameters:,} parameters, {self.trainable:,} of them trainable; "
            f"{count_text(self.flops) or 0} FLOPs forward.\n"
            f"A training step needs {size_text(self.peak_bytes)}: {parts}."
        )


class _Meter(DryRun):
    """This recorder counts FLOPs and peak memory. It keeps no storage alive, like eager mode."""

    def __init__(self) -> None:
        super().__init__()
        self.alive = self.peak = 0
        self.flops: Counter[str] = Counter()

    def allocate(self, spec: Spec) -> Storage:
        nbytes = spec.nbytes
        weakref.finalize(storage := super().allocate(spec), self._free, nbytes).atexit = False
        self.alive += nbytes
        return storage

    def _free(self, nbytes: int) -> None:
        self.alive -= nbytes

    def launch(self, plan: Plan, inputs: Any, outputs: Any) -> None:
        call = plan.call
        self.peak = max(self.peak, self.alive + (0 if call.op.lower else plan.kernel.workspace))
        self._count(call)

    def add(self, instruction: Instruction) -> None:
        self._count(instruction.call)  # a scan's loop

    def _count(self, call: Call) -> None:
        if call.op.products and (origin := current_origin()).phase == "forward":
            self.flops[origin.layer] += 2 * call.op.products(call)


def _bytes(tensors: Any) -> int:
    return sum(x.nbytes for x in tensors)


def summary(model: Module, *inputs: Any, **keywords: Any) -> Summary:
    """Return each layer's output, parameters and FLOPs, and the memory that training will need.

    Nothing is computed and the model stays as it is.
    """
    if not isinstance(model, Module):
        raise DTypeError(f"summary: expected a module, not a {type(model).__name__}.")
    model = getattr(type(model), "_orig_mod", model)
    trainable = [x for x in model.parameters() if x.requires_grad]
    dry_run, shapes = _Meter(), dict[Module, Any]()

    def note(module: Module, args: Any, output: Any) -> None:
        shapes.setdefault(module, tuple(tuple(y.shape) for y in tree_leaves(output, Tensor)))

    with ExitStack() as undo, using(grad=True):
        undo.callback(ContainerSnapshot(attributes_of(model.modules())).restore)
        for module in model.modules():
            for name in registry.CALL_HOOKS:  # the user's would meet tensors without values
                undo.callback(setattr, module, name, getattr(module, name))
                setattr(module, name, {})
            module.register_forward_hook(note)
        try:
            with dry_run.watching():
                outputs = tree_leaves(model(*inputs, **keywords), Tensor)
                if losses := [y.square().mean() for y in outputs if y.requires_grad and trainable]:
                    del outputs
                    grad(losses, trainable, allow_unused=True)
        except TraceError as error:
            error.add_note("summary traces the model on shapes alone, and so cannot read values.")
            raise
    rows = []
    for module in model.modules():
        name, own = layer_name(model, module), sum(x.numel() for x in module.parameters(False))
        if own or dry_run.flops[name] or not any(True for _ in module.children()):
            rows.append(Row(name, shapes.get(module, ()), own, dry_run.flops[name]))
    memory = {
        "weights": _bytes([*model.parameters(), *model.buffers()]),
        "Adam's state": sum(2 * x.numel() * x.dtype.compute.itemsize for x in trainable),
        "inputs": _bytes(tree_leaves((inputs, keywords), Tensor)),
        "activations and gradients": dry_run.peak,
    }
    counts = (sum(x.numel() for x in tensors) for tensors in (model.parameters(), trainable))
    return Summary(rows, next(counts), next(counts), dry_run.flops.total(), memory)
