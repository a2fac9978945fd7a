"""`prefetch`: uploads the batches of an iterable while the GPU works on earlier ones."""

import contextlib
import os
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from .. import _frameworks
from .._devices import HOST
from .._execute import fast_path
from .._execute.future import Future
from .._execute.move import Move
from .._frameworks import GpuLike
from .._frameworks.base import Framework
from .._optional import class_if_imported
from .._plan.casts import cast_rule
from .._streams import side_stream
from .._tracing import uncompiled
from .lookahead import LOADER_MODULE, Lookahead, WorkerLookahead


class Upload(NamedTuple):
    future: Future[Any]
    # Whether the complete upload is safe from any change that the iterable makes.
    independent: bool
    by_fast_path: bool = False


class Uploader:
    """Uploads one batch at a time, without waiting for the current stream's work."""

    def __init__(
        self, device: int, dtype: Any, like: Framework | None, *, copy: bool = False
    ) -> None:
        self.device, self._dtype, self._like, self._copy = device, dtype, like, copy
        self._is_plain = dtype is like is None and not copy and device != HOST

    @uncompiled
    def upload(self, batch: Any) -> Upload:
        """Uploads a batch that the loop is waiting for. This call may block."""
        if self._is_plain and (fast := fast_path.get()):
            plan = fast.plan_batch(batch, self.device)
            if plan is not None:
                future = fast.upload_batch(plan, self.device)
                return Upload(future, independent=True, by_fast_path=True)
        return self._start(batch)

    @uncompiled
    def start_early(self, batch: Any) -> Upload | None:
        """Starts an upload without blocking, unless the fast path will be quicker later."""
        if self._is_plain and (fast := fast_path.get()) and fast.plan_batch(batch, self.device):
            return None
        return self._start(batch, early=True)

    def _start(self, batch: Any, *, early: bool = False) -> Upload:
        move = Move(
            batch,
            self.device,
            dtype=self._dtype,
            stream=None if self.device == HOST else side_stream(self.device, "up"),
            like=self._like,
            copy=self._copy,
            is_batch=True,
            early=early,
            name="batch",
        )
        return Upload(move.start(), move.independent)


class _Wrapper:
    """Forwards `len`, `bool` and attribute access to `_source`."""

    __slots__ = ("__weakref__", "_source", "_uploader")

    def __init__(self, source: Any, uploader: Uploader) -> None:
        self._source, self._uploader = source, uploader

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


class _EarlyUpload(NamedTuple):
    """The upload of a batch that the loop has yet to ask for."""

    upload: Upload
    batch: Any
    autograd_mode: object


def _autograd_mode() -> object:
    torch: Any = sys.modules.get("torch")
    return torch and (torch.is_grad_enabled(), torch.is_inference_mode_enabled())


