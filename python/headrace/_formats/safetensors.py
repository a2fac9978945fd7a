"""The types and the header of the safetensors format. The C++ library parses and checks headers."""

import functools
import itertools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from .._dtypes import NAMED, ElementType
from .stored import Shard, StoredArray

_MOST_HEADER_BYTES = 100_000_000
# PyTorch's type for two 4-bit floats. The format counts each of the two as an element.
FLOAT4_PAIR = ElementType("float4_e2m1fn_x2", 1)

_TYPES = {
    "BOOL": NAMED["bool"],
    **{f"U{bits}": NAMED[f"uint{bits}"] for bits in (8, 16, 32, 64)},
    **{f"I{bits}": NAMED[f"int{bits}"] for bits in (8, 16, 32, 64)},
    **{f"F{bits}": NAMED[f"float{bits}"] for bits in (16, 32, 64)},
    "BF16": NAMED["bfloat16"],
    "C64": NAMED["complex64"],
    "F8_E4M3": NAMED["float8_e4m3fn"],
    "F8_E4M3FNUZ": NAMED["float8_e4m3fnuz"],
    "F8_E5M2": NAMED["float8_e5m2"],
    "F8_E5M2FNUZ": NAMED["float8_e5m2fnuz"],
    "F8_E8M0": NAMED["float8_e8m0fnu"],
}
_TYPE_NAMES = {each: name for name, each in _TYPES.items()} | {FLOAT4_PAIR: "F4"}


def _packed(type_name: str, shape: tuple[int, ...]) -> tuple[ElementType, tuple[int, ...]]:
    """Describes floats of 4 or 6 bits as bytes, in the same rows if a row is whole bytes."""
    bits = int(type_name[1])
    if shape[-1] * bits % 8 != 0:
        return NAMED["uint8"], (math.prod(shape) * bits // 8,)
    return FLOAT4_PAIR if bits == 4 else NAMED["uint8"], (*shape[:-1], shape[-1] * bits // 8)


def read_header(shard: Shard) -> tuple[dict[str, StoredArray], dict[str, str]]:
    """Returns the file's arrays by name, and its metadata."""
    names, type_names, shapes, offsets, metadata = shard.file.read_safetensors_header()
    types = list(map(_TYPES.get, type_names))
    for n in [n for n, each in enumerate(types) if each is None]:
        types[n], shapes[n] = _packed(type_names[n], shapes[n])
    # With thousands of small tensors, a loop in Python would take longer than reading them.
    others = map(itertools.repeat, (shard, False, False))
    fields: Any = zip(names, types, shapes, offsets, *others, strict=False)
    arrays = map(functools.partial(tuple.__new__, StoredArray), fields)
    return dict(zip(names, arrays, strict=True)), metadata


def check_storable(element_type: ElementType, shapes: Sequence[tuple[int, ...]]) -> None:
    if element_type not in _TYPE_NAMES or (element_type == FLOAT4_PAIR and () in shapes):
        raise TypeError(f"safetensors has no type for {element_type.name}")


def make_header(
    arrays: Sequence[tuple[str, ElementType, tuple[int, ...]]], metadata: Mapping[str, str]
) -> tuple[bytes, list[int], int]:
    """Lays out a file. Returns the bytes that start it, each array's offset, and the file's size.

    The header lists the arrays in their order. In the file the widest types come first, so that
    every array is aligned for a reader that maps the file.
    """
    sizes = [math.prod(shape) * element_type.size for _, element_type, shape in arrays]
    order = sorted(range(len(arrays)), key=lambda index: -arrays[index][1].size)
    ends = dict(zip(order, itertools.accumulate(sizes[index] for index in order), strict=True))
    entries: dict[str, object] = {"__metadata__": dict(metadata)} if metadata else {}
    for index, (name, element_type, shape) in enumerate(arrays):
        entries[name] = {
            "dtype": _TYPE_NAMES[element_type],
            "shape": (*shape[:-1], 2 * shape[-1]) if element_type == FLOAT4_PAIR else shape,
            "data_offsets": (ends[index] - sizes[index], ends[index]),
        }
    text = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MOST_HEADER_BYTES:
        raise ValueError(
            f"the header would have {len(text):,} bytes, and the limit is {_MOST_HEADER_BYTES:,}; "
            "save long lists of numbers as arrays, and very many arrays with max_shard_bytes"
        )
    start = 8 + len(text)
    offsets = [start + ends[index] - size for index, size in enumerate(sizes)]
    return len(text).to_bytes(8, "little") + text, offsets, start + sum(sizes)
