"""`Future`, the result of an asynchronous call, and the cleanup after futures that are dropped."""

import collections
import os
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from .. import _core
from .._ordering import NewResults
from .._tracing import uncompiled

T = TypeVar("T")

# The batches of futures that were dropped before they finished. Each keeps its memory alive.
dropped_batches: collections.deque[_core.Batch] = collections.deque()
os.register_at_fork(after_in_child=dropped_batches.clear)


def release_dropped_batches() -> None:
    """Frees the dropped batches that have finished.

    Each call checks at most 16 batches, which is more than one transfer can add.
    """
    for _ in range(min(len(dropped_batches), 16)):
        try:
            batch = dropped_batches.popleft()
        except IndexError:  # Another thread took the last batch.
            return
        done = False
        try:
            done = batch.wait(0)
        except _core.Error as failure:
            done = True
            warnings.warn(f"the copy of a dropped future failed: {failure}", RuntimeWarning, 2)
        finally:
            if not done:
                dropped_batches.append(batch)


class Future(Generic[T]):
    """A transfer that may still be running. Its arrays stay alive even if the future is dropped."""

    __module__ = "headrace"
    __slots__ = (
        "__weakref__",
        "_batches",
        "_failure",
        "_finalizers",
        "_finished",
        "_results",
        "_value",
    )

    def __init__(
        self,
        value: T,
        batches: list[_core.Batch],
        results: list[NewResults],
        finalizers: Sequence[Callable[[], None]] = (),
    ) -> None:
        """Only Headrace creates futures."""
        self._value = value
        self._batches = batches
        self._results = results
        self._finalizers = list(finalizers)
        self._failure: RuntimeError | None = None
        self._finished = False

    def done(self) -> bool:
        """Whether `result` would return or raise without waiting."""
        try:
            return self._wait(0)
        except _core.Error:
            return True

    @uncompiled
    def result(self, timeout: float | None = None) -> T:
        """Waits for the data and returns it. Raises TimeoutError after `timeout` seconds."""
        if not self._wait(timeout):
            raise TimeoutError(f"the transfer is still under way after {timeout} s")
        self._wait_and_record_streams()
        return self._value

    def _wait_and_record_streams(self) -> None:
        """Waits for the copies, and makes the results safe to use on the current streams."""
        if not self._finished:
            self._wait(None)
        if self._failure is not None:
            raise self._failure
        for each in self._results:
            each.record_current_streams()

    def _wait(self, timeout: float | None) -> bool:
        """Waits for the copies and runs the finalizers. Returns False if the time ran out."""
        start = time.monotonic()
        for batch in self._batches:
            if not batch.wait(None if timeout is None else timeout - (time.monotonic() - start)):
                return False
        finalizers, self._finalizers = self._finalizers, []
        for finalizer in finalizers:
            try:
                finalizer()
            except RuntimeError as failure:
                self._failure = failure
        self._finished = True
        if timeout is None:  # Freeing GPU or pinned memory may wait for all the GPU's work.
            self._batches = []
        return True

    def __del__(self, dropped: collections.deque[_core.Batch] = dropped_batches) -> None:
        if not getattr(self, "_finished", True):
            dropped.extend(self._batches)
