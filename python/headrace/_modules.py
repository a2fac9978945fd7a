from typing import Any, TypeVar

from . import _frameworks
from ._move import Move
from ._places import HOST, parse_device

Module = TypeVar("Module")


def move_(module: Module, device: Any = None) -> Module:
    """Moves a `torch.nn.Module` to a GPU or to "cpu", in place, and returns it.

    It keeps its Parameters, so optimizers keep working, and their gradients and ties. All of it
    moves as one batch, and if that fails the module is as it was.
    """
    import torch

    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"module is a {type(module).__name__}; for a nest of arrays, use to_device")
    network: Any = module
    target = HOST if parse_device(device) == HOST else _frameworks.resolve_gpu(device)
    parameters = dict(network.named_parameters())
    tensors = {
        **parameters,
        **{f"{name}.grad": each.grad for name, each in parameters.items() if each.grad is not None},
        **{name: each for name, each in network.named_buffers() if not each.requires_grad},
    }
    tensors = {
        name: each
        for name, each in tensors.items()
        if each.layout == torch.strided and not (each.is_quantized or each.is_nested)
    }
    with torch.no_grad():
        results = Move(tensors, target, name="module").run()
    moved = {id(tensors[name]): result for name, result in results.items()}

    framework: Any = _frameworks.named("torch")
    place = framework.device(target)
    # `to` uses `_apply` too, and modules such as the RNNs override it to follow their weights.
    network._apply(lambda each: moved[id(each)] if id(each) in moved else each.to(place))
    return module
