"""`prefetch`: the batches of a plain loop with `.to()`, uploaded while the GPU works."""

import collections
import enum
import sys
import types
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

from . import _elements, _frameworks
from ._frameworks.base import Framework
from ._future import Future
from ._leaves import loaded, shares_memory
from ._move import Move
from ._places import HOST, side_stream
from ._tracing import uncompiled
from ._transfers import GpuLike


class Upload(NamedTuple):
    future: Future[Any]
    independent: bool  # Once it has arrived, nothing that the iterable does can change it.


class Lookahead(enum.Enum):
    """When the iterable may be asked for a batch before the program has had the one before."""

    NEVER = enum.auto()  # A `break` would lose that batch, or the iterable's state would show it.
    IF_INDEPENDENT = enum.auto()
    ALWAYS = enum.auto()  # The iterable cannot refill a batch.


# The batches that were fetched and not yet handed out. An exception takes the place of one.
Fetched = collections.deque[Upload | Exception]


class Prefetched:
    """What `prefetch` returns. Each loop over it is a loop over the iterable."""

    __slots__ = ("__weakref__", "_fetched", "_iterable", "_upload")

    def __init__(self, iterable: Any, upload: Callable[[Any], Upload]) -> None:
        self._iterable, self._upload = iterable, upload
        self._fetched: Fetched = collections.deque()

    def __iter__(self) -> Iterator[Any]:
        # One reference is this object's own, and one is the argument's.
        lookahead = _lookahead(sys.getrefcount(self._iterable) <= 2, self._iterable)
        batches = iter(self._iterable)
        # The next loop over an iterator goes on where this one stops.
        fetched = self._fetched if batches is self._iterable else collections.deque()
        return uploaded(batches, self._upload, lookahead, fetched)

    def __len__(self) -> int:
        return len(self._iterable)

    def __bool__(self) -> bool:
        return bool(self._iterable)

    def __getattr__(self, name: str) -> Any:
        if name in self.__slots__ or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._iterable, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__slots__:
            object.__setattr__(self, name, value)
        else:
            setattr(self._iterable, name, value)


def prefetch(
    iterable: Iterable[Any], device: Any = None, *, dtype: Any = None, like: GpuLike = None
) -> Prefetched:
    """Gives each batch on the GPU, and uploads it on a side stream while earlier work runs.

    The result has the iterable's length and attributes, and serves as many loops as that does. It
    starts no Python thread, and asks for a batch only when the one before has arrived, so the
    iterable may refill its batch. The arguments are as for `to_device`, but a lone array is cast as
    one in a nest is.
    """
    _elements.cast_rule(dtype, lone=False)  # So that a bad one is refused now.
    target = _frameworks.resolve_device(device)
    return Prefetched(iterable, uploader(target, dtype, _frameworks.for_device(like, target)))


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


def uploaded(
    batches: Iterator[Any], upload: Callable[[Any], Upload], lookahead: Lookahead, fetched: Fetched
) -> Generator[Any, None, None]:
    """It keeps no batch in a variable, so each is freed as soon as the program drops it."""

    def fetch() -> None:
        try:
            fetched.append(upload(next(batches)))
        except Exception as end:
            fetched.append(end)

    def next_is_due() -> bool:
        assert isinstance(fetched[0], Upload)
        fetched[0].future._wait(None)
        independent = lookahead is Lookahead.IF_INDEPENDENT and fetched[0].independent
        return len(fetched) == 1 and (independent or lookahead is Lookahead.ALWAYS)

    def hand_out() -> Any:
        first = fetched.popleft()
        assert isinstance(first, Upload)
        return first.future.result()

    while True:
        if not fetched:
            fetch()
        if isinstance(fetched[0], Exception):
            end = fetched.popleft()
            if isinstance(end, StopIteration):
                return
            assert isinstance(end, Exception)
            raise end
        if next_is_due():
            fetch()
        try:
            yield hand_out()
        finally:  # After a `break` too, since the iterable's next loop may refill the source.
            if fetched and isinstance(fetched[0], Upload):
                fetched[0].future._wait(None)


def _lookahead(is_private: bool, iterable: Any) -> Lookahead:
    """`is_private` says that the program has no other reference to the iterable."""
    cls = type(iterable)
    if hasattr(iterable, "state_dict"):
        return Lookahead.NEVER
    if cls in (list, tuple) or shares_memory(iterable):
        return Lookahead.ALWAYS
    loader = loaded("torch.utils.data", "DataLoader")
    if isinstance(iterable, loader) and cls.__iter__ is loader.__iter__:
        if iterable.num_workers > 0:
            return Lookahead.ALWAYS
        is_stream = isinstance(iterable.dataset, loaded("torch.utils.data", "IterableDataset"))
        return Lookahead.NEVER if is_stream else Lookahead.IF_INDEPENDENT
    # An `__iter__` that is written in Python may start again, or go on where the last loop stopped.
    only_goes_on = isinstance(
        iterable, loaded("torch.utils.data.dataloader", "_BaseDataLoaderIter")
    ) or (isinstance(iterable, Iterator) and not isinstance(cls.__iter__, types.FunctionType))
    return Lookahead.IF_INDEPENDENT if only_goes_on and is_private else Lookahead.NEVER
