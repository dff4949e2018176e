"""The module that runs a stored graph, node by node, in Tensor ops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from nnframe.core.device import CPU, Device
from nnframe.core.dispatch import not_a_tensor
from nnframe.core.dtypes import DType
from nnframe.core.modes import Recorder, using
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, ShapeError
from nnframe.nn.modules.container import ParameterDict
from nnframe.nn.modules.module import Module
from nnframe.nn.parameter import Parameter
from nnframe.onnx.operators import OPERATORS
from nnframe.onnx.operators.registry import readers
from nnframe.ops.io.interop import values as values_of

_VIEWS = {"Cast", "Expand", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
FILL = -1e4  # the highest that is commonly added to a score to hide it
_TAKE_WEIGHTS = {
    "Conv",
    "ConvTranspose",
    "Gemm",
    "MatMul",
    "Einsum",
    "Gather",
    "LSTM",
    "GRU",
    "RNN",
}


class Input(NamedTuple):
    name: str
    dtype: DType
    shape: tuple[int | str, ...]  # with names for the free sizes

    def check(self, x: Tensor) -> None:
        if not isinstance(x, Tensor):
            raise not_a_tensor(f"the input {self.name}", x)
        fits = all(isinstance(size, str) or size == n for size, n in zip(self.shape, x.shape))
        if x.ndim != len(self.shape) or not fits:
            raise ShapeError(f"the graph takes {self}, but got the shape {tuple(x.shape)}.")
        if x.dtype is not self.dtype:
            raise DTypeError(
                f"the graph takes {self}, but got {x.dtype.name}. Call .to({self.dtype})."
            )

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype.name}[{', '.join(map(str, self.shape))}]"


class Node(NamedTuple):
    op: str
    name: str
    inputs: tuple[str, ...]  # "" for one that is left out
    outputs: tuple[str, ...]
    attrs: dict[str, Any]


def _on_host(nodes: Sequence[Node], stored: set[str]) -> set[str]:
    """Find the values that operators need in Python, which follow from shapes and constants.

    They are computed at once, on the CPU, even while `nf.compile` traces the graph.
    """
    known, wanted = {"", *stored}, set[str]()
    for node in nodes:
        if node.op in ("Shape", "Size"):
            wanted.update(node.outputs)
        if node.outputs[0] in wanted or known.issuperset(node.inputs):
            known.update(node.outputs)
    for node in reversed(nodes):
        if wanted.isdisjoint(node.outputs):
            wanted |= known & {name for i, name in enumerate(node.inputs) if i in readers(node.op)}
        elif node.op not in ("Shape", "Size"):
            wanted.update(node.inputs, node.outputs)
        wanted.discard("")
    return wanted


def _is_mask(x: Tensor, uses: set[str]) -> bool:
    """Return whether stored values only keep or hide others, as 0 and 1 or as 0 and a fill value.

    No trained weight has such values, and no initialisation does outside a matrix product.
    """
    if not uses.isdisjoint(_TAKE_WEIGHTS):
        return False
    array = values_of("load", x)
    others = array[array != 0]
    if not others.size or (others != others[0]).any():
        return False
    return bool(others[0] <= FILL or (others[0] == 1 and others.size < array.size))


class Graph(Module):
    """An ONNX graph takes inputs in order or by name, and returns an output or a tuple of them.

    `weights` has the parameters under the file's names. Batch norms' statistics, masks,
    scalars and integers are constants.
    """

    def __init__(
        self,
        inputs: list[Input],
        outputs: list[str],
        nodes: list[Node],
        initializers: dict[str, Tensor],
        constants: dict[str, Tensor],
    ) -> None:
        super().__init__()
        self.input_names, self.output_names = [each.name for each in inputs], outputs
        self._inputs, self._nodes = inputs, nodes
        self._host = _on_host(nodes, {*initializers, *constants})
        statistics = {x for n in nodes if n.op == "BatchNormalization" for x in n.inputs[3:]}
        uses = defaultdict[str, set[str]](set)  # the operators that get each value, or a view of it
        for node in reversed(nodes):
            for name in node.inputs:
                uses[name] |= uses[node.outputs[0]] if node.op in _VIEWS else {node.op}
        self.weights = ParameterDict()
        self.weights._parameters |= {  # the file's names may have dots
            name: Parameter(x)
            for name, x in initializers.items()
            if x.is_floating_point()
            and x.ndim
            and name not in self._host
            and name not in statistics
            and not _is_mask(x, uses[name])
        }
        fixed = {k: x for k, x in (initializers | constants).items() if k not in self.weights}
        self._numbers = {name: x for name, x in fixed.items() if name in self._host}
        self._constants = [name for name in fixed if name not in self._host]
        for i, name in enumerate(self._constants):
            self.register_buffer(f"constant_{i}", fixed[name], persistent=False)
        self._last_use = {name: i for i, node in enumerate(nodes) for name in node.inputs}
        self._last_use |= dict.fromkeys(outputs, len(nodes))

    def forward(self, /, *args: Tensor, **kwargs: Tensor) -> Any:
        if len(args) > len(self._inputs) or kwargs.keys() != {*self.input_names[len(args) :]}:
            raise ArgumentError(
                f"the graph takes ({self.extra_repr()}), but got {len(args)} input(s) in order "
                f"and {list(kwargs)} by name."
            )
        values = dict(zip(self.input_names, args)) | kwargs
        for each in self._inputs:
            each.check(values[each.name])
        values |= dict(self.weights.items()) | self._numbers
        values |= {name: getattr(self, f"constant_{i}") for i, name in enumerate(self._constants)}
        device = next((x.device for x in values.values() if x.device is not CPU), CPU)
        for i, node in enumerate(self._nodes):
            try:
                results = self._run(node, values, device)
            except Exception as error:
                error.add_note(f"  In the {node.op} node {node.name or node.outputs[0]!r}.")
                raise
            values.update(zip(node.outputs, [results] if isinstance(results, Tensor) else results))
            for name in node.inputs:
                if self._last_use[name] == i:
                    values.pop(name, None)
        outputs = tuple(self._operand(name, values, device) for name in self.output_names)
        return outputs[0] if len(outputs) == 1 else outputs

    def _run(self, node: Node, values: dict[str, Tensor], device: Device) -> Any:
        at_once = not self._host.isdisjoint(node.outputs)
        device = CPU if at_once else device
        operands = [
            self._operand(name, values, device, readers(node.op).get(i))
            for i, name in enumerate(node.inputs)
        ]
        attrs = node.attrs | {"device": device} if "device" in node.attrs else node.attrs
        with using(without=Recorder if at_once else None):
            return OPERATORS[node.op](*operands, **attrs)

    def _operand(
        self, name: str, values: dict[str, Tensor], device: Device, read: Any = None
    ) -> Any:
        if not name:
            return None
        if name not in self._host:
            return read(values[name]) if read else values[name]
        with using(without=Recorder):
            return read(values[name]) if read else values[name].to(device)

    def extra_repr(self) -> str:
        return ", ".join(map(str, self._inputs))
