"""`park`, `empty_cache`, `offload`, `offload_activations` and `sleep`."""

import contextlib
import functools
import numbers
import sys
import threading
from collections.abc import Iterator
from typing import Any

from .. import _core, _frameworks
from .._devices import HOST
from .._execute.parking import Parked
from .._tracing import refuse_tracing, uncompiled
from .load import PathLike, open_checkpoint


@uncompiled
def park(x: Any) -> Parked:
    """Copies an array or a nest from the GPU to the host, packed without loss.

    The copy runs in the order of the current stream, and the call does not wait for it. The arrays
    may be changed or dropped at once. If the host has no room, this raises MemoryError.
    """
    refuse_tracing("park")
    return Parked(x)


def empty_cache(device: Any = None) -> None:
    """Frees the pinned memory and the GPU's scratch memory that earlier parks have left for reuse.

    It also frees the offloaded weights that are on a GPU and not in use. It waits for the queued
    work of the GPU, which by default is the current one.
    """
    gpu = _frameworks.resolve_gpu(device)
    if schedules := sys.modules.get("headrace._offload.schedule"):
        # A weight may share its memory with another model's backup, which the first round frees.
        for each in 2 * schedules.all_schedules():
            each.release_all()
    _core.empty_cache(gpu)


class Offload:
    """The result of `offload`. Dropping it changes nothing."""

    __module__ = "headrace"

    def __init__(self, model: Any, home: int, gpu: int) -> None:
        """Only Headrace creates these objects."""
        self._model, self._home, self._gpu = model, home, gpu

    def remove(self, device: Any = None) -> None:
        """Makes the model an ordinary one again, on `device` or else where it was before."""
        from .._offload.model import restore_model

        if self._model is not None:
            target = self._home if device is None else _frameworks.resolve_device(device)
            restore_model(self._model, target)
            self._model = None
            empty_cache(self._gpu)


@uncompiled
def offload(
    model: Any, keep_bytes: int = 0, *, device: Any = None, checkpoint: PathLike | None = None
) -> Offload:
    """Lets a `torch.nn.Module` run on a GPU that cannot hold its weights, for inference.

    The weights wait on the host, packed, and each comes to the GPU shortly before it is used. If
    this call fails, the model is unchanged.

    Args:
        model: A module on the host or on a GPU, or with `checkpoint` also on "meta".
        keep_bytes: How much of the weights stays on the GPU.
        device: The GPU to run on. Default: the model's GPU, or else the current one.
        checkpoint: A path, as for `load`, from which the weights are read.
    """
    from .._offload.model import check_model, offload_model
    from .._offload.tensors import gpu_of
    from .offload_checkpoint import check_checkpoint, read_checkpoint, read_model

    refuse_tracing("offload")
    check_model(model)
    if not (isinstance(keep_bytes, numbers.Real) and (keep_bytes == 0 or keep_bytes >= 1)):
        raise ValueError(f"keep_bytes is {keep_bytes!r}; use a number of bytes, or 0")
    home = next((gpu_of(each) for each in model.parameters() if not each.is_meta), HOST)
    gpu = home if device is None and home != HOST else _frameworks.resolve_device(device)
    if gpu == HOST:
        raise ValueError(f"device is {device!r}; use the GPU on which the model is to run")
    if checkpoint is None:
        offload_model(model, gpu, keep_bytes, functools.partial(read_model, gpu))
    else:
        with open_checkpoint(checkpoint) as opened:
            check_checkpoint(opened, model)
            offload_model(model, gpu, keep_bytes, functools.partial(read_checkpoint, opened, gpu))
    return Offload(model, home, gpu)


@contextlib.contextmanager
def _parking_activations() -> Iterator[None]:
    import torch

    from .._offload.activations import ActivationStore

    store = ActivationStore()
    try:
        with torch.autograd.graph.saved_tensors_hooks(store.pack, store.unpack):
            yield
    finally:
        store.finish_forward()


class ActivationOffload(contextlib.ContextDecorator, threading.local):
    """The result of `offload_activations`. Any thread may enter it, any number of times."""

    def __init__(self) -> None:
        self._blocks: list[contextlib.AbstractContextManager[None]] = []

    def __enter__(self) -> None:
        block = _parking_activations()
        block.__enter__()
        self._blocks.append(block)

    def __exit__(self, *failure: Any) -> None:
        self._blocks.pop().__exit__(*failure)


def offload_activations() -> ActivationOffload:
    """Parks the tensors that autograd saves within this block, until the backward pass needs them.

    The gradients are the same, bit for bit. The backward pass may run inside or after the block.
    """
    return ActivationOffload()


class Sleeper:
    """The result of `sleep`."""

    __module__ = "headrace"

    def __init__(self, state: Any) -> None:
        """Only Headrace creates these objects."""
        self._state = state
        self.freed_bytes: int = state.freed_bytes

    def wake(self) -> None:
        """Brings the tensors back, in the order of the current stream. A second call does nothing.

        If the GPU has no room, this raises, and the model sleeps on.
        """
        self._state.wake()


@uncompiled
def sleep(model: Any) -> Sleeper:
    """Parks a module's parameters, gradients and buffers, or an optimizer's state.

    Their GPU memory goes back to PyTorch's allocator, and any use of them raises RuntimeError until
    `wake`. For a model that sleeps already, this returns another object that can wake it.
    """
    from .._offload.sleep import fall_asleep

    refuse_tracing("sleep")
    return Sleeper(fall_asleep(model))
