"""The older interface, `torch.autograd.profiler.profile`."""

from __future__ import annotations

from typing import Any

from nnframe.profiler import session
from nnframe.profiler.events import Event, EventList


class profile(session.profile):
    """Record a block, on every device. If it is not `enabled`, the block gets None."""

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        use_kineto: bool = False,
        use_cpu: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.enabled = enabled

    def __enter__(self) -> Any:
        return super().__enter__() if self.enabled else None

    @property
    def function_events(self) -> EventList:
        return self.events()

    @property
    def self_cpu_time_total(self) -> float:
        return self.events().self_cpu_time_total

    def total_average(self) -> Event:
        return self.events().total_average()

    def table(self, *args: Any, **kwargs: Any) -> str:
        return self.events().table(*args, **kwargs)

    def __str__(self) -> str:
        return self.table()
