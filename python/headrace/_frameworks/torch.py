"""The adapter for PyTorch tensors."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from .. import _core, _dtypes
from .._devices import HOST
from .._dtypes import ElementType
from .._streams import LEGACY_STREAM
from .._tracing import is_tracing
from . import device_array, torch_storage
from .base import Allocator, Framework, KeepAlive, Probes, Shape, Traits, in_bytes

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_EXCHANGE_API = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
# This module has the allocators that torch.compile's generated code calls. They bypass the
# dispatcher, which halves the time of an allocation.
_GUARDS = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
_RAW_STREAM = getattr(torch._C, "_cuda_getCurrentRawStream", None)
_HAS_NAMES = (torch.Tensor.has_names,) if hasattr(torch.Tensor, "has_names") else ()
# Probes for tensors that are not plain, although the exchange API describes them without an error.
_IS_UNUSUAL = (torch.Tensor.is_neg, torch.Tensor._is_zerotensor, *_HAS_NAMES)
_DTYPE = operator.attrgetter("dtype")
_REQUIRES_GRAD = operator.attrgetter("requires_grad")


def _locate(tensor: Any) -> _core.Array:
    if not _is_readable(tensor):
        raise ValueError("it is not a plain tensor")
    size = tensor.element_size()
    strides = in_bytes(tensor.stride(), size)
    return _core.Array(tensor.data_ptr(), size, tensor.shape, strides, tensor.get_device())


def _locate_checked(tensor: Any) -> _core.Array:
    if _is_readable(tensor):
        return _locate(tensor)
    if not (tensor.is_cpu or tensor.is_cuda):
        raise ValueError(f"it is on {tensor.device}, which is neither the host nor a CUDA GPU")
    return _locate_device_only(tensor)


def _locate_device_only(tensor: Any) -> _core.Array:
    """Describes a tensor whose memory Headrace must not read: only its device is filled in."""
    return _core.Array(0, 0, (), (), tensor.device.index if tensor.is_cuda else HOST)


def _is_readable(tensor: Any) -> bool:
    """Whether the tensor's elements lie in ordinary memory, where its strides say."""
    return bool(
        (tensor.is_cpu or tensor.is_cuda)
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not is_lazy(tensor)
        and tensor.layout == torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor._is_zerotensor())
        and torch._C._has_storage(tensor)
        and not any(probe(tensor) for probe in _HAS_NAMES)
        and not str(tensor.dtype).startswith("torch.bits")  # DLPack has no such types.
    )


def _empty_on(device_type: str) -> Allocator:
    def empty(shape: Shape, strides: Shape, dtype: Any) -> Any:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device_type)

    return getattr(_GUARDS, f"_empty_strided_{device_type}", empty)


_EMPTY_ON_HOST, _EMPTY_ON_GPU = _empty_on("cpu"), _empty_on("cuda")


def tensor_on(memory: Any, shape: Shape, strides: Shape, dtype: Any) -> Any:
    """Returns a host tensor on the bytes of `memory`, which supports DLPack."""
    storage = torch.from_dlpack(memory).untyped_storage()
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape, strides)


def _empty_on_emulated(device: int, shape: Shape, strides: Shape, dtype: Any) -> Any:
    size = max(math.prod(shape) * dtype.itemsize, 1)
    return tensor_on(
        device_array.empty_on(device, (size,), (1,), _dtypes.NAMED["uint8"]), shape, strides, dtype
    )


def _stream(handle: int, device: int) -> Any:
    if handle == LEGACY_STREAM:
        return torch.cuda.default_stream(device)
    return torch.cuda.ExternalStream(handle, device)


@contextlib.contextmanager
def _switched_to(device: int, stream: int | None) -> Iterator[Allocator]:
    torch_stream = None if stream is None else _stream(stream, device)
    with torch.cuda.device(device), torch.cuda.stream(torch_stream):
        yield _EMPTY_ON_GPU


