"""Reports when a thread changes PyTorch's current stream.

PyTorch has no hook for that, so its three ways of changing the stream from Python are wrapped. The
wrappers last as long as the process.
"""

import ctypes
import functools
import gc
from collections.abc import Callable
from typing import Any

import torch

from .._tracing import uncompiled


@functools.cache
def call_after_switches(callback: Callable[[], None]) -> None:
    """`callback` runs in the thread that switched, with its new stream current."""
    for name in vars(torch._C).keys() & {"_cuda_setStream", "_accelerator_setStream"}:
        setattr(torch._C, name, _followed_by(getattr(torch._C, name), callback))
    # `with stream:` uses a built-in type, whose methods can be replaced only in its dictionary.
    (methods,) = gc.get_referents(vars(torch.Stream))
    for name in ("__enter__", "__exit__"):
        methods[name] = _followed_by(methods[name], callback)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(torch.Stream))


def _followed_by(switch: Callable[..., Any], callback: Callable[[], None]) -> Callable[..., Any]:
    @uncompiled
    @functools.wraps(switch)
    def switch_and_call(*arguments: Any, **options: Any) -> Any:
        result = switch(*arguments, **options)
        callback()
        return result

    return switch_and_call
