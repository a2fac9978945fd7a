"""Refuses `to`, `half` and the like for an offloaded model, before they have changed any tensor.

They all pass a function to `Module._apply`, which is wrapped for as long as the process lasts.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .placeholders import FIXED_LAYOUT, OffloadedTensor


def _layout(tensor: Any) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device


def _offloaded_layouts(modules: Iterable[Any]) -> set[tuple[Any, ...]]:
    parameters = (each for module in modules for each in module._parameters.values())
    return {_layout(each) for each in parameters if type(each) is OffloadedTensor}


@functools.cache
def check_conversions() -> None:
    apply = torch.nn.Module._apply

    @functools.wraps(apply)
    def check_and_apply(module: Any, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        # A model may have an attribute of its own that is called `modules`.
        modules = torch.nn.Module.modules(module) if recurse else [module]
        for shape, strides, dtype, device in _offloaded_layouts(modules):
            probe = torch.empty_strided(shape, strides, dtype=dtype, device=device)
            if _layout(fn(probe)) != _layout(probe):
                raise RuntimeError(FIXED_LAYOUT)
        return apply(module, fn, recurse)

    torch.nn.Module._apply = check_and_apply
