"""Small functions that libraries take from PyTorch's private and seldom used modules."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import nnframe as nf
from nnframe._utils.pytree import tree_leaves
from nnframe.backends import cpu
from nnframe.compat.facade.lacking import ImportOnly
from nnframe.compat.legacy import TYPES
from nnframe.config import FloatInfo
from nnframe.core.modes import are_reads_costly
from nnframe.core.tensor import Tensor
from nnframe.ops.assertion import assert_all


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _check_with(kind: type[Exception], cond: Any, message: Callable[[], str] | None = None) -> None:
    if not cond:
        raise kind(message() if message else "expected a condition to be true, but it is false.")


def _check_tensor_all_with(kind: type[Exception], cond: Tensor, message: Any = None) -> None:
    _check_with(kind, cond.all(), message)


_check = partial(_check_with, RuntimeError)
_check_tensor_all = partial(_check_tensor_all_with, RuntimeError)


def _assert_async(input: Tensor, assert_msg: str = "an assertion failed.") -> None:
    if input.is_cuda or are_reads_costly():
        assert_all(input != 0, assert_msg)
    else:
        _check(input, lambda: assert_msg)


def _shape_as_tensor(input: Tensor) -> Tensor:
    return nf.tensor(input.shape, dtype=nf.int64)


def _softmax_backward_data(grad: Tensor, output: Tensor, dim: int, dtype: nf.dtype) -> Tensor:
    return (output * (grad - (grad * output).sum(dim, keepdim=True))).to(dtype)


def _sample_dirichlet(concentration: Tensor) -> Tensor:
    return nf.distributions.Dirichlet(concentration, validate_args=False).sample()


def _grouped_mm(a: Tensor, b: Tensor, offs: Any = None, bias: Any = None, **more: Any) -> Tensor:
    return nf.nn.functional.grouped_mm(a, b, offs=offs, bias=bias, **more)


def _element_size(dtype: nf.dtype) -> int:
    return dtype.itemsize


def _parse_to(*args: Any, **kwargs: Any) -> tuple[Any, Any, bool, Any]:
    """Return the device, dtype, `non_blocking` and memory format in the arguments of `to`."""
    found = dict(kwargs)
    for x in (*args, *filter(nf.is_tensor, [kwargs.get("tensor")])):
        if isinstance(x, Tensor):
            found |= {"device": x.device, "dtype": x.dtype}
        elif x is not None:
            kinds = {nf.dtype: "dtype", bool: "non_blocking"}
            found[kinds.get(type(x), "device")] = x
    device = None if found.get("device") is None else nf.device(found["device"])
    return device, found.get("dtype"), bool(found.get("non_blocking")), found.get("memory_format")


def _get_accelerator() -> nf.device:
    return nf.device("auto")


def typename(obj: Any) -> str:
    if isinstance(obj, Tensor):
        return str(obj.type())
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")


def get_device_module(device: Any = None) -> Any:
    """Return `torch.cpu` or `torch.cuda`."""
    kind = str(nf.device("auto") if device is None else device).partition(":")[0]
    module = getattr(import_module("torch"), kind, None)
    if module is None:
        raise nf.errors.DeviceError(f"the device {kind!r} has no module.")
    return module


def get_autocast_gpu_dtype() -> nf.dtype:
    return nf.get_autocast_dtype("cuda")


def get_autocast_cpu_dtype() -> nf.dtype:
    return nf.get_autocast_dtype("cpu")


def is_autocast_cpu_enabled() -> bool:
    return nf.is_autocast_enabled("cpu")


def finfo(type: Any = None) -> FloatInfo:
    """Also describe the narrow floats, whose limits libraries read when they are imported."""
    if not isinstance(type, ImportOnly):
        return nf.finfo(type)
    dtypes = import_module("ml_dtypes")
    info = dtypes.finfo(getattr(dtypes, type.__name__.removesuffix("_x2")))
    return FloatInfo(info.bits, *map(float, (info.eps, info.max, info.min, info.tiny)))


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """Return the GPUs that hold any of these tensors, and their generators' states."""
    gpus = [x.get_device() for x in tree_leaves(args, Tensor) if x.is_cuda]
    return gpus, [nf.cuda.get_rng_state(gpu) for gpu in gpus]


def set_device_states(devices: Any, states: Any, *, device_type: str | None = None) -> None:
    for gpu, state in zip(devices, states):
        nf.cuda.set_rng_state(state, gpu)


def _get_torch_home() -> str:
    return os.path.dirname(nf.hub.get_dir())


def hparams(hparam_dict: Any, metric_dict: Any, hparam_domain_discrete: Any = None) -> Any:
    summaries = import_module("nnframe.utils.tensorboard.summaries")
    return summaries.hparams(hparam_dict, metric_dict, hparam_domain_discrete or {})


def get_cpu_capability() -> str:
    return {"avx2": "AVX2", "avx512": "AVX512"}.get(cpu.available()[0], "DEFAULT")


def one_device() -> int:
    return 1


def current_cpu() -> str:
    return "cpu"


def _use_grad_for_differentiable(step: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        with nf.set_grad_enabled(optimizer.defaults["differentiable"]):
            return step(optimizer, *args, **kwargs)

    return wrapper


HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")  # the digest in the name of a file of weights
Number = int | float | bool
globals().update({name.replace(".", "_"): kind for name, kind in TYPES.items() if "." in name})
