"""Decides which of an offloaded model's weights are on the GPU at each moment."""

import collections
import contextlib
import itertools
import threading
import weakref
from collections.abc import Hashable, Iterable, Sequence

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .switches import call_around_switches
from .tensors import Arrival, external_stream, is_capturing
from .weights import GpuCopy, Weight
from .writes import prepare_watching

# Weights are fetched ahead of their use until they pass this size. Half as much is kept after use.
_MOST_AHEAD_BYTES = 128 * 2**20

_schedules: "weakref.WeakSet[Schedule]" = weakref.WeakSet()
_schedules_lock = threading.RLock()


def all_schedules() -> list["Schedule"]:
    with _schedules_lock:
        return list(_schedules)


def _prepare_switch() -> None:
    for schedule in all_schedules():
        schedule.prepare_switch()


def _follow_switch() -> None:
    for schedule in all_schedules():
        schedule.follow_switch()


class Schedule:
    """Fetches weights ahead of their use, in the order of the last pass, and frees them after it.

    A *place* is where the model reads a weight. A tied weight has several, each with its own
    successor. Any thread may call `take`.
    """

    def __init__(self, order: Sequence[tuple[Hashable, Weight]], gpu: int) -> None:
        self._gpu = gpu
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
        self._last_was_large = False  # Such a weight is released at once after its use.
        # The weights that are no longer recent, but to which the program still refers.
        self._in_use = collections.deque(each for each in self.weights if each.copy is not None)
        # The placeholders that have left a module, by the parameters that were read from them.
        # Code such as `functional_call` saves such a parameter, and later puts it back.
        self.replaced = WeakIdKeyDictionary()
        self.lock = threading.RLock()
        with _schedules_lock:
            prepare_watching()
            call_around_switches(_prepare_switch, _follow_switch)
            _schedules.add(self)

    def take(self, weight: Weight, place: Hashable = None) -> GpuCopy:
        """Returns the weight on the GPU. Without a `place`, nothing is fetched ahead."""
        if is_capturing():
            raise RuntimeError("an offloaded model cannot be captured into a CUDA graph")
        with self.lock:
            if weight in self._recent:
                return weight.take()
            was_expected = self._ahead.pop(weight, None)
            # Weights are released and fetched several at a time, which takes the host less time.
            will_fetch = not was_expected or 2 * sum(self._ahead.values()) < self._ahead_bytes
            if will_fetch or self._last_was_large:
                self._release_old(weight.parked.nbytes)
            try:
                copy = weight.take()
            except torch.cuda.OutOfMemoryError:
                self.release_all()
                copy = weight.take()
            self._recent[weight] = None
            self._recent_bytes += weight.parked.nbytes
            self._last_was_large = 2 * weight.parked.nbytes > self._ahead_bytes
            if place is not None:
                self._note_use(place, weight)
                if will_fetch:
                    self._fetch_ahead(place)
            return copy

    def prepare_switch(self) -> None:
        """Ends the weights' references to the current stream, if that is an `ExternalStream`."""
        if (stream := external_stream(self._gpu)) is None or is_capturing():
            return
        with self.lock:
            if torch.cuda.get_allocator_backend() == "cudaMallocAsync":
                self.release_all()  # That allocator frees memory on the stream that allocated it.
            for weight in {*self._ahead, *self._recent, *self._in_use}:
                if weight.arrival is not None:
                    weight.arrival.forget_stream(stream, weight.is_held())

    def follow_switch(self) -> None:
        """Readies the weights that the program holds for the new stream, on which it may use them.

        That stream waits for their arrival, and their memory is not reused before it is done.
        """
        with self.lock:
            held = [each for each in (*self._recent, *self._in_use) if each.is_held()]
            if held and not is_capturing():
                for weight in held:
                    weight.take()

    def follow_assignment(self, weight: Weight) -> None:
        """Gives a weight's aliases its old values, if its `.data` has been assigned.

        The caller holds the lock.
        """
        if (backup := weight.follow_assignment()) is not None:
            self._in_use.append(backup)

    def release_all(self) -> None:
        """Frees the GPU's copy of each weight that the program does not hold."""
        with self.lock:
            self._drop_ahead(self._ahead.copy())
            self._release_old(self._ahead_bytes)
            # This adds the old values of assigned weights, so that they are freed below too.
            for weight in self._in_use.copy():
                self.follow_assignment(weight)
            self._release_let_go(len(self._in_use))

    def _try_release(self, weight: Weight) -> bool:
        self.follow_assignment(weight)
        if weight.try_release():
            return True
        # A placeholder in `replaced` refers to its own weak key, through its weight's copy. While
        # that copy stays on the GPU, the entry would never expire by itself.
        if weight.copy is not None and not weight.copy.is_referred_to():
            self.replaced.pop(weight.copy.parameter, None)
        return False

    def _release_old(self, new_bytes: int) -> None:
        torch.clear_autocast_cache()  # It would keep each weight and its cast until its block ends.
        if self._in_use:
            self._release_let_go(16)
        while self._recent and 2 * (self._recent_bytes + new_bytes) > self._ahead_bytes:
            weight = next(iter(self._recent))
            if not self._try_release(weight) and weight not in self._in_use:
                self._in_use.append(weight)
            del self._recent[weight]
            self._recent_bytes -= weight.parked.nbytes

    def _release_let_go(self, most: int) -> None:
        """Looks at some of the weights that were held, and frees those that no longer are."""
        for _ in range(min(len(self._in_use), most)):
            weight = self._in_use[0]
            is_done = weight in self._recent or weight.copy is None or self._try_release(weight)
            self._in_use.popleft() if is_done else self._in_use.rotate(-1)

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
                    self._ahead[weight] = weight.parked.nbytes
                    weight.expect(arrival)

    def _drop_ahead(self, weights: Iterable[Weight]) -> None:
        for weight in weights:
            weight.copy, weight.arrival = None, None
            del self._ahead[weight]
