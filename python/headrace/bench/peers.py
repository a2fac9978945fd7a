"""The baseline "peer": other libraries that load a safetensors file into tensors on the GPU."""

import importlib
import importlib.util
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


def installed() -> dict[str, Callable[[Path], Any]]:
    """Returns a contender for each of the libraries that is installed."""
    loaders = (_safetensors, _fastsafetensors, _instanttensor, _runai_model_streamer)
    named = {each.__name__.removeprefix("_"): each for each in loaders}
    return {f"peer: {name}": each for name, each in named.items() if importlib.util.find_spec(name)}
