"""Orders a call's copies with the program's streams. No other module creates CUDA events."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from . import _core, _frameworks
from ._device_array import DeviceArray
from ._devices import HOST
from ._frameworks.base import Framework
from ._streams import LEGACY_STREAM, PER_THREAD_STREAM, Stream, side_stream


def record_event(stream: int, device: int) -> _core.Event:
    """Returns an event that completes after the work queued on `stream` so far."""
    return _core.Event(stream, device)


def _all_current_streams(device: int) -> list[int]:
    """Returns every framework's current stream. A `DeviceArray` may be in use on any of them."""
    return _frameworks.named("device_array").current_streams(device)


def other_current_streams(device: int, stream: int) -> set[int]:
    """Returns the current streams except `stream`. Their work may still use a pinned array."""
    return set(_all_current_streams(device)) - {stream}


def wait_for_pinned(memory: _core.ArrayTable, on_host: list[int]) -> None:
    """Blocks until the CPU may use the host arrays. Queued work may still use the pinned ones."""
    # Asking whether memory is pinned would start CUDA in a program that does without it.
    gpus = _core.gpus_in_use() if on_host else []
    try:
        if not (gpus and memory.any_pinned(on_host)):
            return
    except _core.Error as failure:
        if failure.code == "invalid_state":  # A forked child has no streams.
            return
        raise
    for gpu in gpus:
        for stream in _all_current_streams(gpu):
            if not _core.is_capturing(stream, gpu):
                record_event(stream, gpu).wait()


@contextlib.contextmanager
def around_framework_move(gpu: int, target: int, explicit_stream: Stream | None) -> Iterator[None]:
    """Orders PyTorch's own copy, on its current stream, as if it ran on `explicit_stream`.

    If `target` is `HOST`, this also waits for the copy, which may have used `non_blocking`.
    """
    if gpu != HOST and explicit_stream:
        record_event(explicit_stream.handle, gpu).wait()
    yield
    if gpu != HOST and (explicit_stream or target == HOST):
        for stream in _all_current_streams(gpu):
            record_event(stream, gpu).wait()


class NewResults(NamedTuple):
    """Newly allocated results, whose memory the allocator ties to `allocation_stream`."""

    framework: Framework
    arrays: Sequence[Any]
    device: int
    allocation_stream: int

    def record_current_streams(self) -> None:
        """Makes the arrays safe to use, and to drop, on the streams that are current now."""
        for stream in self.framework.current_streams(self.device):
            if stream != self.allocation_stream:
                self.framework.record_stream(self.arrays, self.device, stream)


