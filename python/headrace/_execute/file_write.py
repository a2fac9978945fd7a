"""Plans the files of one call of `save`, and puts them in the place of the old checkpoint."""

import bisect
import contextlib
import math
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .. import _core
from .._devices import HOST
from .._dtypes import ElementType
from .._formats import index, nests, npy, safetensors
from .._ordering import DeviceBatch
from .._plan.arrays import Arrays
from .move import Move

# A shard gets its name only when all are written, so that a killed save leaves none behind. But
# each holds a file descriptor until then.
_MOST_UNNAMED_SHARDS = 128


class _File(NamedTuple):
    path: Path
    header: bytes
    size: int
    members: range  # Indices of the arrays.
    offsets: list[int]


def _sources(named: Mapping[str, Any]) -> Arrays:
    names = list(named)
    arrays = Arrays(list(named.values()), lambda index: f"the array {names[index]!r}")
    resolved = {}
    for group in arrays.groups:
        if group.traits.opaque:
            raise TypeError(
                f"{arrays.path(group.members[0])} is a sparse, quantized or distributed tensor; "
                "save a dense one, or use torch.distributed.checkpoint"
            )
        if group.traits.lazy:
            for member, array in zip(group.members, group.arrays, strict=True):
                resolved[member] = group.framework.cast(array, group.traits.element_type)
    if not resolved:
        return arrays
    return Arrays([resolved.get(n, each) for n, each in enumerate(arrays.objects)], arrays.path)


def _find_ties(arrays: Arrays) -> dict[int, int]:
    """Maps each array to the first one that has the same memory, layout and type."""
    firsts: dict[object, int] = {}
    ties = {}
    types = {n: group.traits[:2] for group in arrays.groups for n in group.members}
    for n, memory in enumerate(arrays.memories()):
        place = (memory.address, memory.shape, memory.strides, types[n])
        if memory.bytes != 0 and (first := firsts.setdefault(place, n)) != n:
            ties[n] = first
    return ties


def _divide(sizes: list[int], most_bytes: int | None) -> list[range]:
    """Divides arrays into shards, in their order. An array over the limit is alone in its shard."""
    starts, used = [0], 0
    for n, size in enumerate(sizes):
        if most_bytes is not None and used != 0 and size != 0 and used + size > most_bytes:
            starts.append(n)
            used = 0
        used += size
    return list(map(range, starts, [*starts[1:], len(sizes)]))


