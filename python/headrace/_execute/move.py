"""Runs one call of `to_device` or `to_host`: first all checks, then allocation, then the copies."""

import contextlib
import functools
import sys
from typing import Any

from .. import _core, _frameworks, _ordering
from .._devices import HOST
from .._dtypes import ElementType
from .._frameworks.base import Framework
from .._ordering import DeviceBatch
from .._plan.arrays import Arrays, pick
from .._plan.casts import cast_rule, check_fit
from .._plan.nest import Nest, OwnTo
from .._plan.steps import Step, steps_to_new_arrays, steps_to_outs
from .._plan.ties import find_ties
from .._streams import Stream
from .._tracing import eager_check, is_tracing
from .future import Future, release_dropped_batches
from .opaque_objects import clone_object, move_opaque_objects, torch_device, wait_for_writes


class Move:
    """One transfer of a nest.

    The constructor checks the arguments and allocates the results. Then `run` copies and waits, or
    `start` copies asynchronously. Arguments that are not listed are as for `to_device`.

    Args:
        device: `HOST`, a GPU's number, or None for the GPU of `out` or else the current GPU.
        copy: Makes a new result even for an array that needs no change, and copies the containers
            that hold no arrays.
        is_batch: Casts a single array by the rule for nests, and copies the containers that hold no
            arrays.
        own_to: If false, an object is taken apart or refused even if it has a `.to()`.
        early: Raises `RuntimeError` instead of calling a `.to()` that does more than move tensors.
        name: The name of `tree` in error messages.
    """

    def __init__(
        self,
        tree: Any,
        device: int | None,
        *,
        dtype: Any = None,
        out: Any = None,
        stream: Stream | None = None,
        like: Framework | None = None,
        copy: bool = False,
        is_batch: bool = False,
        own_to: bool = True,
        early: bool = False,
        name: str = "x",
    ) -> None:
        release_dropped_batches()
        own_to = own_to and out is None and "torch" in sys.modules
        own_to = own_to and (like is None or like.name == "PyTorch")
        get_device = functools.partial(torch_device, device)
        # PyTorch sees the emulated GPU as the CPU, so an object's `.to()` may find nothing to move.
        changes_all = dtype is not None or _core.is_emulated()
        own_to_options = OwnTo(get_device, changes_all, clone_object if copy else None)
        self.nest = nest = Nest(
            tree, out, name, own_to=own_to_options if own_to else None, snapshot=copy or is_batch
        )
        cast = cast_rule(dtype, is_single_array=nest.is_single_array and not is_batch)
        if early and nest.self_moving:
            raise RuntimeError("the side effects of an object's .to() must not come early")
        if nest.unmovable or nest.self_moving:
            move_opaque_objects(nest, device, stream, cast, copy=copy)
        self.sources = sources = Arrays(nest.leaves, nest.path, stream)
        self.batches: dict[int, DeviceBatch] = {}
        self.ties: dict[int, int] = {}
        # Whether the result, once complete, is unaffected by later changes to `tree`.
        self.independent = not nest.shares_objects
        self._stream = stream
        # Each step, with the members that it has to copy.
        self._work: list[tuple[Step, list[int]]] = []
        self._temporaries: list[Any] = []

        if nest.outs is not None:
            outs = Arrays(nest.outs, lambda index: nest.path(index, "out"), stream, written=True)
            self._results, self._targets = outs.objects, outs.memory
            for step in steps_to_outs(sources, outs, device, cast, like):
                self._register(step, step.members, fresh=False)
            for group in outs.groups:
                group.framework.mark_modified(group.arrays)
            self._returned = nest.outs
            return

        if device is None:
            device = _frameworks.current_device() if nest.leaves else HOST
        self._results, self._targets = nest.leaves.copy(), _core.ArrayTable()
        for step in steps_to_new_arrays(sources, device, cast, like):
            if step.changes_nothing and not copy:
                self._pass_through(step)
                continue
            ties = find_ties(step, sources, nest.state_dicts)
            members = [each for each in step.members if each not in ties] if ties else step.members
            if step.delegated:
                self._delegate(step, members)
            else:
                self._allocate(step, members)
            self._tie(step, ties)
        self._returned = self._attach_gradients()

    def run(self) -> Any:
        """Copies, waits, and returns the rebuilt nest."""
        self._prepare()
        return self.finish()

    def take_pieces(self, gpu: int) -> list[tuple[int, int, int]]:
        """Begins the move, and returns its contiguous copies on `gpu` instead of running them.

        The caller must make those copies, and then call `finish`.
        """
        self._prepare()
        return self.batches[gpu].batch.take_pieces() if gpu in self.batches else []

    def finish(self) -> Any:
        for each in self.batches.values():
            each.finish()
        return self.nest.rebuild(self._returned)

    def start(self) -> Future[Any]:
        """Queues the copies. Blocks only if an array's memory cannot be kept alive for them."""
        keep_alives = []
        for step, members in self._work:
            source = step.source
            if not (step.delegated or source.device == step.device == HOST):
                keep_alives.append(
                    source.framework.keep_alive(self.sources.pick(members), source.device)
                )
                keep_alives.append(
                    step.framework.keep_alive(pick(self._results, members), step.device)
                )
        self._prepare()
        if not all(each.is_guaranteed for each in keep_alives):
            return Future(self.finish(), [], [])
        batches = self.batches.values()
        future: Future[Any] = Future(
            None,
            [each.batch for each in batches],
            [results for each in batches for results in each.results],
            [finalizer for each in keep_alives for finalizer in each.finalizers],
        )
        for each in batches:
            each.start([self._stream, self._temporaries, keep_alives])
        future._value = self.nest.rebuild(self._returned, future._wait_and_record_streams)
        return future

    def _prepare(self) -> None:
        """Orders the batches, adds the copies to them, and does the framework's share now."""
        for each in self.batches.values():
            each.follow_earlier_work()
        by_framework = [(step, members) for step, members in self._work if not step.by_library]
        for step, members in by_framework:
            self._wait_for_host_memory(step, members)
        for step, members in by_framework:
            if step.must_fit:
                self._check_fit(step, members)
        for step, members in self._work:
            if step.by_library:
                to = step.element_type.for_core(step.big_endian)
                batch = self._batch_of(step).batch
                batch.add_all(
                    self._targets, self.sources.memory, members, to, step.source.for_core()
                )
                continue
            with self._framework_stream(step):
                for index in members:
                    if self._targets[index].bytes != 0 or step.delegated:
                        self._copy_with_framework(step, index)

    def _wait_for_host_memory(self, step: Step, members: list[int]) -> None:
        """Blocks until the framework may use the step's host memory, which no stream orders."""
        if step.crosses_link and not step.delegated:
            self._batch_of(step).wait()
        if step.source.device == HOST:
            self.sources.memory.wait_for_writes(members)
        if step.device == HOST:
            self._targets.wait_for_writes(members)

    def _check_fit(self, step: Step, members: list[int]) -> None:
        numpy = _frameworks.named("numpy")
        for index in members:
            values = Move(self.sources.objects[index], HOST, stream=self._stream, like=numpy).run()
            check_fit(values, step.element_type, functools.partial(self.sources.path, index))

    def _framework_stream(self, step: Step) -> contextlib.AbstractContextManager[object]:
        """Returns a context in which PyTorch does its work for `step` on the explicit stream."""
        on_host = step.source.device == HOST and not (step.delegated and step.device != HOST)
        if self._stream is None or on_host or step.caster.name != "PyTorch":
            return contextlib.nullcontext()
        batch = self._batch_of(step)
        return step.caster.allocating(batch.device, batch.stream)

    def _batch_of(self, step: Step) -> DeviceBatch:
        device, framework = step.device, step.framework
        if device == HOST:
            device, framework = step.source.device, step.source.framework
        if device not in self.batches:
            self.batches[device] = DeviceBatch(device, self._stream, framework)
        return self.batches[device]

    def _register(self, step: Step, members: list[int], *, fresh: bool) -> None:
        """Notes the copies to make, and tells their batch which memory they read and write."""
        self._work.append((step, members))
        source = step.source
        if source.device == step.device == HOST:
            return
        batch = self._batch_of(step)
        if source.device == HOST:
            batch.uses_host(self.sources.memory, members)
        else:
            batch.reads(source.framework, self.sources.pick(members), source.device)
        if step.device != HOST:
            batch.writes(step.framework, pick(self._results, members), fresh=fresh)
        elif not fresh:
            batch.uses_host(self._targets, members)

    def _allocate(self, step: Step, members: list[int]) -> None:
        framework = step.framework
        allocation_stream = (
            None if step.device == HOST else self._batch_of(step).allocation_stream_for(framework)
        )
        is_download = step.device == HOST and step.crosses_link
        with framework.allocating(step.device, allocation_stream) as empty:
            self._targets.allocate(
                self.sources.memory,
                members,
                self._results,
                empty,
                framework.recycled_empty if is_download else None,
                framework.dtype(step.element_type),
                framework.locator,
            )
        self._register(step, members, fresh=True)

    def _tie(self, step: Step, ties: dict[int, int]) -> None:
        """Gives each tied source the result of the earlier source, or an alias of it."""
        self.ties.update(ties)
        for index, first in sorted(ties.items()):
            source, result = self.sources.objects[index], self._results[first]
            if source is not self.sources.objects[first]:
                result = step.framework.alias(result, source, self.sources.memory[index].dense)
            self._results[index] = result

    def _pass_through(self, step: Step) -> None:
        """Leaves the step's sources as their own results, since they need no change."""
        self.independent = False
        if step.device != HOST:
            return
        self.sources.memory.wait_for_writes(step.members)
        if self.sources.has_foreign:
            for index in step.members:
                self._results[index] = self.sources.objects[index]

    def _delegate(self, step: Step, members: list[int]) -> None:
        """Lets the framework move arrays that only the framework understands."""
        if step.source.device == HOST and not is_tracing():
            wait_for_writes(self.sources.pick(members))
        gpu = max(step.device, step.source.device)
        with _ordering.around_framework_move(gpu, gpu, self._stream):
            for index in members:
                array = self.sources.objects[index]
                if step.framework is not step.source.framework:
                    array = Move(array, HOST, stream=self._stream).run()
                elif self._is_subclass_to_stage(step, index):
                    self._results[index] = _move_subclass(array, step)
                    continue
                self._results[index] = step.framework.native_copy(
                    array, step.device, step.element_type
                )

    def _is_subclass_to_stage(self, step: Step, index: int) -> bool:
        """Catching the copy in `.to()` takes 0.2 ms, which only a large pageable tensor repays."""
        memory = self.sources.memory
        return (
            step.source.traits.subclass
            and step.crosses_link
            and memory[index].bytes >= 4 * 2**20
            and eager_check()()
            and not (step.source.device == HOST and memory.any_pinned([index]))
        )

    def _copy_with_framework(self, step: Step, index: int) -> None:
        """Copies one array that the C++ library cannot copy or cast by itself."""
        source, caster = step.source, step.caster
        array, result = self.sources.objects[index], self._results[index]
        to = step.element_type.for_core(step.big_endian)
        is_tensor = source.framework.name == "PyTorch"
        if step.delegated:
            result.copy_(array)
            return
        if is_tensor and step.framework is caster and not step.crosses_link:
            step.framework.assign(result, array)
            return
        if source.device != HOST:
            dst, src = self._targets[index], self.sources.memory[index]
            unchanged = source.traits.element_type == step.element_type and not source.traits.lazy
            if unchanged and step.device != HOST and src.dense and src.same_strides(dst):
                self._batch_of(step).batch.add(dst, src, to, to)
                return
            if step.by_cupy:
                cupy: Any = _frameworks.named("cupy")
                batch = self._batch_of(step)
                batch.has_foreign_kernel |= step.framework is not source.framework
                cupy.copy_on_gpu((result, dst), (array, src), step.element_type, batch.stream)
                return
            if is_tensor:
                array = caster.cast(array, source.traits.element_type)
            array = Move(array, HOST, stream=self._stream, like=caster).run()
        array = caster.cast(array, step.element_type)
        if step.device == HOST:
            step.framework.assign(result, step.framework.cast(array, step.element_type))
        else:
            self._temporaries.append(array)
            self._batch_of(step).batch.add(
                self._targets[index], _core.locate(array, caster.locator), to, to
            )

    def _attach_gradients(self) -> list[Any]:
        """Returns the results, each joined to its source's autograd graph if there is one."""
        work = [(step, members) for step, members in self._work if step.source.traits.tracked]
        if not work:
            return self._results
        from .autograd import TransferNode

        results = self._results.copy()
        for step, members in work:
            move_forward = _transfer_to(step.device, step.element_type)
            move_backward = _transfer_to(step.source.device, step.source.traits.element_type)
            for index in members:
                array = self.sources.objects[index]
                results[index] = TransferNode.apply(
                    array, [results[index]], move_forward, move_backward
                )
        for index, first in self.ties.items():
            if self.sources.objects[index] is self.sources.objects[first]:
                results[index] = results[first]
        return results


def _transfer_to(device: int, element_type: ElementType) -> Any:
    return lambda tensor: Move(tensor, device, dtype=element_type.name).run()


def _move_subclass(tensor: Any, step: Step) -> Any:
    from .subclasses import move_subclass

    def move(plain: Any, dtype: Any) -> Any:
        return Move(plain, step.device, dtype=dtype, copy=True).run()

    return move_subclass(tensor, step.device, step.element_type, move)
