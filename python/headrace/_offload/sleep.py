"""Parks the tensors of a module or an optimizer, and leaves them unusable meanwhile."""

import collections
import itertools
import warnings
from typing import Any

import torch

from .._devices import HOST
from .._plan.leaves import arrays_inside
from .placeholders import HOW_TO_RESTORE, offloaded_among
from .storages import free_storage, set_storage, shared_outside
from .tensors import ParkedTensors, current_stream, gpu_of, pytorch

_ASLEEP = "this tensor is asleep; call wake() on the result of headrace.sleep"


class SleepingTensor(torch.Tensor):  # type: ignore[misc]
    """The type of a tensor while its model sleeps."""

    _sleep: "Sleep"

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        raise RuntimeError(_ASLEEP)

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return "SleepingTensor()"


class SleepingParameter(SleepingTensor, torch.nn.Parameter):  # type: ignore[misc]
    pass


def _tensors_of(owner: Any) -> dict[Any, str]:
    """Returns the tensors of a module or an optimizer, each with its name."""
    if isinstance(owner, torch.optim.Optimizer):
        states = (item for state in owner.state.values() for item in state.items())
        return {
            each: f"the optimizer's {key!r}"
            for key, value in states
            for each in arrays_inside([value])
            if isinstance(each, torch.Tensor)
        }
    if not isinstance(owner, torch.nn.Module):
        raise TypeError(
            f"model must be a module or an optimizer; its type is {type(owner).__name__}; put "
            "several modules in a ModuleList, and for tensors use park"
        )
    found = {each: name for name, each in (*owner.named_parameters(), *owner.named_buffers())}
    for each, name in found.copy().items():
        if type(each) is torch.nn.Parameter and each.grad is not None:
            found[each.grad] = f"{name}.grad"
    return found


def _whole_storage(tensor: Any) -> Any:
    """Returns all of a tensor's storage, in the tensor's type if that divides it."""
    storage = tensor.untyped_storage()
    dtype = torch.uint8 if storage.nbytes() % tensor.itemsize else tensor.dtype
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(storage)


class Sleep:
    """Parks whole storages, so that the tensors which share one still do so afterwards."""

    def __init__(self, names: dict[Any, str]) -> None:
        sharing: dict[int, dict[Any, None]] = collections.defaultdict(dict)
        offloaded = offloaded_among(names)
        for tensor, name in names.items():
            if tensor in offloaded:
                raise ValueError(f"{name} is offloaded; {HOW_TO_RESTORE}")
            if not pytorch.is_plain(tensor) or tensor.is_conj() or tensor.is_neg():
                raise TypeError(f"{name} must be a plain, dense tensor; its type is {type(tensor)}")
            if not tensor.is_meta and tensor.nbytes != 0 and gpu_of(tensor) != HOST:
                for each in (tensor,) if tensor._base is None else (tensor, tensor._base):
                    sharing[tensor.untyped_storage()._cdata][each] = None

        # Freeing a storage that some other tensor uses would gain nothing, and undo the sharing.
        by_gpu, held = collections.defaultdict(list), []
        shared = shared_outside(itertools.chain(*sharing.values()))
        for first, *others in sharing.values():
            if first in shared:
                held.append(first)
            else:
                by_gpu[gpu_of(first)].append([first, *others])
        if held:
            warnings.warn(
                f"{sum(each.untyped_storage().nbytes() for each in held):,} bytes stay on the GPU, "
                f"since other tensors share the memory of {names[held[0]]}; drop those first, "
                "such as an earlier state_dict() or the graph of a forward pass",
                RuntimeWarning,
                stacklevel=5,
            )
        self._parked = []
        for gpu, groups in by_gpu.items():
            storages = [_whole_storage(first) for first, *_ in groups]
            self._parked.append((ParkedTensors(storages, gpu, current_stream(gpu)), groups))
            pytorch.record_stream(storages, gpu, current_stream(gpu))
        self.freed_bytes = sum(parked.nbytes for parked, _ in self._parked)
        for group in itertools.chain(*by_gpu.values()):
            free_storage(group, _ASLEEP)
        # Host tensors sleep too, so that an optimizer cannot count a step that it fails to make.
        self._types = {each: type(each) for each in itertools.chain(names, *sharing.values())}
        for each, cls in self._types.items():
            each.__class__ = SleepingParameter if cls is torch.nn.Parameter else SleepingTensor
            each._sleep = self  # The values last as long as the tensors do.

    def wake(self) -> None:
        """Allocates all the memory before it changes any tensor."""
        fetched = [parked.allocate() for parked, _ in self._parked]
        for (parked, _), storages in zip(self._parked, fetched, strict=True):
            parked.fetch_into(storages, current_stream(parked.gpu))
        for each, cls in self._types.items():
            each.__class__ = cls
            del each._sleep
        for (_, groups), storages in zip(self._parked, fetched, strict=True):
            for group, whole in zip(groups, storages, strict=True):
                set_storage(group, whole.untyped_storage())
        self._parked, self._types = [], {}


def fall_asleep(owner: Any) -> Sleep:
    """Returns the sleep that `owner` is in already, or else a new one."""
    names = _tensors_of(owner)
    earlier = {each._sleep for each in names if isinstance(each, SleepingTensor)}
    if len(earlier) > 1 or (
        earlier and not all(isinstance(each, SleepingTensor) for each in names)
    ):
        raise ValueError("a part of the model is asleep already; wake that first")
    return earlier.pop() if earlier else Sleep(names)
