from collections.abc import Generator, Iterable, Iterator
from typing import Any

from . import _elements, _frameworks
from ._frameworks.base import Framework
from ._future import Future
from ._move import Move
from ._places import side_stream
from ._transfers import GpuLike


class Prefetched:
    """What `prefetch` returns. Each loop over it is a loop over the iterable."""

    def __init__(self, iterable: Any, gpu: int, dtype: Any, like: Framework | None) -> None:
        self._iterable, self._arguments = iterable, (gpu, dtype, like)

    def __iter__(self) -> Iterator[Any]:
        return one_ahead(iter(self._iterable), *self._arguments)

    def __len__(self) -> int:
        return len(self._iterable)

    def __bool__(self) -> bool:
        return bool(self._iterable)


def prefetch(
    iterable: Iterable[Any], device: Any = None, *, dtype: Any = None, like: GpuLike = None
) -> Prefetched:
    """Gives each batch on the GPU, and uploads the next one while the program works on it.

    The result has the iterable's length, and serves as many loops as that does. It starts no
    Python thread, and asks for a batch only when the one before has arrived, so the iterable may
    refill its host arrays. The arguments are as for `to_device`.
    """
    _elements.cast_rule(dtype, lone=False)  # So that a bad one is refused now.
    framework = _frameworks.for_results(like, on_host=False)
    return Prefetched(iterable, _frameworks.resolve_gpu(device), dtype, framework)


def one_ahead(
    batches: Iterator[Any], gpu: int, dtype: Any, like: Framework | None
) -> Generator[Any, None, None]:
    stream = side_stream(gpu, "up")
    arrived: list[Future[Any]] = []  # Popped, so that this frame does not keep a batch alive.
    while True:
        try:
            upload = Move(
                next(batches), gpu, dtype=dtype, stream=stream, like=like, name="batch"
            ).start()
        except Exception as end:
            if arrived:
                yield arrived.pop().result()
            if isinstance(end, StopIteration):
                return
            raise
        try:
            if arrived:
                yield arrived.pop().result()
        finally:  # After a `break` too, since the iterable's next loop may refill the source.
            upload._wait(None)
        arrived.append(upload)
