"""The copies of one call on one GPU, and their order among the program's streams."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _core, _frameworks
from ._device_array import DeviceArray
from ._frameworks.base import Framework
from ._places import LEGACY_STREAM, Stream


class Loan(NamedTuple):
    """New results, whose memory belongs to the stream `home`."""

    framework: Framework
    arrays: Sequence[Any]
    device: int
    home: int

    def hand_over(self) -> None:
        """Makes them safe to use, and to drop, on the stream that is current now."""
        for stream in self.framework.streams(self.device):
            if stream != self.home:
                self.framework.share(self.arrays, self.device, stream)


class Leg:
    """Works on the stream that the caller chose, or else on `framework`'s current one."""

    def __init__(self, device: int, chosen: Stream | None, framework: Framework) -> None:
        self.device = device
        self.chosen = chosen
        self.stream = chosen.handle if chosen else [*framework.streams(device), LEGACY_STREAM][0]
        self.batch = _core.Batch(self.stream, device)
        self._earlier_streams: set[tuple[int, int]] = set()
        self._earlier_events: set[_core.Event] = set()
        self._later_streams: set[int] = set()
        self._written: list[DeviceArray] = []
        self.loans: list[Loan] = []

    def home_for(self, framework: Framework) -> int | None:
        """The stream for which to allocate results, or None for the current one."""
        return self.stream if self.chosen and framework.shares_results else None

    def reads(self, framework: Framework, arrays: Sequence[Any], device: int) -> None:
        self._earlier_streams.update((each, device) for each in framework.streams(device))
        if framework is _frameworks.named("own"):
            self._earlier_events.update(each._written for each in arrays if each._written)

    def writes(self, framework: Framework, arrays: Sequence[Any], *, fresh: bool) -> None:
        """`fresh` arrays were allocated as `home_for` says."""
        # Even a new array's memory may be in use by earlier work on the stream it was made for.
        if not fresh or self.home_for(framework) is None:
            self.reads(framework, arrays, self.device)
        streams = framework.streams(self.device)
        if fresh and streams:
            home = self.home_for(framework) or streams[0]
            self.loans.append(Loan(framework, arrays, self.device, home))
        self._later_streams.update(streams)
        if framework is _frameworks.named("own"):
            self._written += arrays

    def begin(self) -> None:
        for stream, device in self._earlier_streams - {(self.stream, self.device)}:
            self._earlier_events.add(_core.Event(stream, device))
        for event in self._earlier_events:
            event.precede(self.stream, self.device)

    def end(self, *, blocking: bool) -> None:
        """An asynchronous copy on a chosen stream holds up no other, which is its point."""
        waiting = self._later_streams - {self.stream} if blocking or not self.chosen else set()
        if waiting or self._written:
            done = _core.Event(self.stream, self.device)
            for stream in waiting:
                done.precede(stream, self.device)
            for array in self._written:
                array._written = done

    def finish(self) -> None:
        """The blocking way, once it has begun."""
        self.batch.run()
        self.end(blocking=True)
        if self.chosen:
            for loan in self.loans:
                loan.hand_over()
