"""Parks the tensors that autograd saves, and fetches them ahead of the backward pass."""

import collections
import itertools
import threading
import weakref
from typing import Any

import torch

from .. import _core
from .._ordering import record_event
from .._tracing import uncompiled
from .storages import storage_users
from .tensors import (
    EMULATED,
    Arrival,
    ParkedTensors,
    background_stream,
    current_stream,
    is_capturing,
    pytorch,
)

_WORTH_PARKING_BYTES = 2**20
# The most that waits on the GPU to be parked, and that is fetched ahead of its use.
_IN_FLIGHT_BYTES = 256 * 2**20
# Kernels are chosen by the alignment of their operands, which must therefore stay the same.
_ALIGNMENT = 512


def _span(tensor: Any) -> tuple[int, int]:
    """Returns the bytes of its storage that a tensor covers, from an aligned start."""
    low = high = tensor.storage_offset()
    for extent, stride in zip(tensor.shape, tensor.stride(), strict=True):
        high += (extent - 1) * stride
    return low * tensor.itemsize // _ALIGNMENT * _ALIGNMENT, (high + 1) * tensor.itemsize


def _spans_to_park(group: list["_Saved"]) -> list[tuple[tuple[int, int], list["_Saved"]]]:
    """Merges the spans of one storage's tensors where they overlap, as those of q, k and v do."""
    merged: list[tuple[tuple[int, int], list[_Saved]]] = []
    for saved in sorted(group, key=lambda each: _span(each.alias)):
        start, end = _span(saved.alias)
        if merged and start < merged[-1][0][1]:
            (start, earlier_end), others = merged.pop()
            merged.append(((start, max(end, earlier_end)), [*others, saved]))
        else:
            merged.append(((start, end), [saved]))
    return merged


class _Region:
    """Parked bytes of one storage, which several saved tensors may share."""

    def __init__(self, parked: ParkedTensors, start: int) -> None:
        self.parked, self.start = parked, start
        self.arrival: Arrival | None = None
        self.saved: weakref.WeakSet[_Saved] = weakref.WeakSet()


class _Saved:
    """What autograd keeps in place of a tensor. With hooks, it leaves the version check to them."""

    def __init__(self, tensor: Any) -> None:
        self.alias, self.version = tensor.detach(), tensor._version
        self._maker = tensor.grad_fn and tensor.grad_fn.name()  # For `check_version`'s error.
        self.region: _Region | None = None
        self.position = -1  # In the order of the tensors that may be parked.
        self.uses = self.stream = 0

    def move_to(self, region: _Region) -> None:
        self.region = region
        region.saved.add(self)
        alias = self.alias
        self._layout = alias.shape, alias.stride()
        self._offset = alias.storage_offset() - region.start // alias.itemsize
        alias.data = alias.new_empty(0)  # The alias still shares the tensor's version counter.

    def check_version(self) -> None:
        if self.alias._version != self.version:
            what = f"an output of {self._maker}" if self._maker else "a leaf tensor"
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                f"inplace operation: {what} is at version {self.alias._version}; expected version "
                f"{self.version} instead. torch.autograd.set_detect_anomaly(True) shows the "
                "operation that needs it"
            )

    def view_of(self, values: Any) -> Any:
        return values.as_strided(*self._layout, self._offset)


