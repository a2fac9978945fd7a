"""Moves arrays between any host memory and the GPU at the speed of the link.

Importing the package loads no framework, not even NumPy, starts no thread and makes no CUDA call.
"""

# Each layer imports only from the layers below it:
#
#   distributed, bench/
#   _functions/    the public calls
#   _offload/      keeps a PyTorch model's weights and activations on the host
#   _execute/      allocates the results and runs the copies
#   _formats/      reads and writes the headers of checkpoints
#   _plan/         finds the arrays, checks them and decides what becomes of each
#   _ordering      orders the copies with the program's streams
#   _frameworks/   one adapter for each array library
#   the other modules in this folder, and the extension _core

from . import _core, distributed
from ._core import Error
from ._device_array import DeviceArray
from ._execute.future import Future
from ._execute.parking import Parked
from ._execute.pending_saves import SaveFuture
from ._functions.load import ArrayInfo, Header, load, load_header
from ._functions.map_chunks import map_chunks
from ._functions.modules import move_
from ._functions.offload import (
    Offload,
    Sleeper,
    empty_cache,
    offload,
    offload_activations,
    park,
    sleep,
)
from ._functions.pinned_empty import pinned_empty
from ._functions.prefetch import prefetch
from ._functions.save import save, save_async
from ._functions.stack import stack
from ._functions.stats import Stats, stats
from ._functions.take import take
from ._functions.transfers import to_device, to_device_async, to_host, to_host_async

__version__: str = _core.version

__all__ = [
    "ArrayInfo",
    "DeviceArray",
    "Error",
    "Future",
    "Header",
    "Offload",
    "Parked",
    "SaveFuture",
    "Sleeper",
    "Stats",
    "distributed",
    "empty_cache",
    "load",
    "load_header",
    "map_chunks",
    "move_",
    "offload",
    "offload_activations",
    "park",
    "pinned_empty",
    "prefetch",
    "save",
    "save_async",
    "sleep",
    "stack",
    "stats",
    "take",
    "to_device",
    "to_device_async",
    "to_host",
    "to_host_async",
]
