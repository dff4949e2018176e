"""GPUs, their memory, streams and events, with PyTorch's meanings."""

from typing import TYPE_CHECKING

from nnframe._utils.lazy_import import import_on_use
from nnframe.cuda.devices import (
    current_device,
    device,
    device_count,
    empty_cache,
    get_device_capability,
    get_device_name,
    get_device_properties,
    get_rng_state,
    get_rng_state_all,
    is_available,
    is_bf16_supported,
    manual_seed,
    manual_seed_all,
    mem_get_info,
    set_device,
    set_rng_state,
    set_rng_state_all,
    synchronize,
)
from nnframe.cuda.memory import (
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
    set_memory_caching,
    set_memory_limit,
    set_per_process_memory_fraction,
)
from nnframe.cuda.streams import Event, Stream, current_stream, default_stream, set_stream, stream
from nnframe.errors import OutOfMemoryError

if TYPE_CHECKING:
    from nnframe.cuda import amp

__all__ = [
    "Event", "OutOfMemoryError", "Stream", "amp", "current_device", "current_stream",
    "default_stream", "device", "device_count", "empty_cache", "get_device_capability",
    "get_device_name", "get_device_properties", "get_rng_state", "is_available",
    "is_bf16_supported", "manual_seed", "manual_seed_all", "max_memory_allocated",
    "max_memory_reserved", "mem_get_info", "memory_allocated", "memory_reserved", "memory_stats",
    "reset_accumulated_memory_stats", "reset_peak_memory_stats", "set_device", "set_memory_caching",
    "set_memory_limit", "set_per_process_memory_fraction", "set_rng_state", "set_stream", "stream",
    "synchronize", "get_rng_state_all", "set_rng_state_all",
]  # fmt: skip
__getattr__ = import_on_use(globals())
