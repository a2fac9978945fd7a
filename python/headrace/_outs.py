"""The checks of `out`."""

from collections.abc import Iterator

from . import _core
from ._arrays import Arrays


def overlap(left: _core.Array, right: _core.Array) -> bool:
    """Whether they share a byte, or are too intricate to tell."""
    (left_low, left_high), (right_low, right_high) = left.span, right.span
    if max(left_low, right_low) >= min(left_high, right_high):
        return False
    if left.dense and right.dense:
        return True
    import numpy as np

    from ._frameworks.numpy import view_of

    # NumPy reads no element for this, so it serves GPU memory too.
    views = [view_of(each, f"V{each.item_bytes}", None) for each in (left, right)]
    try:
        return np.shares_memory(views[0], views[1], max_work=100_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def check_writable(outs: Arrays) -> None:
    for group in outs.groups:
        path = outs.path(group.members[0]) if any(group.traits[2:]) else ""
        if group.traits.tracked:
            raise ValueError(f"{path} requires grad; write it under torch.no_grad()")
        if group.traits.lazy or group.traits.moves_itself:
            raise TypeError(f"{path} is a conjugate or negative view, or a subclass of Tensor")
    for index in range(len(outs.memory)):
        memory = outs.memory[index]
        if not memory.writable:
            raise ValueError(f"{outs.path(index)} is read-only")
        if memory.may_overlap_itself:
            raise ValueError(
                f"{outs.path(index)} overlaps itself: its strides are {memory.strides}"
            )


def check(outs: Arrays, sources: Arrays) -> set[int]:
    """Returns the leaves with nothing to do: those that are their own source, or repeat another."""
    check_writable(outs)
    memories = [outs.memory[index] for index in range(len(outs.memory))]
    for index, memory in enumerate(memories):
        if not memory.same_shape(sources.memory[index]):
            raise ValueError(
                f"{outs.path(index)} has shape {memory.shape}, "
                f"but {sources.path(index)} has {sources.memory[index].shape}"
            )
    needless = set()
    for one, other in _overlapping(memories):
        if not (_tied(outs, one, outs, other) and _tied(sources, one, sources, other)):
            raise ValueError(f"{outs.path(one)} and {outs.path(other)} overlap")
        needless.add(other)

    sides = {group.device for group in outs.groups}
    near = {n: each for each in sources.groups if each.device in sides for n in each.members}
    if not near:
        return needless
    idle = {n for n, each in near.items() if not each.traits.lazy and _tied(outs, n, sources, n)}
    written = [n for n in range(len(memories)) if n not in needless and n not in idle]
    read = list(near)
    both = [*(memories[n] for n in written), *(sources.memory[n] for n in read)]
    for pair in _overlapping(both, len(written)):
        out, source = outs.path(written[min(pair)]), sources.path(read[max(pair) - len(written)])
        raise ValueError(f"{out} overlaps {source}, which would be overwritten before it is read")
    return needless | idle


def _overlapping(
    memories: list[_core.Array], border: int | None = None
) -> Iterator[tuple[int, int]]:
    """Each with the first that it overlaps; given a `border`, among those on its other side."""
    reaching: list[tuple[int, int]] = []  # The ends of those before, while they reach this far.
    for (low, high), index in sorted((each.span, index) for index, each in enumerate(memories)):
        reaching = [(end, other) for end, other in reaching if end > low]
        for _, other in reaching:
            across = border is None or (other < border) != (index < border)
            if across and overlap(memories[other], memories[index]):
                yield other, index
                break
        else:
            reaching.append((high, index))


def _tied(arrays: Arrays, one: int, others: Arrays, other: int) -> bool:
    left, right = arrays.memory[one], others.memory[other]
    return (
        left.address == right.address
        and left.same_shape(right)
        and left.same_strides(right)
        and arrays.objects[one].dtype == others.objects[other].dtype
    )
