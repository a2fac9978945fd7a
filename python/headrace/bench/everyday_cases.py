"""The benchmark cases for small tensors, for hosts that are not idle, and for unusual tensors."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import headrace as hr

from .host import busy_cores
from .measure import Case
from .torch_cases import (
    EMULATED,
    GPU,
    MIB,
    ROTATION_BYTES,
    download_case,
    noise,
    rotating_inputs,
    runnable,
    synchronize,
    upload_case,
)


@functools.lru_cache(maxsize=1)
def _on_both_sides(size: int) -> tuple[Any, Any]:
    """Returns random bytes on the host and on the GPU. Making them takes longer than most cases."""
    host = noise(size, torch.uint8)
    return host, hr.to_device(host) if EMULATED else host.cuda()


def one_tensor(upload: bool, size: int, mean: bool = False) -> Iterator[Case]:
    """Moves tensors back to back. Both calls block, so the times include no wait for the GPU."""
    size = min(size, 3 * 2**20 + 1) if EMULATED else size
    step = -(-size // 64) * 64
    host, on_gpu = _on_both_sides(max(step, ROTATION_BYTES))
    word = np.uint64 if size % 8 == 0 else np.uint8

    def piece(whole: Any, run: int) -> Any:
        return whole[run % (len(whole) // step) * step :][:size]

    def check(run: int, result: Any) -> bool:
        if upload:
            right = result.device.type == GPU and torch.equal(result, piece(on_gpu, run))
            result.zero_()
        else:
            # Compare with NumPy, since PyTorch's threads would keep spinning into the next run.
            right = np.array_equal(result.numpy().view(word), piece(host, run).numpy().view(word))
            result.numpy()[::256] ^= 1
        return bool(right)

    ours, plain = (hr.to_device, torch.Tensor.cuda) if upload else (hr.to_host, torch.Tensor.cpu)
    contenders: dict[str, Callable[[Any], Any]] = {"headrace": ours, "framework": plain}
    burst = 2 if EMULATED else min(max(32 * MIB // size, 1), 200)
    source = host if upload else on_gpu
    yield Case(
        size, runnable(contenders), lambda run: piece(source, run), check, _no_wait, burst, mean
    )


def _no_wait() -> None:
    pass


def sweep_point(upload: bool, size: int) -> Iterator[Case]:
    """Where workers take part, the time is a mean, which counts the copies that they held up."""
    for case in one_tensor(upload, size, mean=size > 64 * 1024):
        yield case._replace(rounds=2 if size >= 256 * MIB else 10 if case.mean else 4)


def on_busy_host(size: int) -> Iterator[Case]:
    for case in one_tensor(True, size, mean=True):
        with busy_cores():
            yield case._replace(burst=max(case.burst, 8))


def _requests() -> list[dict[str, Any]]:
    return [{name: noise(256, torch.int32) for name in "abc"} for _ in range(400)]


def _cuda_on_each(request: dict[str, Any]) -> dict[str, Any]:
    return {name: each.cuda() for name, each in request.items()}


def small_dict() -> Iterator[Case]:
    case = upload_case(_requests(), {"headrace": hr.to_device, "framework": _cuda_on_each})
    yield case._replace(burst=200, synchronize=_no_wait)


def _model(request: dict[str, Any]) -> Any:
    """Five small kernels, whose 32 bytes of output depend on every input."""
    mixed = ((request["a"] + request["b"]) * 3 ^ request["c"]).neg()
    return mixed.view(8, -1).sum(1, dtype=torch.int32)


def serve() -> Iterator[Case]:
    """The contenders "best" send the three tensors one by one, or packed into one pinned buffer."""
    requests = _requests()
    staged = torch.empty(3, 256, dtype=torch.int32, pin_memory=not EMULATED)
    answer = torch.empty(8, dtype=torch.int32, pin_memory=not EMULATED)

    def answered(on_gpu: dict[str, Any]) -> Any:
        answer.copy_(_model(on_gpu), non_blocking=True)
        torch.cuda.current_stream().synchronize()
        return answer.clone()

    def unblocked(request: dict[str, Any]) -> Any:
        return answered({name: each.cuda(non_blocking=True) for name, each in request.items()})

    def packed(request: dict[str, Any]) -> Any:
        torch.stack(list(request.values()), out=staged)
        return answered(dict(zip(request, staged.cuda(non_blocking=True), strict=True)))

    contenders: dict[str, Callable[[Any], Any]] = {
        "headrace": lambda request: hr.to_host(_model(hr.to_device(request))),
        "framework": lambda request: _model(_cuda_on_each(request)).cpu(),
        "best: non-blocking": unblocked,
        "best: packed": packed,
        "best: plain download": lambda request: _model(
            {name: each.cuda(non_blocking=True) for name, each in request.items()}
        ).cpu(),
    }
    yield Case(
        3 * 1024 + 32,
        runnable(contenders),
        lambda run: requests[run % len(requests)],
        lambda run, result: torch.equal(result, _model(requests[run % len(requests)])),
        _no_wait,
        burst=200,
    )


def download_again() -> Iterator[Case]:
    host = noise(128 * MIB)
    pinned = torch.zeros(host.shape, pin_memory=not EMULATED)
    contenders = {"headrace": hr.to_host, "link": lambda x: pinned.copy_(x, non_blocking=True)}
    yield download_case(host, contenders)._replace(burst=1)


def _large_upload(wrap: Callable[[Any], Any]) -> Case:
    plain = rotating_inputs(lambda: noise((64 * MIB // 1024, 1024)))
    contenders = {"headrace": hr.to_device, "framework": lambda x: x.cuda()}
    return upload_case(list(map(wrap, plain)), contenders, plain)


def plain_upload() -> Iterator[Case]:
    yield _large_upload(lambda x: x)


def subclass_upload() -> Iterator[Case]:
    from torchvision.tv_tensors import Mask

    yield _large_upload(Mask)


def green_upload() -> Iterator[Case]:
    if EMULATED:
        raise ImportError("it needs a real GPU")
    from torch.cuda.green_contexts import GreenContext

    case = _large_upload(lambda x: x)
    synchronize()
    context = GreenContext.create(32, torch.cuda.current_device())
    stream = context.Stream()
    with torch.cuda.stream(stream):
        yield case._replace(synchronize=stream.synchronize)


def _small_tensors(floats: int) -> list[list[Any]]:
    count = 20 if EMULATED else 2000
    return rotating_inputs(lambda: [each.clone() for each in torch.randn(count, floats)])


def cast_tensors() -> Iterator[Case]:
    inputs = _small_tensors(1024)
    contenders = {
        "headrace": lambda x: hr.to_device(x, dtype=torch.bfloat16),
        "framework": lambda x: [each.to("cuda", torch.bfloat16, non_blocking=True) for each in x],
    }
    expected = [torch.stack(each).bfloat16() for each in inputs]
    yield upload_case(inputs, contenders, expected)._replace(bytes=4096 * len(inputs[0]))


def strided_tensors() -> Iterator[Case]:
    inputs = [[each[::2] for each in tensors] for tensors in _small_tensors(2048)]
    contenders = {
        "headrace": hr.to_device,
        "framework": lambda x: [each.to("cuda", non_blocking=True) for each in x],
    }
    yield upload_case(inputs, contenders, list(map(torch.stack, inputs)))
