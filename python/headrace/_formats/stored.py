"""Describes the arrays that a file holds."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .. import _core
from .._dtypes import ElementType


class Shard:
    """One file of a checkpoint. It stays open, so a save to its path cannot affect a load."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = _core.File.open(os.fsencode(path))
        self._header_when_closed: object = None

    def close_until_read(self) -> None:
        """Saves a file descriptor. The file must be in the safetensors format."""
        self._header_when_closed = self.file.read_safetensors_header()
        self.file.close()

    @contextlib.contextmanager
    def opened(self) -> Iterator[_core.File]:
        if self._header_when_closed is None:
            yield self.file
            return
        with contextlib.closing(_core.File.open(os.fsencode(self.path))) as file:
            if file.read_safetensors_header() != self._header_when_closed:
                raise ValueError(f"{self.path} has changed while its checkpoint was being loaded")
            yield file


class StoredArray(NamedTuple):
    """An array whose elements follow each other without gaps."""

    name: str
    dtype: ElementType
    shape: tuple[int, ...]
    offset: int
    shard: Shard
    big_endian: bool = False
    fortran_order: bool = False