class Save:
    """One checkpoint. The constructor checks the nest and plans the files, and `run` writes them.

    `path` is the single file. With shards, their index is named after it.
    """

    def __init__(
        self,
        nest: Any,
        path: Path,
        metadata: Mapping[str, str],
        max_shard_bytes: int | None,
        *,
        as_npy: bool,
        durable: bool,
    ) -> None:
        self.path, self._durable, self._is_npy = path, durable, as_npy
        self._index: bytes | None = None
        flattened = nests.Flattened(nest, "x")
        names = list(flattened.arrays)
        self._arrays = _sources(flattened.arrays)
        ties = {names[n]: names[first] for n, first in _find_ties(self._arrays).items()}
        if ties:
            kept = zip(names, self._arrays.objects, strict=True)
            self._arrays = _sources({name: array for name, array in kept if name not in ties})
            names = [name for name in names if name not in ties]
        self._shapes = [each.shape for each in self._arrays.memories()]
        types = {n: each.traits.element_type for each in self._arrays.groups for n in each.members}
        self._types: list[ElementType] = [types[n] for n in range(len(names))]
        sizes = [math.prod(shape) * types[n].size for n, shape in enumerate(self._shapes)]
        self.bytes = sum(sizes)
        if as_npy:
            if flattened.tree != {"array": nests.SINGLE_NAME} or metadata or max_shard_bytes:
                raise ValueError(f"{path} can hold one array, with no metadata and no shards")
            header = npy.make_header(self._types[0], self._shapes[0])
            self._files = [_File(path, header, len(header) + self.bytes, range(1), [len(header)])]
            return
        description = nests.describe(flattened, ties)
        self._lay_out_shards(names, _divide(sizes, max_shard_bytes), metadata, description)

    def _lay_out_shards(
        self,
        names: list[str],
        shards: list[range],
        metadata: Mapping[str, str],
        description: Mapping[str, str],
    ) -> None:
        for group in self._arrays.groups:
            try:
                shapes = [self._shapes[n] for n in group.members]
                safetensors.check_storable(group.traits.element_type, shapes)
            except TypeError as cause:
                culprit = self._arrays.path(group.members[0])
                raise TypeError(f"{culprit} cannot be saved: {cause}") from None
        if any(group.framework.name == "PyTorch" for group in self._arrays.groups):
            metadata = {"format": "pt", **metadata}  # Hugging Face's loaders look for it.
        file_names = index.shard_names(self.path, len(shards)) if shards[1:] else [self.path.name]
        self._files = []
        for file_name, members in zip(file_names, shards, strict=True):
            header, offsets, size = safetensors.make_header(
                [(names[n], self._types[n], self._shapes[n]) for n in members],
                metadata if self._files else {**metadata, **description},
            )
            self._files.append(
                _File(self.path.with_name(file_name), header, size, members, offsets)
            )
        if shards[1:]:
            shard_of = {names[n]: each.path.name for each in self._files for n in each.members}
            self._index = index.make(shard_of, self.bytes)

    def take_snapshot(self) -> None:
        """Copies the arrays to host memory of their own, from which `run` then writes."""
        torch: Any = sys.modules.get("torch")
        with torch.no_grad() if torch else contextlib.nullcontext():
            copies = Move(self._arrays.objects, HOST, copy=True).run()
        self._arrays = Arrays(copies, self._arrays.path)

    def run(self) -> None:
        """At every moment, the path leads to the whole old checkpoint or the whole new one."""
        old_index = index.index_of(self.path)
        is_sharded = not self._is_npy and os.path.lexists(old_index)
        if self._index is None:
            old_shards = _shards_of(old_index) if is_sharded else set()
            with contextlib.closing(
                self._create(self.path, self._files[0].size, _model(self.path, old_shards))
            ) as file:
                self._fill(file, self._files[0])
                file.commit()
            stale = old_index if is_sharded else None
        else:
            old_shards = self._commit_shards(self._index)
            stale = self.path if os.path.lexists(self.path) else None
        if stale:  # Until a stale single file is gone for good, loaders take it for the checkpoint.
            stale.unlink(missing_ok=True)
            if self._durable:
                _sync_folder(stale.parent)
        for each in old_shards - {self.path}:
            each.unlink(missing_ok=True)

    def _create(self, path: Path, size: int, model: Path | None) -> _core.File:
        # `self.path` is no link. An index that is one belongs to the shards beside its target, and
        # that checkpoint must stay whole.
        return _core.File.replacing(
            os.fsencode(path),
            size,
            self._durable,
            follow_link=False,
            permissions_of=os.fsencode(model or ""),
        )

    def _commit_shards(self, text: bytes) -> set[Path]:
        """Writes the shards and then their index. Returns the shards of the index it replaces."""
        path = index.index_of(self.path)
        model = _model(self.path, _shards_of(path))
        unnamed: list[_core.File] = []
        try:
            with contextlib.ExitStack() as opened:
                for each in self._files:
                    file = opened.enter_context(
                        contextlib.closing(self._create(each.path, each.size, model))
                    )
                    self._fill(file, each)
                    unnamed.append(file)
                    if len(unnamed) > _MOST_UNNAMED_SHARDS:
                        unnamed[0].commit()
                        unnamed.pop(0).close()
                index_file = opened.enter_context(
                    contextlib.closing(
                        self._create(path, len(text), None if path.exists() else model)
                    )
                )
                index_file.write(0, text)
                for file in unnamed:
                    file.commit()
                old_shards = _shards_of(path)
                index_file.commit()
        except BaseException:
            self._discard_shards(path)
            raise
        return old_shards

    def _discard_shards(self, index_path: Path) -> None:
        """Removes the new shards, unless the failure came after their index had been renamed."""
        with contextlib.suppress(OSError):
            if self._files[0].path not in _shards_of(index_path):
                for each in self._files:
                    each.path.unlink(missing_ok=True)

    def _fill(self, file: _core.File, planned: _File) -> None:
        file.write(0, planned.header)
        arrays, stored = self._arrays, _core.ArrayTable()
        shapes = [self._shapes[n] for n in planned.members]
        item_bytes = [self._types[n].size for n in planned.members]
        _core.describe_stored(stored, shapes, item_bytes, planned.offsets, False)
        batches: dict[int, _core.FileBatch] = {}
        orders: dict[int, DeviceBatch] = {}
        first, end = planned.members.start, planned.members.stop
        for group in arrays.groups:
            low, high = (bisect.bisect_left(group.members, each) for each in (first, end))
            members = group.members[low:high]
            batch = batches.setdefault(group.device, _core.FileBatch(reads=False))
            in_file = group.traits.element_type.for_core()
            for n in members:
                batch.add(arrays.memory[n], stored[n - first], group.for_core(), in_file)
            if group.device != HOST:
                if group.device not in orders:
                    orders[group.device] = DeviceBatch(group.device, None, group.framework)
                orders[group.device].reads(group.framework, arrays.pick(members), group.device)
        for device, batch in batches.items():
            if device in orders:
                orders[device].follow_earlier_work()
            while batch.run_slice(file, orders[device].stream if device in orders else None):
                pass


def _shards_of(index_path: Path) -> set[Path]:
    """Returns the safetensors files that an index names. A missing or bad index names none."""
    try:
        names = set(index.read(index_path).values())
    except (FileNotFoundError, ValueError):
        return set()
    return {index_path.parent / name for name in names if name.endswith(".safetensors")}


def _model(single: Path, shards: set[Path]) -> Path | None:
    """Returns a file of the old checkpoint, whose permissions the new files get."""
    return next((each for each in (single, *sorted(shards)) if each.exists()), None)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
