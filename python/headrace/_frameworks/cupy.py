"""The adapter for CuPy arrays."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import cupy

from .. import _core, _dtypes
from .._dtypes import ElementType
from .._streams import LEGACY_STREAM
from .base import Allocator, Framework, Shape, in_bytes


def _locate(array: Any) -> _core.Array:
    return _core.Array(array.data.ptr, array.itemsize, array.shape, array.strides, array.device.id)


def _empty(shape: Shape, strides: Shape, dtype: Any) -> Any:
    memory = cupy.cuda.alloc(math.prod(shape) * dtype.itemsize)
    return cupy.ndarray(shape, dtype, memory, in_bytes(strides, dtype.itemsize))


def _as_cupy(array: Any, memory: _core.Array, element_type: ElementType) -> Any:
    """Returns `array`, or a CuPy array on its memory if it belongs to another framework."""
    if isinstance(array, cupy.ndarray):
        return array
    low, high = memory.span
    block = cupy.cuda.UnownedMemory(low, high - low, array, memory.device)
    start = cupy.cuda.MemoryPointer(block, memory.address - low)
    return cupy.ndarray(memory.shape, _dtypes.to_numpy(element_type), start, memory.strides)


# An array of any framework, its memory and its type.
Operand = tuple[Any, _core.Array, ElementType]


class CuPy(Framework):
    """CuPy's pool has no `record_stream`, so results always belong to the current stream."""

    name = "CuPy"
    locator = staticmethod(_locate)

    def stored_as(self, element_type: ElementType) -> ElementType:
        try:
            cupy.ndarray((0,), _dtypes.to_numpy(element_type))
        except ValueError:
            raise TypeError(f"CuPy has no {element_type.name}") from None
        return element_type

    @contextlib.contextmanager
    def allocating(self, device: int, stream: int | None) -> Iterator[Allocator]:
        with cupy.cuda.Device(device):
            yield _empty

    def current_device(self) -> int | None:
        return None if _core.is_emulated() else _core.current_device()

    def current_streams(self, device: int) -> list[int]:
        return [cupy.cuda.get_current_stream(device).ptr or LEGACY_STREAM]

    def copy_on_gpu(self, dst: Operand, src: Operand) -> None:
        """Queues a copy or a cast within one GPU, on CuPy's current stream there."""
        cupy.copyto(_as_cupy(*dst), _as_cupy(*src), casting="unsafe")


FRAMEWORK = CuPy()
