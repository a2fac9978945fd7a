"""Pinned memory, and the counts of a GPU's engine."""

import dataclasses
import math
import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

from . import _core, _elements, _frameworks
from ._frameworks.base import c_strides
from ._places import HOST
from ._tracing import uncompiled
from ._transfers import HostLike


@dataclasses.dataclass(frozen=True, slots=True)
class Stats:
    """Since the process began. Each byte is counted in one of the first three ways."""

    copies: int
    staged_bytes: int  # Went through Headrace's pinned memory.
    direct_bytes: int  # Went to the driver, since staging could not help.
    fallback_bytes: int  # Went to the driver, since no staging lane was ready.
    kernel_bytes: int  # Of all those, the bytes that a kernel moved.
    saved_bytes: int  # Staged bytes that packing, which C++ callers can ask for, kept off the link.
    pinned_bytes: int  # All that Headrace has pinned now, `pinned_empty`'s arrays included.
    threads: int  # The most that copy at once.


def stats(device: Any = None) -> Stats:
    """What Headrace has moved to and from a GPU, by default the current one."""
    return Stats(*_core.stats(_frameworks.resolve_gpu(device)))


@uncompiled
def pinned_empty(
    shape: SupportsIndex | Iterable[SupportsIndex],
    dtype: Any = "float64",
    *,
    device: Any = None,
    like: HostLike = None,
) -> Any:
    """An uninitialized array in pinned memory near a GPU, which moves without the CPU's help.

    It is a tensor if `dtype` is PyTorch's or `like` says so, and otherwise NumPy's. Forked
    processes share its memory, and dropping it waits for the GPU's queued work. For the device
    "cpu" it is an ordinary array.
    """
    from ._frameworks.numpy import view_of

    extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    element = _elements.parse(dtype)
    size = math.prod(extents) * element.size
    if min(extents, default=0) < 0 or size >= 2**56:
        raise ValueError(f"no array has shape {extents}")
    framework = _frameworks.for_results(like, on_host=True) or _frameworks.named(
        "torch" if _elements.is_torch_dtype(dtype) else "numpy"
    )
    dtype, gpu = framework.dtype(element), _frameworks.resolve_device(device)
    if gpu == HOST:
        return framework.new(extents, element, HOST)[0]
    buffer = _core.PinnedBuffer(max(size, 1), gpu)
    if framework.name == "NumPy":
        strides = c_strides(extents, element.size)
        memory = _core.Array(buffer.address, element.size, extents, strides, HOST)
        return view_of(memory, dtype, buffer)
    from ._frameworks.torch import over

    raw = view_of(_core.Array(buffer.address, 1, (max(size, 1),), (1,), HOST), "u1", buffer)
    return over(raw, extents, c_strides(extents, 1), dtype)
