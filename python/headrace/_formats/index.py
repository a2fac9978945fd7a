"""The index of a sharded checkpoint: JSON that names the file of each tensor."""

import json
import re
import secrets
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from .stored import Shard

SUFFIX = ".index.json"
_MOST_BYTES = 100_000_000


def index_of(path: Path) -> Path:
    """Returns the index that stands for the single file `path` if the checkpoint is sharded."""
    return path.with_name(path.name + SUFFIX)


def shard_names(path: Path, count: int) -> list[str]:
    """Returns names that no earlier save has used, so that none of its shards is overwritten."""
    token = secrets.token_hex(4)
    return [f"{path.stem}-{n:05}-of-{count:05}-{token}.safetensors" for n in range(1, count + 1)]


def is_one_of_many(name: str) -> bool:
    """Whether a file is named as one of several shards."""
    return re.search(r"-\d+-of-(?!0*1\b)\d+\b", name) is not None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"{key!r:.200} occurs twice")
        found[key] = value
    return found


def read(path: Path) -> dict[str, str]:
    """Returns the name of each tensor's shard, which is relative to the index's folder."""
    file = Shard(path).file
    if (size := file.size()) > _MOST_BYTES:
        raise ValueError(f"{path} has {size} bytes, and the limit for an index is {_MOST_BYTES}")
    text = file.read(0, size)
    if text.startswith(b"version https://git-lfs"):
        raise ValueError(f"{path} is a Git LFS pointer, and not the data; run `git lfs pull`")
    try:
        whole = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as cause:
        raise ValueError(f"{path} is no valid index: {cause}") from None
    shards = whole.get("weight_map") if isinstance(whole, dict) else None
    if not (isinstance(shards, dict) and all(isinstance(each, str) for each in shards.values())):
        raise ValueError(f'{path} is no index: it has no "weight_map" from tensors to files')
    for name in set(shards.values()):
        # Only the name is judged, since in Hugging Face's cache every shard is a link.
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise ValueError(f"{path} names the shard {name!r:.200}, which is outside its folder")
    return shards


def make(shards: Mapping[str, str], total_bytes: int) -> bytes:
    whole = {"metadata": {"total_size": total_bytes}, "weight_map": shards}
    return json.dumps(whole, indent=2).encode() + b"\n"
