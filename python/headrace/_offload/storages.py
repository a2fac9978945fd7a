"""Tells which tensors share a storage, and takes their storage away safely."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

import torch


def storage_users(storage: Any) -> int:
    """Counts the tensors that share a storage."""
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1


def forbid_access(tensor: Any, message: str) -> None:
    """Makes code raise when it asks for the address of a tensor that has no memory."""
    storage = torch.Tensor.untyped_storage(tensor)
    torch._C._set_storage_data_ptr_access_error_msg(storage._cdata, message)


def shared_outside(tensors: Iterable[Any]) -> set[Any]:
    """Returns those of `tensors` whose storage a tensor that is not among them uses too."""
    storages = {each: each.untyped_storage() for each in tensors}
    inside = collections.Counter(storage._cdata for storage in storages.values())
    return {
        each
        for each, storage in storages.items()
        if storage_users(storage) > inside[storage._cdata]
    }


def is_needed_by_cpp(parameter: Any) -> bool:
    """Whether a pending backward pass, a TorchScript module or the like may read `parameter`.

    The autograd node that accumulates its gradient also refers to it, but never reads it.
    """
    if parameter._use_count() != 2 or parameter.is_inference() or not parameter.is_floating_point():
        return bool(parameter._use_count() > 1)
    required_grad = parameter.requires_grad
    # This call creates that node if it is missing, which adds a third reference. So the count stays
    # at two only if the second reference was the node's.
    _node = torch.autograd.graph.get_gradient_edge(parameter.requires_grad_())
    parameter.requires_grad_(required_grad)
    return bool(parameter._use_count() > 2)


def set_storage(tensors: Iterable[Any], storage: Any) -> None:
    """Gives tensors another storage, in which they keep their layouts."""
    for each in tensors:
        with torch.inference_mode(each.is_inference()), torch.no_grad():
            layout = each.storage_offset(), each.shape, each.stride()
            each.data = each.new_empty(0).set_(storage, *layout)


def free_storage(tensors: Sequence[Any], message: str) -> None:
    """Replaces the storage that `tensors` share with one that has no memory, and raises if read.

    An autograd graph may have saved them, and its backward pass could crash if they were empty.
    """
    device, size = tensors[0].device, tensors[0].untyped_storage().nbytes()
    set_storage(tensors, torch._C._construct_storage_from_data_pointer(0, device, size))
    forbid_access(tensors[0], message)
