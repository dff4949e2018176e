"""Counting the FLOPs of matmuls, convolutions, attention and recurrences, by module."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, Self

from nnframe.core import settings
from nnframe.core.modes import LaunchEvent, Observer, thread
from nnframe.core.runtime.backend import Call
from nnframe.errors import refuse

__all__ = ["FlopCounterMode"]


class FlopCounterMode(Observer):
    """Counts inside a `with` block, and prints a table at its end if `display` is set.

    A module counts what its forward pass runs. "Global" also has the backward pass.
    """

    runs_eagerly = True

    def __init__(
        self, mods: object = None, depth: int = 2, display: bool = True, custom_mapping: Any = None
    ) -> None:
        refuse("FlopCounterMode", custom_mapping=custom_mapping)
        self.depth, self.display = depth, display
        self.flop_counts: dict[str, Counter[str]] = defaultdict(Counter)

    def __enter__(self) -> Self:
        self.flop_counts.clear()
        self._paths: dict[Any, dict[int, str]] = {}  # by the outermost module
        return super().__enter__()

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        self._paths = {}
        if self.display:
            print(self.get_table())

    def observe(self, event: LaunchEvent, launch: Callable[[], object]) -> None:
        launch()
        if event.op.products:
            inputs, outputs = (tuple(x._spec for x in xs) for xs in (event.inputs, event.outputs))
            call = Call(event.op, event.attrs, inputs, outputs, settings.current)
            for name in ("Global", *self._running()):
                self.flop_counts[name][event.op.name] += 2 * event.op.products(call)

    def _running(self) -> list[str]:
        """Return the names of the modules whose forward passes are under way."""
        layers, scope = [], thread.scope
        while scope is not None:
            layers += [scope.subject] * (scope.kind == "layer")
            scope = scope.outer
        if not layers:
            return []
        if (root := layers[-1]) not in self._paths:
            named = root.named_modules(prefix=type(root).__name__)
            self._paths[root] = {id(part): path for path, part in named}
        return [self._paths[root].get(id(x), type(x).__name__) for x in reversed(layers)]

    def get_flop_counts(self) -> dict[str, dict[str, int]]:
        """Return the counts by the module's path, and then by the op's name."""
        return {name: dict(counts) for name, counts in self.flop_counts.items()}

    def get_total_flops(self) -> int:
        return sum(self.flop_counts.get("Global", Counter()).values())

    def get_table(self, depth: int | None = None) -> str:
        shown = [x for x in self.flop_counts if x.count(".") < (depth or self.depth)]
        return "\n".join(f"{self.flop_counts[x].total():>20,} FLOPs  {x}" for x in shown)
