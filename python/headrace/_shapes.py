"""Uploads that assemble one new array from host data."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from . import _core, _elements, _frameworks
from ._arrays import Arrays, host_arrays
from ._elements import Element
from ._frameworks.base import Framework, Shape
from ._leaves import is_array, loaded
from ._move import Move
from ._ordering import DeviceBatch
from ._places import HOST, Stream, parse_target
from ._tracing import refuse_tracing, uncompiled
from ._transfers import GpuLike


def _framework_for(sources: Arrays, like: GpuLike, device: int) -> Framework:
    is_tensor = sources.groups[0].framework.name == "PyTorch"
    natural = "torch" if is_tensor else "numpy" if device == HOST else "own"
    return _frameworks.for_device(like, device) or _frameworks.named(natural)


def _resolve(device: Any, stream: Any) -> tuple[int, Stream | None]:
    target, chosen = parse_target(device, stream)
    return _frameworks.current_device() if target is None else target, chosen


def _await_host(arrays: Arrays, device: int, stream: Stream | None, framework: Framework) -> None:
    """Blocks until the host may read arrays that earlier work has yet to fill."""
    members = list(range(len(arrays.memory)))
    if device != HOST:
        batch = DeviceBatch(device, stream, framework)
        batch.uses_host(arrays.memory, members)
        batch.begin()
        batch.wait()
    arrays.memory.await_writes(members)


def _assemble(
    shape: Shape,
    element: Element,
    sources: Arrays,
    framework: Framework,
    batch: DeviceBatch,
    fill: Callable[[_core.Batch, _core.Array], None],
) -> Any:
    result, memory = framework.new(shape, element, batch.device, batch.home_for(framework))
    batch.uses_host(sources.memory, list(range(len(sources.memory))))
    batch.writes(framework, [result], fresh=True)
    if memory.bytes != 0:
        fill(batch.batch, memory)
    batch.begin()
    batch.finish()
    return result


def _stack_on_host(
    sources: Arrays, order: list[int], element: Element, scale: float | None, framework: Framework
) -> Any:
    """`framework` is PyTorch or NumPy."""
    exact = element
    if scale is not None:
        types = [element, *(group.traits.element for group in sources.groups)]
        is_wide = any(each.size > (4 if each.kind == "f" else 2) for each in types)
        exact = _elements.NAMED["float64" if is_wide else "float32"]
    stacked = framework.new((len(sources.objects), *sources.memory[0].shape), exact, HOST)[0]
    for index, frame in enumerate(sources.objects):
        Move(frame, HOST, dtype=exact.numpy or exact.name, out=stacked[index, ...]).run()
    if scale is not None:
        stacked *= scale
    if exact == element and order == sorted(order):
        return stacked
    permuted = stacked.permute(order) if framework.name == "PyTorch" else stacked.transpose(order)
    result = framework.new(tuple(permuted.shape), element, HOST)[0]
    return Move(permuted, HOST, dtype=element.numpy or element.name, out=result).run()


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


@uncompiled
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
    refuse_tracing("stack")
    target, chosen = _resolve(device, stream)
    path = "frames[{}]".format
    sources = host_arrays(list(frames), path, chosen)
    if not sources.objects:
        raise ValueError("frames is empty, so the stack has no shape")
    first = sources.memory[0]
    for index in range(1, len(sources.memory)):
        if not first.same_shape(frame := sources.memory[index]):
            raise ValueError(f"{path(index)} has shape {frame.shape}, but {path(0)} {first.shape}")
    shape = (len(sources.objects), *first.shape)
    order = _axis_order(permute, len(shape))
    framework = _framework_for(sources, like, target)
    wanted = _stacked_element(sources, dtype, scale)
    element = framework.stored_as(wanted)
    elements = [group.traits.element for group in sources.groups]
    if scale is not None:
        if element.kind != "f" or not all(map(_elements.is_real, [element, *elements])):
            raise TypeError(f"scale cannot make {element.name} of {elements[0].name}")
        if not math.isfinite(scale):
            raise ValueError(f"scale is {scale}, and must be finite")
    in_flight = scale is not None or all(
        _elements.casts_in_flight(each, element) for each in elements
    )
    if target == HOST or not in_flight or framework.packs(element):
        for each in elements:
            _elements.check_cast(each, wanted)
        _await_host(sources, target, chosen, framework)
        as_tensor = "PyTorch" in (framework.name, sources.groups[0].framework.name)
        caster = _frameworks.named("torch" if as_tensor else "numpy")
        stacked = _stack_on_host(sources, order, wanted, scale, caster)
        return Move(stacked, target, stream=chosen, like=framework, name="frames").run()

    def fill(batch: _core.Batch, memory: _core.Array) -> None:
        strides = [memory.strides[order.index(axis)] for axis in range(len(order))]
        stacked = _core.Array(memory.address, element.size, shape, strides, memory.device)
        to, factor = element.for_core(), 1.0 if scale is None else float(scale)
        for group in sources.groups:
            batch.add_frames(stacked, sources.memory, group.members, to, group.for_core(), factor)

    batch = DeviceBatch(target, chosen, framework)
    return _assemble(tuple(shape[axis] for axis in order), element, sources, framework, batch, fill)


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


def _host_ids(ids: Any, table: Any, stream: Stream | None) -> Any:
    """Refuses what `table[ids]` would not take for row numbers. Reads nothing on the host."""
    import numpy as np

    if isinstance(ids, tuple):
        raise TypeError("ids is a tuple, which indexes several axes; pass a list or an array")
    is_tensor = isinstance(ids, loaded("torch", "Tensor"))
    by_torch = is_tensor or isinstance(table, loaded("torch", "Tensor"))
    if is_array(ids):
        ids = Move(ids, HOST, stream=stream, name="ids").run()
    if is_tensor:  # `Tensor.numpy` would leave it unresizable for good.
        ids = _frameworks.named("numpy").cast(ids, _elements.from_torch(ids.dtype))
    ids = np.asarray(ids)
    if by_torch and ids.dtype == np.uint8:
        raise TypeError("ids are uint8, which PyTorch takes for a mask; pass wider integers")
    return ids


def _row_numbers(ids: Any, rows: int) -> Any:
    """Dense, as int64, and counted from the first row."""
    import numpy as np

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


@uncompiled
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
    stream's earlier work. The other arguments are
    as for `to_device`, and so are the casts that need a host copy.
    """
    refuse_tracing("take")
    target, chosen = _resolve(device, stream)
    sources = host_arrays([table], lambda _: "table", chosen)
    rows, group = sources.memory[0], sources.groups[0]
    if not rows.shape:
        raise ValueError("table is 0-d, and so has no rows")
    framework = _framework_for(sources, like, target)
    element = framework.stored_as(group.traits.element if dtype is None else _elements.parse(dtype))
    in_flight = _elements.casts_in_flight(group.traits.element, element)
    on_host = target == HOST or not in_flight or framework.packs(element)
    ids = _host_ids(ids, table, chosen)
    read_now = [ids, sources.objects[0]] if on_host else [ids]
    if not ids.dtype.hasobject:
        _await_host(Arrays(read_now, lambda _: "ids"), target, chosen, framework)
    numbers = _row_numbers(ids, rows.shape[0])
    if on_host:
        picked = sources.objects[0][numbers.flatten()].reshape(numbers.shape + rows.shape[1:])
        return Move(picked, target, dtype=dtype, stream=chosen, like=framework, name="table").run()

    def fill(batch: _core.Batch, memory: _core.Array) -> None:
        shape = (numbers.size, *rows.shape[1:])
        strides = (memory.bytes // numbers.size, *memory.strides[numbers.ndim :])
        flat = _core.Array(memory.address, element.size, shape, strides, memory.device)
        batch.add(
            flat, rows, element.for_core(), group.for_core(), rows=_core.locate(numbers, None)
        )

    batch = DeviceBatch(target, chosen, framework)
    return _assemble(numbers.shape + rows.shape[1:], element, sources, framework, batch, fill)
