"""Uploads that assemble one new array from host data."""

import math
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from . import _core, _elements, _frameworks
from ._arrays import Arrays, host_arrays
from ._elements import Element
from ._frameworks.base import Framework, Shape
from ._leg import Leg
from ._move import Move
from ._nest import is_array
from ._places import HOST, Stream, parse_target
from ._transfers import GpuLike


def _framework_for(sources: Arrays, like: GpuLike) -> Framework:
    is_tensor = sources.groups[0].framework.name == "PyTorch"
    return _frameworks.for_results(like, on_host=False) or _frameworks.named(
        "torch" if is_tensor else "own"
    )


def _leg_to(target: tuple[int | None, Stream | None], framework: Framework) -> Leg:
    gpu, stream = target
    return Leg(_frameworks.resolve_gpu(gpu), stream, framework)


def _assemble(
    shape: Shape,
    element: Element,
    framework: Framework,
    leg: Leg,
    fill: Callable[[_core.Batch, _core.Array], None],
) -> Any:
    result, memory = framework.new(shape, element, leg.device, leg.home_for(framework))
    leg.writes(framework, [result], fresh=True)
    if memory.bytes != 0:
        fill(leg.batch, memory)
    leg.begin()
    leg.finish()
    return result


def _cast_on_host(arrays: Any, element: Element, framework: Framework) -> Any:
    like = framework if framework.name == "PyTorch" else None
    dtype = dict.fromkeys(_elements.NAMED, element.name)
    return Move(arrays, HOST, dtype=dtype, like=like).run()


def _axis_order(permute: Sequence[int] | None, rank: int) -> list[int]:
    if permute is None:
        return list(range(rank))
    axes = [operator.index(axis) for axis in permute]
    count = len(axes)
    axes = [axis + count if axis < 0 else axis for axis in axes]
    if count not in (rank, rank - 1) or sorted(axes) != list(range(count)):
        raise ValueError(
            f"permute is {tuple(permute)}; name each of the stack's {rank} axes once, "
            f"or each of a frame's {rank - 1}"
        )
    return axes if count == rank else [0, *(axis + 1 for axis in axes)]


def stack(
    frames: Iterable[Any],
    device: Any = None,
    *,
    dtype: Any = None,
    permute: Sequence[int] | None = None,
    scale: float | None = None,
    stream: Any = None,
    like: GpuLike = None,
) -> Any:
    """Uploads host arrays of one shape as one array in C order, with no copy on the host.

    Args:
        dtype: The result's type. Default: the frames', or float32 for integers with a `scale`.
        permute: The new order of the stack's axes, such as (0, 3, 1, 2) for NHWC to NCHW, or of a
            frame's axes alone.
        scale: Multiplies each element, in float32 unless a type needs float64.

    The other arguments are as for `to_device`, and so are the casts that need a host copy.
    """
    target = parse_target(device, stream)
    path = "frames[{}]".format
    sources = host_arrays(list(frames), path, target[1])
    if not sources.objects:
        raise ValueError("frames is empty, so the stack has no shape")
    first = sources.memory[0]
    for index in range(1, len(sources.memory)):
        if not first.same_shape(frame := sources.memory[index]):
            raise ValueError(f"{path(index)} has shape {frame.shape}, but {path(0)} {first.shape}")
    shape = (len(sources.objects), *first.shape)
    order = _axis_order(permute, len(shape))
    framework = _framework_for(sources, like)
    element = framework.stored_as(_stacked_element(sources, dtype, scale))
    elements = [group.traits.element for group in sources.groups]
    if scale is not None:
        if element.kind != "f" or not all(map(_elements.is_real, [element, *elements])):
            raise TypeError(f"scale cannot make {element.name} of {elements[0].name}")
        if not math.isfinite(scale):
            raise ValueError(f"scale is {scale}, and must be finite")
    elif not all(_elements.casts_in_flight(each, element) for each in elements):
        for each in elements:
            _elements.check_cast(each, element)
        sources = Arrays(_cast_on_host(sources.objects, element, framework), path)

    def fill(batch: _core.Batch, memory: _core.Array) -> None:
        strides = [memory.strides[order.index(axis)] for axis in range(len(order))]
        stacked = _core.Array(memory.address, element.size, shape, strides, memory.device)
        to, factor = element.for_core(), 1.0 if scale is None else float(scale)
        for group in sources.groups:
            batch.add_frames(stacked, sources.memory, group.members, to, group.for_core(), factor)

    leg = _leg_to(target, framework)
    return _assemble(tuple(shape[axis] for axis in order), element, framework, leg, fill)


