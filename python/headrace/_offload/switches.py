"""Tells listeners when a thread changes PyTorch's current stream.

PyTorch has no hook for that, so its three ways of changing the stream from Python are wrapped. The
wrappers last as long as the process.
"""

import ctypes
import functools
import gc
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import torch

from .._tracing import uncompiled


class Listener(Protocol):
    def stream_switched(self) -> None:
        """Runs in the thread that switched, with its new stream current."""


_listeners: weakref.WeakSet[Listener] = weakref.WeakSet()
_lock = threading.RLock()


def listen_for_switches(listener: Listener) -> None:
    """The listener is held weakly."""
    with _lock:
        _wrap_switches()
        _listeners.add(listener)


@functools.cache
def _wrap_switches() -> None:
    for name in vars(torch._C).keys() & {"_cuda_setStream", "_accelerator_setStream"}:
        setattr(torch._C, name, _followed_by_listeners(getattr(torch._C, name)))
    # `with stream:` uses a built-in type, whose methods can be replaced only in its dictionary.
    (methods,) = gc.get_referents(vars(torch.Stream))
    for name in ("__enter__", "__exit__"):
        methods[name] = _followed_by_listeners(methods[name])
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(torch.Stream))


def _followed_by_listeners(switch: Callable[..., Any]) -> Callable[..., Any]:
    @uncompiled
    @functools.wraps(switch)
    def switch_and_tell(*arguments: Any, **options: Any) -> Any:
        result = switch(*arguments, **options)
        with _lock:
            listeners = list(_listeners)
        for listener in listeners:
            listener.stream_switched()
        return result

    return switch_and_tell
