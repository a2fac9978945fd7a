"""Parks and fetches plain tensors of one GPU, with little work in Python."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .. import _core, _dtypes, _frameworks
from .._execute.move import Move
from .._ordering import record_event
from .._streams import LEGACY_STREAM, side_stream

pytorch: Any = _frameworks.named("torch")
# PyTorch takes the emulated GPU's memory for the host's. It has no streams there, so each park and
# fetch waits, and the results of its operators have to be uploaded first.
EMULATED = _core.is_emulated()


def current_stream(gpu: int) -> int:
    return LEGACY_STREAM if EMULATED else int(pytorch.current_streams(gpu)[0])


@functools.cache
def background_stream(gpu: int) -> int:
    """A stream whose kernels get the next multiprocessors that the model's kernels leave."""
    if EMULATED:
        return side_stream(gpu, "parking").handle
    return int(torch.cuda.Stream(gpu, priority=-1).cuda_stream)


def gpu_of(tensor: Any) -> int:
    """Returns the GPU of a plain tensor, or `HOST`."""
    return _core.locate(tensor, pytorch.locator).device


def is_capturing() -> bool:
    return not EMULATED and torch.cuda.is_current_stream_capturing()


def storage_users(tensor: Any) -> int:
    """Counts the tensors that share `tensor`'s memory, itself included."""
    return int(torch._C._storage_Use_Count(tensor.untyped_storage()._cdata)) - 1


class ParkedTensors:
    """The values of dense tensors, which are read in the order of `stream`."""

    def __init__(self, tensors: Sequence[Any], gpu: int, stream: int) -> None:
        self.gpu, self.nbytes = gpu, sum(each.nbytes for each in tensors)
        self._layouts = [(tuple(each.shape), each.stride(), each.dtype) for each in tensors]
        if EMULATED:
            tensors = Move([each.detach() for each in tensors], gpu).run()
        types = [_dtypes.from_torch(each.dtype).for_core() for each in tensors]
        self._values = _core.Parked(self._memories(tensors), types, stream)
        self._wait_if_emulated(stream)

    def wait(self) -> None:
        self._values.packed_bytes()

    def allocate(self) -> list[Any]:
        """Returns tensors for `fetch_into`, which belong to the current stream."""
        with pytorch.allocating(self.gpu, None) as empty:
            return [empty(*layout) for layout in self._layouts]

    def fetch_into(self, tensors: Sequence[Any], stream: int) -> None:
        self._values.fetch(self._memories(tensors), stream)
        self._wait_if_emulated(stream)

    @staticmethod
    def _memories(tensors: Sequence[Any]) -> list[_core.Array]:
        return [_core.locate(each, pytorch.locator) for each in tensors]

    def _wait_if_emulated(self, stream: int) -> None:
        if EMULATED:
            record_event(stream, self.gpu).wait()


class Arrival:
    """One parked tensor, on its way back on the background stream."""

    def __init__(self, parked: ParkedTensors) -> None:
        gpu = self._gpu = parked.gpu
        self._home = current_stream(gpu)
        self._awaited_by: set[int] = set()
        with torch.inference_mode(False):  # An inference tensor would not count its changes.
            (self.tensor,) = parked.allocate()
        # Earlier work on the current stream may still be using the new tensor's memory.
        record_event(self._home, gpu).precede(background_stream(gpu), gpu)
        parked.fetch_into([self.tensor], background_stream(gpu))
        self._done = record_event(background_stream(gpu), gpu)

    def take(self) -> Any:
        """Returns the tensor, for use on the current stream."""
        stream = current_stream(self._gpu)
        if stream not in self._awaited_by:
            self._done.precede(stream, self._gpu)
            self._awaited_by.add(stream)
            if stream != self._home:
                pytorch.record_stream([self.tensor], self._gpu, stream)
        return self.tensor

    def __del__(self) -> None:
        if hasattr(self, "_done") and not self._awaited_by and pytorch is not None:
            pytorch.record_stream([self.tensor], self._gpu, background_stream(self._gpu))