class ActivationStore:
    """The hooks of one `offload_activations` block. They last as long as its saved tensors.

    A storage is parked only once the saved tensors are its last users. Until then parking would
    free nothing, and the program could still write it in ways that autograd does not count.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # Each GPU has its own thread in the backward pass.
        self._order: weakref.WeakValueDictionary[int, _Saved] = weakref.WeakValueDictionary()
        self._count = 0
        # The saved tensors that are still on the GPU, by their storage.
        self._waiting: dict[int, weakref.WeakSet[_Saved]] = {}
        # Each tensor that a park has yet to read, its GPU, and the event after that park.
        self._leaving: collections.deque[tuple[Any, int, _core.Event]] = collections.deque()
        self._leaving_bytes = 0
        self._fetched: weakref.WeakKeyDictionary[_Region, None] = weakref.WeakKeyDictionary()

    @uncompiled
    def pack(self, tensor: Any) -> _Saved:
        saved = _Saved(tensor)
        self._park_unshared(most_checks=32)
        if not (type(tensor) is torch.Tensor and pytorch.is_readable(tensor)):
            return saved
        base = tensor if tensor._base is None else tensor._base
        is_parameter = isinstance(base, torch.nn.Parameter) or (base.is_leaf and base.requires_grad)
        if (
            tensor.nbytes < _WORTH_PARKING_BYTES
            or not (tensor.is_cuda or EMULATED)
            or is_parameter
            or tensor.is_conj()
            or tensor.is_neg()
            or is_capturing()
        ):
            return saved
        with self._lock:
            saved.position, saved.stream = self._count, current_stream(max(tensor.get_device(), 0))
            self._order[self._count] = saved
            self._count += 1
            self._waiting.setdefault(tensor.untyped_storage()._cdata, weakref.WeakSet()).add(saved)
        return saved

    @uncompiled
    def finish_forward(self) -> None:
        self._park_unshared(most_checks=len(self._waiting))
        self._release_sources(0)

    def _park_unshared(self, most_checks: int) -> None:
        """Checks the waiting storages in turn."""
        if not self._waiting or is_capturing():
            return
        with self._lock:
            for key in list(itertools.islice(self._waiting, most_checks)):
                waiting = self._waiting.pop(key)
                group = list(waiting)
                if group and storage_users(group[0].alias.untyped_storage()) != len(group):
                    self._waiting[key] = waiting
                    continue
                for dtype in {each.alias.dtype for each in group}:
                    alike = [each for each in group if each.alias.dtype == dtype]
                    for span, sharing in _spans_to_park(alike):
                        self._park(span, sharing)

    def _park(self, span: tuple[int, int], sharing: list[_Saved]) -> None:
        (start, end), tensor = span, sharing[0].alias
        gpu, size = max(tensor.get_device(), 0), tensor.itemsize
        values = tensor.as_strided([(end - start) // size], [1], start // size)
        stream = background_stream(gpu)
        for writer in {current_stream(gpu), *(each.stream for each in sharing)}:
            record_event(writer, gpu).precede(stream, gpu)
        region = _Region(ParkedTensors([values], gpu, stream), start)
        for each in sharing:
            each.move_to(region)
        self._leaving.append((values, gpu, record_event(stream, gpu)))
        self._leaving_bytes += values.nbytes
        self._release_sources(max(_IN_FLIGHT_BYTES, values.nbytes))

    def _release_sources(self, most_bytes: int) -> None:
        """Drops the oldest sources. The current stream waits for their parks, and not the host."""
        with self._lock:
            while self._leaving_bytes > most_bytes:
                values, gpu, parked = self._leaving[0]
                stream = current_stream(gpu)
                parked.precede(stream, gpu)
                pytorch.record_stream([values], gpu, stream)
                self._leaving.popleft()
                self._leaving_bytes -= values.nbytes

    @uncompiled
    def unpack(self, saved: _Saved) -> Any:
        saved.check_version()
        with self._lock:
            self._release_sources(0)
            saved.uses += 1
            if saved.position >= 0:
                self._fetch_from(saved)
            region = saved.region
            if region is None:
                return saved.alias.detach()  # While this is in use, its storage is not parked.
            assert region.arrival is not None
            values = region.arrival.take(current_stream(region.parked.gpu))
            if all(each.uses >= saved.uses for each in region.saved):
                region.arrival = None
                del self._fetched[region]
        return saved.view_of(values)

    def _fetch_from(self, saved: _Saved) -> None:
        """Fetches a tensor, and those that were saved before it, which this pass needs next."""
        wanted: dict[_Region, None] = {}
        left = _IN_FLIGHT_BYTES
        for position in range(saved.position, max(saved.position - 256, -1), -1):
            each = self._order.get(position)
            is_needed = each is saved or (each is not None and each.uses < saved.uses)
            if is_needed and each and each.region and each.region not in wanted:
                wanted[each.region] = None
                left -= each.region.parked.nbytes if each is not saved else 0
                if left <= 0:
                    break
        # Other regions wait for a later use, or were fetched in vain. The oldest of them go.
        others = [each for each in self._fetched if each not in wanted]
        other_bytes = sum(each.parked.nbytes for each in others)
        for region in others:
            if other_bytes > _IN_FLIGHT_BYTES:
                other_bytes -= region.parked.nbytes
                region.arrival = None
                del self._fetched[region]
        for region in wanted:
            if region.arrival is None:
                try:
                    (region.arrival,) = Arrival.of_each([region.parked])
                except torch.cuda.OutOfMemoryError:
                    if region is saved.region:
                        raise
                    return
                self._fetched[region] = None
