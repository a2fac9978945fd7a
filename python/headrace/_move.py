"""One call of `to_device` or `to_host`: first every check, then the results, then the copies."""

import contextlib
from typing import Any

from . import _core, _elements, _frameworks, _steps
from ._arrays import Arrays, pick
from ._frameworks.base import Framework
from ._future import Future, release_orphans
from ._leg import Leg
from ._nest import Nest
from ._places import HOST, Stream
from ._steps import Step


class Move:
    """`device` is `HOST`, a GPU, or None for that of `out` or else the current one.

    With `copy`, even an array that is as it should be gets a new result.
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
        name: str = "x",
    ) -> None:
        release_orphans()
        self.nest = nest = Nest(tree, out, name)
        cast = _elements.cast_rule(dtype, lone=nest.lone)
        self.sources = sources = Arrays(nest.leaves, nest.path, stream)
        self.legs: dict[int, Leg] = {}
        self._stream = stream
        self._work: list[tuple[Step, list[int]]] = []  # Each step, and those it has to fill.
        self._temporaries: list[Any] = []

        if nest.outs is not None:
            outs = Arrays(nest.outs, lambda index: nest.path(index, "out"), stream, written=True)
            self.results, self._targets = outs.objects, outs.memory
            for step in _steps.to_outs(sources, outs, device, cast, like):
                self._enlist(step, step.members, fresh=False)
            for group in outs.groups:
                group.framework.note_writes(group.arrays)
            self.value = out
            return

        if device is None:
            device = _frameworks.current_device() if nest.leaves else HOST
        self.results, self._targets = nest.leaves.copy(), _core.Survey()
        kinds: dict[object, int] = {}
        for step in _steps.to_new_arrays(sources, device, cast, like):
            if step.source.traits.moves_itself:
                self._delegate(step)
            elif step.changes_nothing and not copy:
                self._pass_through(step)
            else:
                source = step.source
                kind = (
                    source.traits.element,
                    source.traits.big_endian,
                    step.framework,
                    step.element,
                )
                # What a lazy tensor holds depends on more than its memory, and autograd would not
                # know that two results are views of each other.
                apart = source.traits.lazy or source.traits.tracked
                self._allocate(step, -1 if apart else kinds.setdefault(kind, len(kinds)))
        self.value = nest.rebuild(self._tracked_results())

    def run(self) -> Any:
        self._prepare()
        return self.finish()

    def take_pieces(self, gpu: int) -> list[tuple[int, int, int]]:
        """Begins the move, and leaves its dense copies to the caller, who then calls `finish`."""
        self._prepare()
        return self.legs[gpu].batch.take_pieces() if gpu in self.legs else []

    def finish(self) -> Any:
        for leg in self.legs.values():
            leg.finish()
        return self.value

    def start(self) -> Future[Any]:
        self._prepare()
        owners: list[object] = [self._stream, self._temporaries]
        for step, members in self._work:
            owners.append(step.source.framework.owners(self.sources.pick(members)))
            owners.append(step.framework.owners(pick(self.results, members)))
        legs = self.legs.values()
        future = Future(
            self.value, [leg.batch for leg in legs], [each for leg in legs for each in leg.loans]
        )
        for leg in legs:
            leg.batch.start(owners)
            leg.end(blocking=False)
        return future

    def _prepare(self) -> None:
        """Begins the legs, fills their batches, and does at once what those cannot."""
        for leg in self.legs.values():
            leg.begin()
        for step, members in self._work:
            if step.direct:
                to = step.element.for_core(step.big_endian)
                batch = self._leg_of(step).batch
                batch.add_all(
                    self._targets, self.sources.memory, members, to, step.source.for_core()
                )
                continue
            with self._working_on(step):
                for index in members:
                    if self._targets[index].bytes != 0:
                        self._detour(step, index)

    def _working_on(self, step: Step) -> contextlib.AbstractContextManager[object]:
        """Has PyTorch do its part on the chosen stream."""
        if self._stream is None or step.source.device == HOST or step.caster.name != "PyTorch":
            return contextlib.nullcontext()
        return step.caster.allocating(self._leg_of(step).device, self._stream.handle)

    def _leg_of(self, step: Step) -> Leg:
        device, framework = step.device, step.framework
        if device == HOST:
            device, framework = step.source.device, step.source.framework
        if device not in self.legs:
            self.legs[device] = Leg(device, self._stream, framework)
        return self.legs[device]

    def _enlist(self, step: Step, members: list[int], *, fresh: bool) -> None:
        self._work.append((step, members))
        source = step.source
        if source.device != HOST:
            self._leg_of(step).reads(source.framework, self.sources.pick(members), source.device)
        if step.device != HOST:
            self._leg_of(step).writes(step.framework, pick(self.results, step.members), fresh=fresh)

    def _allocate(self, step: Step, kind: int) -> None:
        framework = step.framework
        home = None if step.device == HOST else self._leg_of(step).home_for(framework)
        with framework.allocating(step.device, home) as empty:
            dtype = framework.dtype(step.element)
            unfilled = self._targets.allocate(
                self.sources.memory,
                step.members,
                self.results,
                empty,
                framework.alias,
                dtype,
                framework.way,
                kind,
            )
        self._enlist(step, unfilled, fresh=True)

    def _pass_through(self, step: Step) -> None:
        if step.device == HOST and self.sources.adopted:
            for index in step.members:
                self.results[index] = self.sources.objects[index]

    def _delegate(self, step: Step) -> None:
        if self._stream is not None and step.source.device != HOST:
            _core.Event(self._stream.handle, step.source.device).wait()
        torch: Any = step.framework
        place = (torch.device(step.device), torch.dtype(step.element))
        moved = {id(each): each for each in step.source.arrays}
        moved = {key: each.to(*place) for key, each in moved.items()}
        for index, each in zip(step.members, step.source.arrays, strict=True):
            self.results[index] = moved[id(each)]

    def _detour(self, step: Step, index: int) -> None:
        source, caster = step.source, step.caster
        array, result = self.sources.objects[index], self.results[index]
        to = step.element.for_core(step.big_endian)
        is_tensor = source.framework.name == "PyTorch"
        if is_tensor and step.framework is caster and not step.crosses_link:
            step.framework.assign(result, array)
            return
        if source.device != HOST:
            dst, src = self._targets[index], self.sources.memory[index]
            as_it_is = source.traits.element == step.element and not source.traits.lazy
            if as_it_is and step.device != HOST and src.dense and src.same_strides(dst):
                self._leg_of(step).batch.add(dst, src, to, to)
                return
            if is_tensor:
                array = caster.cast(array, source.traits.element)
            array = Move(array, HOST, stream=self._stream, like=caster).run()
        array = caster.cast(array, step.element)
        if step.device == HOST:
            step.framework.assign(result, step.framework.cast(array, step.element))
        else:
            self._temporaries.append(array)
            self._leg_of(step).batch.add(
                self._targets[index], _core.locate(array, caster.way), to, to
            )

    def _tracked_results(self) -> list[Any]:
        """The results, joined to the graphs of those sources that have one."""
        steps = [step for step, _ in self._work if step.source.traits.tracked]
        if not steps:
            return self.results
        from ._autograd import Moved

        results = self.results.copy()
        joined: dict[int, Any] = {}
        for step in steps:
            there = _sender(step.device, step.element)
            back = _sender(step.source.device, step.source.traits.element)
            for index, array in zip(step.members, step.source.arrays, strict=True):
                if id(array) not in joined:
                    joined[id(array)] = Moved.apply(array, [results[index]], there, back)
                results[index] = joined[id(array)]
        return results


def _sender(device: int, element: _elements.Element) -> Any:
    def send(tensor: Any) -> Any:
        if tensor.is_sparse:  # As the gradient of an embedding may be.
            torch: Any = _frameworks.named("torch")
            return tensor.to(torch.device(device), torch.dtype(element))
        return Move(tensor, device, dtype=element.name).run()

    return send
