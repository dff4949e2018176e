"""What this installation has, whether it works, and how fast its memory is."""

from __future__ import annotations

import os
import platform
import time
from collections.abc import Iterator
from importlib import import_module, metadata

from nnframe import config, cuda, nn, optim
from nnframe.backends import cpu
from nnframe.backends.common.memory_report import size_text
from nnframe.backends.cuda import require as require_gpu
from nnframe.compiler.capture.compiled import compile
from nnframe.core import dispatch
from nnframe.core.device import CPU, Device
from nnframe.core.runtime.backend import backend_of
from nnframe.core.tensor import Tensor
from nnframe.errors import DeviceError
from nnframe.ops.creation import empty, ones
from nnframe.ops.sampling.factories import randn

COPIED = 1 << 27  # bytes; more than a cache holds
PACKAGES = ("numpy", "safetensors", "cupy", "nvidia-cudnn", "nvidia-cublas", "mpi4py")


def bandwidth(device: Device) -> float:
    """Return the bytes read and written per second by the fastest of some large copies."""
    source, target = ones(COPIED // 4, device=device), empty(COPIED // 4, device=device)
    times = []
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(repeats := 1 if device is CPU else 20):
            target.copy_(source)
        target[0].item()
        times.append((time.perf_counter() - start) / repeats)
    return 2 * source.nbytes / min(times)


def self_test(device: Device) -> None:
    """Train a convolution and an LSTM for some steps, eager and then compiled."""
    conv, lstm = nn.Conv1d(4, 8, 3).to(device), nn.LSTM(8, 8).to(device)
    optimizer = optim.Adam([*conv.parameters(), *lstm.parameters()], 0.02)

    def step(x: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss: Tensor = (lstm(conv(x).permute(2, 0, 1))[0] - 0.5).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    x = randn(4, 4, 10, device=device)
    losses = [float(run(x)) for run in [step] * 5 + [compile(step)] * 5]
    if not losses[9] < losses[4] < losses[0]:
        raise ArithmeticError(f"the loss did not fall: {losses}")


def facts() -> Iterator[str]:
    yield f"Python {platform.python_version()} on {platform.platform()}"
    found = {"nnframe": import_module("nnframe").__version__} | {
        x.name: x.version for x in metadata.distributions() if str(x.name).startswith(PACKAGES)
    }
    yield ", ".join(f"{name} {version}" for name, version in sorted(found.items()))
    if str(dispatch.__file__).endswith(".py"):
        yield "The dispatcher is not compiled, so small ops are slow. Reinstall with a C compiler."
    try:
        require_gpu()
    except DeviceError as error:
        yield f"cuda: {error}"


def describe_device(device: Device) -> str:
    if device is not CPU:
        card, (free, total) = cuda.get_device_properties(device), cuda.mem_get_info(device)
        capability = f"compute capability {card.major}.{card.minor}"
        return f"{card.name}, {capability}, {size_text(free)} of {size_text(total)} free"
    memory = ""
    if hasattr(os, "sysconf"):
        memory = ", " + size_text(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    kernels = f"{backend_of(CPU).name} kernels (of {', '.join(cpu.available())})"
    return f"{platform.machine()}, {kernels}, {config.get_num_threads()} threads{memory}"


def main() -> int:
    print(*facts(), sep="\n")
    failures = 0
    for device in CPU, *(Device("cuda", i) for i in range(cuda.device_count())):
        try:
            print(f"{device}: {describe_device(device)}", flush=True)
            self_test(device)
            print(f"  The self-test passed. It copies {bandwidth(device) / 1e9:,.0f} GB/s.")
        except Exception as error:  # the report has to go on to the other devices
            print(f"  {device} FAILED: {type(error).__name__}: {error}")
            failures += 1
    return failures
