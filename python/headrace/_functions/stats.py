"""`stats`: reports the counters of a GPU's engine."""

import dataclasses
from typing import Any

from .. import _core, _frameworks


@dataclasses.dataclass(frozen=True, slots=True)
class Stats:
    """Counters since the process began. Each byte counts once: as staged, direct or fallback."""

    copies: int
    staged_bytes: int  # Bytes that went through Headrace's pinned memory.
    direct_bytes: int  # Bytes passed to the driver, since staging could not help.
    fallback_bytes: int  # Bytes passed to the driver, since no staging lane was ready.
    kernel_bytes: int  # The bytes among those three counts that a kernel moved.
    saved_bytes: int  # Staged bytes that packing, an option in C++, kept off the link.
    pinned_bytes: int  # The memory that Headrace has pinned now, including `pinned_empty`'s.
    threads: int  # The largest number of threads that copy at once.
    cached_bytes: int  # The pages of dropped download results that are kept for the next ones.
    parked_bytes: int  # The size of the arrays that are parked now.
    packed_bytes: int  # The host memory that they take. Until they have arrived, it is that size.


def stats(device: Any = None) -> Stats:
    """Returns what Headrace has moved to and from a GPU, by default the current GPU."""
    return Stats(*_core.stats(_frameworks.resolve_gpu(device)))
