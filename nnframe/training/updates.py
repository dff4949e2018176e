"""One update of the weights from several micro-batches, in one pass over them or in two."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from nnframe.core.device import Device
from nnframe.nn.modules.module import Module
from nnframe.training.accumulation import NeedsTotals
from nnframe.training.bookmark import bookmark
from nnframe.training.compiling import CompiledStep
from nnframe.training.ranks import Ranks
from nnframe.training.steps import (
    BatchRunner,
    MicroBatch,
    Report,
)

Group = list[tuple[Any, bool]]  # each batch, and whether it counts; see `Ranks.filled`


class Updates:
    """Runs the training step on an update's batches.

    The first update shows whether the loss needs its totals before any backward pass. If so, each
    update begins with a pass that only counts, and whose side effects are undone.
    """

    def __init__(
        self,
        runner: BatchRunner,
        train: CompiledStep,
        count: CompiledStep,
        modules: Iterable[Module],
        ranks: Ranks,
    ) -> None:
        self._runner, self._train, self._count = runner, train, count
        self._modules, self._ranks = list(modules), ranks
        self._needs_totals: bool | None = None

    def run(self, group: Group, device: Device, revisions: tuple[str, ...]) -> list[Report | None]:
        """Return each batch's report. The `revisions` are those on which the ranks agree."""

        def each(step: CompiledStep, has_totals: bool) -> list[Report | None]:
            reports = []
            for i, (batch, counts) in enumerate(group, 1):
                with self._ranks.step(counts, i == len(group)):
                    micro = MicroBatch(i == 1, i == len(group), counts, has_totals, revisions)
                    reports.append(step(batch, device, micro))
            return reports

        if len(group) == 1:
            return each(self._train, False)
        if not self._needs_totals:
            undo = bookmark(self._modules) if self._needs_totals is None else None
            self._needs_totals = False
            with suppress(NeedsTotals):
                return each(self._train, False)
            self._needs_totals = True
            if undo:
                undo()
        undo = bookmark(self._modules)
        self._runner.accumulation.totals.clear()
        each(self._count, False)
        undo()
        return each(self._train, True)
