"""Decides what becomes of each array of a call, and refuses what cannot be done."""

from collections.abc import Callable
from typing import NamedTuple

from . import _elements, _frameworks, _outs
from ._arrays import Arrays, Group
from ._elements import Element
from ._frameworks.base import Framework
from ._places import HOST

CastRule = Callable[[Element], Element | None]

_ONLY_ITSELF = "a subclass of Tensor moves by its own .to(), so it takes neither out= nor like="
_WOULD_CUT = "would cut it from its graph; detach it, or use torch.no_grad()"


class Step(NamedTuple):
    """Some arrays of one group, which all go to the same place."""

    members: list[int]
    source: Group
    framework: Framework
    element: Element
    device: int
    big_endian: bool = False

    @property
    def crosses_link(self) -> bool:
        return (self.source.device == HOST) != (self.device == HOST)

    @property
    def direct(self) -> bool:
        """Whether the library does it all."""
        traits = self.source.traits
        return (
            self.crosses_link
            and not traits.lazy
            and _elements.casts_in_flight(traits.element, self.element)
        )

    @property
    def changes_nothing(self) -> bool:
        source = self.source
        return (self.framework, self.element, self.device) == (
            source.framework,
            source.traits.element,
            source.device,
        )

    @property
    def caster(self) -> Framework:
        """Who does on the host what the library does not."""
        is_torch = "PyTorch" in (self.source.framework.name, self.framework.name)
        return _frameworks.named("torch" if is_torch else "numpy")


def natural_framework(source: Group, device: int) -> Framework:
    if source.framework.name == "PyTorch" or (source.device == HOST) == (device == HOST):
        return source.framework
    return _frameworks.named("numpy" if device == HOST else "own")


def to_new_arrays(
    sources: Arrays, device: int, cast: CastRule, like: Framework | None
) -> list[Step]:
    steps = []
    for source in sources.groups:
        framework = like or natural_framework(source, device)
        with sources.naming(source.members[0]):
            element = framework.stored_as(cast(source.traits.element) or source.traits.element)
            steps.append(_checked(Step(source.members, source, framework, element, device)))
    return steps


def to_outs(
    sources: Arrays, outs: Arrays, device: int | None, cast: CastRule, like: Framework | None
) -> list[Step]:
    """`device` is None for any GPU."""
    for source in sources.groups:
        if source.traits.tracked or source.traits.moves_itself:
            why = f"out= {_WOULD_CUT}"
            with sources.naming(source.members[0]):
                raise ValueError(why if source.traits.tracked else _ONLY_ITSELF)
    needless = _outs.check(outs, sources)
    place = {index: n for n, out in enumerate(outs.groups) for index in out.members}
    steps = []
    for source in sources.groups:
        parts: dict[int, list[int]] = {}
        for index in source.members:
            if index not in needless:
                parts.setdefault(place[index], []).append(index)
        for n, members in parts.items():
            out = outs.groups[n]
            step = Step(
                members,
                source,
                out.framework,
                out.traits.element,
                out.device,
                out.traits.big_endian,
            )
            if complaint := _misfit(step, outs, device, cast(source.traits.element), like):
                raise ValueError(f"{outs.path(members[0])} {complaint}")
            with sources.naming(members[0]):
                steps.append(_checked(step))
    return steps


def _misfit(
    step: Step, outs: Arrays, device: int | None, wanted: Element | None, like: Framework | None
) -> str | None:
    misplaced = step.device == HOST if device is None else step.device != device
    if misplaced and any(outs.memory[index].bytes for index in step.members):
        return f"is on {_place(step.device)}, and not on {_place(device)}"
    if like not in (None, step.framework):
        return f"is an array of {step.framework.name}, which like= contradicts"
    if wanted not in (None, step.element):
        return f"is {step.element.name}, which dtype= contradicts"
    source = step.source.traits.element
    if wanted is None and not _elements.keeps_kind(source, step.element):
        return f"is {step.element.name} and its source {source.name}; pass dtype= to cast it"
    return None


def _place(device: int | None) -> str:
    return "a GPU" if device is None else "the host" if device == HOST else f"GPU {device}"


def _checked(step: Step) -> Step:
    traits = step.source.traits
    if step.framework is not step.source.framework:
        if traits.moves_itself:
            raise ValueError(_ONLY_ITSELF)
        if traits.tracked:
            raise ValueError(f"{step.framework.name} {_WOULD_CUT}")
    _elements.check_cast(traits.element, step.element)
    if not (step.direct or step.changes_nothing):
        step.caster.dtype(traits.element)
        step.caster.dtype(step.element)
    return step
