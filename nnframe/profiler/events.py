"""What a profile has recorded, and its tables. Times are in microseconds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from nnframe._utils.tables import count_text, table
from nnframe.backends.common.memory_report import size_text
from nnframe.errors import ArgumentError

# Each is counted for an event alone, as "self_" and its name, and together with those inside it.
_NESTED = "device_time_total", "cpu_memory_usage", "device_memory_usage"
_SUMMED = (
    "count",
    "flops",
    "cpu_time_total",
    "self_cpu_time_total",
    *_NESTED,
    *(f"self_{x}" for x in _NESTED),
)


@dataclass
class Event:
    """A launch or a named range, or the sum of several. Memory is that of the results."""

    name: str
    start: float = 0
    thread: int = 0
    cpu_time_total: float = 0
    self_cpu_time_total: float = 0
    device_time_total: float = 0
    self_device_time_total: float = 0
    cpu_memory_usage: int = 0
    self_cpu_memory_usage: int = 0
    device_memory_usage: int = 0
    self_device_memory_usage: int = 0
    flops: int = 0
    count: int = 1
    device: str = ""  # a range has none
    input_shapes: list[list[int]] = field(default_factory=list)
    stack: list[str] = field(default_factory=list)  # the user's line

    @property
    def key(self) -> str:
        return self.name

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / max(self.count, 1)

    @property
    def device_time(self) -> float:
        return self.device_time_total / max(self.count, 1)

    def add(self, other: Event) -> None:
        for name in _SUMMED:
            vars(self)[name] += vars(other)[name]


def nested(events: Iterable[Event]) -> EventList:
    """Return copies in order of time, with each counted in the ranges that it started in."""
    result = EventList(sorted(map(replace, events), key=lambda x: (x.start, -x.cpu_time_total)))
    stacks: dict[int, list[Event]] = {}
    for event in result:
        ranges = stacks.setdefault(event.thread, [])
        while ranges and ranges[-1].start + ranges[-1].cpu_time_total <= event.start:
            ranges.pop()
        if ranges:
            ranges[-1].self_cpu_time_total -= event.cpu_time_total
        for outer in (*ranges, event):
            for name in _NESTED:
                vars(outer)[name] += vars(event)[f"self_{name}"]
        if not event.device:
            ranges.append(event)
    return result


def _time(microseconds: float) -> str:
    unit, size = next(
        x for x in (("s", 1e6), ("ms", 1e3), ("us", 1)) if max(microseconds, 1) >= x[1]
    )
    return f"{microseconds / size:.3f}{unit}"


class EventList(list[Event]):
    @property
    def self_cpu_time_total(self) -> float:
        return sum(event.self_cpu_time_total for event in self)

    def key_averages(
        self, group_by_input_shape: bool = False, group_by_stack_n: int = 0
    ) -> EventList:
        """Sum the events of each name, and perhaps of each shape or line."""
        sums: dict[str, Event] = {}
        for x in self:
            shapes, stack = x.input_shapes * group_by_input_shape, x.stack[:group_by_stack_n]
            empty = Event(x.name, count=0, input_shapes=shapes, stack=stack)
            sums.setdefault(repr((x.name, shapes, stack)), empty).add(x)
        return EventList(sums.values())

    def total_average(self) -> Event:
        total = Event("Total", count=0)
        for event in self:
            total.add(event)
        return total

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int = 75,
        max_name_column_width: int = 55,
        max_shapes_column_width: int = 80,
        header: str | None = None,
    ) -> str:
        """Return the events as text, the largest by `sort_by` first. Empty columns are left out."""
        events, total = list(self), self.total_average()
        if sort_by is not None:
            key = sort_by.replace("cuda", "device").replace("xpu", "device")
            if key not in (keys := (*_SUMMED, "cpu_time", "device_time")):
                raise ArgumentError(
                    f"table: sort_by must be one of {', '.join(keys)}, not {key!r}."
                )
            events.sort(key=lambda event: -getattr(event, key))
        rows = [
            {
                "Name": x.name[:max_name_column_width],
                ">Self CPU %": f"{x.self_cpu_time_total / (total.self_cpu_time_total or 1):.2%}",
                ">Self CPU": _time(x.self_cpu_time_total),
                ">CPU total": _time(x.cpu_time_total),
                ">CPU time avg": _time(x.cpu_time),
                ">Self CUDA": x.self_device_time_total and _time(x.self_device_time_total),
                ">CUDA total": x.device_time_total and _time(x.device_time_total),
                ">CPU Mem": x.cpu_memory_usage and size_text(x.cpu_memory_usage),
                ">CUDA Mem": x.device_memory_usage and size_text(x.device_memory_usage),
                "># of Calls": x.count,
                ">FLOPs": count_text(x.flops),
                "Input Shapes": str(x.input_shapes or "")[:max_shapes_column_width],
                "Source Location": "".join(x.stack)[-max_src_column_width:],
            }
            for x in (events if row_limit < 0 else events[:row_limit])
        ]
        columns = [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)]
        lines = [header, table(columns, ([row[name] or "" for name in columns] for row in rows))]
        lines.append(f"Self CPU time total: {_time(total.self_cpu_time_total)}")
        if total.self_device_time_total:
            lines.append(f"Self CUDA time total: {_time(total.self_device_time_total)}")
        return "\n".join(filter(None, lines))

    def __str__(self) -> str:
        return self.table()
