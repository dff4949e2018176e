"""The interface of `torch.profiler`, on the measurements of `nnframe.profile`."""

from nnframe.profiler.ranges import record_function
from nnframe.profiler.schedules import ProfilerAction, schedule
from nnframe.profiler.session import (
    ProfilerActivity,
    profile,
    supported_activities,
    tensorboard_trace_handler,
)

__all__ = [
    "ProfilerAction", "ProfilerActivity", "profile", "record_function", "schedule",
    "supported_activities", "tensorboard_trace_handler",
]  # fmt: skip