class DeviceBatch:
    """The copies of one call on one GPU, and the stream dependencies that they need.

    The copies run on `explicit_stream` if there is one, and otherwise on the current stream of
    `framework`. The caller declares the memory that they touch with `uses_host`, `reads` and
    `writes`, adds the copies to `batch`, and calls `follow_earlier_work`. Only then may it call
    `wait`, `start` or `finish`.
    """

    def __init__(self, device: int, explicit_stream: Stream | None, framework: Framework) -> None:
        self.device = device
        self.explicit_stream = explicit_stream
        self.stream = (
            explicit_stream.handle
            if explicit_stream
            else [*framework.current_streams(device), LEGACY_STREAM][0]
        )
        self.results: list[NewResults] = []
        # A framework has queued a copy on `stream` that uses another framework's array.
        self.has_foreign_kernel = False
        # The copies wait for these (stream, device) pairs and these events.
        self._earlier_streams: set[tuple[int, int]] = set()
        self._earlier_events: set[_core.Event] = set()
        self._later_streams: set[int] = set()  # These streams wait for the copies.
        # GPU arrays from before the call, whose allocator has to learn of the explicit stream.
        self._existing_arrays: list[tuple[Framework, Sequence[Any]]] = []
        self._written_arrays: list[DeviceArray] = []
        # Holds the explicit stream if the copies run on a side stream in its place.
        self._replaced_streams: set[int] = set()
        if (
            explicit_stream
            and not (explicit_stream.permanent or self._capturing)
            and "torch" in sys.modules
        ):
            # PyTorch's allocator keeps using every stream that it is told of, and the program may
            # destroy this one. So the copies run on a permanent side stream. That stream first
            # waits for the program's, and the program's then waits for the copies.
            self._replaced_streams = {explicit_stream.handle}
            self._earlier_streams.add((explicit_stream.handle, device))
            thread = threading.get_ident() if explicit_stream.handle == PER_THREAD_STREAM else None
            self.stream = side_stream(device, (explicit_stream.handle, thread)).handle
        self.batch = _core.Batch(self.stream, device)

    @functools.cached_property
    def _capturing(self) -> bool:
        """Whether the stream is capturing. Lazy, since asking takes several driver calls."""
        return _core.is_capturing(self.stream, self.device)

    def allocation_stream_for(self, framework: Framework) -> int | None:
        """Returns the stream on which to allocate results, or None for the current stream."""
        return self.stream if self.explicit_stream and framework.can_allocate_on_stream else None

    def uses_host(self, memory: _core.ArrayTable, members: list[int]) -> None:
        """Declares host arrays that the copies read or write.

        If one is pinned, any framework's current stream may still have to write or read it, so the
        copies wait for all of those streams.
        """
        others = other_current_streams(self.device, self.stream)
        if others and not self._capturing and memory.any_pinned(members):
            self._earlier_streams.update((each, self.device) for each in others)

    def reads(self, framework: Framework, arrays: Sequence[Any], device: int) -> None:
        """Declares arrays on the GPU `device` that the copies read."""
        self._follow_current_streams(framework, arrays, device)
        if self.explicit_stream and device == self.device:
            self._existing_arrays.append((framework, arrays))

    def writes(self, framework: Framework, arrays: Sequence[Any], *, fresh: bool) -> None:
        """Declares GPU arrays that the copies write.

        `fresh` means that this call allocated them, on the stream from `allocation_stream_for`.
        """
        if not fresh:
            self.reads(framework, arrays, self.device)
        elif self.allocation_stream_for(framework) is None:
            # A new array may reuse memory that earlier work on the current stream still uses.
            self._follow_current_streams(framework, arrays, self.device)
        streams = framework.current_streams(self.device)
        if fresh and streams:
            allocation_stream = self.allocation_stream_for(framework) or streams[0]
            self.results.append(NewResults(framework, arrays, self.device, allocation_stream))
        self._later_streams.update(streams)
        if framework is _frameworks.named("device_array"):
            self._written_arrays += arrays

    def _follow_current_streams(
        self, framework: Framework, arrays: Sequence[Any], device: int
    ) -> None:
        self._earlier_streams.update((each, device) for each in framework.current_streams(device))
        if framework is _frameworks.named("device_array"):
            self._earlier_events.update(each._ready_event for each in arrays if each._ready_event)

    def follow_earlier_work(self) -> None:
        """Makes the batch's stream wait for earlier work on the declared memory."""
        for stream, device in self._earlier_streams - {(self.stream, self.device)}:
            self._earlier_events.add(record_event(stream, device))
        for event in self._earlier_events:
            if self._capturing:  # A captured graph cannot depend on work outside it.
                event.wait()
            else:
                event.precede(self.stream, self.device)

    def wait(self) -> None:
        """Blocks until the host may use the declared memory."""
        record_event(self.stream, self.device).wait()

    def start(self, owners: object) -> None:
        """Queues the copies, and keeps `owners` alive for them.

        If the copies run on an explicit stream, the current streams do not wait for them.
        """
        # A reference to an array does not stop the program from freeing the array's storage.
        for framework, arrays in self._existing_arrays:
            framework.record_stream(arrays, self.device, self.stream)
        self.batch.start(owners)
        self._end(set() if self.explicit_stream else self._later_streams)

    def finish(self) -> None:
        """Runs the copies and waits for them."""
        self.batch.run()
        if self.has_foreign_kernel and not self._capturing:
            self.wait()
        self._end(self._later_streams)
        if self.explicit_stream:
            for each in self.results:
                each.record_current_streams()

    def precede_later_work(self) -> None:
        """Orders the declared arrays' streams after work that the caller has queued on `stream`."""
        self._end({stream for stream, device in self._earlier_streams if device == self.device})

    def _end(self, later_streams: set[int]) -> None:
        """Makes later work on these streams, and on the written `DeviceArray`s, wait."""
        waiting = (later_streams | self._replaced_streams) - {self.stream}
        if (waiting or self._written_arrays) and not self._capturing:
            done = record_event(self.stream, self.device)
            for stream in waiting:
                done.precede(stream, self.device)
            for array in self._written_arrays:
                array._ready_event = done
