"""Decides which of an offloaded model's weights are on the GPU at each moment."""

import collections
import contextlib
import itertools
import sys
import threading
import weakref
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import torch

from .._ordering import record_event
from .switches import listen_for_switches
from .tensors import (
    EMULATED,
    Arrival,
    ParkedTensors,
    current_stream,
    is_capturing,
    normal_tensors,
    pytorch,
    storage_users,
)
from .writes import may_be_written, prepare_watching, watch_for_writes

# Weights are fetched ahead of their use until they pass this size. Half as much is kept after use.
_MOST_AHEAD_BYTES = 128 * 2**20


def refuse_gradient(_: Any) -> None:
    raise RuntimeError(
        "an offloaded weight cannot get a gradient; use torch.no_grad(), freeze the model with "
        "requires_grad_(False), or call remove() on the result of headrace.offload"
    )


class FetchedParameter(torch.nn.Parameter):  # type: ignore[misc]
    """An offloaded weight while it is on the GPU. Operators treat it as any other parameter."""

    def record_stream(self, stream: Any) -> None:
        self.data_ptr()  # The allocator ignores the call for a storage that is copy-on-write.
        super().record_stream(stream)


def _layout(tensor: Any) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device


class Weight:
    """The values of one parameter. If `fetched` is set, that has the true ones."""

    def __init__(self, parked: ParkedTensors) -> None:
        self.parked = parked
        self.arrival: Arrival | None = None
        self.fetched: Any = None
        # The placeholder in the model, which keeps the parameter's attributes between two fetches.
        self._owner: weakref.ref[Any] | None = None
        self._refusal: Any = None  # The handle of the hook that refuses a gradient for `fetched`.

    @property
    def owner(self) -> Any:
        return self._owner and self._owner()

    def set_owner(self, placeholder: Any) -> None:
        self._owner = None if placeholder is None else weakref.ref(placeholder)
        if self._refusal is not None:
            self._refusal.remove()

    def take(self) -> Any:
        """Returns the weight on the GPU, for use on the current stream."""
        if self.arrival is None:
            (self.arrival,) = Arrival.of_each([self.parked])
        stream = current_stream(self.parked.gpu)
        if self.fetched is None:
            self._wrap(self.arrival.take(stream))
        elif stream in self.arrival.streams:
            self.arrival.take(stream)
        else:
            # The allocator ignores `record_stream` for a storage that is copy-on-write.
            self._was_written |= may_be_written(self._values)
            self._values.data_ptr()
            self.arrival.take(stream)
            watch_for_writes(self._values)
        return self.fetched

    def _wrap(self, values: Any) -> None:
        with normal_tensors():
            # PyTorch can watch only memory of its own allocators.
            self._values = values.clone() if EMULATED else values
            watch_for_writes(self._values)
            self.fetched = torch.Tensor._make_subclass(FetchedParameter, self._values)
        self._was_written = self._requires_grad = False
        self._version, self._storage = self.fetched._version, self._values.untyped_storage()
        if (owner := self.owner) is not None:
            vars(self.fetched).update(owner.user_attributes())
        self._unshared_references = self._references()

    def share_requires_grad(self) -> None:
        """Passes a change of `requires_grad` on, from `fetched` to the placeholder or back."""
        if (owner := self.owner) is None:
            return
        if self.fetched.requires_grad != self._requires_grad:
            owner.requires_grad = self._requires_grad = self.fetched.requires_grad
        elif owner.requires_grad != self._requires_grad:
            self.fetched.requires_grad = self._requires_grad = owner.requires_grad

    def refuse_gradients(self) -> None:
        if self._refusal is None and self.fetched.requires_grad:
            self._refusal = self.fetched.register_hook(refuse_gradient)

    def is_held(self) -> bool:
        """Whether the program refers to the GPU's copy, or to a view of it."""
        if self.fetched is None:
            return False
        storage = self.fetched.untyped_storage()
        is_shared = storage_users(storage) != 1 + (storage is self._storage)
        return is_shared or self._references() != self._unshared_references

    def try_release(self) -> bool:
        """Frees the GPU's copy, unless the program still refers to it. Parks any change first."""
        if self.is_held():
            return False
        if self.fetched is not None:
            if (
                self._was_written
                or self.fetched.untyped_storage() is not self._storage
                or may_be_written(self._values)
                or self.fetched._version != self._version  # It also counts a change of layout.
            ):
                if _layout(self.fetched) != _layout(self._values):
                    return False
                self._park_again()
            self.share_requires_grad()
            if (owner := self.owner) is not None:
                vars(owner).update(vars(self.fetched))
        self.arrival = self.fetched = self._values = self._storage = self._refusal = None
        return True

    def _park_again(self) -> None:
        assert self.arrival is not None
        gpu, stream = self.parked.gpu, current_stream(self.parked.gpu)
        self.fetched.data_ptr()  # Clears the mark, for the sake of `record_stream`.
        self.arrival.take(stream)
        for writer in self.arrival.streams - {stream}:
            record_event(writer, gpu).precede(stream, gpu)
        self.parked = ParkedTensors([self.fetched], gpu, stream)
        pytorch.record_stream([self.fetched], gpu, stream)

    def _references(self) -> tuple[int, int]:
        """Counts the references to the parameter from Python, and from C++."""
        return sys.getrefcount(self.fetched), self.fetched._use_count()


class Schedule:
    """Fetches weights ahead of their use, in the order of the last pass, and frees them after it.

    A *place* is where the model reads a weight. A tied weight has several, each with its own
    successor. Any thread may call `take`.
    """

    def __init__(self, order: Sequence[tuple[Hashable, Weight]]) -> None:
        self.weights = {weight for _, weight in order}
        total_bytes = sum(weight.parked.nbytes for weight in self.weights)
        self._ahead_bytes = min(_MOST_AHEAD_BYTES, total_bytes // 8)
        self._successors = {place: following for (place, _), following in itertools.pairwise(order)}
        # The places whose successor has just changed. A wrong guess would hold up the right weight.
        self._unreliable: set[Hashable] = set()
        self._last_place: Hashable = None
        self._ahead: dict[Weight, int] = {}  # With their sizes.
        self._recent: collections.OrderedDict[Weight, None] = collections.OrderedDict()
        self._recent_bytes = 0
        # The weights that are no longer recent, but to which the program still refers.
        self._in_use: collections.deque[Weight] = collections.deque()
        self.lock = threading.RLock()
        prepare_watching()
        listen_for_switches(self)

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

    def stream_switched(self) -> None:
        """Readies the weights that the program holds for the new stream, on which it may use them.

        That stream waits for their arrival, and their memory is not reused before it is done.
        """
        with self.lock:
            held = [each for each in (*self._recent, *self._in_use) if each.is_held()]
            if held and not is_capturing():
                for weight in held:
                    weight.take()

    def _release_old(self, new_bytes: int) -> None:
        torch.clear_autocast_cache()  # It would keep each weight and its cast until its block ends.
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
