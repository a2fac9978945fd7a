"""Parses the `device` argument of the public functions."""

import functools
import operator
import re
from typing import Any

from . import _core
from ._optional import class_if_imported

HOST = -1
_NAME = re.compile(r"(cpu|cuda|gpu)(?::([0-9]{1,6}))?")
_SPELLINGS = "use 'cuda', 'cuda:N', 'cpu' or a GPU's number"


def parse_device(device: Any) -> int | None:
    """Returns a GPU's number, `HOST`, or None for the current GPU."""
    if device is None:
        return None
    if isinstance(device, (str, class_if_imported("torch", "device"))):
        return _parse_name(str(device))
    if isinstance(device, class_if_imported("torch", "Tensor")):  # It could pass for a number.
        raise TypeError("device is a tensor; pass its .device")
    if hasattr(device, "platform") and hasattr(device, "local_hardware_id"):  # JAX
        return HOST if device.platform == "cpu" else int(device.local_hardware_id)
    number = getattr(device, "device_id", getattr(device, "id", device))  # cuda.core, CuPy, Numba
    if isinstance(number, bool) or not hasattr(type(number), "__index__"):
        if not (hasattr(device, "type") or _NAME.fullmatch(str(device))):
            raise TypeError(f"device is {device!r}; {_SPELLINGS}")
        return _parse_name(str(device))
    if not 0 <= operator.index(number) < 10**6:
        raise ValueError(f"there is no GPU {number}")
    return operator.index(number)


@functools.lru_cache(maxsize=64)
def _parse_name(name: str) -> int | None:
    match = _NAME.fullmatch(name)
    if match is None:
        raise ValueError(f"device is {name!r}; {_SPELLINGS}")
    return HOST if match[1] == "cpu" else int(match[2]) if match[2] else None


def parse_gpu(device: Any) -> int | None:
    """Like `parse_device`, but refuses the host and any GPU that does not exist."""
    number = parse_device(device)
    if number == HOST:
        raise ValueError(f"device is {str(device)!r}, which is no GPU")
    return None if number is None else checked_gpu(number)


@functools.cache
def checked_gpu(number: int) -> int:
    """Returns `number`, or raises ValueError if there is no such GPU."""
    try:
        _core.stats(number)
    except ValueError as cause:
        raise ValueError(str(cause).removeprefix("stats: ")) from None
    return number
