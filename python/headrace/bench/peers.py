"""The baseline "peer": other libraries that load a safetensors file into tensors on the GPU.

The file is cached, so each library is told to use the page cache, and as many threads as there are
cores. By default, most of them would read from the disk.
"""

import importlib
import importlib.util
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _safetensors(path: Path) -> Any:
    return importlib.import_module("safetensors.torch").load_file(path, device="cuda")


def _fastsafetensors(path: Path) -> Any:
    opener = importlib.import_module("fastsafetensors").fastsafe_open
    with opener([str(path)], device="cuda:0", nogds=True) as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def _instanttensor(path: Path) -> Any:
    opener = importlib.import_module("instanttensor").safe_open
    with opener(str(path), framework="pt", device=0) as file:
        return dict(file.tensors())


def _runai_model_streamer(path: Path) -> Any:
    with importlib.import_module("runai_model_streamer").SafetensorsStreamer() as streamer:
        streamer.stream_file(str(path))
        return {name: each.cuda() for name, each in streamer.get_tensors()}


def _kvikio(path: Path) -> Any:
    """KvikIO knows no format, so this reads the header itself. It must have only bf16 tensors."""
    import torch

    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    tensors, reads = {}, []
    with importlib.import_module("kvikio").CuFile(path) as file:
        for name, entry in header.items():
            tensors[name] = torch.empty(entry["shape"], dtype=torch.bfloat16, device="cuda")
            offset = start + entry["data_offsets"][0]
            reads.append(file.pread(tensors[name].view(torch.uint8), file_offset=offset))
        for each in reads:
            each.get()
    return tensors


def installed() -> dict[str, Callable[[Path], Any]]:
    """Returns a contender for each of the libraries that is installed."""
    cores = str(len(os.sched_getaffinity(0)))
    for variable, value in {
        "FASTSAFETENSORS_ODIRECT": "0",
        "INSTANTTENSOR_BACKEND": "MMAP",
        "INSTANTTENSOR_CONCURRENCY": cores,
        "KVIKIO_AUTO_DIRECT_IO_READ": "0",
        "KVIKIO_COMPAT_MODE": "ON",
        "KVIKIO_NTHREADS": cores,
        "RUNAI_STREAMER_FS_STRATEGY": "sync_buffered",
    }.items():
        os.environ.setdefault(variable, value)
    loaders = (_safetensors, _fastsafetensors, _instanttensor, _runai_model_streamer, _kvikio)
    named = {each.__name__.removeprefix("_"): each for each in loaders}
    return {f"peer: {name}": each for name, each in named.items() if importlib.util.find_spec(name)}
