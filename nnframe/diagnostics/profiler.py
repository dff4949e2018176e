"""The time that each op and each layer takes."""

from __future__ import annotations

import json
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from nnframe import cuda
from nnframe._utils.atomic_files import PathLike, replacing
from nnframe._utils.tables import Report, count_text, table
from nnframe.backends.common.memory_report import size_text
from nnframe.compiler.explain import title
from nnframe.core import settings
from nnframe.core.device import CPU
from nnframe.core.modes import LaunchEvent, Observer
from nnframe.core.op import MAP
from nnframe.core.primitives import TRANSFER
from nnframe.core.runtime.backend import Call
from nnframe.core.runtime.plan import device_of
from nnframe.core.scope import Origin
from nnframe.core.spec import Ints

MAX_SPANS = 200_000  # a trace keeps the last ones; the tables count all
MAX_PENDING = 1000  # GPU launches that have not been waited for
MAX_NAME_WIDTH = 40  # characters of an op's name


@dataclass
class Totals:
    calls: int = 0
    seconds: float = 0  # on the device
    python: float = 0  # seconds on the host since the launch before
    flops: int = 0  # of matmuls, convolutions and recurrences
    nbytes: int = 0  # of the operands
    workspace: int = 0  # the largest

    def add(self, other: Totals) -> None:
        for name in "calls", "seconds", "python", "flops", "nbytes":
            vars(self)[name] += getattr(other, name)
        self.workspace = max(self.workspace, other.workspace)

    def cells(self, whole: float) -> list[object]:
        seconds = self.seconds or 1e-12
        timing = [self.calls, f"{seconds * 1e3:.2f}", f"{seconds / (whole or 1):.0%}"]
        sizes = [size_text(n) if n else "" for n in (self.nbytes, self.workspace)]
        return [*timing, count_text(self.flops / seconds), *sizes]


class Span(NamedTuple):
    name: str
    kernel: str
    layer: str
    line: str
    device: str
    start: float
    totals: Totals
    thread: int
    shapes: list[Ints]  # of the inputs
    written: int  # bytes


