"""Debug mode logs each op and waits for it, so that an error on the device names its op."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TextIO

from nnframe import cuda
from nnframe.compiler.explain import LISTED, title
from nnframe.core.modes import LaunchEvent, Observer
from nnframe.errors import DTypeError


class debug_mode(Observer):
    """Inside the block, each op is written to `file` before it runs, and waited for after it."""

    def __init__(self, file: TextIO | None = None) -> None:
        if file is not None and not hasattr(file, "write"):
            raise DTypeError(f"debug_mode: expected an open file, not {file!r}.")
        self._file = file

    def observe(self, event: LaunchEvent, launch: Callable[[], object]) -> None:
        inputs, outputs = (
            ", ".join(
                str(x._storage.owner if x._spec.immediate else x._spec) for x in side[:LISTED]
            )
            for side in (event.inputs, event.outputs)
        )
        text = f"{title(event)}({inputs}) -> {outputs} on {event.kernel.name}, in {event.origin}"
        print(text, file=self._file or sys.stderr, flush=True)
        try:
            launch()
            for device in {x.device for x in (*event.inputs, *event.outputs) if x.is_cuda}:
                cuda.synchronize(device)
        except Exception as error:
            error.add_note(f"It was raised by {text}.")
            raise
