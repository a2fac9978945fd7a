"""Cuts a host array into chunks that have halos: some rows before them, and as many after."""

import numbers
import sys
from typing import Any, Literal, get_args

from .._device_array import DeviceArray
from .nest import Nest

Boundary = Literal["clamp", "zero", "wrap", "symmetric", "reflect"]
_LARGEST_HALO = 2**30


def checked_halo(halo: int, boundary: Boundary) -> int:
    if not (isinstance(halo, numbers.Integral) and 0 <= halo <= _LARGEST_HALO):
        raise ValueError(f"halo is {halo!r}; use one number of rows, from 0 to {_LARGEST_HALO:,}")
    if boundary not in get_args(Boundary):
        raise ValueError(f"boundary is {boundary!r}; use one of {', '.join(get_args(Boundary))}")
    return int(halo)


def _rows_for(first: int, count: int, rows: int, boundary: Boundary) -> Any:
    """Returns the rows that stand for some outside of the array. For "zero", any rows will do."""
    import numpy as np

    outside = np.arange(first, first + count)
    if boundary == "wrap":
        return outside % rows
    if boundary == "symmetric":
        return np.minimum(outside % (2 * rows), (-1 - outside) % (2 * rows))
    if boundary == "reflect" and rows > 1:
        return np.minimum(outside % (2 * rows - 2), -outside % (2 * rows - 2))
    return outside.clip(0, rows - 1)


def _library_of(array: Any) -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and isinstance(array, torch.Tensor) else sys.modules["numpy"]


def _joined_like(model: Any, parts: list[Any]) -> Any:
    """Joins the parts' rows. The result has the order of axes in memory that `model` has."""
    library = _library_of(model)
    strides = model.strides if library.__name__ == "numpy" else model.stride()
    order = sorted(range(model.ndim), key=lambda axis: -abs(strides[axis]))
    in_order = list(range(model.ndim))
    sorted_parts = [library.moveaxis(each, order, in_order) for each in parts]
    return library.moveaxis(library.concatenate(sorted_parts, order.index(0)), in_order, order)


class Padded:
    """Slices like `table`, but adds the halo. The rows beyond its ends are read at once."""

    def __init__(self, table: Any, rows: int, halo: int, boundary: Boundary) -> None:
        self._table, self._rows, self._halo = table, rows, halo

        def read(first: int) -> Any:
            if rows == 0:
                empty = table[:0]
                return _library_of(empty).zeros((halo, *empty.shape[1:]), dtype=empty.dtype)
            # An array in a file can be sliced, but not indexed by any list.
            wanted = _rows_for(first, halo, rows, boundary)
            values = table[int(wanted.min()) : int(wanted.max()) + 1][wanted - wanted.min()]
            return _library_of(values).zeros_like(values) if boundary == "zero" else values

        self._before, self._after = read(-halo), read(rows)

    def __getitem__(self, chunk: slice) -> Any:
        first, end = chunk.start - self._halo, chunk.stop + self._halo
        inside = self._table[max(first, 0) : min(end, self._rows)]
        if first >= 0 and end <= self._rows:
            return inside
        before, after = self._before[chunk.start :], self._after[: max(end - self._rows, 0)]
        return _joined_like(inside, [before, inside, after])


def without_halo(result: Any, chunk: slice, halo: int) -> Any:
    """Drops the halo's rows from those arrays of a nest that have them."""

    def trimmed(array: Any) -> Any:
        rows = chunk.stop - chunk.start
        if getattr(array, "shape", ())[:1] != (rows + 2 * halo,):
            return array
        return array._rows(halo, rows) if isinstance(array, DeviceArray) else array[halo:-halo]

    if not halo:
        return result
    nest = Nest.of_arrays(result, "result")
    return nest.rebuild([trimmed(each) for each in nest.leaves])
