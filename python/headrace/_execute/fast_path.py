"""Moves small nests of plain tensors in C++. `Move` would take longer to plan than to copy them."""

import functools
import sys
from typing import Any

from .. import _core, _frameworks
from .._devices import HOST
from .._ordering import NewResults, other_current_streams
from .._plan.leaves import SCALAR_TYPES
from .._streams import LEGACY_STREAM, side_stream
from .._tracing import is_eager
from .future import Future, release_dropped_batches

# A batch up to this size crosses the link so soon that an early upload would gain little.
_MOST_BATCH_BYTES = 2 * 2**20


class FastPath:
    """A method returns None if the call needs `Move`, and has then changed nothing."""

    def __init__(self, pytorch: Any, plain: _core.PlainValues) -> None:
        self._pytorch, self._plain = pytorch, plain
        self._current_gpu = _first_gpu if _core.is_emulated() else pytorch.current_device

    def to_device(self, nest: Any, device: int | None) -> Any:
        """Uploads to the current GPU, if `device` is that GPU's number or None."""
        if device == HOST:
            return self.to_host(nest)
        gpu = self._current_gpu()
        if gpu is None or device not in (None, gpu) or not is_eager():
            return None
        plan = self._plain.plan_upload(nest, gpu)
        if plan is None:
            return None
        stream = self._pytorch.current_stream(gpu)
        # Work on CuPy's current stream may still have to fill a pinned source.
        if "cupy" in sys.modules and other_current_streams(gpu, stream) and plan.any_pinned():
            return None
        release_dropped_batches()
        return plan.run(stream, self._pytorch.allocator(gpu))

    def to_host(self, nest: Any) -> Any:
        """Downloads from the current GPU."""
        gpu = self._current_gpu()
        plan = is_eager() and self._plain.plan_download(nest, HOST if gpu is None else gpu)
        if not plan:
            return None
        stream = LEGACY_STREAM if gpu is None else self._pytorch.current_stream(gpu)
        release_dropped_batches()
        return plan.run(stream, self._pytorch.allocator(HOST))

    def plan_batch(self, batch: Any, gpu: int) -> _core.PlainMove | None:
        """Plans the upload of a batch for `prefetch`. The result will share nothing with it."""
        plan = is_eager() and self._plain.plan_snapshot(batch, gpu)
        # A pinned batch would have to wait for the current stream, which may still be filling it.
        if not plan or plan.bytes > _MOST_BATCH_BYTES or plan.keeps_tensors or plan.any_pinned():
            return None
        return plan

    def upload_batch(self, plan: _core.PlainMove, gpu: int) -> Future[Any]:
        """Runs the plan and waits for it, but not for the current stream's earlier work."""
        release_dropped_batches()
        current = self._pytorch.current_stream(gpu)
        # A side stream would hide nothing from an idle GPU, and switching to it takes time.
        if gpu == self._current_gpu() and self._pytorch.is_idle(current, gpu):
            return Future(plan.run(current, self._pytorch.allocator(gpu)), [], [])
        side = side_stream(gpu, "up").handle
        with self._pytorch.allocating(gpu, side) as empty:
            moved = plan.run(side, empty)
        return Future(moved, [], [NewResults(self._pytorch, plan.results(), gpu, side)])


def _first_gpu() -> int:
    return 0


def get() -> FastPath | None:
    """Returns None unless the program has imported a PyTorch that has DLPack's C exchange API."""
    return None if sys.modules.get("torch") is None else _for_pytorch()


@functools.cache
def _for_pytorch() -> FastPath | None:
    pytorch: Any = _frameworks.named("torch")
    plain = pytorch.plain_values(SCALAR_TYPES)
    return None if plain is None else FastPath(pytorch, plain)
