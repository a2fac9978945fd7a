"""Takes a module's parameters to the host's pinned memory, and gives them back."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from .. import _core
from .._devices import HOST
from .._execute.move import Move
from .._plan.overlaps import overlaps_with_earlier
from .conversions import check_conversions, check_data_assignments
from .gradients import allow_gradient
from .parameters import FetchingParameters
from .placeholders import (
    HOW_TO_RESTORE,
    OffloadedTensor,
    make_placeholder,
    offloaded_among,
    restore_tensor,
    swap_contents,
)
from .schedule import Schedule
from .sleep import SleepingTensor
from .storages import is_needed_by_cpp, shared_outside
from .tensors import ParkedTensors, current_stream, gpu_of, pytorch
from .weights import Weight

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
        raise TypeError(f"model must be a torch.nn.Module; its type is {type(model).__name__}")
    names = names_by_tensor(model)
    offloaded = offloaded_among(names)
    for tensor, (name, *_) in names.items():
        if tensor in offloaded:
            raise ValueError(f"{name} is offloaded already; {HOW_TO_RESTORE}")
        if isinstance(tensor, SleepingTensor):
            raise ValueError(f"{name} is asleep; call wake() first")
        if is_lazy(tensor) or not pytorch.is_plain(tensor):
            raise TypeError(f"{name} must be a plain, dense tensor; its type is {type(tensor)}")
        if tensor.is_leaf and tensor.grad is not None:
            raise ValueError(
                f"{name} has a gradient; call zero_grad(), since offload is for inference"
            )
    if any(isinstance(each, torch.jit.ScriptModule) for each in model.modules()):
        raise TypeError("model has a TorchScript module, whose parameters cannot be replaced")


def _movable_parameters(model: Any, gpu: int) -> list[Any]:
    """Leaves out those of recurrent layers, which keep their own references, and those whose memory
    on the GPU overlaps, since a change to one of them has to show in the others."""
    recurrent = (each for each in model.modules() if isinstance(each, torch.nn.RNNBase))
    fixed = {each for module in recurrent for each in module.parameters()}
    there = [each for each in names_by_tensor(model) if not each.is_meta and gpu_of(each) == gpu]
    for pair in overlaps_with_earlier([_core.locate(each, pytorch.locator) for each in there]):
        fixed.update(there[n] for n in pair)
    return [each for each in model.parameters() if each not in fixed]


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
            restore_tensor(tensor, new)
        elif isinstance(tensor, torch.nn.Parameter) and tensor is not new:
            if tensor.is_meta or tensor.is_inference():  # Neither can take ordinary `.data`.
                swap_contents(tensor, torch.nn.Parameter(new, requires_grad=False))
            else:
                tensor.data = new
    for module in model.modules():
        if isinstance(module, torch.nn.RNNBase):
            module.flatten_parameters()


def _fetching_dicts(model: Any) -> list[FetchingParameters]:
    listed = (module._parameters for module in model.modules())
    return [each for each in listed if isinstance(each, FetchingParameters)]


def offload_model(model: Any, gpu: int, keep_bytes: int, read: Reader) -> None:
    """The model is changed only once all its tensors have been read."""
    names = names_by_tensor(model)
    offloaded = _choose_offloaded(_movable_parameters(model, gpu), keep_bytes)
    shared = shared_outside(names)
    resident, weights = {}, {}
    with _outside_autograd():
        for tensor in names:
            values = read(tensor, names[tensor])
            if tensor not in offloaded:
                resident[tensor] = values
                continue
            is_dense = torch.empty_like(values, device="meta").stride() == values.stride()
            dense = values if is_dense else Move(values, gpu, copy=True).run()
            parked = ParkedTensors([dense], gpu, current_stream(gpu))
            weights[tensor] = Weight(names[tensor][0], parked)
            if values is tensor and (tensor in shared or is_needed_by_cpp(tensor)):
                weights[tensor].adopt_memory(tensor)
            # This frees the memory that was reserved in case the weight would not pack.
            parked.wait()

        order = []
        for module in model.modules():
            if any(each in weights for each in module._parameters.values()):
                listed = module._parameters = FetchingParameters(module._parameters.items())
                order += [
                    (listed.place_of(name), weights[each])
                    for name, each in listed.items()
                    if each in weights
                ]
        schedule = Schedule(order, gpu)
        check_conversions()
        check_data_assignments()
        for listed in _fetching_dicts(model):
            listed.schedule = schedule
        _replace(model, resident)
        for tensor, weight in weights.items():
            make_placeholder(tensor, schedule, weight)


def _restore_held_parameter(weight: Weight, values: Any) -> None:
    """Gives a weight's restored values to the `module.weight` that the program may still hold."""
    if (copy := weight.copy) is not None:
        copy.exchange_with(weight.owner)
        copy.pass_hooks_to(weight.owner)
        copy.parameter.data = values


def restore_model(model: Any, device: int) -> None:
    """The model is changed only once all its tensors have been read."""
    values = {}
    with _outside_autograd():
        for tensor in names_by_tensor(model):
            if not isinstance(tensor, OffloadedTensor):
                values[tensor] = Move(tensor, device).run()
            elif device == HOST:
                values[tensor] = tensor.host_copy()
            else:
                values[tensor] = Move(tensor.on_gpu(), device).run()
        with_gradients = (each for each in model.parameters() if each.grad is not None)
        gradients = {each: Move(each.grad, device).run() for each in with_gradients}
        weights = {each._offloaded[1] for each in values if isinstance(each, OffloadedTensor)}
        for schedule in {listed.schedule for listed in _fetching_dicts(model)}:
            weights |= schedule.weights
        for weight in weights:
            if weight.copy is not None:
                allow_gradient(weight.copy.parameter)
            if (owner := weight.owner) in values:
                _restore_held_parameter(weight, values[owner])
                if device == weight.parked.gpu:  # As with `module.to`, aliases follow only then.
                    aliases = [each for each in weight.aliases.values() if each.is_leaf]
                    values |= dict.fromkeys(aliases, values[owner])
        for module in model.modules():
            if isinstance(module._parameters, FetchingParameters):
                module._parameters = dict(module._parameters.items())
        _replace(model, values)
        for parameter, gradient in gradients.items():
            parameter.grad = gradient
