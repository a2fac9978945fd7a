"""Moves arrays between any host memory and the GPU at the speed of the link.

Importing this loads no framework, not even NumPy, starts no thread and leaves CUDA alone.
"""

from . import _core, distributed
from ._chunks import map_chunks
from ._core import Error
from ._device_array import DeviceArray
from ._engine import Stats, pinned_empty, stats
from ._future import Future
from ._modules import move_
from ._prefetch import prefetch
from ._shapes import stack, take
from ._transfers import to_device, to_device_async, to_host, to_host_async

__version__: str = _core.version

__all__ = [
    "DeviceArray",
    "Error",
    "Future",
    "Stats",
    "distributed",
    "map_chunks",
    "move_",
    "pinned_empty",
    "prefetch",
    "stack",
    "stats",
    "take",
    "to_device",
    "to_device_async",
    "to_host",
    "to_host_async",
]
