"""JAX's arrays as results. As sources they come through DLPack."""

import contextlib
from typing import Any

import jax

from .. import _core, _elements
from .._elements import Element
from .base import Empty, Framework, Shape, c_strides


def _locate(array: Any) -> _core.Array:
    size = array.dtype.itemsize
    device = next(iter(array.devices())).local_hardware_id
    address = array.unsafe_buffer_pointer()
    return _core.Array(address, size, array.shape, c_strides(array.shape, size), device)


class Jax(Framework):
    """A result is filled after JAX has made it, and before anyone else sees it."""

    name = "JAX"
    way = staticmethod(_locate)

    def stored_as(self, element: Element) -> Element:
        if element.kind == "V":
            raise TypeError(f"JAX has no {element.name}")
        return _elements.from_numpy(jax.dtypes.canonicalize_dtype(self.dtype(element)))

    def allocating(
        self, device: int, stream: int | None
    ) -> contextlib.AbstractContextManager[Empty]:
        gpus = [
            each for each in jax.local_devices(backend="cuda") if each.local_hardware_id == device
        ]
        if not gpus:
            raise ValueError(f"JAX does not use GPU {device} in this process")

        def empty(shape: Shape, strides: Shape, dtype: Any) -> Any:
            with jax.ensure_compile_time_eval():
                return jax.numpy.empty(shape, dtype, device=gpus[0]).block_until_ready()

        return contextlib.nullcontext(empty)


FRAMEWORK = Jax()
