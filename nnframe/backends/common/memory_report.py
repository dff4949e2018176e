"""The text of out-of-memory errors: sizes, and what each large storage belongs to."""

from __future__ import annotations

import gc
from collections.abc import Sequence

from nnframe.core.scope import Origin
from nnframe.core.storage import Storage
from nnframe.core.tape import OpNode

_MODULE = ("nnframe.nn.modules.module", "Module")


def size_text(nbytes: float) -> str:
    for unit, size in ("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10):
        if abs(nbytes) >= size:
            return f"{nbytes / size:,.1f} {unit}"
    return f"{nbytes:.0f} B"


def describe_storages(storages: Sequence[Storage]) -> list[str]:
    """Return a line on each for an error message, with the weight or the op that it belongs to.

    This searches all of Python's objects, which is slow, but costs nothing beforehand.
    """
    objects, names = gc.get_objects(), dict[Storage, str]()
    models = {kind for kind in set(map(type, objects)) if _is_model(kind)}
    for model in (x for x in objects if type(x) in models and "_modules" in vars(x)):
        for name, weights in model.named_parameters():
            names[weights._storage] = max(name, names.get(weights._storage, ""), key=len)
    for node in (x for x in objects if type(x) is OpNode):
        saved = [x.storage for x in node.saved or ()]
        layers = (names[s].rpartition(".")[0] for s in saved if s.trainable and s in names)
        origin = node.origin or Origin(node.call.op.name, next(layers, "")) if saved else Origin()
        for storage in saved:
            names.setdefault(storage, ", ".join(filter(None, [origin.maker, *origin[1:3]])))
    lines = []
    for storage in storages:
        facts = [str(storage.spec), names.get(storage), "now on the host" * bool(storage.evicted)]
        lines.append(f"{size_text(storage.nbytes):>12}  {', '.join(filter(None, facts))}")
    return lines


def _is_model(kind: type) -> bool:
    """Recognise Module by its name, as `nn` is built on top of this package."""
    return any((base.__module__, base.__name__) == _MODULE for base in kind.__mro__)
