"""Separate host arrays as the rows of one table, so that one gather replaces a call for each."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from . import _core
from ._places import HOST

# No array may count more than 2**56 bytes, and a table has a row at every byte between its frames.
_MOST_TABLE_BYTES = 2**54


class FrameTable(NamedTuple):
    memory: _core.Array
    rows: Any


def runs_of_like_frames(frames: Sequence[_core.Array], members: Sequence[int]) -> Iterator[range]:
    """Splits `members`, which have one shape and type, into runs that each make a table."""
    start = 0
    for n in range(1, len(members) + 1):
        first = frames[members[start]]
        if n < len(members) and members[n] == members[n - 1] + 1:
            frame = frames[members[n]]
            near = abs(frame.address - first.address) * first.bytes <= _MOST_TABLE_BYTES
            if near and frame.strides == first.strides:
                continue
        yield range(members[start], members[n - 1] + 1)
        start = n


def table_of(frames: Sequence[_core.Array], item_bytes: int) -> FrameTable:
    """Only the rows that are named may be read: between them there may be no memory."""
    import numpy as np

    starts = np.array([frame.address for frame in frames], np.int64)
    lowest = int(starts.min())
    shape = (int(starts.max()) - lowest + 1, *frames[0].shape)
    memory = _core.Array(lowest, item_bytes, shape, (1, *frames[0].strides), HOST)
    return FrameTable(memory, starts - lowest)
