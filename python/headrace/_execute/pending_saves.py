"""Keeps the saves to one path in order, and runs asynchronous saves on threads of their own."""

import concurrent.futures
import logging
import os
import threading
import traceback
from collections.abc import Callable
from pathlib import Path

from .. import _core
from .._formats.checkpoint import single_file

_LITTLE_BYTES = 2**30  # Pending snapshots up to this size never hold up another save.

_lock = threading.RLock()
_turns: list["Turn"] = []  # The saves that have begun and not ended, the oldest first.
_unnoticed_failures: set[object] = set()


def _forget_all() -> None:
    global _lock
    _lock = threading.RLock()
    _turns.clear()
    _unnoticed_failures.clear()


os.register_at_fork(after_in_child=_forget_all)


class Turn:
    """A save's place in the order. `snapshot_bytes` is the host memory that it holds meanwhile."""

    def __init__(self, path: Path, snapshot_bytes: int = 0) -> None:
        self.path, self.snapshot_bytes = path, snapshot_bytes
        self.thread: int | None = threading.get_ident()  # None once it runs in the background.
        self._ended = threading.Event()
        with _lock:
            self._earlier = _turns.copy()
            _turns.append(self)

    def wait(self) -> None:
        """Blocks until the earlier saves to the same path have ended."""
        for each in self._earlier:
            if each.path == self.path:
                each.wait_for_end()

    def wait_for_memory(self) -> None:
        """Blocks while earlier snapshots hold too much memory, as they do if the disk is slow."""
        largest = max(each.snapshot_bytes for each in (self, *self._earlier))
        for oldest in self._earlier:
            held = sum(each.snapshot_bytes for each in self._earlier if not each._ended.is_set())
            if held < max(2 * largest, _LITTLE_BYTES):
                return
            oldest.wait_for_end()

    def wait_for_end(self) -> None:
        """Returns at once in a signal handler that has interrupted this very save."""
        if self.thread != threading.get_ident():
            self._ended.wait()

    def end(self) -> None:
        with _lock:
            _turns.remove(self)
        self._earlier = []
        self._ended.set()


def wait_for(path: Path) -> None:
    """Blocks until the pending saves to a file, or into a folder, have ended."""
    if _turns:
        places = (single_file(path), Path(os.path.realpath(path)))
        for each in _turns.copy():
            if each.path in places or each.path.parent in places:
                each.wait_for_end()


class SaveFuture(concurrent.futures.Future[None]):
    """A save that may still be running. It cannot be cancelled.

    A failure is logged at once. Unless the program then learns of it from `result` or `exception`,
    the process's exit status becomes 1.
    """

    __module__ = "headrace"

    def __init__(self) -> None:
        """Only Headrace creates futures."""
        super().__init__()
        self._token = object()
        self.set_running_or_notify_cancel()

    def result(self, timeout: float | None = None) -> None:
        self.exception(timeout)
        super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        failure = super().exception(timeout)
        if failure is not None:
            self._note_failure(noticed=True)
        return failure

    def _note_failure(self, *, noticed: bool) -> None:
        with _lock:
            (_unnoticed_failures.discard if noticed else _unnoticed_failures.add)(self._token)
            _core.set_exit_failure(bool(_unnoticed_failures))


def run_in_background(turn: Turn, work: Callable[[], None]) -> SaveFuture:
    """Runs `work` in its turn, and ends the turn. The interpreter waits for it before it exits."""
    future, jobs = SaveFuture(), [work]
    turn.thread = None
    del work  # The snapshot must be gone by the time that the future is done.

    def run() -> None:
        try:
            try:
                turn.wait()
                jobs.pop()()
            finally:
                turn.end()
        except BaseException as failure:
            traceback.clear_frames(failure.__traceback__)
            logging.getLogger("headrace").error("saving %s has failed: %s", turn.path, failure)
            future._note_failure(noticed=False)
            future.set_exception(failure)
            if not isinstance(failure, Exception):
                raise
        else:
            future.set_result(None)

    # During the exit, the interpreter would not wait for a new thread.
    if threading.main_thread().is_alive():
        try:
            threading.Thread(target=run, name="headrace-save", daemon=False).start()
        except RuntimeError:  # The system has refused a thread.
            run()
    else:
        run()
    return future
