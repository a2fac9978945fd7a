"""The adapter for CuPy arrays."""

import contextlib
import math
import types
from collections.abc import Iterator
from typing import Any

import cupy

from .. import _core, _dtypes
from .._dtypes import ElementType
from .._streams import LEGACY_STREAM
from .base import Allocator, Framework, Shape, in_bytes


def _locate(array: Any) -> _core.Array:
    return _core.Array(
        array.data.ptr, array.itemsize, array.shape, array.strides, array.data.device_id
    )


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


def _wrap_stream(handle: int) -> Any:
    if not hasattr(cupy.cuda.Stream, "from_external"):  # It is new in CuPy 14.
        return cupy.cuda.ExternalStream(handle)
    foreign = types.SimpleNamespace(__cuda_stream__=lambda: (0, handle))
    return cupy.cuda.Stream.from_external(foreign)


Operand = tuple[Any, _core.Array]  # An array of any framework, and its memory.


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

    def try_copy_strided(self, out: Any, source: Any) -> bool:
        """Copies a strided array into a contiguous one of the same type on the current GPU.

        Returns False, and has then changed nothing, for any other arguments. `Move` would call the
        same kernel, but would take as long to plan as the kernel takes for 100 MB.
        """
        if not (
            type(out) is type(source) is cupy.ndarray
            and out.dtype == source.dtype
            and out.dtype.isnative
            and out.dtype.kind in "biufc"
            and out.shape == source.shape
            and out.flags.c_contiguous
            and not source.flags.c_contiguous
            and out.data.device_id == source.data.device_id == cupy.cuda.runtime.getDevice()
        ):
            return False
        first, memory = out.data.ptr, _locate(source)
        low, high = memory.span
        if (
            (first < high and low < first + out.nbytes)
            or first % out.itemsize
            or not memory.aligned
        ):
            return False
        out[...] = source
        return True

    def copy_on_gpu(
        self, dst: Operand, src: Operand, element_type: ElementType, stream: int
    ) -> None:
        """Queues a copy between two arrays of one type on one GPU."""
        device = dst[1].device
        with contextlib.ExitStack() as restore:
            if [stream] != self.current_streams(device):
                restore.enter_context(cupy.cuda.Device(device))
                restore.enter_context(_wrap_stream(stream))
            cupy.copyto(_as_cupy(*dst, element_type), _as_cupy(*src, element_type))


FRAMEWORK = CuPy()
