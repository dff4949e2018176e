"""The measures of each epoch."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnframe._utils.atomic_files import PathLike
from nnframe._utils.lazy_import import extra


class History(dict[str, list[float]]):
    """A list for each of "loss", the metrics, the same with "val_" before them, and "lr".

    An epoch that did not measure something has NaN there.
    """

    @property
    def epochs(self) -> int:
        return max(map(len, self.values()), default=0)

    def _add(self, logs: Mapping[str, float]) -> None:
        epochs = self.epochs
        for name in {**self, **logs}:
            self.setdefault(name, [math.nan] * epochs).append(logs.get(name, math.nan))

    def plot(self, path: PathLike | None = None) -> Any:
        """Draw a panel for each measure. Gives Matplotlib's figure, and saves it to `path`."""
        pyplot = extra("matplotlib.pyplot", "plots")
        names = list(dict.fromkeys(name.removeprefix("val_") for name in self)) or ["loss"]
        figure, (panels,) = pyplot.subplots(
            1, len(names), figsize=(4 * len(names), 3), squeeze=False, layout="constrained"
        )
        for panel, name in zip(panels, names):
            for label, key in (("training", name), ("validation", f"val_{name}")):
                if key in self:
                    panel.plot(range(1, self.epochs + 1), self[key], ".-", label=label)
            if len(panel.lines) > 1:
                panel.legend()
            panel.set_title(name, parse_math=False)
            panel.set_xlabel("epoch")
            panel.xaxis.get_major_locator().set_params(integer=True)
        if path is not None:
            figure.savefig(path)
            pyplot.close(figure)
        return figure

    def state_dict(self) -> dict[str, Any]:
        return {name: np.array(values) for name, values in self.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.clear()
        self.update({name: np.asarray(values).tolist() for name, values in state.items()})
