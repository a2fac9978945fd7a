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
def call_around_switches(before: Callable[[], None], after: Callable[[], None]) -> None:
    """Both run in the thread that switches: `before` on its old stream, `after` on its new one."""

    def wrap(switch: Callable[..., Any]) -> Callable[..., Any]:
        @uncompiled
        @functools.wraps(switch)
        def wrapped(*arguments: Any, **options: Any) -> Any:
            before()
            try:
                return switch(*arguments, **options)
            finally:
                after()

        return wrapped

    for name in vars(torch._C).keys() & {"_cuda_setStream", "_accelerator_setStream"}:
        setattr(torch._C, name, wrap(getattr(torch._C, name)))
    # `with stream:` uses a built-in type, whose methods can be replaced only in its dictionary.
    (methods,) = gc.get_referents(vars(torch.Stream))
    for name in ("__enter__", "__exit__"):
        methods[name] = wrap(methods[name])
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(torch.Stream))
