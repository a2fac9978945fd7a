"""Runs one call of `load`: first all checks, then allocation and the reads."""

import bisect
import collections
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from .. import _core, _dtypes, _frameworks
from .._devices import HOST
from .._formats.safetensors import FLOAT4_PAIR
from .._formats.stored import Shard, StoredArray
from .._frameworks.base import Framework, Traits
from .._ordering import DeviceBatch
from .._plan.arrays import Arrays, Group, pick
from .._plan.casts import CastRule, check_fit, library_can_cast
from .._plan.steps import Step, steps_to_new_arrays, steps_to_outs
from .move import Move

# Thousands of small arrays take as long to allocate as to read. So they are allocated this many at
# a time, while those before them in the same file are being read.
_PORTION = 4096


class StoredArrays(Arrays):
    """Presents arrays in files as host arrays of `framework`, so that `Move`'s plans apply."""

    def __init__(self, stored: list[StoredArray], framework: Framework) -> None:
        self.objects, self.has_foreign = stored, False
        self.path = lambda index: f"{stored[index].name!r} in {stored[index].shard.path}"
        self.memory = _core.ArrayTable()
        _core.describe_stored(
            self.memory,
            [each.shape for each in stored],
            [each.dtype.size for each in stored],
            [each.offset for each in stored],
            bool(stored) and stored[0].fortran_order,  # Such an array is alone in its file.
        )
        members_by_type = collections.defaultdict(list)
        for index, each in enumerate(stored):
            members_by_type[each.dtype].append(index)
        self.groups = []
        for element_type, members in members_by_type.items():
            as_bytes = element_type == FLOAT4_PAIR and framework.name != "PyTorch"
            traits = Traits(
                _dtypes.NAMED["uint8"] if as_bytes else element_type, stored[members[0]].big_endian
            )
            self.groups.append(Group(members, pick(stored, members), framework, traits, HOST))


def _goes_straight(step: Step) -> bool:
    """Whether the C++ library can read the step's arrays straight into their results."""
    is_plain = not (step.delegated or step.by_field)
    return is_plain and library_can_cast(step.source.traits.element_type, step.element_type)


def _read_whole(batch: _core.FileBatch, shard: Shard, stream: int | None) -> None:
    with shard.opened() as file:
        while batch.run_slice(file, stream):
            pass


def _new_batch() -> _core.FileBatch:
    return _core.FileBatch(reads=True)


