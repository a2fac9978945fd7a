"""The `device` and `stream` arguments."""

import functools
import operator
import re
from typing import Any, NamedTuple

from . import _core

HOST = -1
LEGACY_STREAM = 1


class Stream(NamedTuple):
    handle: int  # Never 0.
    device: int | None = None
    owner: object = None


def parse_device(device: Any) -> int | None:
    """A GPU's number, `HOST`, or None for the current GPU."""
    if device is None:
        return None
    if hasattr(device, "platform") and hasattr(device, "local_hardware_id"):  # JAX
        return HOST if device.platform == "cpu" else int(device.local_hardware_id)
    if isinstance(device, str) or hasattr(device, "type"):  # PyTorch
        match = re.fullmatch(r"(cpu|cuda)(?::([0-9]{1,6}))?", str(device))
        if match is None:
            raise ValueError(f"device is {str(device)!r}; use 'cuda', 'cuda:N' or a GPU's number")
        if match[1] == "cpu":
            return HOST
        return int(match[2]) if match[2] else None
    number = getattr(device, "id", device)  # CuPy
    if isinstance(number, bool) or not hasattr(number, "__index__"):
        raise TypeError(f"device is {device!r}; use 'cuda', 'cuda:N' or a GPU's number")
    if not 0 <= operator.index(number) < 10**6:
        raise ValueError(f"there is no GPU {number}")
    return operator.index(number)


def parse_gpu(device: Any) -> int | None:
    number = parse_device(device)
    if number == HOST:
        raise ValueError(f"device is {str(device)!r}, which is no GPU; to download, use to_host")
    return None if number is None else checked_gpu(number)


@functools.cache
def checked_gpu(number: int) -> int:
    try:
        _core.stats(number)
    except ValueError as cause:
        raise ValueError(str(cause).removeprefix("stats: ")) from None
    return number


def parse_stream(stream: Any) -> Stream | None:
    if stream is None or isinstance(stream, Stream):
        return stream
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(handle, bool) or not isinstance(handle, int) or not 0 <= handle < 2**64:
        raise TypeError(f"stream is {stream!r}; use a framework's CUDA stream, or its handle")
    device = getattr(stream, "device_index", getattr(stream, "device_id", -1))
    return Stream(handle or LEGACY_STREAM, device if device >= 0 else None, stream)


_side_streams: dict[tuple[int, str], Stream] = {}


def side_stream(device: int, purpose: str) -> Stream:
    """It lasts for good, since PyTorch keeps a pool of memory for every stream that it has seen."""
    if (device, purpose) not in _side_streams:
        made = _core.Stream(device)
        _side_streams.setdefault((device, purpose), Stream(made.handle, device, made))
    return _side_streams[device, purpose]


def parse_target(device: Any, stream: Any) -> tuple[int | None, Stream | None]:
    """The GPU of an upload, if either argument names one, and its stream."""
    gpu, chosen = parse_gpu(device), parse_stream(stream)
    if chosen is None or chosen.device is None:
        return gpu, chosen
    if gpu not in (None, chosen.device):
        raise ValueError(f"device is GPU {gpu}, but the stream belongs to GPU {chosen.device}")
    return chosen.device, chosen
