"""Detects writes to a tensor's memory, through whichever alias they are made.

The storage is marked as copy-on-write, although nothing shares it. PyTorch clears that mark, and
copies nothing, as soon as any code asks for a pointer through which it may write. Version counters
would miss `.data`, collectives and custom kernels.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .._tracing import uncompiled

_BELOW_BACKEND_SELECT = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)


def watch_for_writes(tensor: Any) -> None:
    tensor._lazy_clone()


def may_be_written(tensor: Any) -> bool:
    """Whether any code may have written to the storage since `watch_for_writes`."""
    return not torch._C._is_cow_tensor(tensor)


@functools.cache
def prepare_watching() -> Any:
    """Makes further operators clear the mark. Call it before `watch_for_writes`, under a lock.

    The CUDA kernels of the `_foreach` operators and of the fused optimizers write through pointers
    that they obtained for reading. `record_stream` would ignore a marked storage. The interception
    lasts as long as the process, since PyTorch cannot safely end it while another thread is in one.
    """
    library = torch.library.Library("aten", "IMPL")
    library.impl("record_stream", _clear_mark_and_record, "BackendSelect", with_keyset=True)
    for schema in torch._C._jit_get_all_schemas():
        if not schema.name.startswith(("aten::_foreach_", "aten::_fused_", "aten::_amp_foreach_")):
            continue
        written = [
            position
            for position, each in enumerate(schema.arguments)
            if each.is_write and not each.is_out and isinstance(each.type, torch.ListType)
        ]
        if written:
            overloads = getattr(torch.ops.aten, schema.name.removeprefix("aten::"))
            operator = getattr(overloads, schema.overload_name or "default")
            kernel = functools.partial(_clear_marks_and_run, operator, written)
            library.impl(operator, kernel, "BackendSelect", with_keyset=True)
    return library


def _clear_marks(tensors: Sequence[Any]) -> None:
    has_storage, is_marked = torch._C._has_storage, torch._C._is_cow_tensor
    for tensor in tensors:
        if has_storage(tensor) and is_marked(tensor):
            tensor.data_ptr()


@uncompiled
def _clear_mark_and_record(keys: Any, tensor: Any, stream: Any) -> None:
    _clear_marks([tensor])
    torch.ops.aten.record_stream.default.redispatch(keys & _BELOW_BACKEND_SELECT, tensor, stream)


@uncompiled
def _clear_marks_and_run(
    operator: Any, written: Sequence[int], keys: Any, *arguments: Any, **options: Any
) -> Any:
    for position in written:
        _clear_marks(arguments[position])
    return operator.redispatch(keys & _BELOW_BACKEND_SELECT, *arguments, **options)
