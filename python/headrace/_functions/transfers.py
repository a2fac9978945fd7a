"""`to_device`, `to_host` and their asynchronous forms."""

from typing import Any

from .. import _frameworks
from .._devices import HOST
from .._execute import fast_path
from .._execute.future import Future
from .._execute.move import Move
from .._frameworks import GpuLike, HostLike
from .._streams import parse_stream, parse_target
from .._tracing import uncompiled


def _plan_upload(x: Any, device: Any, stream: Any, like: GpuLike, **options: Any) -> Move:
    target, explicit_stream = parse_target(device, stream)
    return Move(
        x, target, stream=explicit_stream, like=_frameworks.for_device(like, target), **options
    )


def _plan_download(x: Any, stream: Any, like: HostLike, **options: Any) -> Move:
    framework = _frameworks.for_results(like, on_host=True)
    return Move(x, HOST, stream=parse_stream(stream), like=framework, **options)


@uncompiled
def to_device(
    x: Any,
    device: Any = None,
    *,
    dtype: Any = None,
    out: Any = None,
    stream: Any = None,
    like: GpuLike = None,
    copy: bool = False,
) -> Any:
    """Uploads an array, or all the arrays in a nest of containers, as one batch.

    Like `.cuda()`, the copy runs after the work on the framework's current stream, and the data is
    on the GPU when the call returns.

    Args:
        x: An array, or a nest of mappings, sequences, namespaces and objects with a `.to()` that
            holds arrays. Other values are returned unchanged.
        device: A GPU's number, "cuda:N", "cpu" or a framework's device. Default: the current GPU.
        dtype: The results' type. In a nest it applies only to arrays of the same kind, so a float
            type leaves integers alone. A dict of `{old: new}` names each cast.
        out: GPU arrays to fill and return, nested like `x`.
        stream: The stream to copy on, instead of the current stream.
        like: The results' framework. By default a tensor stays a tensor, and other arrays become
            `DeviceArray`s.
        copy: Also copies arrays that are already on the device, and containers without arrays.
    """
    if dtype is out is stream is like is None and not copy and (fast := fast_path.get()):
        moved = fast.to_device(x, device)
        if moved is not None:
            return moved
    if device is dtype is stream is like is None and fast_path.try_cupy(x, out):
        return out
    return _plan_upload(x, device, stream, like, dtype=dtype, out=out, copy=copy).run()


@uncompiled
def to_host(
    x: Any,
    *,
    dtype: Any = None,
    out: Any = None,
    stream: Any = None,
    like: HostLike = None,
    copy: bool = False,
) -> Any:
    """Downloads an array or a nest into pageable memory. The data is complete on return.

    By default a tensor stays a tensor, and other arrays become NumPy arrays. The arguments are as
    for `to_device`.
    """
    if dtype is out is stream is like is None and not copy and (fast := fast_path.get()):
        moved = fast.to_host(x)
        if moved is not None:
            return moved
    return _plan_download(x, stream, like, dtype=dtype, out=out, copy=copy).run()


@uncompiled
def to_device_async(
    x: Any,
    device: Any = None,
    *,
    dtype: Any = None,
    out: Any = None,
    stream: Any = None,
    like: GpuLike = None,
    copy: bool = False,
) -> Future[Any]:
    """Starts a `to_device` and returns a future. Do not change `x` until the future is done."""
    return _plan_upload(x, device, stream, like, dtype=dtype, out=out, copy=copy).start()


@uncompiled
def to_host_async(
    x: Any,
    *,
    dtype: Any = None,
    out: Any = None,
    stream: Any = None,
    like: HostLike = None,
    copy: bool = False,
) -> Future[Any]:
    """Starts a `to_host` and returns a future. Do not use `out` until the future is done."""
    return _plan_download(x, stream, like, dtype=dtype, out=out, copy=copy).start()
