"""Plans the files of one call of `save`, and fills them."""

import bisect
import contextlib
import functools
import math
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .. import _core
from .._devices import HOST
from .._dtypes import ElementType
from .._formats import index, nests, npy, safetensors
from .._optional import class_if_imported
from .._ordering import DeviceBatch
from .._plan.arrays import Arrays
from .file_replace import NewFile, Replacement
from .move import Move


class _File(NamedTuple):
    path: Path
    header: bytes
    size: int
    members: range  # Indices of the arrays.
    offsets: list[int]


def _sources(named: Mapping[str, Any]) -> Arrays:
    names = list(named)
    offloaded = class_if_imported("headrace._offload.placeholders", "OffloadedTensor")
    leaves = [each.host_copy() if isinstance(each, offloaded) else each for each in named.values()]
    arrays = Arrays(leaves, lambda index: f"the array {names[index]!r}")
    arrays.wait_for_pinned()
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
        self.path, self._durable = path, durable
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

    def run(self, is_outdated: Callable[[], bool]) -> None:
        files = [
            NewFile(each.path, each.size, functools.partial(self._fill, each))
            for each in self._files
        ]
        if text := self._index:
            files.append(
                NewFile(index.index_of(self.path), len(text), lambda file: file.write(0, text))
            )
        Replacement(self.path, files, is_outdated, durable=self._durable).run()

    def _fill(self, planned: _File, file: _core.File) -> None:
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
