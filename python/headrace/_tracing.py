"""Keeps PyTorch's tracers and compiler from mistaking the result of a copy for a constant."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def is_tracing() -> bool:
    """Whether a tracer or a `torch.func` transform has to see every operation on a tensor."""
    torch: Any = sys.modules.get("torch")
    if torch is None:
        return False
    if torch._C._is_tracing() or torch._C._are_functorch_transforms_active():
        return True
    if not (torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack()):
        return False
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    is_fake = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
    return is_fake or (proxies is not None and proxies.get_proxy_mode() is not None)


@functools.cache
def eager_check() -> Callable[[], bool]:
    """Returns a function that tells whether neither a tracer nor forward-mode autograd is active.

    PyTorch must be imported. Its queries are looked up once here, and not for each tiny copy.
    """
    torch: Any = sys.modules["torch"]
    forward_ad, traces = torch.autograd.forward_ad, torch._C._is_tracing
    transforms = torch._C._are_functorch_transforms_active
    dispatch_modes = torch._C._len_torch_dispatch_stack
    function_modes = torch._C._len_torch_function_stack

    def is_eager() -> bool:
        may_trace = traces() or transforms() or dispatch_modes() or function_modes()
        return forward_ad._current_level < 0 and not (may_trace and is_tracing())

    return is_eager


def refuse_tracing(function: str) -> None:
    if is_tracing():
        raise TypeError(
            f"{function} cannot run under a tracer or a torch.func transform, which would take its "
            "result for a constant; call it outside, or use to_device"
        )


@functools.cache
def _frame_callback_query() -> Callable[[], object]:
    """Returns a function that gives None unless `torch.compile` is watching this thread's calls."""
    return getattr(sys.modules["torch"]._C._dynamo.eval_frame, "get_eval_frame_callback", object)


def uncompiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Makes `torch.compile` break its graph around `function`, without importing PyTorch."""
    disabled: Callable[Arguments, Result] | None = None

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        nonlocal disabled
        if "torch._dynamo" not in sys.modules:
            return function(*args, **kwargs)
        torch: Any = sys.modules["torch"]
        # Outside compiled code, PyTorch's wrapper would only slow a tiny copy.
        if not torch.compiler.is_dynamo_compiling() and _frame_callback_query()() is None:
            return function(*args, **kwargs)
        disabled = disabled or torch.compiler.disable(function)
        return disabled(*args, **kwargs)

    return call
