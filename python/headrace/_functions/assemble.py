"""The steps that `stack` and `take` share: both build one new GPU array from host data."""

from collections.abc import Callable
from typing import Any

from .. import _core, _frameworks
from .._devices import HOST
from .._dtypes import ElementType
from .._frameworks import GpuLike
from .._frameworks.base import Framework, Shape
from .._ordering import DeviceBatch
from .._plan.arrays import Arrays
from .._streams import Stream, parse_target


def result_framework(sources: Arrays, like: GpuLike, device: int) -> Framework:
    """Returns the framework that `like` names, or else the default for these sources."""
    is_tensor = sources.groups[0].framework.name == "PyTorch"
    natural = "torch" if is_tensor else "numpy" if device == HOST else "device_array"
    return _frameworks.for_device(like, device) or _frameworks.named(natural)


def resolve_target(device: Any, stream: Any) -> tuple[int, Stream | None]:
    target, explicit_stream = parse_target(device, stream)
    return _frameworks.current_device() if target is None else target, explicit_stream


def wait_until_readable(
    arrays: Arrays, device: int, stream: Stream | None, framework: Framework
) -> None:
    """Blocks until earlier work has finished writing the arrays, so that the host may read them."""
    members = list(range(len(arrays.memory)))
    if device != HOST:
        batch = DeviceBatch(device, stream, framework)
        batch.uses_host(arrays.memory, members)
        batch.follow_earlier_work()
        batch.wait()
    arrays.memory.wait_for_writes(members)


def assemble(
    shape: Shape,
    element_type: ElementType,
    sources: Arrays,
    framework: Framework,
    batch: DeviceBatch,
    fill: Callable[[_core.Batch, _core.Array], None],
) -> Any:
    """Allocates the result, lets `fill` add the copies into it, runs them, and returns it."""
    result, memory = framework.new(
        shape, element_type, batch.device, batch.allocation_stream_for(framework)
    )
    batch.uses_host(sources.memory, list(range(len(sources.memory))))
    batch.writes(framework, [result], fresh=True)
    if memory.bytes != 0:
        fill(batch.batch, memory)
    batch.follow_earlier_work()
    batch.finish()
    return result
