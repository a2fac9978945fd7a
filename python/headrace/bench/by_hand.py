"""The baseline "best": pinned buffers that are kept, `non_blocking`, and side streams."""

import contextlib
import itertools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

import headrace as hr


def _pinned_copy(tensor: Any) -> Any:
    return hr.pinned_empty(tensor.shape, tensor.dtype).copy_(tensor.detach())


def _upload(pinned: Any, side: Any) -> tuple[Any, Any]:
    """Returns a tensor of the current stream, and the event after which it is filled."""
    made = torch.empty_like(pinned, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        made.copy_(pinned, non_blocking=True)
    return made, side.record_event()


class DoubleBuffer:
    """Moves dense tensors through two pinned buffers, which PyTorch's threads fill or empty."""

    def __init__(self, buffer_bytes: int) -> None:
        self._buffers = hr.pinned_empty((2, buffer_bytes), torch.uint8).unbind()

    def upload(self, tensors: Sequence[Any]) -> list[Any]:
        results = [torch.empty_like(each, device="cuda") for each in tensors]
        moved = [torch.cuda.Event(), torch.cuda.Event()]
        for n, (target, source, buffer) in enumerate(self._pieces(results, tensors)):
            moved[n % 2].synchronize()
            target.copy_(buffer.copy_(source), non_blocking=True)
            moved[n % 2].record()
        return results

    def download(self, tensors: Sequence[Any]) -> list[Any]:
        # Unlike PyTorch, NumPy asks for huge pages, which take far fewer faults.
        results = [
            torch.from_numpy(np.empty(each.nbytes, np.uint8)).view(each.dtype).view(each.shape)
            for each in tensors
        ]
        arrived, destination = self._buffers[0][:0], self._buffers[0][:0]
        for target, source, buffer in self._pieces(results, tensors):
            buffer.copy_(source, non_blocking=True)
            destination.copy_(arrived)
            torch.cuda.current_stream().synchronize()
            arrived, destination = buffer, target
        destination.copy_(arrived)
        return results

    def _pieces(self, targets: Sequence[Any], sources: Sequence[Any]) -> Iterator[Any]:
        """Yields each piece's target, source and buffer, as bytes."""
        buffers, size = itertools.cycle(self._buffers), len(self._buffers[0])
        for pair in zip(targets, sources, strict=True):
            pieces = (each.view(-1).view(torch.uint8).split(size) for each in pair)
            for target, source in zip(*pieces, strict=True):
                yield target, source, next(buffers)[: len(source)]


class StreamedLayers:
    """Uploads each of `layers` in one copy, two layers before it runs."""

    def __init__(self, layers: list[Any]) -> None:
        self._side = torch.cuda.Stream()
        self._parameters = [list(each.parameters()) for each in layers]
        self._shapes = [[each.shape for each in layer] for layer in self._parameters]
        self._pinned = [
            _pinned_copy(torch.cat([each.detach().flatten() for each in layer]))
            for layer in self._parameters
        ]
        self.host_bytes = sum(each.nbytes for each in self._pinned)
        self._arriving: dict[int, tuple[Any, Any]] = {}
        for n, layer in enumerate(layers):
            layer.register_forward_pre_hook(lambda *_, n=n: self._enter(n))
            layer.register_forward_hook(lambda *_, n=n: self._leave(n))
            self._leave(n)

    def _enter(self, index: int) -> None:
        for n in (each % len(self._pinned) for each in range(index, index + 3)):
            if n not in self._arriving:
                self._arriving[n] = _upload(self._pinned[n], self._side)
        flat, filled = self._arriving.pop(index)
        filled.wait()
        parts = flat.split([each.numel() for each in self._shapes[index]])
        for each, part, shape in zip(
            self._parameters[index], parts, self._shapes[index], strict=True
        ):
            each.data = part.view(shape)

    def _leave(self, index: int) -> None:
        for each in self._parameters[index]:
            each.data = each.new_empty(0)


class PinnedActivations:
    """Downloads each saved storage once, and uploads it eight storages before it is needed."""

    def __init__(self) -> None:
        self._side = torch.cuda.Stream()
        self._pinned: list[Any] = []

    @property
    def host_bytes(self) -> int:
        return sum(each.nbytes for each in self._pinned)

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        """Every step must save the same tensors."""
        index_of: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        uses_left: list[int] = []
        arriving: dict[int, tuple[Any, Any]] = {}

        def pack(tensor: Any) -> Any:
            base = tensor if tensor._base is None else tensor._base
            if tensor.nbytes < 2**20 or isinstance(base, torch.nn.Parameter):
                return tensor.detach()
            storage = tensor.untyped_storage()
            if storage not in index_of:
                index_of[storage] = len(uses_left)
                uses_left.append(0)
                whole = tensor.new_empty(0).set_(storage)
                if len(self._pinned) < len(uses_left):
                    self._pinned.append(hr.pinned_empty(whole.shape, whole.dtype))
                self._side.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._side):
                    self._pinned[index_of[storage]].copy_(whole, non_blocking=True)
                whole.record_stream(self._side)
            uses_left[index_of[storage]] += 1
            return index_of[storage], tensor.shape, tensor.stride(), tensor.storage_offset()

        def unpack(saved: Any) -> Any:
            if isinstance(saved, torch.Tensor):
                return saved
            index, *layout = saved
            for n in range(index, max(index - 9, -1), -1):
                if uses_left[n] and n not in arriving:
                    arriving[n] = _upload(self._pinned[n], self._side)
            uses_left[index] -= 1
            whole, filled = arriving[index] if uses_left[index] else arriving.pop(index)
            filled.wait()
            return whole.as_strided(*layout)

        with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
            yield


class PinnedMirror:
    """Swaps a model's parameters out to pinned buffers, and in again."""

    def __init__(self, model: Any) -> None:
        self._pairs = [(each, _pinned_copy(each)) for each in model.parameters()]
        self.host_bytes = sum(pinned.nbytes for _, pinned in self._pairs)

    def sleep(self) -> "PinnedMirror":
        for each, pinned in self._pairs:
            pinned.copy_(each.detach(), non_blocking=True)
            each.data = each.new_empty(0)
        return self

    def wake(self) -> None:
        for each, pinned in self._pairs:
            each.data = pinned.cuda(non_blocking=True)
