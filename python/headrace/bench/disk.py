"""The baseline "disk": plain reads and writes of a file on several threads, with no GPU."""

import mmap
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

_BLOCK_BYTES = 4 * 2**20
# Each variant's name, its flag for `open`, and its threads.
VARIANTS = [
    (f"disk: {way}, {threads} threads", flag, threads)
    for way, flag, counts in (("direct", os.O_DIRECT, (4, 16)), ("buffered", 0, (1, 8)))
    for threads in counts
]


def aligned_buffer(size: int) -> mmap.mmap:
    """Returns resident memory for at least `size` bytes, which direct I/O accepts."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE
    return mmap.mmap(-1, -(-size // mmap.PAGESIZE) * mmap.PAGESIZE, flags)


def drop_from_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _in_blocks(call: Callable[..., int], descriptor: int, buffer: Any, threads: int) -> None:
    def move(offset: int) -> None:
        call(descriptor, [memoryview(buffer)[offset : offset + _BLOCK_BYTES]], offset)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(move, range(0, len(buffer), _BLOCK_BYTES)))


def read(path: Path, buffer: Any, flag: int, threads: int) -> None:
    with os.fdopen(os.open(path, os.O_RDONLY | flag), "rb") as file:
        _in_blocks(os.preadv, file.fileno(), buffer, threads)


def write(path: Path, buffer: Any, flag: int, threads: int) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | flag, 0o666), "wb") as file:
        os.posix_fallocate(file.fileno(), 0, len(buffer))
        _in_blocks(os.pwritev, file.fileno(), buffer, threads)
        os.fsync(file.fileno())
