"""Graphviz drawings of an autograd graph or a compiled program."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from nnframe._utils.atomic_files import PathLike, replacing
from nnframe._utils.lazy_import import extra
from nnframe.compiler.capture.compiled import cache_of
from nnframe.compiler.capture.program import CompiledSegment
from nnframe.compiler.explain import title
from nnframe.core.node import Leaf
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError
from nnframe.nn.modules.module import Module

MAX_VERTICES = 2000
Vertex = tuple[int, list[str], set[int]]  # its id, its label's lines and its predecessors


def _tape(tensor: Tensor, names: dict[int, str]) -> Iterator[Vertex]:
    if (edge := tensor._current_edge()) is None:
        raise ArgumentError("draw: this tensor has no tape, as it does not require grad.")
    stack, seen = [edge[0]], {edge[0]}
    while stack:
        node = stack.pop()
        name = node.name().removesuffix("Backward")
        if isinstance(node, Leaf) and node.retained:
            name = names.get(id(node.retained[0]()), name)
        sources = dict.fromkeys(edge[0] for edge in node.edges if edge)
        yield node.serial, [name, str(node.outputs[0])], {source.serial for source in sources}
        stack += (source for source in sources if source not in seen)
        seen.update(sources)


def _program(compiled: CompiledSegment) -> Iterator[Vertex]:
    writers: dict[Storage, int] = {}
    for i, step in enumerate(compiled.replay.program.instructions):
        layer = getattr(compiled.origins and compiled.origins.of(step), "layer", "")
        sources = {writers[ref.storage] for ref in step.inputs if ref.storage in writers}
        yield i, [title(step)[:40], str(step.outputs[0].spec), *[layer] * bool(layer)], sources
        writers |= {ref.storage: i for ref in step.outputs}


def draw(subject: Any, path: PathLike | None = None, *, model: Module | None = None) -> Any:
    """Return a Graphviz graph of a tensor's tape, or of a compiled function's latest program.

    `model` gives the parameters their names. The suffix of `path` chooses the format; all but
    ".dot" need Graphviz's program `dot`. A notebook shows the result as it is.
    """
    if isinstance(subject, Tensor):
        vertices = _tape(
            subject, {id(x): name for name, x in model.named_parameters()} if model else {}
        )
    elif (cache := cache_of(subject)) is None:
        raise DTypeError(f"draw: expected a tensor or a compiled function, not {subject!r:.60}.")
    elif not (programs := [program for program, *_ in cache.ran if program]):
        raise ArgumentError("draw: this function has no program yet. Call it first.")
    else:
        vertices = _program(max(programs, key=lambda program: len(program.replay.kernels)))
    if len(listed := list(islice(vertices, MAX_VERTICES + 1))) > MAX_VERTICES:
        raise ArgumentError(
            f"draw: there are more than {MAX_VERTICES} ops. Draw a part of the model."
        )
    graphviz = extra("graphviz", "plots")
    graph = graphviz.Digraph(node_attr={"shape": "box", "fontname": "sans-serif", "fontsize": "10"})
    for number, lines, sources in listed:
        graph.node(str(number), graphviz.nohtml(r"\n".join(map(graphviz.escape, lines))))
        graph.edges((str(source), str(number)) for source in sorted(sources))
    if path is not None:
        kind = Path(path).suffix[1:].lower()
        data = graph.source.encode() if kind in ("dot", "gv") else graph.pipe(format=kind)
        with replacing(path) as file:
            file.write(data)
    return graph
