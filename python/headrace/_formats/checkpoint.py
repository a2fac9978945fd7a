"""Finds the files of a checkpoint, and reads and checks all their headers."""

import errno
import os
from pathlib import Path
from typing import Any

from . import index, nests, npy, safetensors
from .stored import Shard, StoredArray

DEFAULT_NAME = "model.safetensors"
_MOST_OPEN_SHARDS = 128  # A process may usually have 1,024 open files.
_ATTEMPTS = 20


def as_path(path: Any) -> Path:
    """Makes the path absolute, so that it means the same if the working directory changes."""
    if not (text := os.fsdecode(path)):
        raise FileNotFoundError(errno.ENOENT, "the path is empty")
    return Path(text).absolute()


def single_file(path: Path) -> Path:
    """Returns the file that a save to `path` replaces, if it needs no shards."""
    if path.is_dir():
        return path / DEFAULT_NAME
    return path.with_name(path.name.removesuffix(index.SUFFIX))


def _find(path: Path) -> Path:
    """Returns the one file or the index that `path` stands for.

    Like Hugging Face's loaders, this prefers a single file to its index. Both exist only during a
    save or after a killed one, and the single file is then whole.
    """
    if path.is_file():
        return path
    single = single_file(path)
    for each in (single, index.index_of(single), index.index_of(Path(os.path.realpath(single)))):
        if each.exists():
            return each
    if not path.is_dir():
        return path
    # macOS leaves a hidden file beside each one that it copies.
    names = sorted(each.name for each in path.iterdir() if not each.name.startswith("."))
    indexes = [each for each in names if each.endswith(f".safetensors{index.SUFFIX}")]
    files = [each for each in names if each.endswith(".safetensors")]
    found = indexes or [each for each in files if not index.is_one_of_many(each)]
    if len(found) == 1:
        return _find(single_file(path / found[0]))
    if found:
        raise ValueError(
            f"{path} has {', '.join(found[:5]) + ', ...' * (len(found) > 5)}; name one of them"
        )
    if files:
        raise FileNotFoundError(errno.ENOENT, f"{path} has the shard {files[0]}, but not its index")
    pickles = [each for each in names if each.endswith((".bin", ".pt", ".pth"))]
    hint = f"; {pickles[0]} may be a pickle, and Headrace never unpickles" if pickles else ""
    raise FileNotFoundError(errno.ENOENT, f"{path} has no safetensors file{hint}")


def _version(path: Path) -> object:
    """Returns a value that changes whenever a save replaces or removes the file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


class Checkpoint:
    """An .npy file, a safetensors file, or the shards of an index. Close it after use.

    Attributes:
        arrays: The arrays by name. The names of a tie share one `StoredArray`.
        metadata: That of all the shards, without the description of the nest.
        description: The nest that was saved, unless that is a dict from names to arrays.
    """

    def __init__(self, path: Path) -> None:
        self._shards: list[Shard] = []
        for attempts_left in reversed(range(_ATTEMPTS)):
            self.path = _find(path)
            self._version = _version(self.path)
            try:
                self._read_headers()
                return
            except BaseException as failure:
                self.close()
                # Another process's save removes the old files once the new ones are in place.
                is_replaced = isinstance(failure, FileNotFoundError) and (
                    self.is_replaced() or _find(path) != self.path
                )
                if not (is_replaced and attempts_left):
                    raise

    def is_replaced(self) -> bool:
        """Whether a save has ended since just before the checkpoint was opened."""
        return _version(self.path) != self._version

    def _read_headers(self) -> None:
        self.arrays: dict[str, StoredArray] = {}
        self.metadata: dict[str, str] = {}
        self.description: nests.Description | None = None
        self.is_npy = False
        self._read_shards() if self.path.suffix == ".json" else self._read_single_file()
        if (text := self.metadata.pop(nests.METADATA_KEY, None)) is not None:
            self._read_description(text)

    def close(self) -> None:
        while self._shards:
            self._shards.pop().file.close()

    def _open(self, path: Path) -> Shard:
        self._shards.append(Shard(path))
        return self._shards[-1]

    def _read_single_file(self) -> None:
        shard = self._open(self.path)
        self.is_npy = npy.is_npy(shard)
        if self.is_npy:
            self.arrays = {nests.SINGLE_NAME: npy.read_header(shard, nests.SINGLE_NAME)}
        else:
            self.arrays, self.metadata = safetensors.read_header(shard)

    def _read_shards(self) -> None:
        shard_of = index.read(self.path)
        arrays_of: dict[str, dict[str, StoredArray]] = {}
        for name in dict.fromkeys(shard_of.values()):
            try:
                shard = self._open(self.path.parent / name)
            except FileNotFoundError:
                missing = f"{self.path} names the shard {name!r}, which is missing"
                raise FileNotFoundError(errno.ENOENT, missing) from None
            arrays_of[name], metadata = safetensors.read_header(shard)
            self.metadata = metadata | self.metadata
            if len(self._shards) > _MOST_OPEN_SHARDS:
                shard.close_until_read()
        for key, name in shard_of.items():
            if key not in arrays_of[name]:
                raise ValueError(f"{self.path} says that {name} has {key!r:.200}, but it has not")
            self.arrays[key] = arrays_of[name][key]

    def _read_description(self, text: str) -> None:
        """Ignores a description that another tool has copied to a file with other tensors."""
        description = nests.Description(text, self.path)
        stored = {name: description.ties.get(name, name) for name in description.names}
        if set(stored.values()) == self.arrays.keys():
            self.arrays = {name: self.arrays[source] for name, source in stored.items()}
            self.description = description
        else:
            self.metadata[nests.METADATA_KEY] = text
