"""The training loop."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

from nnframe._utils.atomic_files import PathLike
from nnframe._utils.pytree import tree_leaves, tree_structure, tree_unflatten
from nnframe.amp.scaler import GradScaler
from nnframe.core import dtypes
from nnframe.core.device import Device
from nnframe.core.dtypes import DType
from nnframe.core.modes import using
from nnframe.core.tensor import Tensor
from nnframe.errors import AnomalyError, ArgumentError, AutogradError
from nnframe.nn.modes import in_mode
from nnframe.nn.modules.module import Module
from nnframe.ops.shape.join import cat
from nnframe.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR, ReduceLROnPlateau
from nnframe.optim.optimizer import Optimizer
from nnframe.training import arguments, batches, joining
from nnframe.training.callbacks import Callback, Logs, as_callback, monitored
from nnframe.training.checkpoint.extra_state import (
    ChangedAttributes,
    CriterionState,
    ParameterState,
    may_hold_state,
)
from nnframe.training.checkpoint.file import OPTIONAL, Checkpoint, Stateful, deferring_signals
from nnframe.training.checkpoint.fingerprint import fingerprint
from nnframe.training.checkpoint.hyperparameters import Hyperparameters
from nnframe.training.checkpoint.loop_state import LoopState
from nnframe.training.checkpoint.resuming import Resumer
from nnframe.training.checkpoint.rng_state import RngState
from nnframe.training.checkpoint.stages import Stages
from nnframe.training.compiling import CompiledStep
from nnframe.training.history import History
from nnframe.training.layout import Layout
from nnframe.training.loggers import Progress, paths_written_by
from nnframe.training.measures.metrics import NO_CLASSES, Metric, Metrics, accuracy, by_name
from nnframe.training.measures.outputs import KeptOutputs
from nnframe.training.measures.running_sums import RunningSums
from nnframe.training.measures.trials import Trials
from nnframe.training.ranks import Ranks
from nnframe.training.steps import (
    BatchRunner,
    Report,
    StepFunction,
    device_of,
    is_library_loss,
    supervised,
)
from nnframe.training.updates import Updates

Loader = Iterable[Any]


class Trainer:
    """Fits, evaluates and runs a model on the device that the model is on.

    A batch is `(input, ..., target)`, or a dict with a "target" or "labels". `loss` and each of
    `metrics` take `(output, target)` and give one number. Or `step(model, batch)` takes their
    place, and returns the loss or a dict of it and other measures; without an optimizer, it also
    has to update the weights. Several batches give what one large batch would.

    `scheduler` steps after each "epoch" or "step", as `schedule` says; for ReduceLROnPlateau, that
    names the measure to follow. `accumulate` batches make one update,
    `clip` bounds the gradients' norm, and `precision` is a dtype for `autocast`.

    The folder `checkpoint` gets the whole run after each epoch and each `checkpoint_every` updates,
    with the further objects in `state`. If it holds a run already, `fit` resumes that.

    Under `mpiexec`, each rank takes a share of each batch, and rank 0 reports and saves.
    """

    def __init__(
        self,
        model: Module,
        loss: Metric | None = None,
        optimizer: Optimizer | None = None,
        *,
        scheduler: LRScheduler | None = None,
        metrics: Metrics | None = None,
        checkpoint: PathLike | None = None,
        callbacks: Iterable[Callback | Callable[[Trainer, Logs], object]] | None = None,
        step: StepFunction | None = None,
        schedule: str | None = None,
        accumulate: int = 1,
        clip: float | None = None,
        precision: DType | None = None,
        checkpoint_every: int | None = None,
        state: Mapping[str, Stateful] | None = None,
        compile: bool = True,
        progress: bool = True,
    ) -> None:
        arguments.check(**locals())
        self.model, self.loss, self.optimizer, self.scheduler = model, loss, optimizer, scheduler
        self.history, state = History(), state or {}
        self._callbacks = [as_callback(callback) for callback in callbacks or ()]
        is_cyclic = isinstance(scheduler, OneCycleLR | CyclicLR)
        self._schedule = schedule or ("step" if is_cyclic else "epoch")
        self._accumulate, self._every = accumulate, checkpoint_every
        self._epochs: int | None = None  # of the latest `fit`
        self._can_fit = bool(step or (loss and optimizer))
        self._loop, self._stages = LoopState(), Stages()

        owners = {"model": model, "criterion": step or loss}
        owners |= {f"state {name}": part for name, part in state.items()}  # type: ignore[misc]
        self._modules = modules = {k: x for k, x in owners.items() if isinstance(x, Module)}
        self._ranks = Ranks(modules.values(), optimizer, self._loop)
        self._reports = progress and not self._ranks.rank

        named = by_name(metrics or ())
        self._accuracies = [name for name, metric in named.items() if metric is accuracy]
        scaler = GradScaler(str(device_of(model)), enabled=precision is dtypes.float16)
        self._runner = steps = BatchRunner(optimizer, scaler, clip, precision, step is None)
        if step is None and loss is not None:
            step = supervised(loss, named, steps)
        own = {name: metric for name, metric in named.items() if metric is not accuracy}
        self._kept = {
            x: KeptOutputs(own, model, self._ranks, precision)
            for x in (steps.training, steps.evaluation)
        }
        self._trials = Trials(steps, step, owners["criterion"], modules, self._ranks)
        self._is_loss_known = is_library_loss(loss)
        self._train = CompiledStep(steps.train, (model, step), compile)
        count = CompiledStep(steps.count, (model, step), compile)
        self._updates = Updates(steps, self._train, count, modules.values(), self._ranks)
        self._evaluate = step and CompiledStep(steps.evaluate, (model, step), compile)
        self._predict = CompiledStep(steps.predict, (model,), compile)

        self._checkpoint: Checkpoint | None = None
        if checkpoint is not None:
            self._checkpoint = Checkpoint(checkpoint, self._parts(state, owners["criterion"]))
        logs = [path for callback in self._callbacks for path in paths_written_by(callback)]
        self._resumer = Resumer(
            self._checkpoint, self._loop, self._stages, self._ranks, logs, self._reports
        )

    def _parts(self, state: Mapping[str, Stateful], criterion: object) -> dict[str, Stateful]:
        """Return what a checkpoint holds, in the order in which it is loaded."""
        model, optimizer, scaler = self.model, self.optimizer, self._runner.scaler
        parts: dict[str, Any] = {
            "model": model,
            "parameters": ParameterState(self._modules, optimizer),
        }
        parts["criterion"] = CriterionState(self._modules.get("criterion", Module()))
        parts |= {"optimizer": optimizer, "scheduler": self.scheduler}
        parts["setup"] = optimizer and Hyperparameters(optimizer, self.scheduler)
        parts |= {f"state {name}": part for name, part in state.items()}
        owners: dict[str, object] = dict(self._modules)
        known: list[object] = [x for module in self._modules.values() for x in module.modules()]
        known += [*state.values(), *self._callbacks]
        criterion = getattr(criterion, "__self__", criterion)
        if may_hold_state(criterion) and not any(criterion is x for x in known):
            owners["criterion"] = criterion
        for callback in self._callbacks:
            name = OPTIONAL + type(callback).__name__
            parts[name := f"{name} {sum(key.startswith(name) for key in parts) + 1}"] = callback
            if may_hold_state(callback) and type(callback).state_dict is Callback.state_dict:
                owners[name] = callback
        parts |= {"scaler": scaler if scaler.is_enabled() else None, "history": self.history}
        parts |= {"place": self._loop, "data": self._stages, "tally": self._runner.training}
        parts |= {"training step": self._train, "evaluation step": self._evaluate}
        parts |= {"trials": self._trials, "outputs": self._kept[self._runner.training]}
        parts["randomness"] = RngState()
        for name, owner in owners.items():
            key = "model's attributes" if owner is model else f"attributes of {name}"
            parts[key] = ChangedAttributes(owner, model, known)
        return {name: part for name, part in parts.items() if part is not None}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _ARGUMENTS and "_resumer" in vars(self):
            raise AttributeError(
                f"Trainer: {name} cannot be replaced, as the compiled steps and the checkpoint are "
                "built on it. Make a new Trainer; the model keeps its weights."
            )
        super().__setattr__(name, value)

    @property
    def epoch(self) -> int:
        """How many epochs are done."""
        return self._loop.epoch

    @property
    def step(self) -> int:
        """How many updates are done."""
        return self._loop.step

    def stop(self) -> None:
        """From a callback: make this epoch the last, and skip the rest of its batches."""
        self._loop.stopped_for = self._epochs

    def resume(self, *, same_data: bool = False) -> bool:
        """Load the run in the checkpoint folder, as `fit` does, and return whether there is one.

        The next `fit` keeps any edit that is made in between, such as a frozen layer. With
        `same_data`, it takes its data for the run's latest, even if the checksums differ.
        """
        return self._resumer.resume(same_data)

    def fit(self, loader: Loader, epochs: int, validation: Loader | None = None) -> History:
        """Train until `epochs` are done in all, counting those of earlier calls and runs."""
        arguments.check_fit(self._can_fit, loader, epochs, validation)
        loop, self._epochs = self._loop, epochs
        if not self._resumer.begin_fit(loader, epochs, validation):
            return self.history
        if not self.model.training:
            self.model.train()
        ranks = self._ranks
        listeners = [*self._callbacks, *[Progress(loader, epochs)] * self._reports]
        with (
            deferring_signals(self._checkpoint is not None) as signals,
            ranks.fitting(self._runner.training),
            using(grad=True),
        ):
            for listener in listeners:
                listener.on_fit_start(self)
            while (
                not ranks.interrupted(signals, epochs)
                and loop.epoch < epochs
                and loop.stopped_for != epochs
            ):
                self._run_epoch(loader, epochs, validation, listeners, signals)
                self._save()
        if not signals:
            self._resumer.is_current = True
            for listener in listeners:
                listener.on_fit_end(self)
        return self.history

    def _run_epoch(
        self,
        loader: Loader,
        epochs: int,
        validation: Loader | None,
        listeners: list[Callback],
        signals: list[int],
    ) -> None:
        loop, running, device = self._loop, self._runner.training, device_of(self.model)
        if not loop.batch:
            running.clear()
        self._begin_pass(running, loader, bool(loop.batch))
        self._trials.begin(self._layout, self.optimizer is None and validation is None)
        for listener in listeners:
            listener.on_epoch_start(self)
        versions = self._versions() if self.optimizer is None and not loop.batch else None
        rest = self._ranks.shares(loader, loop.batches)
        while group := [batches.moved(x, device) for x in islice(rest, self._accumulate)]:
            self._update(group, device)
            for listener in listeners:
                listener.on_step_end(self)
            interrupted = self._ranks.interrupted(signals, epochs)
            if loop.stopped_for == epochs:
                break
            if interrupted:
                return
            if self._every and loop.step % self._every == 0:
                self._save()
        self._trials.finish(loop.batch)
        logs = self._means(running)
        if versions and versions == self._versions():
            raise ArgumentError(
                "Trainer: an epoch changed no weight. Pass optimizer=, or update them in the step."
            )
        if validation is not None:
            with loop.validating(validation):
                logs |= {f"val_{name}": x for name, x in self._evaluated(validation).items()}
        self._end_epoch(logs, listeners)

    def _versions(self) -> list[tuple[int, int]]:
        return [(id(x._storage), x._storage.version) for x in self.model.parameters()]

    def _update(self, group: list[Any], device: Device) -> None:
        if self._ranks.world == len(group) == 1:
            if report := self._train(group[0], device, None):
                self._check(self._runner.training, report, group[0])
        else:
            self._accumulate_over(self._ranks.filled(group, device), device)
        self._loop.batch += len(group)
        self._loop.step += 1
        if self.scheduler and self._schedule == "step":
            self.scheduler.step()

    def _begin_pass(self, running: RunningSums, loader: Loader, resumes: bool = False) -> None:
        self._layout = self._ranks.layout = layout = Layout(
            self.model, loader, self._runner.precision
        )
        self._runner.listed = layout.listed
        self._kept[running].begin(layout, resumes)

    def _check(self, running: RunningSums, report: Report, batch: Any) -> None:
        self._layout.see(batch)
        if report.outputs:
            self._kept[running].add(*report.outputs)
        self._trials.add(report.doubted, batch)

    def _accumulate_over(self, group: list[tuple[Any, bool]], device: Device) -> None:
        if self.optimizer and not self._is_loss_known:
            self._layout.see(group[0][0])
            self._trials.try_loss([batch for batch, _ in group])
        reports = self._updates.run(group, device, tuple(self._trials.agreed))
        for report, (batch, _) in zip(reports, group):
            if report:
                self._check(self._runner.training, report, batch)
        if self.optimizer or self._ranks.world > 1:
            self._trials.check_weights()

    def _end_epoch(self, logs: Logs, listeners: list[Callback]) -> None:
        if self.optimizer:
            logs["lr"] = float(self.optimizer.param_groups[0]["lr"])
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(
                logs[monitored(logs, None if self._schedule == "epoch" else self._schedule)]
            )
        elif self.scheduler and self._schedule == "epoch":
            self.scheduler.step()
        self._loop.epoch, self._loop.batch = self.epoch + 1, 0
        self.history._add(logs)
        for listener in listeners:
            listener.on_epoch_end(self, logs)

    def _save(self) -> None:
        """Write the checkpoint, but raise before weights with NaN can replace a good one."""
        loss = self._ranks.means(self._runner.training)["loss"]
        if self._checkpoint or not math.isfinite(loss):
            for name, weights in self.model.named_parameters():
                if weights.detach().isnan().any():
                    raise AnomalyError(
                        f"Trainer: {name} holds NaN after {self.step} updates, and the loss is "
                        f"{loss:.4g}. Run fit inside nnframe.detect_anomaly() to find the cause; "
                        "often it is the data or too high a learning rate."
                    )
        if self._checkpoint:
            self._trials.agree()
            self._kept[self._runner.training].gather()
        if self._checkpoint and not self._ranks.rank:
            self._checkpoint.save()

    def _means(self, running: RunningSums) -> Logs:
        if not (means := self._ranks.means(running, self._trials.agree())):
            raise ArgumentError(
                "Trainer: the loader gave no batches. Is the data smaller than a batch with "
                "drop_last=True, or the loader a generator that an earlier epoch used up?"
            )
        if any(math.isnan(means[name]) for name in self._accuracies):
            raise ArgumentError(NO_CLASSES)
        return means | self._kept[running].finish(means)

    @contextmanager
    def _evaluating(self, loader: Loader, begin: Callable[[Any], Any]) -> Iterator[Iterator[Any]]:
        batches.check_loader(loader)
        device = device_of(self.model)
        with in_mode(self.model, training=False), using(grad=False):
            yield ((batches.moved(x, device), device) for x in begin(loader) if x is not None)

    def evaluate(self, loader: Loader) -> Logs:
        """Return the loss and metrics in eval mode, as one batch of all items would give them."""
        batches.check_loader(loader)
        if self._ranks.world > 1:
            self._ranks.check_same(fingerprint(loader), "evaluation")
        return self._evaluated(loader)

    def _evaluated(self, loader: Loader) -> Logs:
        if self._evaluate is None:
            raise ArgumentError("evaluate: this Trainer has neither a loss nor a step.")
        (running := self._runner.evaluation).clear()
        self._begin_pass(running, loader)
        self._trials.begin(self._layout)
        self._ranks.share_weights()
        with self._evaluating(loader, self._ranks.each_once) as ready:
            count = 0
            try:
                for batch, device in ready:
                    count += 1
                    if report := self._evaluate(batch, device):
                        self._check(running, report, batch)
            except AutogradError as error:
                error.add_note("The step was evaluating. Update only `if model.training`.")
                raise
            self._trials.finish(count)
        return self._means(running)

    def predict(
        self, loader: Loader, *, targets: bool | None = None, dim: int | None = None
    ) -> Any:
        """The model's outputs for all batches, joined along the batch's dim, on the CPU.

        `targets` says whether the batches end with one, where the model's signature does not.
        `dim` is the outputs' dim that has the items, where their shapes do not tell.
        """
        outputs, counts = [], list[int]()
        layout = Layout(self.model, loader, self._runner.precision)
        with self._evaluating(loader, iter) as ready:
            for batch, device in ready:
                inputs = batches.inputs_only(self.model, batch, targets)
                layout.see(inputs, has_target=False)
                outputs.append(joining.on_host(self._predict(inputs, device)))
                counts += islice((len(x) for x in tree_leaves(inputs, Tensor) if x.ndim), 1)
        if not outputs:
            raise ArgumentError("predict: the loader gave no batches.")
        joining.check_joinable(outputs)
        joined = [
            cat(x, layout.of_output(i, x, counts) if dim is None else dim)
            for i, x in enumerate(joining.columns_of(outputs))
        ]
        return tree_unflatten(joined, tree_structure(outputs[0], Tensor))


_ARGUMENTS = frozenset(inspect.signature(Trainer).parameters)
