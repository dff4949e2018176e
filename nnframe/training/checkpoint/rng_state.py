"""The state of every default generator: ours on each device, NumPy's and Python's."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from nnframe import cuda
from nnframe.core.device import CPU, Device, resolve
from nnframe.distributed import rank
from nnframe.ops import random as ours


class RngState:
    def state_dict(self) -> dict[str, Any]:
        ours.default_generator(CPU)
        version, words, spare = random.getstate()
        return {
            "nnframe": {str(x.device): x.get_state() for x in ours._defaults.values()},
            "seeds": dict(ours._seeds),
            "numpy": np.random.get_state(),
            "python": (version, np.array(words), spare),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, saved in state["nnframe"].items():
            index = Device(name).index  # a GPU may be missing here, or be rank 0's
            if index is None or (index < cuda.device_count() and not rank()):
                ours.default_generator(resolve(name)).set_state(saved)
        ours._seeds.update(state["seeds"])
        np.random.set_state(state["numpy"])
        version, words, spare = state["python"]
        random.setstate((version, tuple(words.tolist()), spare))
