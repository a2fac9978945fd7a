"""The benchmark cases for PyTorch.

On the emulated device the sizes are small, and PyTorch's "GPU" is the CPU.
"""

import functools
import importlib.util
import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import headrace as hr

from .. import _core
from .._plan.nest import Nest
from .by_hand import DoubleBuffer
from .measure import Case

EMULATED = _core.is_emulated()
GPU = "cpu" if EMULATED else "cuda"
MIB = 2**10 if EMULATED else 2**20
# A case rotates through this much host memory, so that no input comes from the last-level cache.
ROTATION_BYTES = 512 * MIB
_random = np.random.default_rng(1)


def noise(shape: Any, dtype: Any = torch.float32) -> Any:
    made = torch.empty(shape, dtype=dtype)
    raw = made.reshape(-1).view(torch.uint8).numpy()
    raw[:] = _random.bit_generator.random_raw(-(-raw.size // 8)).view(np.uint8)[: raw.size]
    return made


def synchronize() -> None:
    if not EMULATED:
        torch.cuda.synchronize()


def _tensors(tree: Any) -> list[Any]:
    return Nest(dict(tree.items()) if hasattr(tree, "items") else tree).leaves


def _bytes(tree: Any) -> Any:
    return torch.cat([each.reshape(-1).view(torch.uint8) for each in _tensors(tree)])


def upload_case(
    inputs: list[Any],
    contenders: dict[str, Callable[[Any], Any]],
    expected: list[Any] | None = None,
) -> Case:
    references = [_bytes(each).to(GPU) for each in expected or inputs]

    def check(run: int, result: Any) -> bool:
        tensors = _tensors(result)
        right = torch.equal(_bytes(tensors), references[run % len(inputs)])
        if not EMULATED:
            torch._foreach_zero_(tensors)
        return bool(right and all(each.device.type == GPU for each in tensors))

    size = references[0].numel()
    return Case(
        size, runnable(contenders), lambda run: inputs[run % len(inputs)], check, synchronize
    )


def download_case(host: Any, contenders: dict[str, Callable[[Any], Any]]) -> Case:
    on_gpu = hr.to_device(host) if EMULATED else _each(host, lambda each: each.cuda())

    def check(run: int, result: Any) -> bool:
        right = True
        # Compare with NumPy, since PyTorch's threads would keep spinning into the next run.
        for found, wanted in zip(_tensors(result), _tensors(host), strict=True):
            words = found.reshape(-1).view(torch.int32).numpy()
            right &= np.array_equal(words, wanted.reshape(-1).view(torch.int32).numpy())
            words[::256] = 0
        return right

    size = sum(each.nbytes for each in _tensors(host))
    return Case(size, runnable(contenders), lambda _: on_gpu, check, synchronize)


def runnable(contenders: dict[str, Callable[[Any], Any]]) -> dict[str, Callable[[Any], Any]]:
    """Returns the contenders that can run here. The frameworks' calls need a real GPU."""
    return {"headrace": contenders["headrace"]} if EMULATED else contenders


def _each(tree: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(tree, dict):
        return {name: function(each) for name, each in tree.items()}
    return [function(each) for each in tree] if isinstance(tree, list) else function(tree)


def rotating_inputs(make: Callable[[], Any]) -> list[Any]:
    first = make()
    size = sum(each.nbytes for each in _tensors(first))
    return [first, *(make() for _ in range(ROTATION_BYTES // size))]


def _state_dict(model: str) -> Callable[[], dict[str, Any]]:
    if EMULATED:
        raise ImportError("it has no small size")
    if model == "bert":
        from transformers import BertConfig, BertModel

        with torch.device("meta"):
            shapes = BertModel(BertConfig()).state_dict()
    else:
        from torchvision.models import resnet50

        with torch.device("meta"):
            shapes = resnet50().state_dict()
    return lambda: {name: noise(each.shape, each.dtype) for name, each in shapes.items()}


def _tensordict(*, up: bool) -> dict[str, Callable[[Any], Any]]:
    if importlib.util.find_spec("tensordict") is None:
        return {}
    from tensordict import TensorDict

    if not up:
        return {"tensordict-consolidate": lambda x: TensorDict(x).consolidate().to("cpu")}
    threads = torch.get_num_threads()
    return {
        "tensordict-pin": lambda x: TensorDict(x).to("cuda", non_blocking_pin=True),
        "tensordict-consolidate: plain": lambda x: TensorDict(x).consolidate().to("cuda"),
        "tensordict-consolidate: pinned": lambda x: (
            TensorDict(x)
            .consolidate(num_threads=threads, pin_memory=True)
            .to("cuda", non_blocking=True)
        ),
    }


def _one_by_one(tree: Any) -> Any:
    return _each(tree, lambda each: each.to("cuda", non_blocking=True))


def _double_buffered(*, up: bool) -> dict[str, Callable[[Any], Any]]:
    def move(buffer: DoubleBuffer, x: Any) -> Any:
        tensors = list(x.values()) if isinstance(x, dict) else [x]
        return buffer.upload(tensors) if up else buffer.download(tensors)

    return {
        f"best: {size} MiB": functools.partial(move, DoubleBuffer(size * MIB)) for size in (8, 32)
    }


def large_up() -> Iterator[Case]:
    contenders: dict[str, Callable[[Any], Any]] = {
        "headrace": hr.to_device,
        **_double_buffered(up=True),
        "framework": lambda x: x.cuda(),
        "pinned": lambda x: x.pin_memory().cuda(),
    }
    yield upload_case(rotating_inputs(lambda: noise(128 * MIB)), contenders)


def large_down() -> Iterator[Case]:
    contenders = {
        "headrace": hr.to_host,
        **_double_buffered(up=False),
        "framework": torch.Tensor.cpu,
    }
    yield download_case(noise(128 * MIB), contenders)._replace(fresh_pages=True)


def large_down_out() -> Iterator[Case]:
    host = noise(128 * MIB)
    outs = itertools.cycle([torch.zeros_like(host) for _ in range(2)])
    pinned = itertools.cycle([torch.zeros(host.shape, pin_memory=not EMULATED) for _ in range(2)])
    contenders = {
        "headrace": lambda x: hr.to_host(x, out=next(outs)),
        "framework": lambda x: next(outs).copy_(x),
        "link": lambda x: next(pinned).copy_(x, non_blocking=True),
    }
    yield download_case(host, contenders)


def model_up(model: str) -> Iterator[Case]:
    inputs = rotating_inputs(_state_dict(model))
    pinned = [each.pin_memory() for each in inputs[0].values()]
    contenders = {
        "headrace": hr.to_device,
        **_double_buffered(up=True),
        "best: a buffer for each": lambda x: [
            buffer.copy_(each).cuda(non_blocking=True)
            for buffer, each in zip(pinned, x.values(), strict=True)
        ],
        "framework": _one_by_one,
    }
    yield upload_case(inputs, contenders | _tensordict(up=True))


def model_down(model: str) -> Iterator[Case]:
    contenders = {"headrace": hr.to_host, "framework": lambda x: _each(x, torch.Tensor.cpu)}
    case = download_case(_state_dict(model)(), {**contenders, **_tensordict(up=False)})
    yield case._replace(fresh_pages=True)


def small_tensors(count: int) -> Iterator[Case]:
    rows = count // 100 if EMULATED else count
    inputs = rotating_inputs(lambda: [each.clone() for each in noise((rows, 1024))])
    yield upload_case(inputs, {"headrace": hr.to_device, "framework": _one_by_one})


def tiny_tensor() -> Iterator[Case]:
    yield upload_case([noise(1024)], {"headrace": hr.to_device, "framework": lambda x: x.cuda()})


def safetensors_file() -> Iterator[Case]:
    from safetensors.torch import load_file, save_file

    weights = {f"layer{n:03}": noise((4 * MIB // 1024, 1024)) for n in range(128)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights.safetensors")
        save_file(weights, path)
        contenders = {
            "headrace": lambda file: dict(sorted(hr.to_device(load_file(file)).items())),
            "framework": lambda file: dict(sorted(load_file(file, device="cuda").items())),
        }
        case = upload_case([path], contenders, [weights])
        del weights
        yield case


def take() -> Iterator[Case]:
    table = noise((2 * MIB, 128))
    ids = [torch.from_numpy(_random.integers(len(table), size=MIB // 4)) for _ in range(5)]
    contenders = {
        "headrace": lambda rows: hr.take(table, rows),
        "framework": lambda rows: table[rows].cuda(),
    }
    yield upload_case(ids, contenders, [table[rows] for rows in ids])


def stack() -> Iterator[Case]:
    side = 20 if EMULATED else 640
    inputs = rotating_inputs(lambda: [noise((side, side, 3), torch.uint8) for _ in range(32)])

    def convert(frames: Any) -> Any:
        planes = frames.to(GPU).permute(0, 3, 1, 2)
        return planes.to(torch.float16, memory_format=torch.contiguous_format).mul_(1 / 255)

    contenders = {
        "headrace": lambda x: hr.stack(x, dtype=torch.float16, permute=(0, 3, 1, 2), scale=1 / 255),
        "framework": lambda x: convert(torch.stack(x)),
    }
    expected = [convert(torch.stack(each)) for each in inputs]
    yield upload_case(inputs, contenders, expected)._replace(bytes=32 * inputs[0][0].nbytes)