class PyTorch(Framework):
    name = "PyTorch"
    locator = _EXCHANGE_API if _core.is_exchange_api(_EXCHANGE_API) else staticmethod(_locate)
    can_allocate_on_stream = True
    is_readable = staticmethod(_is_readable)

    def locator_and_probes(self, sample: Any, *, checked: bool) -> tuple[Any, Probes]:
        if is_tracing():
            return _locate_device_only, (_DTYPE,)
        if is_lazy(sample):
            return _locate_checked, (_DTYPE,)  # A lazy module's tensor refuses the other probes.
        probes: Probes = (_DTYPE, *_IS_UNUSUAL)
        if torch.is_grad_enabled():
            probes += (_REQUIRES_GRAD,)
        if checked or type(sample) not in _PLAIN:
            return _locate_checked, (*probes, _is_readable)
        return self.locator, probes

    def traits(self, arrays: Sequence[Any]) -> Traits:
        first = arrays[0]
        element_type = _dtypes.from_torch(first.dtype)
        tracked = first.requires_grad and torch.is_grad_enabled()
        if is_tracing() or not _is_readable(first):
            return Traits(element_type, tracked=tracked, opaque=True)
        if torch.autograd.forward_ad._current_level >= 0:
            unpack = torch.autograd.forward_ad.unpack_dual
            tracked = tracked or any(unpack(each).tangent is not None for each in arrays)
        lazy = first.is_neg() or (
            element_type.kind == "c" and any(map(torch.Tensor.is_conj, arrays))
        )
        return Traits(element_type, tracked=tracked, lazy=lazy, subclass=type(first) not in _PLAIN)

    def dense_components(self, array: Any) -> list[Any]:
        if _is_readable(array):
            return [array]
        if array.layout == torch.sparse_coo:
            return [array._indices(), array._values()]
        return [array.values()] if array.layout == torch.sparse_csr else []

    def is_plain(self, tensor: Any) -> bool:
        return type(tensor) in _PLAIN and (tensor.is_meta or _is_readable(tensor))

    def dtype(self, element_type: ElementType) -> Any:
        dtype = getattr(torch, element_type.name, None)
        if not isinstance(dtype, torch.dtype):
            raise TypeError(f"PyTorch has no {element_type.name}")
        return dtype

    def device(self, device: int) -> Any:
        on_host = device == HOST or _core.is_emulated()
        return torch.device("cpu") if on_host else torch.device("cuda", device)

    def allocating(
        self, device: int, stream: int | None
    ) -> contextlib.AbstractContextManager[Allocator]:
        is_real_gpu = device != HOST and not _core.is_emulated()
        # PyTorch's allocator needs CUDA started, which `torch.cuda.current_device` sees to.
        if is_real_gpu and (device != torch.cuda.current_device() or stream is not None):
            return _switched_to(device, stream)
        return contextlib.nullcontext(self.allocator(device))

    def allocator(self, device: int) -> Allocator:
        """Returns an allocator for the host, or for the current stream of the current GPU."""
        if device == HOST:
            return _EMPTY_ON_HOST
        if _core.is_emulated():
            return functools.partial(_empty_on_emulated, device)
        return _EMPTY_ON_GPU

    def plain_values(self, scalar_types: frozenset[type]) -> _core.PlainValues | None:
        """Describes the tensors that the fast path takes. None if PyTorch is too old for it."""
        if not _core.is_exchange_api(_EXCHANGE_API):
            return None
        # A complex tensor would need a further probe, for lazy conjugation.
        real = [each for each in _dtypes.NAMED.values() if each.kind != "c"]
        elements = {self.dtype(each): each.for_core() for each in real if hasattr(torch, each.name)}
        probes = (_REQUIRES_GRAD, *_IS_UNUSUAL)
        return _core.PlainValues(torch.Tensor, _EXCHANGE_API, elements, probes, scalar_types)

    def cuda_queries(self) -> tuple[Callable[[], bool], Callable[[], int], Callable[[int], int]]:
        """Returns three functions, which skip PyTorch's Python wrappers where they can.

        They tell whether CUDA has started, which GPU is current, and a GPU's current stream.
        """
        if _core.is_emulated() or _RAW_STREAM is None:
            # The emulated GPU has always started. Without CUDA in PyTorch, a real one never does.
            return _core.is_emulated, lambda: 0, lambda _: 0
        return torch.cuda.is_initialized, torch._C._cuda_getDevice, _RAW_STREAM

    def current_device(self) -> int | None:
        in_use = torch.cuda.is_initialized() and not _core.is_emulated()
        return torch._C._cuda_getDevice() if in_use else None

    def current_streams(self, device: int) -> list[int]:
        if _core.is_emulated():
            return []
        if _RAW_STREAM is not None and torch.cuda.is_initialized():
            return [_RAW_STREAM(device) or LEGACY_STREAM]
        return [torch.cuda.current_stream(device).cuda_stream or LEGACY_STREAM]

    def record_stream(self, arrays: Sequence[Any], device: int, stream: int) -> None:
        if not _core.is_emulated():
            torch_stream = _stream(stream, device)
            for each in arrays:
                each.record_stream(torch_stream)

    def keep_alive(self, arrays: Sequence[Any], device: int) -> KeepAlive:
        if device == HOST:
            return torch_storage.keep_host_memory_alive(arrays)
        # Keep the storages, since `module.to` and the like can give a tensor another storage.
        return KeepAlive(list(map(torch.Tensor.untyped_storage, arrays)))

    def native_copy(self, array: Any, device: int, element_type: ElementType) -> Any:
        if not isinstance(array, torch.Tensor):  # A tracer takes a NumPy array for a constant.
            array = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), subok=False))
        moved = self.call_to(array, device, element_type)
        if moved is not array or is_lazy(array):
            return moved
        return self.with_attributes_of(array, array.clone())

    def with_attributes_of(self, original: Any, copy: Any) -> Any:
        """Gives the copy of a subclass the attributes that only its own `.to()` would pass on."""
        if type(original) not in _PLAIN:
            vars(copy).update(vars(original) | vars(copy))
        return copy

    def call_to(self, tensor: Any, device: int, element_type: ElementType) -> Any:
        """Passes `dtype` only for a cast, since quantized tensors and some subclasses refuse it."""
        dtype = self.dtype(element_type)
        return tensor.to(self.device(device), **({} if tensor.dtype == dtype else {"dtype": dtype}))

    def alias(self, result: Any, source: Any, dense: bool) -> Any:
        return (result.as_strided(source.shape, source.stride()) if dense else result).detach()

    def mark_modified(self, arrays: Sequence[Any]) -> None:
        for each in arrays:
            torch.autograd.graph.increment_version(each)

    def recycled_empty(self, shape: Shape, strides: Shape, dtype: Any) -> Any:
        made = _EMPTY_ON_HOST(shape, strides, dtype)
        _core.recycle_storage(made.untyped_storage()._cdata, made.data_ptr(), made.nbytes)
        return made

    def resolved(self, tensor: Any) -> Any:
        """Returns a plain, detached tensor with any lazy conjugation or negation applied."""
        return tensor.detach().as_subclass(torch.Tensor).resolve_conj().resolve_neg()

    def cast(self, array: Any, element_type: ElementType) -> Any:
        if not isinstance(array, torch.Tensor):
            source = _dtypes.from_numpy(array.dtype)
            dense = array.astype(_dtypes.to_numpy(source), order="C", subok=False)
            flat = torch.from_numpy(dense.reshape(-1).view("u1"))
            array = flat.view(self.dtype(source)).reshape(dense.shape)
        return self.resolved(array).to(self.dtype(element_type))

    def assign(self, dst: Any, src: Any) -> None:
        dst.detach().copy_(src.detach())


FRAMEWORK = PyTorch()
