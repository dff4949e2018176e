"""Finding the NaN, the leak or the slow layer. None of it costs anything while it is off."""

from nnframe.diagnostics.anomaly import detect_anomaly, set_detect_anomaly
from nnframe.diagnostics.debugging import debug_mode
from nnframe.diagnostics.drawing import draw
from nnframe.diagnostics.leaks import track_tensors
from nnframe.diagnostics.profiler import profile
from nnframe.diagnostics.statistics import describe
from nnframe.diagnostics.summaries import summary

__all__ = [
    "debug_mode", "describe", "detect_anomaly", "draw", "profile", "set_detect_anomaly", "summary",
    "track_tensors",
]  # fmt: skip