class profile(Observer, Report):
    """Time the launches in a `with` block. Printing it lists the slowest ops and layers.

    `ops` has the totals by op and kernel, `layers` by layer, and `transfers` those between devices.
    """

    def __init__(self) -> None:
        self.ops: dict[tuple[str, str], Totals] = defaultdict(Totals)
        self.layers: dict[str, Totals] = defaultdict(Totals)
        self.transfers = Totals()
        self._spans: deque[Span] = deque(maxlen=MAX_SPANS)
        self._pending: list[tuple[Span, cuda.Event, cuda.Event]] = []
        self._models: dict[str, dict[int, int]] = defaultdict(dict)  # numbered, by layer name
        self._lock, self._idle_since = threading.RLock(), time.perf_counter()

    def __enter__(self) -> Self:
        self._idle_since = time.perf_counter()
        return super().__enter__()

    def observe(self, event: LaunchEvent, launch: Callable[[], object]) -> None:
        self._time(event, launch, max(time.perf_counter() - self._idle_since, 0))
        self._idle_since = time.perf_counter()

    def _layer(self, origin: Origin) -> str:
        if not origin.layer:
            return origin.op if origin.phase == "optimizer" else "outside any layer"
        models = self._models[origin.layer]
        number = models.setdefault(origin.model * origin.layer.endswith(")"), len(models) + 1)
        return origin.layer + f" of model {number}" * (number > 1)

    def _time(self, event: LaunchEvent, launch: Callable[[], object], python: float) -> None:
        inputs, outputs = (tuple(x._spec for x in side) for side in (event.inputs, event.outputs))
        call = Call(event.op, event.attrs, inputs, outputs, settings.current)
        origin, kernel = event.origin, event.kernel
        specs = [spec for spec in (*call.inputs, *call.outputs) if not spec.immediate]
        flops = 2 * call.op.products(call) if call.op.products else 0
        totals = Totals(1, 0, python, flops, sum(spec.nbytes for spec in specs), kernel.workspace)
        device = device_of(*specs)
        name = origin.op if origin.phase == "optimizer" and call.op is MAP else title(event)
        facts = name, kernel.name, self._layer(origin), origin.line, str(device)
        sizes = [spec.shape for spec in inputs], sum(spec.nbytes for spec in outputs)
        span = Span(*facts, time.perf_counter(), totals, threading.get_ident(), *sizes)
        if device is CPU:
            launch()
            totals.seconds = time.perf_counter() - span.start
            self._count(span)
            return
        stream, start, end = cuda.current_stream(device), cuda.Event(True), cuda.Event(True)
        start.record(stream)
        launch()
        end.record(stream)
        self._pending.append((span, start, end))
        if len(self._pending) > MAX_PENDING:
            self._wait_for_pending()

    def _count(self, span: Span) -> None:
        with self._lock:
            self._spans.append(span)
            self.ops[span.name, span.kernel].add(span.totals)
            self.layers[span.layer].add(span.totals)
            if span.name == TRANSFER.name:
                self.transfers.add(span.totals)

    def _wait_for_pending(self) -> None:
        with self._lock:
            pending, self._pending = self._pending, []
        for span, start, end in pending:
            end.synchronize()
            span.totals.seconds = start.elapsed_time(end) / 1e3
            self._count(span)

    def __exit__(self, *error: object) -> None:
        super().__exit__()
        self._wait_for_pending()

    def table(self, rows: int = 10) -> str:
        """Return tables of the slowest ops and layers. A layer's time includes its backward."""
        self._wait_for_pending()
        whole = sum(x.seconds for x in self.ops.values())
        headers = [">calls", ">ms", ">share", ">FLOP/s", ">bytes", ">workspace"]

        by_op = sorted(self.ops.items(), key=lambda pair: -pair[1].seconds)
        by_layer = sorted(self.layers.items(), key=lambda pair: -pair[1].seconds - pair[1].python)
        ops = ([op[:MAX_NAME_WIDTH], *x.cells(whole), kernel] for (op, kernel), x in by_op[:rows])
        layers = ([name, *x.cells(whole), f"{x.python * 1e3:.2f}"] for name, x in by_layer[:rows])
        calls, python = (sum(vars(x)[key] for _, x in by_op) for key in ("calls", "python"))
        moved = size_text(self.transfers.nbytes / 2)
        summary = (
            f"{calls:,} launches took {whole * 1e3:.2f} ms, and Python {python * 1e3:.2f} between "
            f"them. {self.transfers.calls:,} transfers moved {moved}."
        )
        tables = (
            table(["op", *headers, "kernel"], ops),
            table(["layer", *headers, ">Python"], layers),
        )
        return "\n\n".join([*tables, summary])

    def __str__(self) -> str:
        return self.table()

    def export_chrome_trace(self, path: PathLike) -> None:
        """Write a timeline that https://ui.perfetto.dev opens, with a track for each device."""
        self._wait_for_pending()
        events: list[dict[str, Any]] = []
        tracks: dict[str, int] = {}
        free_at: dict[str, float] = defaultdict(float)  # a GPU starts on an op after the last one
        began = min((span.start for span in self._spans), default=0)
        for name, kernel, layer, line, device, start, totals, *_ in self._spans:
            track = {"pid": 1, "tid": tracks.setdefault(device, len(tracks) + 1)}
            start, length = max((start - began) * 1e6, free_at[device]), totals.seconds * 1e6
            free_at[device] = start + length + 0.001
            args = {"kernel": kernel, "layer": layer, "line": line, "flops": totals.flops}
            events.append(
                {"ph": "X", "name": name, "ts": start, "dur": length, "args": args} | track
            )
        events += [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": tid, "args": {"name": device}}
            for device, tid in tracks.items()
        ]
        with replacing(path) as file:
            file.write(json.dumps({"traceEvents": events}).encode())