def _stacked_element(sources: Arrays, dtype: Any, scale: float | None) -> Element:
    if dtype is not None:
        return _elements.parse(dtype)
    element = sources.groups[0].traits.element
    for group in sources.groups:
        if group.traits.element != element:
            raise TypeError(
                f"{sources.path(group.members[0])} is {group.traits.element.name}, "
                f"but {sources.path(0)} {element.name}; pass dtype= to cast them"
            )
    return _elements.NAMED["float32"] if scale is not None and element.kind in "biu" else element


def _row_numbers(ids: Any, rows: int, stream: Stream | None) -> Any:
    """Dense, as int64, and counted from the first row."""
    import numpy as np

    is_tensor = type(ids) is getattr(sys.modules.get("torch"), "Tensor", None)
    if is_array(ids) and not (type(ids) is np.ndarray or (is_tensor and ids.is_cpu)):
        ids = Move(ids, HOST, stream=stream, name="ids").run()
    ids = np.asarray(ids)
    if ids.dtype.kind not in "iu" and ids.size != 0:
        raise TypeError(f"ids are {ids.dtype}, and must be integers")
    numbers = np.require(ids, np.int64, ["C", "A"])
    if numbers.size == 0 or numbers.view(np.uint64).max() < rows:
        return numbers
    strays = np.argwhere((ids >= rows) | (ids < -rows))
    if len(strays) != 0:
        at = tuple(strays[0].tolist())
        raise IndexError(f"ids{list(at)} is {ids[at]}, but the table has {rows} rows")
    return np.require(np.where(numbers < 0, numbers + rows, numbers), np.int64, ["C", "A"])


def take(
    table: Any,
    ids: Any,
    device: Any = None,
    *,
    dtype: Any = None,
    stream: Any = None,
    like: GpuLike = None,
) -> Any:
    """Uploads `table[ids]` from a host table, with no copy on the host.

    `ids` are integers in any shape, and negative ones count from the end. They are read after the
    stream's earlier work, and no thread may change them during the call. The other arguments are
    as for `to_device`, and so are the casts that need a host copy.
    """
    target = parse_target(device, stream)
    sources = host_arrays([table], lambda _: "table", target[1])
    rows, group = sources.memory[0], sources.groups[0]
    if not rows.shape:
        raise ValueError("table is 0-d, and so has no rows")
    framework = _framework_for(sources, like)
    leg = _leg_to(target, framework)
    _core.Event(leg.stream, leg.device).wait()  # Earlier work may have yet to fill the ids.
    numbers = _row_numbers(ids, rows.shape[0], target[1])
    element = framework.stored_as(group.traits.element if dtype is None else _elements.parse(dtype))
    if not _elements.casts_in_flight(group.traits.element, element):
        picked = sources.objects[0][numbers.flatten()].reshape(numbers.shape + rows.shape[1:])
        wanted = element.numpy or element.name
        return Move(
            picked, target[0], dtype=wanted, stream=target[1], like=framework, name="table"
        ).run()

    def fill(batch: _core.Batch, memory: _core.Array) -> None:
        shape = (numbers.size, *rows.shape[1:])
        strides = (memory.bytes // numbers.size, *memory.strides[numbers.ndim :])
        flat = _core.Array(memory.address, element.size, shape, strides, memory.device)
        batch.add(
            flat, rows, element.for_core(), group.for_core(), rows=_core.locate(numbers, None)
        )

    return _assemble(numbers.shape + rows.shape[1:], element, framework, leg, fill)
