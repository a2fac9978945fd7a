"""Decides how each group of arrays is copied, and refuses what cannot be done."""

from typing import NamedTuple

from .. import _core, _frameworks
from .._devices import HOST
from .._dtypes import NAMED, ElementType, has_gaps
from .._frameworks.base import Framework
from .._tracing import is_tracing
from .arrays import Arrays, Group
from .casts import CastRule, check_cast, keeps_kind, library_can_cast, may_wrap
from .outs import check_outs

_ONLY_TENSORS = (
    "it is a sparse, quantized or wrapped tensor, or is being traced, and so moves only to and "
    "from PyTorch's own tensors"
)
_WOULD_DETACH = "would cut it from its graph; detach it, or use torch.no_grad()"
_CUPY_TYPES = frozenset(
    each for name, each in NAMED.items() if not name.startswith(("bfloat", "float8", "complex32"))
)


class Step(NamedTuple):
    """Arrays of one group that go to the same framework, element type and device."""

    members: list[int]
    source: Group
    framework: Framework
    element_type: ElementType
    device: int
    big_endian: bool = False
    delegated: bool = False  # The framework's own call, such as `.to()`, moves the arrays.
    # Integers are narrowed although `dtype` did not ask for it, so their range must be checked.
    must_fit: bool = False
    # The results are views of some fields of a record, whose other bytes must stay as they are.
    by_field: bool = False

    @property
    def crosses_link(self) -> bool:
        return (self.source.device == HOST) != (self.device == HOST)

    @property
    def by_library(self) -> bool:
        """Whether the C++ library does the whole copy, including any cast."""
        traits = self.source.traits
        return (
            self.crosses_link
            and not (traits.lazy or self.delegated or self.by_field)
            and library_can_cast(traits.element_type, self.element_type)
        )

    @property
    def by_cupy(self) -> bool:
        """Whether CuPy copies strided arrays within their GPU. Its casts would give other bits."""
        traits = self.source.traits
        return (
            self.device == self.source.device
            and "CuPy" in (self.source.framework.name, self.framework.name)
            and not (traits.lazy or traits.big_endian or self.big_endian)
            and traits.element_type == self.element_type
            and self.element_type in _CUPY_TYPES
        )

    @property
    def changes_nothing(self) -> bool:
        source = self.source
        return (self.framework, self.element_type, self.device) == (
            source.framework,
            source.traits.element_type,
            source.device,
        )

    @property
    def caster(self) -> Framework:
        """The framework that does the casts and host copies that the C++ library does not."""
        is_torch = "PyTorch" in (self.source.framework.name, self.framework.name)
        return _frameworks.named("torch" if is_torch else "numpy")


def natural_framework(source: Group, device: int) -> Framework:
    """Returns the framework of the results when `like` does not name one."""
    if source.framework.name == "PyTorch" or (source.device == HOST) == (device == HOST):
        return source.framework
    return _frameworks.named("numpy" if device == HOST else "device_array")


def steps_to_new_arrays(
    sources: Arrays, device: int, cast: CastRule, like: Framework | None
) -> list[Step]:
    """Plans a call that allocates its results, with one step for each group."""
    steps = []
    for source in sources.groups:
        framework = like or natural_framework(source, device)
        with sources.path_in_errors(source.members[0]):
            traits = source.traits
            wanted = cast(traits.element_type)
            element_type = framework.stored_as(wanted or traits.element_type)
            keeps_type = traits.subclass and framework is source.framework
            is_traced = framework.name == "PyTorch" and is_tracing()
            delegated = (
                traits.opaque or keeps_type or is_traced or framework.is_sub_byte(element_type)
            )
            step = Step(
                source.members,
                source,
                framework,
                element_type,
                device,
                delegated=delegated,
                must_fit=element_type != wanted and may_wrap(traits.element_type, element_type),
            )
            steps.append(_checked(step))
    return steps


def steps_to_outs(
    sources: Arrays,
    outs: Arrays,
    device: int | None,
    cast: CastRule,
    like: Framework | None,
    *,
    anywhere: bool = False,
) -> list[Step]:
    """Plans a call that fills `out`.

    If `device` is None, `out` may be on any GPU, and with `anywhere` also on the host.
    """
    for source in sources.groups:
        if source.traits.tracked:
            with sources.path_in_errors(source.members[0]):
                raise ValueError(f"out= {_WOULD_DETACH}")
    skipped = check_outs(outs, sources)
    out_group_of = {index: n for n, out in enumerate(outs.groups) for index in out.members}
    steps = []
    for source in sources.groups:
        members_by_out_group: dict[int, list[int]] = {}
        for index in source.members:
            if index not in skipped:
                members_by_out_group.setdefault(out_group_of[index], []).append(index)
        for n, members in members_by_out_group.items():
            out, wanted = outs.groups[n], cast(source.traits.element_type)
            step = Step(
                members,
                source,
                out.framework,
                out.traits.element_type,
                out.device,
                out.traits.big_endian,
                delegated=source.traits.opaque or out.traits.opaque,
                must_fit=not wanted
                and may_wrap(source.traits.element_type, out.traits.element_type),
                by_field=out.device == HOST and has_gaps(out.traits.element_type),
            )
            if problem := _out_mismatch(
                step, outs, step.device if anywhere else device, wanted, like
            ):
                raise ValueError(f"{outs.path(members[0])} {problem}")
            with sources.path_in_errors(members[0]):
                if out.traits.opaque and out.framework is not source.framework:
                    raise TypeError(_ONLY_TENSORS)
                steps.append(_checked(step))
    return steps


def _out_mismatch(
    step: Step, outs: Arrays, device: int | None, wanted: ElementType | None, like: Framework | None
) -> str | None:
    """Says how `out` contradicts its source or the other arguments, or returns None."""
    misplaced = step.device == HOST if device is None else step.device != device
    # An empty array counts as being on any device. So does an opaque tensor on the emulated device.
    is_known = step.delegated and not _core.is_emulated()
    if misplaced and (is_known or any(outs.memory[index].bytes for index in step.members)):
        return f"is on {_describe_device(step.device)}, and not on {_describe_device(device)}"
    if like not in (None, step.framework):
        return f"is an array of {step.framework.name}, which like= contradicts"
    if wanted not in (None, step.element_type):
        return f"is {step.element_type.name}, which dtype= contradicts"
    source = step.source.traits.element_type
    if wanted is None and not keeps_kind(source, step.element_type):
        types = f"is {step.element_type.name} and its source {source.name}"
        return f"{types}; cast the source, or name the cast in dtype= if the call has one"
    return None


def _describe_device(device: int | None) -> str:
    return "a GPU" if device is None else "the host" if device == HOST else f"GPU {device}"


def _checked(step: Step) -> Step:
    traits = step.source.traits
    if step.framework is not step.source.framework:
        if traits.opaque:
            raise TypeError(_ONLY_TENSORS)
        if traits.tracked:
            raise ValueError(f"{step.framework.name} {_WOULD_DETACH}")
    check_cast(traits.element_type, step.element_type)
    if not (step.by_library or step.changes_nothing or step.delegated):
        # These calls raise TypeError if the framework lacks either type.
        step.caster.dtype(traits.element_type)
        step.caster.dtype(step.element_type)
    return step
