"""Receives a DataLoader's batches from its worker processes on a background thread."""

import atexit
import queue
import threading
import weakref
from typing import Any

_PATIENCE_SECONDS = 5  # A worker that was killed can leave the thread waiting for half a message.

_receivers: "weakref.WeakSet[Receiver]" = weakref.WeakSet()


class Receiver:
    """Stands in for the queue from which a DataLoader's iterator reads its workers' results.

    To receive a tensor, PyTorch connects to the worker and asks for a file descriptor, which can
    take half as long as a small model's training step. A loader that pins its batches does that on
    a thread. A `Receiver` takes that thread's place, so PyTorch stops it before the workers.
    """

    def __init__(self, results: Any) -> None:
        self._results = results
        self._received: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # Each received tensor holds a file descriptor, so the thread stays only one batch ahead.
        self._room = threading.Semaphore(1)
        self._receiving = threading.Lock()
        self._stopping = False
        self._thread = threading.Thread(target=self._receive_all, name="headrace", daemon=True)

    @classmethod
    def attach(cls, iterator: Any) -> None:
        """Does nothing if the iterator has such a thread already."""
        if hasattr(iterator, "_pin_memory_thread"):
            return
        receiver = cls(iterator._data_queue)
        receiver._thread.start()
        _receivers.add(receiver)
        iterator._data_queue = receiver
        iterator._pin_memory_thread = iterator._pin_memory_thread_done_event = receiver

    def _receive_all(self) -> None:
        while self._room.acquire() and not self._stopping:
            try:
                self._results._poll(None)
                with self._receiving:
                    if not self._stopping:
                        self._received.put(self._results.get())
            except Exception as failure:
                self._received.put(failure)

    def stop_at_exit(self) -> None:
        """PyTorch may abort if the interpreter ends a thread that is making a tensor."""
        self.set()
        if self._receiving.acquire(timeout=_PATIENCE_SECONDS):
            self._receiving.release()

    # The iterator calls the following methods, as it would those of a queue, an event and a thread.

    def empty(self) -> bool:
        return self._received.empty()

    def get(self, timeout: float) -> Any:
        result = self._received.get(timeout=timeout)
        self._room.release()
        if isinstance(result, Exception):
            raise result
        return result

    def set(self) -> None:
        """Tells the thread to stop. The iterator then wakes it with an item in the queue."""
        self._stopping = True
        self._room.release()

    def join(self) -> None:
        if self._thread is not threading.current_thread():  # A garbage collection may run there.
            self._thread.join(_PATIENCE_SECONDS)


@atexit.register
def _stop_all() -> None:
    for receiver in list(_receivers):
        receiver.stop_at_exit()
