"""The checks of `out`."""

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
    """Returns the leaves that repeat an earlier one, source and destination alike."""
    check_writable(outs)
    memories = [outs.memory[index] for index in range(len(outs.memory))]
    for index, memory in enumerate(memories):
        if not memory.same_shape(sources.memory[index]):
            raise ValueError(
                f"{outs.path(index)} has shape {memory.shape}, "
                f"but {sources.path(index)} has {sources.memory[index].shape}"
            )
    repeats = set()
    reaching: list[tuple[int, int]] = []  # The ends of those before, while they reach this far.
    for (low, high), index in sorted((each.span, index) for index, each in enumerate(memories)):
        reaching = [(end, other) for end, other in reaching if end > low]
        for _, other in reaching:
            if not overlap(memories[other], memories[index]):
                continue
            if not (_tied(outs, other, index) and _tied(sources, other, index)):
                raise ValueError(f"{outs.path(other)} and {outs.path(index)} overlap")
            repeats.add(index)
        if index not in repeats:
            reaching.append((high, index))
    return repeats


def _tied(arrays: Arrays, one: int, other: int) -> bool:
    left, right = arrays.memory[one], arrays.memory[other]
    return (
        left.address == right.address
        and left.same_shape(right)
        and left.same_strides(right)
        and arrays.objects[one].dtype == arrays.objects[other].dtype
    )
