"""What changes in nnframe itself once a program has imported it as `torch`."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any

from nnframe.compat.launcher.environment import EAGER
from nnframe.core.dtypes import DType
from nnframe.ops.check_sites import keep_sites
from nnframe.optim.hooks import register_optimizer_step_post_hook

if TYPE_CHECKING:
    from nnframe.compat.launcher.capture import Capture

EAGER_STEPS = 2  # the first ones make the optimizers' state, and so do not repeat

capture: Capture | None = None
_steps = 0


def _after_step(*hook_arguments: Any) -> None:
    global capture, _steps
    if capture is None:
        _steps += 1
        if _steps < EAGER_STEPS or threading.current_thread() is not threading.main_thread():
            return
        from nnframe.compat.launcher.capture import Capture

        capture = Capture()
    capture.end_step()


def begin() -> None:
    DType.package = "torch"  # programs parse `str(x.dtype)`, and compare `x.type()` with names
    # Ranks must compile the same collectives together, but each would decide by itself.
    if os.environ.get(EAGER) != "1" and os.environ.get("WORLD_SIZE", "1") == "1":
        keep_sites()
        register_optimizer_step_post_hook(_after_step)
