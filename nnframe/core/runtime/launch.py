"""Launching prepared kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nnframe.core.runtime.native import Entry, as_word, new_words
from nnframe.core.tensor import Tensor

if TYPE_CHECKING:
    from nnframe.core.runtime.backend import Kernel, Launch


def address_of(x: Tensor) -> int:
    start = x._storage.resident_address
    if not start or x._storage.segment is not None:
        start = x._storage.address
    return start + x._offset


def launch_on(kernel: Entry, inputs: list[Tensor], output: Tensor) -> None:
    """Launch a kernel on the addresses of its inputs and its one output."""
    words = new_words()
    for x in inputs:
        words.add(address_of(x))
    words.add(address_of(output))
    words.launch(kernel)


def launch_at(kernel: Entry, addresses: list[int], places: tuple[tuple[int, int], ...]) -> None:
    """Launch a kernel whose arguments are `addresses[slot] + offset` for each of `places`."""
    words = new_words()
    for slot, offset in places:
        words.add(as_word(addresses[slot]) + as_word(offset))
    words.launch(kernel)


class Launcher:
    """A kernel and its entry point, which is looked up again while the launch is in Python."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.workspace, self.known = kernel, kernel.workspace, Entry(kernel.launch)

    def entry(self) -> Entry:
        if not self.known.is_native and self.known.function is not self.kernel.launch:
            self.known = Entry(self.kernel.launch)
        return self.known


class LaunchList:
    """A program's launches, which run one by one when this is called with their addresses."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        self.steps = [(Launcher(step.kernel), tuple(step.words)) for step in launches]

    def __call__(self, addresses: list[int]) -> None:
        self.run(addresses)

    def run(self, addresses: list[int]) -> None:
        for launcher, places in self.steps:
            launch_at(launcher.entry(), addresses, places)
