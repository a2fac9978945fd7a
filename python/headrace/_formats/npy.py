"""The header of NumPy's .npy format, versions 1 to 3."""

import io
import math

from .. import _dtypes
from .._dtypes import ElementType
from .stored import Shard, StoredArray

_MAGIC = b"\x93NUMPY"
_MOST_HEADER_BYTES = 10_000  # NumPy's own limit, since the header is a Python expression.


def is_npy(shard: Shard) -> bool:
    return shard.file.read(0, min(len(_MAGIC), shard.file.size())) == _MAGIC


def read_header(shard: Shard, name: str) -> StoredArray:
    from numpy.lib.format import read_array_header_2_0

    size = shard.file.size()
    start = shard.file.read(0, min(size, 12 + _MOST_HEADER_BYTES))
    version = tuple(start[6:8])
    text_at = 10 if version == (1, 0) else 12
    length = int.from_bytes(start[8:text_at], "little")
    if len(version) == 2 and version not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError(f"{shard.path} has the unknown .npy version {version[0]}.{version[1]}")
    if length > _MOST_HEADER_BYTES:
        raise ValueError(
            f"{shard.path} has a header of {length} bytes, and the limit is {_MOST_HEADER_BYTES}"
        )
    offset = text_at + length
    if size < offset:
        raise ValueError(f"{shard.path} is cut short: it ends within its header")
    try:
        # NumPy's public reader takes only Latin-1, but it does understand escapes.
        text = start[text_at:offset].decode("utf-8" if version == (3, 0) else "latin-1")
        escaped = text.encode("ascii", "backslashreplace")
        header = io.BytesIO(len(escaped).to_bytes(4, "little") + escaped)
        shape, fortran_order, dtype = read_array_header_2_0(header, len(escaped))
    except Exception as cause:
        raise ValueError(f"{shard.path} has a bad header: {str(cause)[:200]}") from None
    if dtype.hasobject:
        raise ValueError(f"{shard.path} holds a pickle of Python objects; Headrace never unpickles")
    reach = math.prod(max(extent, 1) for extent in shape) * max(dtype.itemsize, 1)
    if min(shape, default=0) < 0 or len(shape) > 64 or reach > 2**56 or dtype.shape:
        raise ValueError(f"{shard.path} has a bad header: no array of {dtype} has shape {shape}")
    needed = math.prod(shape) * dtype.itemsize
    if size - offset < needed:
        raise ValueError(
            f"{shard.path} is cut short: its array needs {needed} bytes, and it has {size - offset}"
        )
    element_type = _dtypes.from_numpy(dtype)
    big_endian = element_type.numpy is None and not dtype.isnative
    shape = tuple(map(int, shape))
    return StoredArray(name, element_type, shape, offset, shard, big_endian, fortran_order)


def make_header(element_type: ElementType, shape: tuple[int, ...]) -> bytes:
    """Returns the bytes that start the file of an array in C order."""
    from numpy.lib.format import descr_to_dtype, dtype_to_descr

    dtype = _dtypes.to_numpy(element_type)
    if dtype.isbuiltin == 2 or descr_to_dtype(dtype_to_descr(dtype)) != dtype:
        raise TypeError(f".npy has no type for {element_type.name}; save it as safetensors")
    fields = {"descr": dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    text = ascii(fields).encode()
    text += b" " * (-(len(text) + 11) % 64) + b"\n"
    if len(text) > _MOST_HEADER_BYTES:
        raise ValueError(
            f"the .npy header would exceed {_MOST_HEADER_BYTES} bytes; use fewer fields"
        )
    return _MAGIC + b"\1\0" + len(text).to_bytes(2, "little") + text
