"""`prefetch`: the batches of a plain loop with `.to()`, uploaded while the GPU works."""

import collections
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from . import _elements, _frameworks, _lookahead
from ._frameworks.base import Framework
from ._future import Future
from ._lookahead import Lookahead
from ._move import Move
from ._places import HOST, side_stream
from ._tracing import uncompiled
from ._transfers import GpuLike


class Upload(NamedTuple):
    future: Future[Any]
    independent: bool  # Once it has arrived, nothing that the iterable does can change it.


class _Wrapper:
    """Has the length and the attributes of `_source`."""

    __slots__ = ("__weakref__", "_source", "_upload")

    def __init__(self, source: Any, upload: Callable[[Any], Upload]) -> None:
        self._source, self._upload = source, upload

    def __len__(self) -> int:
        return len(self._source)

    def __bool__(self) -> bool:
        return bool(self._source)

    def __getattr__(self, name: str) -> Any:
        # A generator's `send` and `throw` would return a batch that is still on the host.
        if hasattr(type(self), name) or name.startswith("__") or name in ("send", "throw"):
            raise AttributeError(name)
        return getattr(self._source, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(type(self), name):
            object.__setattr__(self, name, value)
        else:
            setattr(self._source, name, value)


class PrefetchedIterator(_Wrapper):
    """The batches of one iterator. Without a `lookahead`, the first use decides on one."""

    __slots__ = ("_fetched", "_lookahead")

    def __init__(
        self, batches: Iterator[Any], upload: Callable[[Any], Upload], lookahead: Lookahead | None
    ) -> None:
        super().__init__(batches, upload)
        self._lookahead = lookahead
        # Not yet handed out. An exception of the iterator takes the place of its batch.
        self._fetched: collections.deque[Upload | Exception] = collections.deque()

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self._lookahead is None:
            is_private = sys.getrefcount(self._source) <= 2  # This object's, and the argument's.
            self._lookahead = (
                _lookahead.of_private_iterator(self._source) if is_private else Lookahead.NEVER
            )
        if not self._fetched:
            self._fetch()
        first = self._fetched[0]
        if isinstance(first, Exception):
            del first
            raise self._fetched.popleft()  # type: ignore[misc]
        first.future._wait(None)
        if self._may_look_past(first):
            self._fetch()
        self._fetched.popleft()
        return first.future.result()

    def __del__(self) -> None:
        """After a `break`, the iterable's next loop may refill the source of the last upload."""
        for each in self._fetched:
            if not isinstance(each, Exception):
                each.future._wait(None)

    def _may_look_past(self, current: Upload) -> bool:
        allowed = self._lookahead is Lookahead.ALWAYS or (
            self._lookahead is Lookahead.IF_INDEPENDENT and current.independent
        )
        # The loop may yet append to a list that is at its end.
        is_list = type(self._source) is type(iter([]))
        at_end = is_list and operator.length_hint(self._source) == 0
        return allowed and len(self._fetched) == 1 and not at_end

    def _fetch(self) -> None:
        try:
            self._fetched.append(self._upload(next(self._source)))
        except StopIteration:
            self._fetched.append(StopIteration())  # Without a traceback, which would hold `self`.
        except Exception as failure:
            self._fetched.append(failure)


class Prefetched(_Wrapper):
    """Each loop over it is a loop over the iterable."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        lookahead = _lookahead.of_iterable(self._source)
        return PrefetchedIterator(iter(self._source), self._upload, lookahead)


def prefetch(
    iterable: Iterable[Any], device: Any = None, *, dtype: Any = None, like: GpuLike = None
) -> Prefetched | PrefetchedIterator:
    """Gives each batch on the GPU, and uploads it on a side stream while earlier work runs.

    The result has the iterable's length and attributes, and serves as many loops as that does. It
    starts no Python thread, and asks for a batch only when the one before has arrived, so the
    iterable may refill its batch. The arguments are as for `to_device`, but a lone array is cast as
    one in a nest is.
    """
    _elements.cast_rule(dtype, lone=False)  # So that a bad one is refused now.
    target = _frameworks.resolve_device(device)
    upload = uploader(target, dtype, _frameworks.for_device(like, target))
    if _lookahead.only_goes_on(iterable):
        return PrefetchedIterator(iter(iterable), upload, None)
    return Prefetched(iterable, upload)


def uploader(
    device: int, dtype: Any, like: Framework | None, *, copy: bool = False
) -> Callable[[Any], Upload]:
    @uncompiled
    def upload(batch: Any) -> Upload:
        stream = None if device == HOST else side_stream(device, "up")
        move = Move(
            batch,
            device,
            dtype=dtype,
            stream=stream,
            like=like,
            copy=copy,
            is_batch=True,
            name="batch",
        )
        return Upload(move.start(), move.independent)

    return upload
