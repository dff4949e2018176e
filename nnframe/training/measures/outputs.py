"""A pass's outputs and targets, kept so that a user's metrics are computed once, on all of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from nnframe._utils.pytree import tree_leaves, tree_map_only, tree_structure, tree_unflatten
from nnframe.amp.casting import autocast
from nnframe.core.device import CPU
from nnframe.core.dtypes import DType
from nnframe.core.modes import using
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.modules.module import Module
from nnframe.training import batches, joining
from nnframe.training.bookmark import bookmark
from nnframe.training.layout import HOW_TO_TELL, Layout
from nnframe.training.measures.divisors import Divisors
from nnframe.training.measures.metrics import Metric, call_tracked
from nnframe.training.measures.running_sums import RunningSums
from nnframe.training.measures.trials import agree
from nnframe.training.ranks import Ranks
from nnframe.training.steps import device_of

MAX_BYTES = 32 << 20  # past this, the outputs are kept only for a metric that does not pool
SAMPLE = 8  # the batches on which that is tried


class KeptOutputs:
    """Corrects the running sums' values of the metrics, wherever pooling does not give them."""

    pairs: list[Any]  # each batch's output and target
    loaded: list[list[Tensor]]  # their tensors from a checkpoint, until a batch shows their form
    saved: dict[str, float | None]  # the metrics' values on those
    first: dict[str, float]  # the metrics' values on the first pair, when it was made
    pooled: list[str]  # the metrics that the running sums give
    has_tried: bool  # whether the pairs have passed MAX_BYTES
    nbytes: int

    def __init__(
        self, metrics: Mapping[str, Metric], model: Module, ranks: Ranks, precision: DType | None
    ) -> None:
        self.metrics, self.model, self.ranks, self.precision = metrics, model, ranks, precision
        self.begin(Layout(model), resumes=False)

    def begin(self, layout: Layout, resumes: bool) -> None:
        self.layout = layout
        if not resumes:
            self.load_state_dict({"pairs": [], "pooled": [], "first": {}, "has_tried": False})

    def add(self, pair: Any, values: Mapping[str, Any]) -> None:
        """Keep a batch's output and target. `values` are the metrics' values on them."""
        if len(self.pooled) == len(self.metrics):
            return
        if self.loaded:
            structure = tree_structure(pair, Tensor)
            pairs = [tree_unflatten(x, structure) for x in self.loaded]
            self.pairs = batches.moved(pairs, CPU if self.has_tried else device_of(self.model))
            self.loaded = []
        if not self.pairs:
            self.first = {name: float(value) for name, value in values.items()}
        copy = (lambda x: x.to(CPU, copy=True)) if self.has_tried else Tensor.clone
        self.pairs.append(tree_map_only(Tensor, copy, pair))
        self.nbytes += sum(x.nbytes for x in tree_leaves(pair, Tensor))
        if self.nbytes > MAX_BYTES and len(self.pairs) > 1 and not self.has_tried:
            self.has_tried = True
            self.pooled = [x for x in self.metrics if not self._is_pure(x) or self._pools(x)]
            is_needed = len(self.pooled) < len(self.metrics)
            self.pairs = batches.moved(self.pairs, CPU) if is_needed else []

    def gather(self) -> None:
        """Move all ranks' outputs to rank 0, which saves them and computes the metrics."""
        if self.metrics and self.ranks.world > 1:
            own = [] if not self.ranks.rank else batches.moved(self.pairs, CPU), self.pooled
            parts = self.ranks.gathered(own, "outputs")
            self.pooled = sorted({name for _, pooled in parts for name in pooled})
            others = [pair for pairs, _ in parts for pair in pairs]
            others = batches.moved(others, CPU if self.has_tried else device_of(self.model))
            self.pairs = [] if self.ranks.rank else self.pairs + others

    def finish(self, means: Mapping[str, float]) -> dict[str, float]:
        """End the pass, and return the values that replace the running sums' `means`."""
        if not self.metrics:
            return {}
        self.gather()
        values = self.saved if self.loaded else self._values()
        is_open = None in values.values() and len(self.layout.of_results(self.pairs)) > 1
        values, is_open = self.ranks.gathered((values, is_open), "metrics")[0]
        self.begin(Layout(self.model), resumes=False)
        refused = [name for name, value in values.items() if value is None]
        if is_open:
            raise ArgumentError(
                f"Trainer: the metric {refused[0]!r} depends on which dim has the items, and "
                f"neither the shapes nor the model tell that. {HOW_TO_TELL}"
            )
        if refused:
            raise ArgumentError(
                f"Trainer: batches cannot tell the value of the metric {refused[0]!r} on all the "
                "data, nor can their outputs be joined along one dim. Write it with sums, means "
                "and maxima of tensors, or pad the batches to one shape with the items first."
            )
        return {  # a sum in half precision may overflow on all the data
            name: value
            for name, value in values.items()
            if value is not None
            and (math.isfinite(value) or not self.precision or not math.isfinite(means[name]))
        }

    def _values(self) -> dict[str, float | None]:
        """Return the metrics' values on all the outputs, or None where nothing can tell it."""
        names = [name for name in self.metrics if name not in self.pooled]
        if len(self.pairs) < 2 or not names:
            return {}
        wholes = self._wholes(self.pairs)
        values: dict[str, float | None] = {}
        for name in filter(self._is_pure, names):
            found = [None if whole is None else self._value(name, whole) for whole in wholes]
            if all(x is not None and agree(x, found[0] or 0, self._tolerance) for x in found):
                values[name] = found[0]
            elif not self._pools(name):
                values[name] = None
        return values

    def _counts(self, pairs: Sequence[Any]) -> list[int] | None:
        """Return each pair's number of items, if those lie in lists."""
        counts = [batches.list_length(pair[1:]) or batches.list_length(pair) for pair in pairs]
        sizes = {x.shape[:1] for x in tree_leaves(pairs[0], Tensor)}
        has_heads = isinstance(pairs[0][1], Tensor) and (
            len(sizes) == 1 or (counts[0],) not in sizes
        )
        return counts if self.layout.has_lists and all(counts) and not has_heads else None

    def _wholes(self, pairs: Sequence[Any]) -> list[Any]:
        """Return the pairs as one, in each possible layout, or None where they do not fit."""
        if not (counts := self._counts(pairs)):
            return [joining.joined(pairs, dims) for dims in self.layout.of_results(pairs)]
        try:
            return [joining.chained_parts(pairs, counts)]
        except ShapeError:
            return [None]

    @property
    def _tolerance(self) -> float:
        is_half = any(x.element_size() == 2 for x in tree_leaves(self.pairs[0], Tensor))
        return 2e-2 if is_half or self.precision else 1e-4

    def _pooled_value(self, name: str, pairs: Sequence[Any]) -> float:
        device, running, divisors = device_of(self.model), RunningSums(), Divisors()
        with using(grad=False), autocast(device.type, self.precision, enabled=bool(self.precision)):
            for output, target in (batches.moved(pair, device) for pair in pairs):
                if len(pairs) == 1:
                    return float(self.metrics[name](output, target))
                _, measure, tracker = call_tracked(
                    name, self.metrics[name], output, target, divisors
                )
                running.add(name, measure, tracker.items, device)
        return running.means()[name]

    def _value(self, name: str, *pairs: Any) -> float | None:
        """Return the metric's pooled value, or None if it cannot take batches of these sizes."""
        undo = bookmark([], self.metrics[name])
        try:
            return self._pooled_value(name, pairs)
        except (ValueError, IndexError, AssertionError, RuntimeError):
            return None
        finally:
            undo()

    def _is_pure(self, name: str) -> bool:
        """A metric that reads other state, such as a layer's last value, belongs to each batch."""
        value = self._value(name, self.pairs[0])
        return value is not None and agree(value, self.first.get(name, value), self._tolerance)

    def _pools(self, name: str) -> bool:
        """Return whether pooling gives the metric's value on a sample, in each possible layout."""
        if self._counts(self.pairs):  # a formula of their loop would pool the wrong terms
            return False
        sample, verdicts = self.pairs[:: -(-len(self.pairs) // SAMPLE)], []
        for dims in self.layout.of_results(sample):
            tried = [
                (self._value(name, *parts), self._value(name, whole))
                for whole, parts in joining.regroupings(sample, dims)
            ]
            fits = [
                agree(a, b, self._tolerance) for a, b in tried if a is not None and b is not None
            ]
            verdicts += [all(fits)] if fits else []
        return all(verdicts)

    def state_dict(self) -> dict[str, Any]:
        """A file cannot hold a user's classes, so the next batch gives the tensors their form.

        The values serve a pass that is resumed after its last batch.
        """
        return {
            "pairs": self.loaded or [tree_leaves(pair, Tensor) for pair in self.pairs],
            "values": self.saved if self.loaded else self._values(),
            **{key: getattr(self, key) for key in ("pooled", "first", "has_tried")},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.pairs, self.loaded = [], [] if self.ranks.rank else list(state["pairs"])
        self.saved, self.first = state.get("values", {}), dict(state["first"])
        self.pooled, self.has_tried = list(state["pooled"]), state["has_tried"]
        self.nbytes = sum(x.nbytes for x in tree_leaves(self.loaded, Tensor))
