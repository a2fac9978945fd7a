"""Parks and fetches plain tensors of one GPU, with little work in Python."""

import contextlib
import copy
import functools
import sys
import threading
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
_raw_stream = pytorch.cuda_queries()[2]


def current_stream(gpu: int) -> int:
    """PyTorch must have started CUDA."""
    return int(_raw_stream(gpu)) or LEGACY_STREAM


def external_stream(gpu: int) -> int | None:
    """Returns the current stream if it is an `ExternalStream`, which its owner may destroy."""
    if EMULATED:
        return None
    stream = current_stream(gpu)
    # PyTorch numbers its own streams, and uses the handle as the id of any other.
    return stream if torch._C._cuda_getCurrentStream(gpu)[0] == stream else None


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


def normal_tensors() -> contextlib.AbstractContextManager[object]:
    """Leaves inference mode, whose tensors do not count their changes."""
    is_on = torch.is_inference_mode_enabled()
    return torch.inference_mode(False) if is_on else contextlib.nullcontext()


def normal_alias(tensor: Any) -> Any:
    """Returns `tensor.detach()`, or for an inference tensor a normal one on the same memory."""
    with normal_tensors():
        if tensor.is_inference():
            return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.detach())
        return tensor.detach()


class ParkedTensors:
    """The values of dense tensors, which are read in the order of `stream`."""

    def __init__(self, tensors: Sequence[Any], gpu: int, stream: int) -> None:
        self.gpu, self.nbytes = gpu, sum(each.nbytes for each in tensors)
        self.layouts = [(tuple(each.shape), each.stride(), each.dtype) for each in tensors]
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
            return [empty(*layout) for layout in self.layouts]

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

    tensor: Any = None  # It is set last, since `__del__` runs even if Ctrl-C ends `__init__`.

    def __init__(self, tensor: Any, gpu: int, home: int) -> None:
        self._gpu, self._home = gpu, home
        self._done: _core.Event | None = None
        self._awaited_by: set[int] = set()  # The arrivals of one call share this set and the event.
        # The streams that may use the tensor, each with the threads that took it for that stream.
        self.streams: dict[int, set[int]] = {home: set()}
        self.tensor = tensor

    @classmethod
    def of_each(cls, parked: Sequence[ParkedTensors]) -> list["Arrival"]:
        """Starts to fetch the one tensor of each of `parked`, which are all of one GPU.

        If that GPU runs out of memory, the result has only the first tensors, which did fit.
        """
        gpu = parked[0].gpu
        home, background = current_stream(gpu), background_stream(gpu)
        arrivals: list[Arrival] = []
        with normal_tensors(), pytorch.allocating(gpu, None) as empty:
            try:
                for each in parked:
                    arrivals.append(cls(empty(*each.layouts[0]), gpu, home))
            except torch.cuda.OutOfMemoryError:
                if not arrivals:
                    raise
        # Earlier work on the current stream may still be using the new tensors' memory.
        record_event(home, gpu).precede(background, gpu)
        for each, arrival in zip(parked, arrivals, strict=False):
            each.fetch_into([arrival.tensor], background)
        done = record_event(background, gpu)
        for arrival in arrivals:
            arrival._done, arrival._awaited_by = done, arrivals[0]._awaited_by
        return arrivals

    @classmethod
    def of_present(cls, tensor: Any, gpu: int) -> "Arrival":
        """Returns an arrival for a tensor that is ready on the current stream."""
        made = cls(tensor, gpu, current_stream(gpu))
        made._done, made._awaited_by = record_event(made._home, gpu), {made._home}
        return made

    def with_tensor(self, tensor: Any) -> "Arrival":
        """Returns an arrival for a tensor that replaces this one on all of its streams."""
        made = copy.copy(self)
        made.tensor, made.streams = tensor, copy.deepcopy(self.streams)
        return made

    def take(self, stream: int) -> Any:
        """Returns the tensor, for use on `stream`."""
        if stream not in self._awaited_by:
            assert self._done is not None
            self._done.precede(stream, self._gpu)
            self._awaited_by.add(stream)
        self.streams.setdefault(stream, set()).add(threading.get_ident())
        return self.tensor

    def forget_stream(self, stream: int, is_held: bool) -> None:
        """Replaces `stream` with one that is never destroyed, and that waits for its work so far.

        If the program holds the tensor, `stream` stays in `streams` until each thread that took
        the tensor for it has left it.
        """
        self._awaited_by.discard(stream)  # A new stream may get the same handle.
        if stream not in self.streams:
            return
        replacement = side_stream(self._gpu, "replacement").handle
        record_event(stream, self._gpu).precede(replacement, self._gpu)
        self.streams.setdefault(replacement, set())
        self.streams[stream].discard(threading.get_ident())
        if not (is_held and self.streams[stream]):
            del self.streams[stream]

    def __del__(self) -> None:
        """Calls `record_stream` only now, since that makes the tensor count as written."""
        if self.tensor is None or sys.is_finalizing():
            return
        if self._awaited_by.isdisjoint(self.streams):  # The fetch may still be running.
            self.streams[background_stream(self._gpu)] = set()
        if (
            len(self.streams) > 1
            and (external := external_stream(self._gpu))
            and not is_capturing()
        ):
            self.forget_stream(external, is_held=False)  # The tensor may outlive that stream.
        for stream in self.streams:
            # The program may have assigned a host tensor to the weight's `.data`.
            if stream != self._home and self.tensor.is_cuda:
                pytorch.record_stream([self.tensor], self._gpu, stream)
