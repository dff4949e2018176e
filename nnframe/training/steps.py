"""What happens to one batch. All of it is tensor code, so it compiles."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from nnframe.amp.casting import autocast
from nnframe.amp.scaler import GradScaler
from nnframe.core.device import CPU, Device
from nnframe.core.dtypes import DType
from nnframe.core.mode import using
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError
from nnframe.nn.modules.module import Module
from nnframe.nn.utils.clip import clip_grad_norm_
from nnframe.optim.optimizer import Optimizer
from nnframe.training import batches
from nnframe.training.metrics import Metric, Tally

Step = Callable[[Module, Any], Any]  # gives the loss, or a dict of it and other measures


def device_of(model: Module) -> Device:
    return next((x.device for x in chain(model.parameters(), model.buffers())), CPU)


def supervised(loss: Metric, metrics: Mapping[str, Metric]) -> Step:
    """The usual step: the loss and the metrics of the model's output and the target."""

    def step(model: Module, batch: Any) -> dict[str, Any]:
        inputs, target = batches.split(batch)
        output = batches.call(model, inputs)
        values = {"loss": loss(output, target)}
        with using(grad=False):
            return values | {name: metric(output, target) for name, metric in metrics.items()}

    return step


@dataclass(frozen=True)
class Steps:
    """The methods take the user's objects as arguments, so that a trace watches them."""

    optimizer: Optimizer | None
    scaler: GradScaler
    clip: float | None
    precision: DType | None
    training: Tally
    evaluation: Tally

    def _measure(
        self,
        model: Module,
        step: Step,
        batch: Any,
        device: Device,
        tally: Tally,
        counts: bool = True,
    ) -> Any:
        with autocast(device.type, self.precision, enabled=self.precision is not None):
            result = step(model, batch)
        values = result if isinstance(result, Mapping) else {"loss": result}
        if not isinstance(loss := values.get("loss"), Tensor):
            raise DTypeError(
                "Trainer: the loss must be a Tensor, which a step returns by itself or in a dict "
                f'under "loss", but it is {loss!r:.60}.'
            )
        tally.add(values, batches.size(batch) * counts, device)
        return loss

    def train(
        self,
        model: Module,
        step: Step,
        batch: Any,
        device: Device,
        share: float,
        is_first: bool,
        is_last: bool,
    ) -> None:
        """One of an update's batches. `share` is its part of the update's loss."""
        if self.optimizer is None:
            self._measure(model, step, batch, device, self.training, share > 0)
            return
        if is_first:
            self.optimizer.zero_grad()
        loss = self._measure(model, step, batch, device, self.training, share > 0)
        self.scaler.scale(loss if share == 1 else loss * share).backward()
        if is_last:
            if self.clip is not None:
                self.scaler.unscale_(self.optimizer)
                clip_grad_norm_(self.optimizer._parameters(), self.clip)
            self.scaler.step(self.optimizer)
            self.scaler.update()

    def evaluate(self, model: Module, step: Step, batch: Any, device: Device) -> None:
        self._measure(model, step, batch, device, self.evaluation)

    def predict(self, model: Module, inputs: Any, device: Device) -> Any:
        with autocast(device.type, self.precision, enabled=self.precision is not None):
            return batches.call(model, inputs)
