"""Keeps the saves to one path in order, and runs asynchronous saves on threads of their own."""

import concurrent.futures
import contextlib
import functools
import logging
import os
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from .. import _core
from .._formats.checkpoint import single_file

_LITTLE_BYTES = 2**30  # Pending snapshots up to this size never hold up another save.

# A save. Its argument tells whether a newer save to the same path has landed first.
Work = Callable[[Callable[[], bool]], None]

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
    """A save's place in the order. `snapshot_bytes` is the host memory that it holds meanwhile.

    A signal handler may save while its thread is in the middle of another save. The handler cannot
    wait for that one, so it overtakes it, and the interrupted save then replaces nothing.
    """

    def __init__(self, path: Path, snapshot_bytes: int = 0) -> None:
        self.path, self.snapshot_bytes = Path(os.path.realpath(path)), snapshot_bytes
        self.thread: int | None = threading.get_ident()  # None once it runs in the background.
        self._earlier: list[Turn] = []
        self._overtaken: list[Turn] = []
        self._is_outdated = False
        # Held until the end. Ctrl-C could leave an `Event` in a bad state, but not a lock.
        self._running = threading.Lock()
        self._running.acquire()

    def begin(self) -> None:
        with _lock:
            self._earlier = [each for each in _turns if each.thread != self.thread]
            self._overtaken = [each for each in _turns if each.thread == self.thread]
            _turns.append(self)

    def wait_for_memory(self) -> None:
        """Blocks while earlier snapshots hold too much memory, as they do if the disk is slow."""
        largest = max(each.snapshot_bytes for each in (self, *self._earlier))
        for oldest in self._earlier:
            held = sum(each.snapshot_bytes for each in self._earlier if each._running.locked())
            if held < max(2 * largest, _LITTLE_BYTES):
                return
            oldest.wait_for_end()

    def run(self, save: Work) -> None:
        """Saves, once the earlier saves to the same path have ended."""
        for each in self._earlier:
            if each.path == self.path:
                each.wait_for_end()
        save(lambda: self._is_outdated)
        for each in self._overtaken:
            each._is_outdated |= each.path == self.path

    def wait_for_end(self) -> None:
        with self._running:
            pass

    def end(self) -> None:
        self._running.release()
        self._earlier = self._overtaken = []
        with _lock, contextlib.suppress(ValueError):
            _turns.remove(self)


def wait_for(path: Path) -> None:
    """Blocks until the pending saves to a file, or into a folder, have ended."""
    if _turns:
        places = [Path(os.path.realpath(each)) for each in (path, single_file(path))]
        for each in _turns.copy():
            is_there = each.path in places or each.path.parent in places
            if is_there and each.thread != threading.get_ident():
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


@functools.cache
def _make_raw_exit_fail() -> None:
    """Extends the exit status to `os._exit`, with which a child of `multiprocessing` ends.

    That function runs no exit handler, so it has to be replaced. Only a failed save does this.
    """
    raw_exit = os._exit

    def exit_with_failure(status: int) -> NoReturn:
        raw_exit(status or int(bool(_unnoticed_failures)))

    os._exit = exit_with_failure


def run_now(turn: Turn, save: Work) -> None:
    try:
        turn.begin()
        turn.run(save)
    finally:
        turn.end()


def run_in_background(turn: Turn, take_snapshot: Callable[[], None], save: Work) -> SaveFuture:
    """Takes the snapshot, and saves it on a thread for which the interpreter waits at its exit."""
    future, saves = SaveFuture(), [save]  # The thread drops the snapshot before the future is done.
    # After Ctrl-C the thread may or may not have started. Whoever takes this lock ends the turn.
    duty = threading.Lock()

    def run() -> None:
        if not duty.acquire(blocking=False):
            return
        try:
            try:
                turn.run(saves.pop())
            finally:
                turn.end()
        except BaseException as failure:
            traceback.clear_frames(failure.__traceback__)
            logging.getLogger("headrace").error("saving %s has failed: %s", turn.path, failure)
            _make_raw_exit_fail()
            future._note_failure(noticed=False)
            future.set_exception(failure)
            if not isinstance(failure, Exception):
                raise
        else:
            future.set_result(None)

    try:
        turn.begin()
        turn.wait_for_memory()
        take_snapshot()
        # During the exit, the interpreter would not wait for a new thread. The public way to ask,
        # `main_thread().is_alive()`, marks that thread as dead if Ctrl-C interrupts it.
        if getattr(threading, "_SHUTTING_DOWN", False):
            run()
        else:
            threading.Thread(target=run, name="headrace-save", daemon=False).start()
        turn.thread = None
    except BaseException:
        turn.thread = None
        if duty.acquire(blocking=False):
            turn.end()
        raise
    return future