class PrefetchedIterator(_Wrapper):
    """Uploads an iterator's batches. With `lookahead`, the next upload overlaps the loop's body."""

    __slots__ = ("_current", "_early", "_lock", "_lookahead", "_process")

    def __init__(self, source: Any, uploader: Uploader, lookahead: Lookahead | None) -> None:
        super().__init__(source, uploader)
        self._lookahead = lookahead
        self._lock, self._process = threading.RLock(), os.getpid()
        self._current: Upload | None = None  # Kept here, so that Ctrl-C does not lose its batch.
        self._early: _EarlyUpload | None = None

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        with self._lock:
            return self._next_future().result()

    def _next_future(self) -> Future[Any]:
        current = self._current = self._current or self._upload_next()
        current.future._wait(None)
        if self._lookahead and not self._early and self._should_peek_after(current):
            for batch in self._lookahead.peek():
                with contextlib.suppress(Exception):  # `_upload_next` will try again.
                    if upload := self._uploader.start_early(batch):
                        self._early = _EarlyUpload(upload, batch, _autograd_mode())
        self._current = None
        return current.future

    def __del__(self, get_process: Callable[[], int] = os.getpid) -> None:
        if get_process() == self._process:  # A forked child has no upload to wait for.
            self._wait_for_last_upload()

    @property
    def close(self) -> Callable[[], Any]:
        """Closes the source, and drops any batch that was fetched early.

        It is a property, so that the wrapper has a `close` only if the source has one.
        """
        close_source = self._source.close

        def close() -> Any:
            self._wait_for_last_upload()
            self._lookahead = self._current = self._early = None
            return close_source()

        return close

    def _should_peek_after(self, current: Upload) -> bool:
        if current.by_fast_path and isinstance(self._lookahead, WorkerLookahead):
            return False  # The next batch is probably small too, and so is not uploaded early.
        # If worker processes make the batches, no fetch changes an earlier one.
        with_workers = class_if_imported(LOADER_MODULE, "_MultiProcessingDataLoaderIter")
        return current.independent or isinstance(self._source, with_workers)

    def _wait_for_last_upload(self) -> None:
        """After a `break`, the next loop may refill the buffer that this upload is reading."""
        if last := self._early.upload if self._early else self._current:
            last.future._wait(None)

    def _upload_next(self) -> Upload:
        """Uses the early upload if it is what an upload of the next batch would now give."""
        if early := self._early:
            early.upload.future._wait(None)
        self._early = None
        batch = next(self._lookahead or self._source)
        if early and early.batch is batch and early.autograd_mode == _autograd_mode():
            return early.upload
        return self._uploader.upload(batch)


class Prefetched(_Wrapper):
    """Wraps an iterable. Each loop over the wrapper starts a new loop over the iterable."""

    __slots__ = ("_ahead",)

    def __init__(self, source: Any, uploader: Uploader, *, ahead: bool) -> None:
        super().__init__(source, uploader)
        self._ahead = ahead

    def __iter__(self) -> Iterator[Any]:
        iterator = iter(self._source)
        lookahead = Lookahead(iterator) if self._ahead else None
        if lookahead is None and WorkerLookahead.suits(self._source, iterator):
            lookahead = WorkerLookahead.of(iterator)
            if self._uploader.device != HOST:
                from .receiver import Receiver

                Receiver.attach(iterator)
        return PrefetchedIterator(iterator, self._uploader, lookahead)


def _never_rewinds(iterable: Any) -> bool:
    """Whether `iterable` is an iterator that cannot restart. A Python `__iter__` might restart."""
    if isinstance(iterable, class_if_imported(LOADER_MODULE, "_BaseDataLoaderIter")):
        return True
    return isinstance(iterable, Iterator) and not isinstance(
        type(iterable).__iter__, types.FunctionType
    )


def prefetch(
    iterable: Iterable[Any],
    device: Any = None,
    *,
    dtype: Any = None,
    like: GpuLike = None,
    ahead: bool = False,
) -> Prefetched | PrefetchedIterator:
    """Yields each batch on the GPU, and uploads it while the GPU's earlier work runs.

    The result has the iterable's length and attributes, and can be looped over as often as the
    iterable can. The iterable runs in the calling thread. It is asked for a batch only after the
    previous one has arrived, so it may reuse its buffers. `device`, `dtype` and `like` are as for
    `to_device`, except that a single array is cast by the rule for nests.

    With `ahead`, the next batch is fetched before the current one is yielded. Use that only if the
    iterable does not depend on what the loop does. A DataLoader with workers needs no `ahead` if it
    pins its batches or has the default `collate_fn`.
    """
    cast_rule(dtype, is_single_array=False)  # Refuses a bad dtype now, not at the first batch.
    target = _frameworks.resolve_device(device)
    uploader = Uploader(target, dtype, _frameworks.for_device(like, target))
    if ahead and hasattr(iterable, "state_dict"):
        raise ValueError(
            "with ahead=True, the iterable's state_dict() would count a batch too many"
        )
    if _never_rewinds(iterable):
        iterator = iter(iterable)
        return PrefetchedIterator(iterator, uploader, Lookahead(iterator) if ahead else None)
    return Prefetched(iterable, uploader, ahead=ahead)
