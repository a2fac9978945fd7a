"""Iterators that show their next batch before it is taken, so that its upload can start early."""

import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .._optional import class_if_imported

LOADER_MODULE = "torch.utils.data.dataloader"

# Each `WorkerLookahead` that is in use, by the id of its iterator.
_worker_lookaheads: "weakref.WeakValueDictionary[int, WorkerLookahead]" = (
    weakref.WeakValueDictionary()
)


class Lookahead:
    """Peeks by advancing the iterator, which is wrong if the iterator depends on the loop."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator = iterator
        self._peeked: list[Any] = []  # One batch at most.
        self._failure: list[Exception] = []  # What the iterator raised in place of that batch.

    def __next__(self) -> Any:
        if self._failure:
            raise self._failure.pop()
        return self._peeked.pop() if self._peeked else next(self._iterator)

    def peek(self) -> list[Any]:
        """Returns a list of the batch that `next` is likely to return, or an empty list."""
        if not (self._peeked or self._failure):
            try:
                self._peeked.append(next(self._iterator))
            except StopIteration:
                # A new exception has no traceback, which would keep the callers' frames alive.
                self._failure.append(StopIteration())
            except Exception as failure:
                self._failure.append(failure)
        return self._peeked


class _NotLoaded(Exception):
    """The workers have yet to deliver the next batch."""


class WorkerLookahead(Lookahead):
    """Peeks at the batch that a DataLoader's workers have delivered, and changes nothing else.

    PyTorch has no such call, so `peek` calls `next` with two private methods replaced. `_get_data`
    would wait for the workers. `_process_data` would raise a worker's error and order a further
    batch, which advances the sampler; it is called only once the loop asks for the batch.
    """

    _PRIVATE = ("_data_queue", "_get_data", "_pin_memory", "_process_data", "_task_info")

    def __init__(self, iterator: Any) -> None:
        super().__init__(iterator)
        self._postponed: Callable[[], Any] | None = None
        self._epoch: object = None  # `_task_info` at the time of the peek; a restart replaces it.

    @classmethod
    def of(cls, iterator: Any) -> "WorkerLookahead":
        """Returns the iterator's one lookahead. With persistent workers, all loops share it."""
        return _worker_lookaheads.setdefault(id(iterator), cls(iterator))

    @classmethod
    def suits(cls, iterable: Any, iterator: Any) -> bool:
        """Whether `iterator` belongs to a plain DataLoader with workers, whose batches are copies.

        Another `collate_fn` may return a view of shared memory, which the loop has yet to change.
        """
        loader = class_if_imported(LOADER_MODULE, "DataLoader")
        return (
            type(iterator) is class_if_imported(LOADER_MODULE, "_MultiProcessingDataLoaderIter")
            and getattr(type(iterable), "__iter__", None) is loader.__iter__
            and not hasattr(iterable, "state_dict")
            and all(hasattr(iterator, name) for name in cls._PRIVATE)
            and (
                iterator._pin_memory
                or iterable.collate_fn is sys.modules["torch"].utils.data.default_collate
            )
        )

    def __next__(self) -> Any:
        iterator: Any = self._iterator
        postponed, self._postponed = self._postponed, None
        if self._epoch is not iterator._task_info:  # A loader may restart its iterator in place.
            postponed, self._peeked, self._failure = None, [], []
        if postponed is None:
            return super().__next__()
        self._peeked = []
        return postponed()

    def peek(self) -> list[Any]:
        iterator: Any = self._iterator
        get_data, process_data = iterator._get_data, iterator._process_data

        def get_if_loaded() -> Any:
            if iterator._data_queue.empty():
                raise _NotLoaded
            return get_data()

        def postpone(batch: Any, *others: Any) -> Any:
            self._postponed = functools.partial(process_data, batch, *others)
            return batch

        self._epoch = iterator._task_info
        iterator._get_data, iterator._process_data = get_if_loaded, postpone
        try:
            return super().peek()
        finally:
            del iterator._get_data, iterator._process_data
            if self._failure and isinstance(self._failure[0], _NotLoaded):
                self._failure = []
