"""Short paths for simple calls, which `Move` would take longer to plan than to copy."""

import functools
import sys
from typing import Any

from .. import _core, _frameworks
from .._devices import HOST, parse_device
from .._ordering import NewResults, other_current_streams
from .._plan.leaves import SCALAR_TYPES
from .._streams import LEGACY_STREAM, side_stream
from .._tracing import eager_check
from .future import Future, dropped_batches, release_dropped_batches

# A batch up to this size crosses the link so soon that an early upload would gain little.
_MOST_BATCH_BYTES = 2 * 2**20


class FastPath:
    """Moves small nests of plain tensors in C++.

    A method returns None if the call needs `Move`, and has then changed nothing.
    Each Python call adds 1% to a tiny copy, so the methods call PyTorch's C functions directly.
    """

    def __init__(self, pytorch: Any, plain: _core.PlainValues) -> None:
        self._pytorch, self._plain = pytorch, plain
        self._has_started, self._current_gpu, self._raw_stream = pytorch.cuda_queries()
        self._is_eager = eager_check()
        self._allocator = functools.cache(pytorch.allocator)

    def to_device(self, nest: Any, device: Any) -> Any:
        """Uploads to the current GPU, if `device` names that GPU or is None."""
        if device is not None and (device := parse_device(device)) == HOST:
            return self.to_host(nest)
        if not (self._has_started() and self._is_eager()):
            return None
        gpu = self._current_gpu()
        plan = self._plain.plan_upload(nest, gpu) if device in (None, gpu) else None
        if plan is None:
            return None
        stream = self._raw_stream(gpu) or LEGACY_STREAM
        # Work on CuPy's current stream may still have to fill a pinned source.
        if "cupy" in sys.modules and other_current_streams(gpu, stream) and plan.any_pinned():
            return None
        if dropped_batches:
            release_dropped_batches()
        return plan.run(stream, self._allocator(gpu))

    def to_host(self, nest: Any) -> Any:
        """Downloads from the current GPU."""
        gpu = self._current_gpu() if self._has_started() else HOST
        plan = self._plain.plan_download(nest, gpu) if self._is_eager() else None
        if plan is None:
            return None
        stream = (gpu != HOST and self._raw_stream(gpu)) or LEGACY_STREAM
        if dropped_batches:
            release_dropped_batches()
        return plan.run(stream, self._allocator(HOST))

    def plan_batch(self, batch: Any, gpu: int) -> _core.PlainMove | None:
        """Plans the upload of a batch for `prefetch`. The result will share nothing with it."""
        plan = self._is_eager() and self._plain.plan_snapshot(batch, gpu)
        # A pinned batch would have to wait for the current stream, which may still be filling it.
        if not plan or plan.bytes > _MOST_BATCH_BYTES or plan.keeps_tensors or plan.any_pinned():
            return None
        return plan

    def upload_batch(self, plan: _core.PlainMove, gpu: int) -> Future[Any]:
        """Runs the plan and waits for it, but not for the current stream's earlier work."""
        release_dropped_batches()
        if self._has_started() and gpu == self._current_gpu():
            current = self._raw_stream(gpu) or LEGACY_STREAM
            # A side stream would hide nothing from an idle GPU, and switching to it takes time.
            if _core.is_idle(current, gpu):
                return Future(plan.run(current, self._allocator(gpu)), [], [])
        side = side_stream(gpu, "up").handle
        with self._pytorch.allocating(gpu, side) as empty:
            moved = plan.run(side, empty)
        return Future(moved, [], [NewResults(self._pytorch, plan.results(), gpu, side)])


def get() -> FastPath | None:
    """Returns None unless the program has imported a PyTorch that has DLPack's C exchange API."""
    return None if sys.modules.get("torch") is None else _for_pytorch()


@functools.cache
def _for_pytorch() -> FastPath | None:
    pytorch: Any = _frameworks.named("torch")
    plain = pytorch.plain_values(SCALAR_TYPES)
    return None if plain is None else FastPath(pytorch, plain)


def try_cupy(x: Any, out: Any) -> bool:
    """Copies one strided CuPy array into another. Returns False if the call needs `Move`."""
    if type(out) is not getattr(sys.modules.get("cupy"), "ndarray", None):
        return False
    cupy: Any = _frameworks.named("cupy")
    return bool(cupy.try_copy_strided(out, x))
