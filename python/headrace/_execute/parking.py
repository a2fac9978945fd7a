"""`Parked`, the result of `park`: a nest whose arrays wait on the host."""

import collections
from typing import Any, NamedTuple

from .. import _core
from .._devices import HOST
from .._dtypes import ElementType
from .._frameworks.base import Framework, c_strides
from .._ordering import DeviceBatch
from .._plan.arrays import Arrays, Group
from .._plan.nest import Nest
from .._plan.outs import check_outs
from .._tracing import refuse_tracing, uncompiled
from .move import Move


class _Leaf(NamedTuple):
    """What is kept of an array on a GPU."""

    framework: Framework
    element_type: ElementType
    memory: _core.Array

    def stand_in(self) -> Any:
        """Returns an array of the same shape that has no memory."""
        if self.framework.name == "PyTorch":
            import torch

            dtype = self.framework.dtype(self.element_type)
            return torch.empty(self.memory.shape, dtype=dtype, device="meta")
        import numpy as np

        return np.broadcast_to(np.uint8(0), self.memory.shape)

    def allocate(self) -> Any:
        memory = self.memory
        strides = c_strides(memory.shape, 1)
        if memory.dense:
            strides = tuple(abs(each) // memory.item_bytes for each in memory.strides)
        with self.framework.allocating(memory.device, None) as empty:
            return empty(memory.shape, strides, self.framework.dtype(self.element_type))


def _plain_arrays(nest: Nest) -> Arrays:
    if nest.unmovable:
        opaque = nest.unmovable[0]
        raise TypeError(
            f"{opaque.path} is a {type(opaque.value).__name__}, which cannot be taken apart; park "
            "a list or a dict of its arrays"
        )
    arrays = Arrays(nest.leaves, nest.path)
    for group in arrays.groups:
        traits, path = group.traits, nest.path(group.members[0])
        if traits.tracked:
            raise ValueError(
                f"{path} requires grad, and parking would cut it from its graph; detach it, or use "
                "torch.no_grad()"
            )
        if traits.opaque or traits.subclass or traits.lazy:
            raise TypeError(
                f"{path} is an offloaded, sparse or quantized tensor, a subclass, or a conjugate "
                "or negative view; park a plain tensor"
            )
    return arrays


class _OnGpus:
    """Orders the work of a park or a fetch with the current streams of its arrays."""

    def __init__(self, arrays: Arrays, *, written: bool) -> None:
        self._arrays = arrays
        self.groups: list[Group] = [each for each in arrays.groups if each.device != HOST]
        self.batches: dict[int, DeviceBatch] = {}
        for group in self.groups:
            if group.device not in self.batches:
                self.batches[group.device] = DeviceBatch(group.device, None, group.framework)
            batch = self.batches[group.device]
            if written:
                batch.writes(group.framework, group.arrays, fresh=False)
            else:
                batch.reads(group.framework, group.arrays, group.device)
        for batch in self.batches.values():
            batch.follow_earlier_work()

    def end(self) -> None:
        """Lets the program use or drop the arrays."""
        for batch in self.batches.values():
            batch.precede_later_work()
        for group in self.groups:
            batch = self.batches[group.device]
            if self._arrays.has_foreign or not group.framework.current_streams(group.device):
                batch.wait()  # Their library may use them on a stream that is unknown here.
            else:
                group.framework.record_stream(group.arrays, group.device, batch.stream)


class Parked:
    """The values of a nest, on the host. Dropping this object frees them."""

    __module__ = "headrace"

    def __init__(self, x: Any) -> None:
        """Only Headrace creates these objects."""
        nest = Nest(x, snapshot=True)
        sources = _plain_arrays(nest)
        self._leaves: dict[int, _Leaf] = {}
        self._members: dict[int, list[int]] = collections.defaultdict(list)  # By GPU.
        for group in sources.groups:
            for n in group.members if group.device != HOST else ():
                self._leaves[n] = _Leaf(
                    group.framework, group.traits.element_type, sources.memory[n]
                )
                self._members[group.device].append(n)
        sources.wait_for_pinned()
        on_host = {n: each for n, each in enumerate(nest.leaves) if n not in self._leaves}
        stand_ins = Move(on_host, HOST, copy=True).run() if on_host else {}
        stand_ins |= {n: leaf.stand_in() for n, leaf in self._leaves.items()}
        # The outline is the nest with the stand-ins. Unlike `nest`, it keeps no source alive.
        self._outline = nest.rebuild([stand_ins[n] for n in range(len(stand_ins))])
        self._index_of = {id(each): n for n, each in stand_ins.items()}
        self._stand_ins = stand_ins  # While they live, no other object gets one of their ids.
        if not all(id(each) in self._index_of for each in Nest(self._outline).leaves):
            raise TypeError("x has a container that copies its arrays; park them in a dict")

        order = _OnGpus(sources, written=False)
        self._values = {}
        try:
            for gpu, members in self._members.items():
                leaves = [self._leaves[n] for n in members]
                self._values[gpu] = _core.Parked(
                    [each.memory for each in leaves],
                    [each.element_type.for_core() for each in leaves],
                    order.batches[gpu].stream,
                )
        finally:
            order.end()

    @property
    def nbytes(self) -> int:
        """The size of the arrays that were on a GPU."""
        return sum(each.memory.bytes for each in self._leaves.values())

    @property
    def packed_bytes(self) -> int:
        """Their size on the host. Reading it waits until they have arrived."""
        return sum(each.packed_bytes() for each in self._values.values())

    @uncompiled
    def fetch(self, out: Any = None) -> Any:
        """Returns the nest as it was parked, in new arrays or in those of `out`.

        The values arrive in the order of the current stream, and the call does not wait for them.
        It may be repeated. An array of `out` needs the shape, the type and the device of its
        source, and may have any strides.
        """
        refuse_tracing("fetch")
        nest = Nest(self._outline, out, snapshot=True)
        indices = [self._index_of[id(each)] for each in nest.leaves]
        if len(set(indices)) != len(indices):
            raise ValueError("x has one container in two places, so out must have one there too")
        on_host = {at: nest.leaves[at] for at, n in enumerate(indices) if n not in self._leaves}
        if nest.outs is None:
            results = [self._leaves[n].allocate() if n in self._leaves else None for n in indices]
            for at, copy in (Move(on_host, HOST, copy=True).run() if on_host else {}).items():
                results[at] = copy
            targets = Arrays(results, nest.path)
        else:
            results = nest.outs
            targets = Arrays(results, lambda at: nest.path(at, "out"), written=True)
            self._check_out(targets, nest, indices)
            targets.wait_for_pinned()
            if on_host:
                Move(on_host, HOST, out={at: results[at] for at in on_host}).run()
            for group in targets.groups:
                group.framework.mark_modified(group.arrays)

        order, position_of = _OnGpus(targets, written=True), {n: at for at, n in enumerate(indices)}
        try:
            for gpu, members in self._members.items():
                memories = [targets.memory[position_of[n]] for n in members]
                if gpu in order.batches:  # An empty array counts as being on any device.
                    self._values[gpu].fetch(memories, order.batches[gpu].stream)
        finally:
            order.end()
        return nest.rebuild(results)

    def _check_out(self, outs: Arrays, nest: Nest, indices: list[int]) -> None:
        import numpy as np

        shapes = [np.broadcast_to(np.uint8(0), np.shape(each)) for each in nest.leaves]
        check_outs(outs, Arrays(shapes, nest.path))
        for group in outs.groups:
            for at in group.members:
                leaf = self._leaves.get(indices[at])
                if leaf is None:
                    continue
                if group.traits.opaque:
                    raise TypeError(f"{outs.path(at)} is an offloaded, sparse or quantized tensor")
                if group.traits.element_type != leaf.element_type:
                    raise ValueError(
                        f"{outs.path(at)} is {group.traits.element_type.name}, and the parked "
                        f"array is {leaf.element_type.name}"
                    )
                if group.device != leaf.memory.device and leaf.memory.bytes != 0:
                    raise ValueError(
                        f"{outs.path(at)} must be on GPU {leaf.memory.device}, as its source was"
                    )

    def __reduce__(self) -> Any:
        raise TypeError("parked arrays belong to this process; fetch them, and use headrace.save")
