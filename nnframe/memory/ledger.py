"""Which tensors are alive, and where they were made."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from nnframe.core.node import Leaf
from nnframe.core.origin import Origin
from nnframe.core.spec import Spec
from nnframe.core.storage import Storage
from nnframe.core.tape import OpNode
from nnframe.core.tensor import Tensor
from nnframe.core.watching import Event, Watcher
from nnframe.recorder.program import Symbolic


class Entry(NamedTuple):
    spec: Spec
    origin: Origin


Entries = WeakKeyDictionary[Storage, Entry]
_MODULE = ("nnframe.nn.modules.module", "Module")


def size_text(nbytes: float) -> str:
    for unit, size in ("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10):
        if abs(nbytes) >= size:
            return f"{nbytes / size:,.1f} {unit}"
    return f"{nbytes:.0f} B"


def listed(entries: Entries) -> list[tuple[Storage, Entry]]:
    """A copy that other threads cannot disturb."""
    alive = (storage for ref in entries.keyrefs() if (storage := ref()))
    return [(storage, entry) for storage in alive if (entry := entries.get(storage))]


class Ledger(Watcher):
    """It notes each storage that a launch fills, and keeps none alive."""

    def __init__(self) -> None:
        self.entries: Entries = WeakKeyDictionary()

    def see(self, event: Event, launch: Callable[[], object]) -> None:
        launch()
        for x in event.outputs:
            is_new = all(x._storage is not source._storage for source in event.inputs)
            if is_new and x._storage.nbytes:
                self.entries.setdefault(x._storage, Entry(x._spec, event.origin))


def census() -> Iterator[tuple[Storage, Entry, bool]]:
    """Those that were made with no ledger open, and whether the tape saved them, oldest first.

    It searches all of Python's objects, which is slow, but costs nothing beforehand.
    """
    objects, layers = gc.get_objects(), dict[int, str]()
    models = {kind for kind in set(map(type, objects)) if _is_model(kind)}
    for model in (x for x in objects if type(x) in models):
        for name, weights in model.named_parameters():
            if len(name) > len(layers.get(id(weights), "")):
                layers[id(weights)] = name
    for node in sorted((x for x in objects if type(x) is OpNode), key=_age):
        leaves = (edge[0] for edge in vars(node).get("edges", ()) if edge)
        weights = [x.retained[0]() for x in leaves if isinstance(x, Leaf) and x.retained]
        layer = layers.get(id(weights[0]), "").rpartition(".")[0] if weights else ""
        for storage, spec, _, _ in (vars(node).get("saved") or {}).values():
            if _is_real(storage) and not storage.trainable:
                yield storage, Entry(spec, node.origin or Origin(node.call.op.name, layer)), True
    for x in objects:
        if issubclass(type(x), Tensor) and "_offset" in vars(x) and _is_real(x._storage):
            yield x._storage, Entry(x._spec, Origin(layer=layers.get(id(x), ""))), False


def _is_model(kind: type) -> bool:
    """By name, as `nn` is built on top of this package."""
    return any((base.__module__, base.__name__) == _MODULE for base in kind.__mro__)


def _age(node: OpNode) -> int:
    return int(vars(node).get("serial", 0))


def _is_real(storage: Storage) -> bool:
    return bool(storage.nbytes) and not isinstance(storage, Symbolic)
