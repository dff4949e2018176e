"""The ways to run a training step, and the settings that each of them gets."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from workloads import WORKLOADS, Training


class Variant(NamedTuple):
    label: str
    library: str
    tuned: bool = True  # else it is the library as it comes
    compiled: bool = False
    compiled_optimizer: bool = False  # a separate choice only in PyTorch

    def environment(self, device: str) -> dict[str, str]:
        """What must be set before the process starts."""
        if self.library == "jax":
            return {"JAX_PLATFORMS": device, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        if self.library != "torch" or device != "cpu":
            return {}
        pinned = {"OMP_PROC_BIND": "true"}  # unpinned, it is sometimes many times slower
        no_trimming = {"MALLOC_TRIM_THRESHOLD_": "4000000000", "MALLOC_MMAP_MAX_": "0"}
        return pinned | no_trimming if self.tuned else pinned

    def load(self, device: str) -> str:
        """Import and set up the library, and describe it. All may use TF32 on the GPU."""
        lib = importlib.import_module(self.library)
        if self.library == "jax":
            return f"jax {lib.__version__} ({lib.devices()[0].device_kind})"
        lib.set_float32_matmul_precision("high" if device == "cuda" else "highest")
        lib.backends.cudnn.benchmark = self.tuned
        if self.library == "torch" and self.tuned:
            lib.set_flush_denormal(True)  # before it starts threads, which inherit this
        on = lib.cuda.get_device_name() if device == "cuda" else f"{lib.get_num_threads()} threads"
        return f"{self.library} {lib.__version__} ({on})"

    def build(self, name: str, device: str, weights: dict[str, Any]) -> Callable[[], Any]:
        """A function that takes one step and returns its loss. Compiling waits for its call."""
        if self.library == "jax":
            from jax_peer import jitted_step

            return jitted_step(name, weights)
        training = Training(self.library, WORKLOADS[name], device, weights)
        if self.library == "torch" and self.tuned:
            from torch_peers import tuned_step

            return tuned_step(
                training, compile_loss=self.compiled, compile_optimizer=self.compiled_optimizer
            )
        step = training.lib.compile(training.step) if self.compiled else training.step
        return partial(step, *training.batch)


EAGER = Variant("nnframe", "nnframe", tuned=False)
COMPILED = Variant("nf.compile", "nnframe", compiled=True)
PEERS = {
    "eager": Variant("PyTorch", "torch", tuned=False),
    "tuned": Variant("tuned PyTorch", "torch"),
    "compile": Variant("torch.compile", "torch", compiled=True),
    "compile-all": Variant(
        "torch.compile, Adam too", "torch", compiled=True, compiled_optimizer=True
    ),
    "jax": Variant("jax.jit", "jax", compiled=True),
}
# On the CPU, PyTorch's fused Adam is faster than the one that its compiler makes.
BEST_PEERS = {
    "cpu": ["tuned", "compile", "jax"],
    "cuda": ["tuned", "compile", "compile-all", "jax"],
}
