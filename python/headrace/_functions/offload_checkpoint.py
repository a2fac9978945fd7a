"""Reads the values of a model's tensors for `offload`, from the model or from a checkpoint."""

from typing import Any

import torch

from .._devices import HOST
from .._execute.move import Move
from .._formats.checkpoint import Checkpoint
from .._offload.model import names_by_tensor
from .load import Selection


def read_model(gpu: int, tensor: Any, names: list[str]) -> Any:
    if tensor.is_meta:
        raise ValueError(f"{names[0]} is on meta, and no checkpoint has its values")
    return Move(tensor, gpu).run()


def _read_array(checkpoint: Checkpoint, name: str, device: int, tensor: Any) -> Any:
    """Returns the values in the type of `tensor`."""
    cast = tensor.dtype if tensor.is_floating_point() else None
    (values,) = Selection(checkpoint, [name]).plan(device, cast, "torch").run(lambda _: None)
    return values.to(tensor.dtype)


def read_checkpoint(checkpoint: Checkpoint, gpu: int, tensor: Any, names: list[str]) -> Any:
    stored = [name for name in names if name in checkpoint.arrays]
    if not stored:
        return read_model(gpu, tensor, names)
    return _read_array(checkpoint, stored[0], gpu, tensor)


def _module_of(name: str) -> str:
    return name.rpartition(".")[0]


def _check_tie(checkpoint: Checkpoint, tensor: Any, stored: list[str]) -> None:
    """Refuses different values under the names of one tensor."""
    first, *others = {checkpoint.arrays[name].name: name for name in stored}.values()
    for other in others:
        both = (_read_array(checkpoint, name, HOST, tensor) for name in (first, other))
        if not torch.equal(*(each.reshape(-1).view(torch.uint8) for each in both)):
            raise ValueError(
                f"the model ties {first!r} to {other!r}, and {checkpoint.path} has different "
                "values for them; untie them"
            )


def check_checkpoint(checkpoint: Checkpoint, model: Any) -> None:
    saved = set(model.state_dict(keep_vars=True))
    unused_by_module = {_module_of(name): name for name in checkpoint.arrays if name not in saved}
    for tensor, names in names_by_tensor(model).items():
        stored = [name for name in names if name in checkpoint.arrays]
        if not stored and saved.intersection(names):
            raise ValueError(
                f"{checkpoint.path} lacks {names[0]!r}, which the model has; tie the weights "
                "that should be tied, or if the checkpoint uses other names, load the model on the "
                "host, and offload it from there"
            )
        if not stored and tensor.is_meta:
            raise ValueError(
                f"the buffer {names[0]} is on meta, and checkpoints do not have it; put only the "
                "parameters there, as Accelerate's init_empty_weights does"
            )
        for name in stored:
            array, unused = checkpoint.arrays[name], unused_by_module.get(_module_of(name))
            # A quantized weight means nothing without the scale that is stored beside it.
            if unused and array.dtype.size == 1 < tensor.itemsize and tensor.is_floating_point():
                raise ValueError(
                    f"{checkpoint.path} is quantized: it has {name!r} as {array.dtype.name}, and "
                    f"{unused!r}, which the model lacks; load the model on the host with the "
                    "library that quantized it, and offload it from there"
                )
            if array.shape != tuple(tensor.shape):
                raise ValueError(
                    f"{checkpoint.path} has {name!r} with shape {array.shape}, and the model with "
                    f"{tuple(tensor.shape)}"
                )
        if stored:
            _check_tie(checkpoint, tensor, stored)
