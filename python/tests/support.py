"""What the tests do to a device, real or emulated, without going through the package."""

import collections
import ctypes
import functools
import gc
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from headrace import _core

EMULATED = _core.is_emulated()
GPU = "cpu" if EMULATED else "cuda"  # What PyTorch calls it.
LEGACY = 1
MIB = 2**20
real_gpu = pytest.mark.skipif(EMULATED, reason="needs a real GPU")
emulated = pytest.mark.skipif(not EMULATED, reason="needs the emulated device")
_random = np.random.default_rng(7)


def noise(shape, dtype="u1", random=_random):
    """Random bits, so that floats have every kind of NaN."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.integers(2, size=shape), dtype)
    made = np.empty(shape, dtype)
    made.reshape(-1).view("u1")[:] = np.frombuffer(random.bytes(made.nbytes), "u1")
    return made


def same(found, expected):
    """Bit for bit."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert bool(found.tobytes() == expected.tobytes()), f"{found} is not {expected}"


@functools.cache
def _work():
    return ctypes.CDLL(str(Path(hr.__file__).parent.with_name("libemulated_work.so")))


def _on(handle):
    import torch

    stream = torch.cuda.default_stream() if handle == LEGACY else torch.cuda.ExternalStream(handle)
    return torch.cuda.stream(stream)


def pause(stream=LEGACY, seconds=0.02):
    """Keeps a stream busy, since races hide on an idle GPU."""
    if EMULATED:
        _work().queue_pause(ctypes.c_void_p(stream), ctypes.c_double(seconds))
    else:
        import torch

        with _on(stream):
            torch.cuda._sleep(int(seconds * 2e9))


def long_pause(stream=LEGACY, seconds=0.4):
    """A pause for a test that checks that some call does not wait for it.

    Garbage is collected first, since freeing an earlier test's GPU memory would wait for the pause.
    """
    gc.collect()
    pause(stream, seconds)


def fill(array, byte, stream=LEGACY):
    """Queues work that sets every byte of a dense `DeviceArray`, or of a pinned tensor."""
    first = array._memory.address if isinstance(array, hr.DeviceArray) else array.data_ptr()
    address, size = ctypes.c_void_p(first), ctypes.c_size_t(array.nbytes)
    if EMULATED:
        _work().queue_fill(ctypes.c_void_p(stream), address, byte, size)
    else:
        driver = ctypes.CDLL("libcuda.so.1")
        assert driver.cuMemsetD8Async(address, byte, size, ctypes.c_void_p(stream)) == 0


def peek(array):
    """The values of a dense `DeviceArray`."""
    interface = array.__cuda_array_interface__
    raw = np.empty(array.nbytes, "u1")
    if raw.size == 0:
        return np.empty(array.shape, array.dtype)
    source = ctypes.c_void_p(interface["data"][0])
    if EMULATED:
        ctypes.memmove(raw.ctypes, source, raw.size)
    else:
        import torch

        torch.cuda.synchronize()
        driver = ctypes.CDLL("libcuda.so.1")
        assert driver.cuMemcpyDtoH_v2(raw.ctypes, source, ctypes.c_size_t(raw.size)) == 0
    return np.ndarray(array.shape, array.dtype, raw, strides=array.strides)


class Interface:
    """A GPU array of some other library: where `view` lies in `base`, this lies in `on_gpu`."""

    def __init__(self, on_gpu, base=None, view=None, **more):
        self.owner = on_gpu
        self.__cuda_array_interface__ = interface = {**on_gpu.__cuda_array_interface__, **more}
        if view is not None:
            address = interface["data"][0] + view.ctypes.data - base.ctypes.data
            interface.update(
                data=(address if view.size else 0, False),
                shape=view.shape,
                strides=view.strides,
                typestr=view.dtype.str,
                descr=view.dtype.descr,
            )

    @staticmethod
    def unordered(on_gpu):
        """The same memory, from a producer that waits for nothing."""
        return Interface(hr.DeviceArray._from_memory(on_gpu._memory, on_gpu._element_type, on_gpu))


def on_gpu(tensor):
    return tensor.numel() == 0 or _core.device_of(tensor.data_ptr()) == 0


def arrived(found, sent):
    return on_gpu(found) and found.dtype == sent.dtype and found.tolist() == sent.tolist()


def as_state_dict(tensors):
    """As `Module.state_dict` makes one, in which ties are kept."""
    state = collections.OrderedDict(enumerate(tensors))
    state._metadata = {}
    return state


@functools.cache
def side_stream():
    """The handle of a stream, once the first calls that wait for the whole GPU are over."""
    hr.to_host(hr.to_device([noise((MIB, 2))[:, 0]] * 2))
    pause()
    side_stream.owner = _core.Stream(0)
    return side_stream.owner.handle


def moved_bytes(device=None):
    counts = hr.stats(device)
    return counts.staged_bytes + counts.direct_bytes + counts.fallback_bytes


def python(code, **options):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    options = {"cwd": Path(__file__).parent, "timeout": 120, **options}
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
