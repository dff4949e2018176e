"""Results of a compiled function that are views of each other, or of what it was given."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from nnframe.compiler.ir import Symbolic
from nnframe.core import hidden
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor


class Aliases:
    """The aliasing among results. Their bases become further outputs, for `restore` to link."""

    def __init__(self, returned: Sequence[Tensor], given: Collection[Storage]) -> None:
        self.outputs, self.count = list(returned), len(returned)
        self.bases: list[tuple[int, int]] = []
        self.mirrors: dict[int, tuple[int, bool]] = {}
        origins = Counter(hidden.origin(x._storage) for x in {id(x): x for x in returned}.values())
        for x in returned:
            origin = hidden.origin(x._storage)
            is_outer = origin in given or not isinstance(origin, Symbolic)
            if origins[origin] > 1 or (is_outer and x._storage.mirror):
                self._link(x)

    def _place(self, x: Tensor) -> int:
        if not any(x is other for other in self.outputs):
            self.outputs.append(x)
        return next(i for i, other in enumerate(self.outputs) if other is x)

    def _link(self, x: Tensor) -> None:
        if x._base is not None and x._base._storage is x._storage:
            self.bases.append((self._place(x), self._place(x._base)))
        if isinstance(x._storage, Symbolic) and (tie := x._storage.mirror):
            copy = hidden.whole(x._storage)
            if not any(self.outputs[i]._storage is x._storage for i in self.mirrors):
                self.mirrors[self._place(copy)] = self._place(tie.source), tie.is_view
                self._link(tie.source)

    def take_extras(self) -> list[Tensor]:
        extras, self.outputs = self.outputs[self.count :], []
        return extras

    def restore(self, outputs: Sequence[Tensor]) -> None:
        for view, base in self.bases:
            outputs[view]._base, outputs[view]._base_edge = outputs[base], outputs[base]._edge
        for copy, (source, is_view) in self.mirrors.items():
            hidden.mirror(outputs[source], outputs[copy], is_view)
