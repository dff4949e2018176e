"""The ops that a model runs, as the graph that TensorBoard draws, grouped by layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nnframe._utils.pytree import tree_leaves
from nnframe.core.hidden import origin
from nnframe.core.modes import LaunchEvent, Observer, using
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor
from nnframe.nn.modes import in_mode
from nnframe.nn.modules.module import Module
from nnframe.utils.tensorboard.summaries import module

_PRODUCER = 22  # the version of TensorFlow's graph format


class _Graph(Observer):
    runs_eagerly = True

    def __init__(self, root: str) -> None:
        self.root, self.makers = root, dict[Storage, str]()
        self.proto = module("compat.proto.graph_pb2").GraphDef(versions={"producer": _PRODUCER})

    def add(self, name: str, op: str, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        sources = (self.makers.get(origin(x._storage)) for x in inputs if not x._is_wrapper)
        node = self.proto.node.add(name=name, op=op, input=filter(None, sources))
        for x in outputs:
            node.attr["_output_shapes"].list.shape.add(dim=[{"size": n} for n in x.shape])
            if not x._is_wrapper:
                self.makers[origin(x._storage)] = name

    def observe(self, event: LaunchEvent, launch: Callable[[], object]) -> None:
        launch()
        path = event.origin.layer.rpartition(" (")[0]
        name = self.within(path, f"{event.op.name}_{len(self.proto.node)}")
        self.add(name, event.op.name, list(event.inputs), list(event.outputs))

    def within(self, path: str, name: str) -> str:
        return "/".join(filter(None, [self.root, *path.split("."), name]))


def graph_of(model: Module, inputs: Any) -> Any:
    """Run the model once in eval mode, and return its `GraphDef`."""
    arguments = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    graph = _Graph(type(model).__name__)
    for key, x in model.state_dict().items():
        if isinstance(x, Tensor):
            graph.add(graph.within(*key.rpartition(".")[::2]), "state", [], [x])
    for i, x in enumerate(tree_leaves(arguments, Tensor)):
        graph.add(f"input/{i}", "input", [], [x])
    with in_mode(model, training=False), using(grad=False), graph:
        result = model(*arguments)
    for i, x in enumerate(tree_leaves(result, Tensor)):
        graph.add(f"output/{i}", "output", [x], [x])
    return graph.proto