class Load:
    """Reads arrays into new results, or into `outs`.

    The constructor checks everything that the headers can tell, and then allocates the first
    results. `device` may be None only with `outs`, each of which is then filled wherever it is.
    """

    def __init__(
        self,
        sources: StoredArrays,
        device: int | None,
        cast: CastRule,
        like: Framework | None,
        outs: Arrays | None = None,
    ) -> None:
        self.sources, self._cast, self._has_outs = sources, cast, outs is not None
        self.batches: dict[int, DeviceBatch] = {}
        if outs is not None:
            self.steps = steps_to_outs(sources, outs, device, cast, like, anywhere=device is None)
            self.results, self.targets = outs.objects, outs.memory
            outs.wait_for_pinned()
        else:
            assert device is not None
            self.steps = steps_to_new_arrays(sources, device, cast, like)
            self.results, self.targets = [None] * len(sources.objects), _core.ArrayTable()
        for step in self.steps:
            if step.must_fit:
                self._check_fit(step)
        for step in filter(_goes_straight, self.steps):
            if outs is None:
                self._allocate(step, step.members[:_PORTION])
            else:
                step.framework.mark_modified(pick(self.results, step.members))
                self._declare_writes(step, step.members)

    def _check_fit(self, step: Step) -> None:
        for index in step.members:
            values = self._read_as_stored(step, index, _frameworks.named("numpy"))
            check_fit(values, step.element_type, functools.partial(self.sources.path, index))

    def _allocate(self, step: Step, members: list[int]) -> None:
        """Allocates the results that these members still lack."""
        framework, members = step.framework, [n for n in members if self.results[n] is None]
        if not members:
            return
        with framework.allocating(step.device, None) as empty:
            self.targets.allocate(
                self.sources.memory,
                members,
                self.results,
                empty,
                framework.recycled_empty if step.device == HOST else None,
                framework.dtype(step.element_type),
                framework.locator,
            )
        self._declare_writes(step, members)

    def _declare_writes(self, step: Step, members: list[int]) -> None:
        if step.device == HOST:
            return
        if step.device not in self.batches:
            self.batches[step.device] = DeviceBatch(step.device, None, step.framework)
        batch = self.batches[step.device]
        batch.writes(step.framework, pick(self.results, members), fresh=not self._has_outs)
        batch.follow_earlier_work()

    def run(self, on_progress: Callable[[int], None]) -> list[Any]:
        """Reads and waits. `on_progress` gets the number of bytes that have been begun so far."""
        done = 0
        for size in self._read_all():
            done += size
            on_progress(done)
        for each in self.batches.values():
            each.finish()
        return self.results

    def take_pieces(self) -> list[tuple[int, int, int]]:
        """Returns the reads that bring unchanged bytes to a GPU, which `run` then leaves out.

        Each is a destination's address, a source and a size. A source counts the bytes of all the
        arrays, one after the other. The caller must make these copies with `read_pieces`.
        """
        for step in filter(_goes_straight, self.steps):
            self._allocate(step, step.members)
        stored = self.sources.memories()
        self._starts = [0, *itertools.accumulate(each.bytes for each in stored)]
        pieces, left = [], []
        for step in self.steps:
            is_unchanged = step.source.traits[:2] == (step.element_type, False)
            in_c_order = not step.source.arrays[0].fortran_order
            if step.device != HOST and _goes_straight(step) and is_unchanged and in_c_order:
                pieces += [
                    (self.targets[n].address, self._starts[n], stored[n].bytes)
                    for n in step.members
                ]
            else:
                left.append(step)
        self.steps = left
        return sorted((each for each in pieces if each[2] != 0), key=lambda each: each[1])

    def read_pieces(self, pieces: list[tuple[int, int, int]], gpu: int, stream: int) -> None:
        """Reads any parts of the pieces from `take_pieces`, to any addresses on `gpu`."""
        batches: dict[Shard, _core.FileBatch] = collections.defaultdict(_new_batch)
        as_bytes = _dtypes.NAMED["uint8"].for_core()
        for dst, source, size in pieces:
            index = bisect.bisect_right(self._starts, source) - 1
            address = self.sources.memory[index].address + source - self._starts[index]
            memory = _core.Array(dst, 1, (size,), (1,), gpu)
            stored = _core.Array(address, 1, (size,), (1,), HOST)
            batches[self.sources.objects[index].shard].add(memory, stored, as_bytes, as_bytes)
        for shard, batch in batches.items():
            _read_whole(batch, shard, stream)

    def _read_all(self) -> Iterator[int]:
        """Yields the number of bytes after each part of the work."""
        for (shard, device), portions in self._portions().items():
            batch, stream = _new_batch(), None
            if device != HOST:
                stream = self.batches[device].stream
                self.batches[device].wait()  # Ctrl-C can end this wait, unlike those of `batch`.
            with shard.opened() as file:
                for step, members in portions:
                    needs_allocation = self.results[members[-1]] is None
                    if needs_allocation and stream is not None:
                        while size := batch.start_slice(file, stream):
                            yield size
                    self._allocate(step, members)
                    types = step.element_type.for_core(step.big_endian), step.source.for_core()
                    batch.add_all(self.targets, self.sources.memory, members, *types)
                while size := batch.run_slice(file, stream):
                    yield size
        for step in self.steps:
            for index in () if _goes_straight(step) else step.members:
                self._read_by_way_of_the_host(step, index)
                yield self.sources.memory[index].bytes

    def _portions(self) -> dict[tuple[Shard, int], list[tuple[Step, list[int]]]]:
        """Sorts the arrays that go straight to their results by their file and their device."""
        portions: dict[tuple[Shard, int], list[Any]] = collections.defaultdict(list)
        for step in filter(_goes_straight, self.steps):
            members_by_shard = collections.defaultdict(list)
            for index in step.members:
                members_by_shard[self.sources.objects[index].shard].append(index)
            for shard, members in members_by_shard.items():
                portions[shard, step.device] += [
                    (step, members[n : n + _PORTION]) for n in range(0, len(members), _PORTION)
                ]
        return portions

    def _read_as_stored(self, step: Step, index: int, framework: Framework) -> Any:
        """Reads one array into a host array of its own type."""
        stored, element_type = self.sources.objects[index], step.source.traits.element_type
        array, memory = framework.new(stored.shape, element_type, HOST)
        batch = _new_batch()
        batch.add(
            memory, self.sources.memory[index], element_type.for_core(), step.source.for_core()
        )
        _read_whole(batch, stored.shard, None)
        return array

    def _read_by_way_of_the_host(self, step: Step, index: int) -> None:
        """Leaves a cast, or a kind of result, to `Move`. The host holds one array at a time."""
        array = self._read_as_stored(step, index, step.caster)
        wanted = self._cast(step.source.traits.element_type)
        dtype = wanted and (wanted.numpy or wanted.name)
        if self._has_outs:
            Move(array, step.device, dtype=dtype, out=self.results[index]).run()
        else:
            self.results[index] = Move(array, step.device, dtype=dtype, like=step.framework).run()
