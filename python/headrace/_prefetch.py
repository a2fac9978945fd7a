from collections.abc import Generator, Iterable, Iterator
from typing import Any

from . import _elements, _frameworks
from ._frameworks.base import Framework
from ._future import Future
from ._move import Move
from ._places import side_stream
from ._transfers import GpuLike


def prefetch(
    iterable: Iterable[Any], device: Any = None, *, dtype: Any = None, like: GpuLike = None
) -> Generator[Any, None, None]:
    """Yields each batch on the GPU, and uploads the next one while the program works on it.

    It starts no Python thread, and asks for a batch only when the one before has arrived, so the
    iterable may refill one buffer. The arguments are as for `to_device`.
    """
    _elements.cast_rule(dtype, lone=False)  # So that a bad one is refused now.
    framework = _frameworks.for_results(like, on_host=False)
    return one_ahead(iter(iterable), _frameworks.resolve_gpu(device), dtype, framework)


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
        if arrived:
            yield arrived.pop().result()
        upload._wait(None)
        arrived.append(upload)
