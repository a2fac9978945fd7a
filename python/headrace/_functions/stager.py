"""`Stager`, which copies a state dict to the host for `torch.distributed.checkpoint`."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from .._devices import HOST
from .._execute.move import Move
from .._optional import class_if_imported
from .._plan.arrays import Arrays


def _values_in(nest: Any) -> Iterator[Any]:
    """Yields the values that PyTorch's planner saves one by one."""
    if isinstance(nest, (Mapping, list, tuple)):
        for each in nest.values() if isinstance(nest, Mapping) else nest:
            yield from _values_in(each)
    else:
        yield nest


class Stager:
    """Pass one to `torch.distributed.checkpoint.async_save` as its `async_stager`.

    It downloads all of a rank's tensors as one transfer, the local parts of `DTensor`s and
    `ShardedTensor`s included. It holds no memory between saves, so one stager serves any number.
    """

    __module__ = "headrace.distributed"
    should_synchronize_after_execute = False

    def stage(self, state_dict: Any) -> Any:
        """Returns a copy on the host, which later changes to `state_dict` do not affect."""
        import torch

        distributed = class_if_imported("torch.distributed.tensor", "DTensor")
        sharded = class_if_imported("torch.distributed._shard.sharded_tensor", "ShardedTensor")
        values = {id(each): each for each in _values_in(state_dict)}
        tensors: dict[int, Any] = {}
        for each in values.values():
            if isinstance(each, distributed):
                tensors[id(each)] = each._local_tensor
            elif isinstance(each, sharded):
                tensors |= {id(shard): shard.tensor for shard in each.local_shards()}
            elif isinstance(each, torch.Tensor) and not each.is_meta:
                tensors[id(each)] = each
        on_host = [each for each in tensors.values() if each.is_cpu]
        Arrays(on_host, lambda _: "a tensor").wait_for_pinned()
        with torch.no_grad():
            copies = Move(tensors, HOST, copy=True).run()

        # `deepcopy` copies the containers and the other values, and takes the tensors from here.
        staged = {key: copies[key] for key in values.keys() & copies.keys()}
        for key, each in values.items():
            if isinstance(each, distributed):
                staged[key] = type(each)(copies[key], each._spec, requires_grad=False)
            elif isinstance(each, sharded):
                staged[key] = _with_shards(each, copies)
        return copy.deepcopy(state_dict, staged)

    def synchronize_staging(self) -> None:
        """Does nothing, since `stage` has waited for the data."""

    def close(self) -> None:
        """Does nothing, since a stager holds no resource."""


def _with_shards(sharded: Any, copies: Mapping[int, Any]) -> Any:
    """Returns a `ShardedTensor` like `sharded`, whose local shards hold their `copies`."""
    import torch

    with torch._C.DisableTorchFunctionSubclass():
        staged = torch.Tensor._make_wrapper_subclass(
            type(sharded), sharded.shape, dtype=sharded.dtype
        )
    vars(staged).update(vars(sharded))
    staged._local_shards = list(map(copy.copy, sharded.local_shards()))
    for new, old in zip(staged._local_shards, sharded.local_shards(), strict=True):
        new.tensor = copies[id(old)]
    return staged
