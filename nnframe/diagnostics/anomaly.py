"""Anomaly detection, which raises at the first op that gives NaN or an infinity."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from weakref import WeakSet

from nnframe.compiler.explain import title
from nnframe.core.modes import LaunchEvent, Observer, observers
from nnframe.core.op import MAP
from nnframe.core.storage import Storage
from nnframe.core.tensor import Tensor
from nnframe.diagnostics.statistics import Description, describe
from nnframe.errors import AnomalyError

MAX_INPUTS = 6  # that a report lists; an optimizer's launch has hundreds


def _value(x: Tensor) -> float:
    return float(x._storage.owner)  # type: ignore[arg-type]


def _is_finite(x: Tensor) -> bool:
    if x._spec.immediate:
        return math.isfinite(_value(x))
    return not x.is_floating_point() or bool(x.isfinite().all())


def _is_constant(x: Tensor) -> bool:
    """Return whether `x` is a scalar that may be infinite on purpose, as `tensor(inf)` is."""
    return x._spec.immediate or (x.ndim == 0 and bool(x > -math.inf))


class detect_anomaly(Observer):
    """Inside the block, the first op that gives NaN or an infinity raises, in any thread.

    An infinity that comes from a mask is let through, unless it reaches a matmul or a loss.
    Compiled functions run eagerly meanwhile.
    """

    runs_eagerly = True

    def __init__(self, check_nan: bool = True) -> None:
        self._checks = check_nan
        self._masks: WeakSet[Storage] = WeakSet()  # where an infinity stands on purpose

    def observe(self, event: LaunchEvent, launch: Callable[[], object]) -> None:
        if not self._checks:
            launch()
            return
        is_old = {x._storage for x in event.inputs}.__contains__
        backups = [
            (y, y.clone()) for y in event.outputs if is_old(y._storage) or y._storage.trainable
        ]
        was_masked = bool(backups) and self._has_mask(event)
        launch()
        stored = (y for y in event.outputs if y._storage.nbytes)  # unlike a fusion's intermediates
        if not (bad := [y for y in stored if not _is_finite(y)]):
            return
        has_nan, result = any(y.isnan().any() for y in bad), describe(bad[0])
        is_loss = bad[0].ndim == 0 and result.positive and not all(map(_is_constant, event.inputs))
        if not (has_nan or is_loss or event.op.products) and (
            was_masked if backups else self._has_mask(event)
        ):
            self._masks.update(y._storage for y in bad)
            return
        for y, backup in backups:
            version = y._storage.version
            y.copy_(backup)
            y._storage.version = version
        raise AnomalyError(_report(event, "NaN" if has_nan else "an infinity", result))

    def _has_mask(self, event: LaunchEvent) -> bool:
        return any(map(self._is_mask, event.inputs))

    def _is_mask(self, x: Tensor) -> bool:
        if x._spec.immediate:
            return math.isinf(_value(x))
        return x._storage in self._masks or (x.is_floating_point() and bool(x.isneginf().any()))


def _report(event: LaunchEvent, kind: str, result: Description) -> str:
    origin = event.origin
    is_inner = origin.phase == "backward" or event.op is MAP  # not an op that the user called
    name = (is_inner and origin.maker) or title(event)
    inputs: Sequence[tuple[int, Tensor]] = list(enumerate(event.inputs))
    tainted = [i for i, x in inputs if not x._spec.immediate and not _is_finite(x)]
    if len(inputs) > MAX_INPUTS:
        inputs = [(i, x) for i, x in inputs if i in tainted or str(x._spec) == result.what]
    lines = [f"{name} gave {kind} in {origin}."]
    lines += [
        f"  input {i}: {_value(x) if x._spec.immediate else describe(x)}"
        for i, x in inputs[:MAX_INPUTS]
    ]
    lines.append(f"  result:  {result}")
    if tainted:
        lines.append(
            f"  Input {tainted[0]} was not finite already. Check data, weights and NumPy code."
        )
    return "\n".join(lines)


_global_detector = detect_anomaly()


class set_detect_anomaly:
    """Switch `detect_anomaly` on or off from now on, or for a `with` block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = _global_detector in observers
        if (wanted := bool(mode and check_nan)) != self._before:
            (_global_detector.__enter__ if wanted else _global_detector.__exit__)()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        set_detect_anomaly(self._before)
