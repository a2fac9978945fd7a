"""Decides which of an offloaded model's weights are on the GPU at each moment."""

import collections
import contextlib
import itertools
import sys
import threading
from collections.abc import Hashable, Iterable
from typing import Any

import torch

from .tensors import (
    Arrival,
    ParkedTensors,
    current_stream,
    is_capturing,
    normal_tensors,
    storage_users,
)

# The most that is fetched ahead of its use. Half as much is kept after its use.
_MOST_AHEAD_BYTES = 128 * 2**20


def refuse_gradient(_: Any) -> None:
    raise RuntimeError(
        "an offloaded weight cannot get a gradient; use torch.no_grad(), freeze the model with "
        "requires_grad_(False), or call remove() on the result of headrace.offload"
    )


class FetchedParameter(torch.nn.Parameter):
    """An offloaded weight while it is on the GPU. PyTorch treats it as any other parameter."""

    # PyTorch does not count the changes that are made through `data`.
    may_have_changed = False
    placeholder: Any = None  # A weak reference to the object that stands for the weight.

    @property
    def data(self) -> Any:
        self.may_have_changed = True
        return super().data

    @data.setter
    def data(self, values: Any) -> None:
        self.may_have_changed = True
        torch._C.TensorBase.data.__set__(self, values)  # type: ignore[attr-defined]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return torch.nn.Parameter, (self.detach(), self.requires_grad)


class Weight:
    """The values of one parameter. If `fetched` is set, that has the true ones."""

    def __init__(self, parked: ParkedTensors) -> None:
        self.parked = parked
        self.arrival: Arrival | None = None
        self.fetched: Any = None

    def take(self) -> Any:
        """Returns the weight on the GPU, for use on the current stream."""
        if self.arrival is None:
            (self.arrival,) = Arrival.of_each([self.parked])
        tensor = self.arrival.take()
        if self.fetched is None:
            with normal_tensors():
                self.fetched = FetchedParameter(tensor, requires_grad=False)
            self._first_layout, self._first_version = self._layout(), self.fetched._version
            self._unshared = self._users()
        return self.fetched

    def try_release(self) -> bool:
        """Frees the GPU's copy, unless the program still refers to it. Parks any change first."""
        if self.fetched is not None:
            # A weight that was given other memory, or another layout, stays on the GPU.
            if self._users() != self._unshared or self._layout() != self._first_layout:
                return False
            if self.fetched.may_have_changed or self.fetched._version != self._first_version:
                gpu = self.parked.gpu
                self.parked = ParkedTensors([self.take()], gpu, current_stream(gpu))
            if self.fetched.placeholder and (placeholder := self.fetched.placeholder()) is not None:
                placeholder.share_settings_with(self.fetched)
        self.arrival = self.fetched = None
        return True

    def _layout(self) -> tuple[Any, ...]:
        each = self.fetched
        return each.data_ptr(), each.shape, each.stride(), each.dtype

    def _users(self) -> tuple[int, int, int]:
        return sys.getrefcount(self.fetched), self.fetched._use_count(), storage_users(self.fetched)


class Schedule:
    """Fetches weights ahead of their use, in the order of the last pass, and frees them after it.

    A *place* is where the model reads a weight. A tied weight has several, each with its own
    successor. Any thread may call `take`.
    """

    def __init__(self, order: list[tuple[Hashable, Weight]]) -> None:
        total_bytes = sum(weight.parked.nbytes for weight in {weight for _, weight in order})
        self._ahead_bytes = min(_MOST_AHEAD_BYTES, total_bytes // 8)
        self._successors = {place: following for (place, _), following in itertools.pairwise(order)}
        # The places whose successor has just changed. A wrong guess would hold up the right weight.
        self._unreliable: set[Hashable] = set()
        self._last_place: Hashable = None
        self._ahead: dict[Weight, int] = {}  # With their sizes.
        self._recent: collections.OrderedDict[Weight, None] = collections.OrderedDict()
        self._recent_bytes = 0
        self._in_use: collections.deque[Weight] = (
            collections.deque()
        )  # Not recent, but referred to.
        self.lock = threading.RLock()

    def take(self, weight: Weight, place: Hashable = None) -> Any:
        """Returns the weight on the GPU. Without a `place`, nothing is fetched ahead."""
        if is_capturing():
            raise RuntimeError("an offloaded model cannot be captured into a CUDA graph")
        with self.lock:
            if weight in self._recent:
                return weight.take()
            was_expected = self._ahead.pop(weight, None)
            self._release_old(weight.parked.nbytes)
            try:
                fetched = weight.take()
            except torch.cuda.OutOfMemoryError:
                self._drop_ahead(self._ahead.copy())
                self._release_old(self._ahead_bytes)
                fetched = weight.take()
            self._recent[weight] = None
            self._recent_bytes += weight.parked.nbytes
            if place is not None:
                self._note_use(place, weight)
                # Several weights are fetched at a time, since each start costs two events.
                if not was_expected or 2 * sum(self._ahead.values()) < self._ahead_bytes:
                    self._fetch_ahead(place)
            return fetched

    def _release_old(self, new_bytes: int) -> None:
        for _ in range(min(len(self._in_use), 16)):
            weight = self._in_use[0]
            is_done = weight in self._recent or weight.fetched is None or weight.try_release()
            self._in_use.popleft() if is_done else self._in_use.rotate(-1)
        while self._recent and 2 * (self._recent_bytes + new_bytes) > self._ahead_bytes:
            weight = next(iter(self._recent))
            if not weight.try_release() and weight not in self._in_use:
                self._in_use.append(weight)
            del self._recent[weight]
            self._recent_bytes -= weight.parked.nbytes

    def _note_use(self, place: Hashable, weight: Weight) -> None:
        last, self._last_place = self._last_place, place
        expected = self._successors.get(last, (place, weight))[0]
        (self._unreliable.discard if expected == place else self._unreliable.add)(last)
        self._successors[last] = place, weight

    def _fetch_ahead(self, place: Hashable) -> None:
        wanted: dict[Weight, None] = {}
        left = self._ahead_bytes
        while left >= 0 and place in self._successors and place not in self._unreliable:
            place, weight = self._successors[place]
            left -= weight.parked.nbytes
            wanted[weight] = None
        self._drop_ahead(self._ahead.keys() - wanted.keys())
        if missing := [each for each in wanted if each.arrival is None]:
            with contextlib.suppress(torch.cuda.OutOfMemoryError):
                arrivals = Arrival.of_each([each.parked for each in missing])
                for weight, arrival in zip(missing, arrivals, strict=False):
                    weight.arrival, self._ahead[weight] = arrival, weight.parked.nbytes

    def _drop_ahead(self, weights: Iterable[Weight]) -> None:
        for weight in weights:
            weight.arrival = None
            del self._ahead[weight]
