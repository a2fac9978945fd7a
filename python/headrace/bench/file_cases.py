"""The benchmark cases that load and save checkpoints, in the temporary folder."""

import contextlib
import functools
import importlib
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

import headrace as hr

from . import disk, peers
from .measure import Case
from .offload_cases import llama
from .torch_cases import EMULATED, GPU, runnable, synchronize

_WIDTH, _INNER, _WORDS = (32, 88, 500) if EMULATED else (2048, 5632, 32000)
_LAYERS = 18  # With those sizes, a Llama of 2 GiB in bf16.

Contenders = dict[str, Callable[[Any], Any]]


def _random(shape: tuple[int, ...], dtype: Any) -> Any:
    return torch.randn(shape, device=GPU).to(dtype)


def _llama(dtype: Any = torch.bfloat16) -> dict[str, Any]:
    """Returns weights on the GPU. A wider type has fewer rows, and so the same size."""
    layer: dict[str, tuple[int, ...]] = dict.fromkeys(("q", "k", "v", "o"), (_WIDTH, _WIDTH))
    layer |= {"gate": (_INNER, _WIDTH), "up": (_INNER, _WIDTH), "down": (_WIDTH, _INNER)}
    layer |= dict.fromkeys(("norm", "second_norm"), (_WIDTH,))
    shapes = {f"layers.{n}.{key}": shape for n in range(_LAYERS) for key, shape in layer.items()}
    shapes |= {"embedding": (_WORDS, _WIDTH), "head": (_WORDS, _WIDTH)}
    return {
        name: _random((rows * 2 // dtype.itemsize, *others), dtype)
        for name, (rows, *others) in shapes.items()
    }


def _experts() -> dict[str, Any]:
    whole = _random((64, 8, 8) if EMULATED else (16384, 256, 256), torch.bfloat16)
    return {f"layers.{n // 256}.experts.{n % 256}.up": each for n, each in enumerate(whole)}


def _size(weights: dict[str, Any]) -> int:
    return sum(each.nbytes for each in weights.values())


def _equal(found: dict[str, Any], expected: dict[str, Any]) -> bool:
    """Compares with the tensors on the GPU, by PyTorch alone."""
    return found.keys() == expected.keys() and all(
        found[name].dtype == each.dtype and torch.equal(found[name].to(GPU), each)
        for name, each in expected.items()
    )


@contextlib.contextmanager
def _scratch_path() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "model.safetensors")


class _Link:
    """One copy of pinned memory, which is as large as the weights."""

    def __init__(self, size: int, *, upload: bool) -> None:
        self._sent = torch.randint(256, (size,), dtype=torch.uint8, device=GPU)
        self._pinned = hr.pinned_empty((size,), torch.uint8).copy_(self._sent)
        self._on_gpu, self._upload = self._sent.clone(), upload

    def __call__(self, _: object) -> "_Link":
        ends = (self._on_gpu, self._pinned)
        torch.Tensor.copy_(*(ends if self._upload else ends[::-1]), non_blocking=True)
        return self

    def check(self) -> bool:
        written = self._on_gpu if self._upload else self._pinned
        right = torch.equal(written.to(GPU), self._sent)
        written[::4096] += 1
        return bool(right)


def _check_loaded(result: Any, expected: dict[str, Any]) -> bool:
    if isinstance(result, _Link):
        return result.check()
    right = all(each.device.type == GPU for each in result.values()) and _equal(result, expected)
    torch._foreach_zero_(list(result.values()))
    return right


def load_cached(model: str, *baselines: str) -> Iterator[Case]:
    weights = _experts() if model == "experts" else _llama(getattr(torch, model))
    size, cast = _size(weights), torch.bfloat16 if model == "float32" else None
    contenders: Contenders = {"headrace": functools.partial(hr.load, dtype=cast)}
    if "link" in baselines:
        contenders["link"] = _Link(size, upload=True)
    if "peer" in baselines:
        contenders |= peers.installed()
    if "framework" in baselines:
        contenders["framework"] = functools.partial(load_file, device="cuda")
    with _scratch_path() as path:
        save_file(weights, path)
        with path.open("rb") as file:
            os.fsync(file.fileno())  # Otherwise it would be written back during the runs.
        expected = {name: each.bfloat16() for name, each in weights.items()}
        yield Case(
            size,
            runnable(contenders),
            lambda _: path,
            lambda _, result: _check_loaded(result, expected),
            synchronize,
            burst=1,
            rounds=5,
        )


def load_cold() -> Iterator[Case]:
    weights = _llama()
    with _scratch_path() as path:
        save_file(weights, path)
        stored = np.fromfile(path, np.uint64)
        buffer = disk.aligned_buffer(stored.nbytes)
        contenders: Contenders = {"headrace": hr.load}
        for name, flag, threads in disk.VARIANTS:
            contenders[name] = functools.partial(
                disk.read, buffer=buffer, flag=flag, threads=threads
            )

        def cold_path(_: int) -> Path:
            disk.drop_from_cache(path)
            return path

        def check(_: int, result: Any) -> bool:
            if result is not None:
                return _check_loaded(result, weights)
            found = np.frombuffer(buffer, np.uint64, len(stored))
            right = np.array_equal(found, stored)
            found[::512] += 1
            return right

        yield Case(_size(weights), runnable(contenders), cold_path, check, synchronize, burst=1)


def _save_case(
    weights: dict[str, Any], contenders: Contenders, path: Path, check: Callable[[int, Any], bool]
) -> Case:
    def emptied_path(_: int) -> Path:
        """Removes the files of the run before, so that no run pays for that."""
        shutil.rmtree(path.parent)
        path.parent.mkdir()
        return path

    return Case(_size(weights), runnable(contenders), emptied_path, check, synchronize, burst=1)


def save(durable: bool) -> Iterator[Case]:
    weights = _llama()
    contenders: Contenders = {"headrace": functools.partial(hr.save, weights, durable=durable)}
    with _scratch_path() as path:
        if durable:  # The disk gets the bytes of the same file, and so the same check serves.
            save_file(weights, path)
            size = path.stat().st_size
            buffer = disk.aligned_buffer(size)
            disk.read(path, buffer, 0, 4)

            def write(to: Path, flag: int, threads: int) -> None:
                disk.write(to, buffer, flag, threads)
                os.truncate(to, size)

            for name, flag, threads in disk.VARIANTS:
                contenders[name] = functools.partial(write, flag=flag, threads=threads)
        else:
            contenders["framework"] = functools.partial(save_file, weights)
        yield _save_case(weights, contenders, path, lambda *_: _equal(load_file(path), weights))


def save_async_pause() -> Iterator[Case]:
    weights = _llama()
    contenders: Contenders = {
        "headrace": functools.partial(hr.save_async, weights),
        "link": _Link(_size(weights), upload=False),
    }
    with _scratch_path() as path:

        def check(_: int, result: Any) -> bool:
            if isinstance(result, _Link):
                return result.check()
            return result.result() is None and _equal(load_file(path), weights)

        yield _save_case(weights, contenders, path, check)


def dcp_stage() -> Iterator[Case]:
    dcp = importlib.import_module("torch.distributed.checkpoint")
    weights = _llama()
    contenders: Contenders = {
        "headrace": lambda to: dcp.async_save(
            weights, checkpoint_id=to, async_stager=hr.distributed.Stager()
        ),
        "framework": lambda to: dcp.async_save(weights, checkpoint_id=to),
    }
    with _scratch_path() as path, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is disabled")

        def check(_: int, future: Any) -> bool:
            future.result()
            found = {name: torch.zeros_like(each) for name, each in weights.items()}
            dcp.load(found, checkpoint_id=path)
            return _equal(found, weights)

        yield _save_case(weights, contenders, path, check)


def from_pretrained() -> Iterator[Case]:
    transformers = importlib.import_module("transformers")
    transformers.logging.disable_progress_bar()
    model = llama()
    weights, loader = model.state_dict(), transformers.AutoModelForCausalLM.from_pretrained
    contenders: Contenders = {
        "headrace": lambda folder: hr.move_(loader(folder), "cuda"),
        "framework": lambda folder: loader(folder, device_map="cuda"),
    }
    with _scratch_path() as path:
        model.config.save_pretrained(path.parent)
        hr.save(weights, path)
        yield Case(
            _size(weights),
            runnable(contenders),
            lambda _: path.parent,
            lambda _, loaded: _check_loaded(loaded.state_dict(), weights),
            synchronize,
            burst=1,
        )
