"""Puts new files in the place of a checkpoint, so that its path always leads to a whole one."""

import contextlib
import errno
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from .. import _core
from .._formats import index

# A shard gets its name only when all are written, so that a killed save seldom leaves any behind.
# But each holds two file descriptors until then.
_MOST_UNNAMED_SHARDS = 32


class NewFile(NamedTuple):
    path: Path
    size: int
    fill: Callable[[_core.File], None]


class Replacement:
    """Replaces the checkpoint `path`, whether that is a single file or has an index.

    `files` is the one file `path`, or shards with new names and then their index. If `is_outdated`
    returns true just before the last file is renamed, nothing is replaced.
    """

    def __init__(
        self,
        path: Path,
        files: Sequence[NewFile],
        is_outdated: Callable[[], bool],
        *,
        durable: bool,
    ) -> None:
        self._path, self._index = path, index.index_of(path)
        self._files, self._is_outdated, self._durable = files, is_outdated, durable
        self._new_shards = {each.path for each in files[:-1]}
        self._old_shards = _shards_of(self._index)
        self._has_renamed = False

    def run(self) -> None:
        try:
            self._write()
            self._remove_unused_files()
        except BaseException:  # Ctrl-C may also have come during the removal.
            with contextlib.suppress(OSError):
                self._remove_unused_files()
            raise

    def _write(self) -> None:
        # The new files take their permissions from the old ones, which may have other names.
        old = next((each for each in (self._path, *sorted(self._old_shards)) if each.exists()), "")
        unnamed: list[_core.File] = []
        with contextlib.ExitStack() as opened:
            for path, size, fill in self._files:
                # An index that is a link belongs to the shards beside its target, and so stays.
                file = _core.File.replacing(
                    os.fsencode(path),
                    size,
                    self._durable,
                    follow_link=path == self._path,
                    permissions_of=os.fsencode("" if path.exists() else old),
                )
                unnamed.append(opened.enter_context(contextlib.closing(file)))
                fill(file)
                if self._durable:  # Otherwise the disk would be waited for between two renames.
                    file.sync()
                if len(unnamed) > _MOST_UNNAMED_SHARDS:
                    unnamed[0].commit()
                    unnamed.pop(0).close()
            for file in unnamed[:-1]:
                file.commit()
            self._old_shards |= _shards_of(self._index)  # Another process may have saved meanwhile.
            if not self._is_outdated():
                unnamed[-1].commit()
                self._has_renamed = True

    def _remove_unused_files(self) -> None:
        """Removes the old checkpoint if the new one is in place, and otherwise the new shards."""
        stale = self._path if self._new_shards else self._index
        is_in_place = self._has_renamed or self._new_shards & _shards_of(self._index)
        if is_in_place and os.path.lexists(stale):
            stale.unlink(missing_ok=True)
            if self._durable:  # Loaders would prefer a single file that came back to the index.
                _sync_folder(stale.parent)
        if unused := (self._old_shards | self._new_shards) - {self._path}:
            # A copy of the old index, or a link to it, still needs its shards.
            for each in self._path.parent.glob(f"*{index.SUFFIX}"):
                unused -= _shards_of(each)
        for each in unused:
            each.unlink(missing_ok=True)


def _shards_of(index_path: Path) -> set[Path]:
    """Returns the safetensors files that an index names. A missing or bad index names none."""
    try:
        names = set(index.read(index_path).values()) if os.path.lexists(index_path) else set()
    except (FileNotFoundError, IsADirectoryError, PermissionError, ValueError):
        return set()
    return {index_path.parent / name for name in names if name.endswith(".safetensors")}


def _sync_folder(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as failure:
        # Some file systems cannot sync a folder, and a folder need not be readable.
        if failure.errno not in (errno.EINVAL, errno.EACCES):
            raise
