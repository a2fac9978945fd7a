"""Refuses two kinds of change that a placeholder cannot follow, before they alter any tensor.

PyTorch has no hook for either, so the checks are installed for as long as the process lasts.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .placeholders import FIXED_LAYOUT, OffloadedTensor
from .weights import layout_of


def _offloaded_layouts(modules: Iterable[Any]) -> set[tuple[Any, ...]]:
    parameters = (each for module in modules for each in module._parameters.values())
    return {layout_of(each) for each in parameters if type(each) is OffloadedTensor}


@functools.cache
def check_conversions() -> None:
    """Refuses `to`, `half` and the like, which all pass a function to `Module._apply`."""
    apply = torch.nn.Module._apply

    @functools.wraps(apply)
    def check_and_apply(module: Any, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        # A model may have an attribute of its own that is called `modules`.
        modules = torch.nn.Module.modules(module) if recurse else [module]
        for shape, strides, dtype, device, _ in _offloaded_layouts(modules):
            probe = torch.empty_strided(shape, strides, dtype=dtype, device=device)
            if layout_of(fn(probe)) != layout_of(probe):
                raise RuntimeError(FIXED_LAYOUT)
        return apply(module, fn, recurse)

    torch.nn.Module._apply = check_and_apply


@functools.cache
def check_data_assignments() -> Any:
    """Refuses `tensor.data = placeholder`, which would leave an ordinary tensor without memory.

    The assignment first calls `operator`. The check runs under a dispatch key that ordinary tensors
    lack, so that it does not slow an assignment between two of those.
    """
    operator = torch.ops.aten._has_compatible_shallow_copy_type.default
    key = torch._C.DispatchKey.PythonTLSSnapshot

    def check_and_run(tensor: Any, values: Any) -> Any:
        if type(values) is OffloadedTensor and type(tensor) is not OffloadedTensor:
            raise RuntimeError(
                "an offloaded weight has no memory of its own to give to this tensor's .data; "
                "assign its clone(), or assign it to a parameter that parameters() lists"
            )
        return operator.decompose(tensor, values)

    library = torch.library.Library("aten", "IMPL")
    library.impl(operator, check_and_run, key.name)
    return library
