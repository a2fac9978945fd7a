"""Takes a module's parameters to the host's pinned memory, and gives them back."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from .._execute.move import Move
from .placeholders import (
    FetchingParameters,
    OffloadedTensor,
    make_placeholder,
    restore_parameter,
    swap_contents,
)
from .tensors import ParkedTensors, current_stream, pytorch
from .weights import Schedule, Weight

# A smaller parameter stays on the GPU, since a fetch would cost more time than it saves memory.
_WORTH_OFFLOADING_BYTES = 64 * 2**10

# Returns the values for a tensor of the model, on the GPU, given all of its names.
Reader = Callable[[Any, list[str]], Any]


def names_by_tensor(model: Any) -> dict[Any, list[str]]:
    """Returns the parameters and the buffers, in the order of their modules."""
    names: dict[Any, list[str]] = {}
    for listing in (model.named_parameters, model.named_buffers):
        for name, tensor in listing(remove_duplicate=False):
            names.setdefault(tensor, []).append(name)
    return names


def check_model(model: Any) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, and no torch.nn.Module")
    for tensor, (name, *_) in names_by_tensor(model).items():
        if isinstance(tensor, OffloadedTensor):
            raise ValueError(f"{name} is offloaded already; call remove() on the earlier result")
        if is_lazy(tensor) or not pytorch.is_plain(tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}, and no plain, dense tensor")
        if tensor.is_leaf and tensor.grad is not None:
            raise ValueError(
                f"{name} has a gradient; call zero_grad(), since offload is for inference"
            )
    if any(isinstance(each, torch.jit.ScriptModule) for each in model.modules()):
        raise TypeError("model has a TorchScript module, whose parameters cannot be replaced")


def _choose_offloaded(parameters: Iterable[Any], keep_bytes: int) -> set[Any]:
    """Spreads the resident weights evenly, so that the link has work during every layer."""
    large = [each for each in parameters if each.nbytes >= _WORTH_OFFLOADING_BYTES]
    total, seen, kept, offloaded = sum(each.nbytes for each in large), 0, 0, set()
    for each in large:
        seen += each.nbytes
        if (kept + each.nbytes) * total <= keep_bytes * seen:
            kept += each.nbytes
        else:
            offloaded.add(each)
    return offloaded


@contextlib.contextmanager
def _outside_autograd() -> Iterator[None]:
    with torch.inference_mode(False), torch.no_grad():
        yield


def _replace(model: Any, values: dict[Any, Any]) -> None:
    """Gives tensors new values. A parameter stays the same object, as with `module.to()`."""
    for module in model.modules():
        for name, buffer in module._buffers.items():
            module._buffers[name] = values.get(buffer, buffer)
    for tensor, new in values.items():
        if isinstance(tensor, OffloadedTensor):
            restore_parameter(tensor, new)
        elif isinstance(tensor, torch.nn.Parameter) and tensor is not new:
            swap_contents(tensor, torch.nn.Parameter(new, requires_grad=False))


def offload_model(model: Any, gpu: int, keep_bytes: int, read: Reader) -> None:
    """The model is changed only once all its tensors have been read."""
    names = names_by_tensor(model)
    offloaded = _choose_offloaded(model.parameters(), keep_bytes)
    resident, weights, layouts = {}, {}, {}
    with _outside_autograd():
        for tensor in names:
            values = read(tensor, names[tensor])
            if tensor not in offloaded:
                resident[tensor] = values
                continue
            layouts[tensor] = torch.empty_like(values, device="meta")
            if layouts[tensor].stride() != values.stride():
                values = Move(values, gpu, copy=True).run()
            weights[tensor] = Weight(ParkedTensors([values], gpu, current_stream(gpu)))
            # This frees the memory that was reserved in case the weight would not pack.
            weights[tensor].parked.wait()

        order = []
        for module in model.modules():
            if any(each in weights for each in module._parameters.values()):
                listed = module._parameters = FetchingParameters(module._parameters.items())
                order += [
                    (listed.place_of(name), weights[each])
                    for name, each in listed.items()
                    if each in weights
                ]
        schedule = Schedule(order)
        _replace(model, resident)
        for tensor, weight in weights.items():
            make_placeholder(tensor, OffloadedTensor.like(layouts[tensor], schedule, weight))


def restore_model(model: Any, device: int) -> None:
    """The model is changed only once all its tensors have been read."""
    values = {}
    with _outside_autograd():
        for tensor in names_by_tensor(model):
            if isinstance(tensor, OffloadedTensor):
                tensor.as_parameter(None)  # Takes over a change of `requires_grad`.
                values[tensor] = Move(tensor.values(), device).run()
            else:
                values[tensor] = Move(tensor, device).run()
        _replace(model, values)
    for module in model.modules():
        if isinstance(module._parameters, FetchingParameters):
            module._parameters = dict(module._parameters.items())
