"""GPUs, their memory, streams and events, with PyTorch's meanings."""

from typing import TYPE_CHECKING

from nnframe.core.missing import import_on_use
from nnframe.cuda.devices import (
    current_device,
    device,
    device_count,
    empty_cache,
    get_device_capability,
    get_device_name,
    get_device_properties,
    get_rng_state,
    is_available,
    is_bf16_supported,
    manual_seed,
    manual_seed_all,
    mem_get_info,
    set_device,
    set_rng_state,
    synchronize,
)
from nnframe.cuda.streams import Event, Stream, current_stream, default_stream, set_stream, stream

if TYPE_CHECKING:
    from nnframe.cuda import amp

__all__ = [
    "Event",
    "Stream",
    "amp",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "is_available",
    "is_bf16_supported",
    "manual_seed",
    "manual_seed_all",
    "mem_get_info",
    "set_device",
    "set_rng_state",
    "set_stream",
    "stream",
    "synchronize",
]
__getattr__ = import_on_use(globals())
