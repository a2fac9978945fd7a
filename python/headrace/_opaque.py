"""The objects in a nest that cannot be taken apart. Each moves itself, stays, or is refused."""

from typing import Any

from . import _frameworks, _leaves, _ordering
from ._arrays import Arrays
from ._nest import Nest, Opaque
from ._places import HOST, Stream
from ._steps import CastRule


def torch_device(device: int | None) -> Any:
    """`device` is `HOST`, a GPU, or None for the current one."""
    torch: Any = _frameworks.named("torch")
    return torch.device(_frameworks.current_device() if device is None else device)


def move(
    nest: Nest, device: int | None, stream: Stream | None, cast: CastRule, *, copy: bool
) -> None:
    target = _frameworks.current_device() if device is None else device
    for each in nest.unmovable:
        if copy or _survey(each, cast) != ({target}, False):
            raise each.refusal()
    for each in nest.self_moving:
        from ._own_to import call_to

        devices, casts = _survey(each, cast)
        if casts or (copy and target in devices):
            raise TypeError(
                f"{each.path} cannot be moved: a {type(each.value).__name__} moves only by its own "
                ".to(), which takes neither dtype= nor copy="
            )
        gpu = max({target, *devices})
        if stream is not None and gpu != HOST:
            _ordering.end_of(stream.handle, gpu).wait()
        try:
            each.value = call_to(each.value, torch_device(target))
        except (AttributeError, TypeError, ValueError) as cause:
            if each.arrays:  # Otherwise that method is for something else, such as units.
                raise TypeError(
                    f"{each.path} cannot be moved: its .to() raised {cause!r}"
                ) from cause


def _survey(opaque: Opaque, cast: CastRule) -> tuple[set[int], bool]:
    """Where the arrays inside an object are, and whether one would have to be cast."""
    reachable = [each for each in opaque.arrays if _leaves.shares_memory(each)]
    try:
        groups = Arrays(reachable, lambda _: opaque.path).groups
    except TypeError:
        return set(), False
    devices = {group.device for group in groups}
    if len(reachable) != len(opaque.arrays):
        devices.add(HOST)  # The rest are tables.
    elements = [group.traits.element for group in groups]
    return devices, any(cast(each) not in (None, each) for each in elements)
