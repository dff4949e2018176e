"""Averages of a model's weights over training (Izmailov et al., 2018)."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from nnframe._utils.lazy_import import explain_missing
from nnframe.compiler.recorded import Recorded
from nnframe.core import dtypes
from nnframe.core.device import DeviceLike
from nnframe.core.modes import are_reads_costly, using
from nnframe.core.runtime.backend import backend_of
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.nn.modes import in_mode
from nnframe.nn.modules.batchnorm import _BatchNorm
from nnframe.nn.modules.module import Module
from nnframe.ops.copy import assign
from nnframe.ops.creation import zeros
from nnframe.ops.elementwise.binary import where
from nnframe.ops.io.interop import as_tensor
from nnframe.optim.lr_scheduler.factors import half_cosine
from nnframe.optim.lr_scheduler.scheduler import LRScheduler
from nnframe.optim.optimizer import Optimizer

__all__ = [
    "AveragedModel", "SWALR", "get_ema_avg_fn", "get_ema_multi_avg_fn", "get_swa_avg_fn",
    "get_swa_multi_avg_fn", "update_bn",
]  # fmt: skip
__getattr__ = explain_missing(__name__, __all__)

Average = Callable[[Tensor, Tensor, Any], Tensor]  # of an average, a new value and their count
MultiAverage = Callable[[list[Tensor], list[Tensor], Any], None]  # the same, for many, in place


def _blend(decay: float | None, average: Tensor, value: Tensor, count: Any) -> Tensor:
    """Move the averages towards the values. Without a decay, all values count alike."""
    wide = average.dtype.compute if average.dtype.is_inexact else dtypes.float64
    share = 1 / (as_tensor(count).double() + 1) if decay is None else 1 - decay
    blend = average.to(wide).lerp(value.to(wide), share).to(average.dtype)
    return where(average == value, average, blend)  # a mask's infinities stay


@Recorded
def _blend_pairs(decay: float | None, count: Any, *tensors: Tensor) -> None:
    for average, value in zip(tensors, tensors[len(tensors) // 2 :]):
        assign(average, _blend(decay, average, value, count))


def _blend_all(
    decay: float | None, averages: list[Tensor], values: list[Tensor], count: Any
) -> None:
    with using(grad=False):
        _blend_pairs(decay, as_tensor(count) if decay is None else None, *averages, *values)


@Recorded
def _copy_if_first(count: Tensor, *tensors: Tensor) -> None:
    for average, value in zip(tensors, tensors[len(tensors) // 2 :]):
        assign(average, where(count == 0, value, average))


def _checked(decay: float) -> float:
    if not 0 <= decay <= 1:
        raise ArgumentError(f"an average's decay must be from 0 to 1, not {decay}.")
    return decay


def get_swa_avg_fn() -> Average:
    return partial(_blend, None)


def get_swa_multi_avg_fn() -> MultiAverage:
    return partial(_blend_all, None)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    return partial(_blend, _checked(decay))


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    return partial(_blend_all, _checked(decay))


class AveragedModel(Module):
    """A copy of a model, in `module`, that holds an average: by default the plain mean."""

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: DeviceLike | None = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn and multi_avg_fn:
            raise ArgumentError("AveragedModel: pass avg_fn or multi_avg_fn, not both.")
        self.module = copy.deepcopy(model).to(device=device)
        device = next((p.device for p in self.module.parameters()), device)
        self.register_buffer("n_averaged", zeros((), dtype=dtypes.int64, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Add the model's weights. Its buffers are copied, or with `use_buffers` averaged too."""
        weights = _paired("parameters", self.module.parameters(), model.parameters())
        buffers = _paired("buffers", self.module.buffers(), model.buffers())
        alike: dict[Any, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for pair in weights + buffers * self.use_buffers:
            alike[pair[0].device, pair[0].dtype].append(pair)
        with using(grad=False):
            for pairs in alike.values():
                self._average([ours for ours, _ in pairs], [theirs for _, theirs in pairs])
            for ours, theirs in () if self.use_buffers else buffers:
                assign(ours, theirs)
            assign(self.n_averaged, self.n_averaged + 1)

    def _average(self, averages: list[Tensor], values: list[Tensor]) -> None:
        """Where reading the count would end a segment or hold up a GPU, take both branches."""
        count = self.n_averaged.to(averages[0].device)
        is_unknown = are_reads_costly() or backend_of(count.device).is_asynchronous
        if is_unknown or count > 0:
            if self.avg_fn is None:
                (self.multi_avg_fn or get_swa_multi_avg_fn())(averages, values, count)
            else:
                for average, value in zip(averages, values):
                    assign(average, self.avg_fn(average, value, count))
        if is_unknown or count == 0:
            _copy_if_first(count, *averages, *values)


def _paired(kind: str, *sides: Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Return the dense tensors of the average and the model, detached and on one device."""
    ours, theirs = ([x.detach() for x in side if not x._is_wrapper] for side in sides)
    if [x.shape for x in ours] != [x.shape for x in theirs]:
        raise ShapeError(
            f"update_parameters: this model's {len(theirs)} {kind} do not have the shapes of the "
            f"average's {len(ours)}. Pass the model that the AveragedModel was made from."
        )
    return [(average, value.to(average.device)) for average, value in zip(ours, theirs)]


def update_bn(loader: Iterable[Any], model: Module, device: DeviceLike | None = None) -> None:
    """Measure batch norm's statistics anew, over one pass. After an error they are as they were."""
    momenta = {x: x.momentum for x in model.modules() if isinstance(x, _BatchNorm)}
    if not momenta:
        return
    batch = None
    before = [(x, x.clone()) for layer in momenta for x in layer.buffers()]
    with in_mode(model, training=True), using(grad=False):
        try:
            for layer in momenta:
                layer.reset_running_stats()
                layer.momentum = None
            for batch in loader:
                x = batch[0] if isinstance(batch, list | tuple) else batch
                model(x if device is None else x.to(device))
            if batch is None:
                raise ArgumentError("update_bn: the loader gave no batch. Was it used up already?")
        except BaseException:
            for buffer, old in before:
                buffer.copy_(old)
            raise
        finally:
            for layer, momentum in momenta.items():
                layer.momentum = momentum


class SWALR(LRScheduler):
    """Takes the rate from what it is to `swa_lr` in `anneal_epochs` steps, and keeps it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        is_known = anneal_strategy in ("cos", "linear")
        self._expect(is_known, "anneal_strategy", anneal_strategy, '"cos" or "linear"')
        is_count = isinstance(anneal_epochs, int) and anneal_epochs >= 0
        self._expect(is_count, "anneal_epochs", anneal_epochs, "an integer of 0 or more")
        for group, rate in zip(optimizer.param_groups, self._for_each_group("swa_lr", swa_lr)):
            group["swa_lr"] = rate
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _remaining(self, steps: int) -> float:
        """Return the share of the annealing that is left."""
        if steps >= self.anneal_epochs:
            return 0
        progress = max(steps, 0) / max(self.anneal_epochs, 1)
        return half_cosine(progress) if self._anneal_strategy == "cos" else 1 - progress

    def get_lr(self) -> list[float]:
        now = self._remaining(self.last_epoch)
        kept = now and now / self._remaining(self.last_epoch - (not self._is_initial))
        goals = (group["swa_lr"] for group in self.optimizer.param_groups)
        return [goal + (rate - goal) * kept for goal, rate in zip(goals, self._rates())]
