"""The benchmark cases that keep a Llama's weights or activations on the host."""

import contextlib
import ctypes
import functools
import importlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

import headrace as hr

from . import by_hand
from .measure import Case
from .torch_cases import EMULATED, GPU, synchronize


def llama(layers: int = 18, words: int = 32000) -> Any:
    """Returns the same model each time, in bf16 on the GPU. By default it has 2.1 GB."""
    transformers = importlib.import_module("transformers")
    width, inner, words = (32, 88, 500) if EMULATED else (2048, 5632, words)
    config = transformers.LlamaConfig(
        vocab_size=words,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=16,
    )
    torch.manual_seed(0)
    with torch.device(GPU):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def _tokens(*shape: int) -> Any:
    if EMULATED:
        raise ImportError("it needs a real GPU")
    return torch.randint(4000, shape, device=GPU)


def _size(model: Any) -> int:
    return sum(each.nbytes for each in model.parameters())


def _scratch_bytes() -> int:
    """The GPU memory that Headrace has taken from the driver's pool, where PyTorch takes none."""
    driver, pool, used = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    driver.cuDeviceGetDefaultMemPool(ctypes.byref(pool), torch.cuda.current_device())
    used_memory_now = 7
    driver.cuMemPoolGetAttribute(pool, used_memory_now, ctypes.byref(used))
    return used.value


class _Peaks:
    """The most memory that each contender has needed, beyond what it had on the GPU before."""

    def __init__(self) -> None:
        self.bytes: dict[str, dict[str, int]] = {}

    def watch(self, name: str, run: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """`run` returns its result, and how much of the host's memory it has held."""

        def watched(given: Any) -> Any:
            if name in self.bytes:
                return run(given)[0]
            run(given)  # This is the untimed round. The first run allocates what later ones reuse.
            synchronize()
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            result, on_host = run(given)
            on_gpu = torch.cuda.max_memory_allocated() - before
            on_gpu += _scratch_bytes() if name == "headrace" else 0
            self.bytes[name] = {"gpu": on_gpu, "host": on_host}
            return result

        return watched

    def case(self, size: int, contenders: dict[str, Any], check: Any, rounds: int = 7) -> Case:
        watched = {name: self.watch(name, each) for name, each in contenders.items()}
        return Case(
            size, watched, int, check, synchronize, burst=1, rounds=rounds, peak_bytes=self.bytes
        )


def layers() -> Iterator[Case]:
    accelerate = importlib.import_module("accelerate")
    tokens, ours, theirs = _tokens(1, 512), llama(), llama()
    size = _size(ours)
    plain = accelerate.cpu_offload(hr.move_(llama(), "cpu"), torch.device("cuda"))
    with torch.no_grad():
        expected = ours(tokens, use_cache=False).logits
        hr.offload(ours)
        streamed = by_hand.StreamedLayers(
            [theirs.model.embed_tokens, *theirs.model.layers, theirs.lm_head]
        )
        contenders = {
            "headrace": lambda _: (ours(tokens, use_cache=False).logits, hr.stats().packed_bytes),
            "framework": lambda _: (plain(tokens, use_cache=False).logits, size),
            "best": lambda _: (theirs(tokens, use_cache=False).logits, streamed.host_bytes),
        }
        case = _Peaks().case(size, contenders, lambda _, logits: torch.equal(logits, expected))
        yield case._replace(warm_up=True)  # Accelerate empties PyTorch's cache of GPU memory.


@contextlib.contextmanager
def _gpu_limit(size: int) -> Iterator[None]:
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(size / torch.cuda.mem_get_info()[1])
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def generate() -> Iterator[Case]:
    """Generates 8 tokens, with a third of the model's size as the limit of the GPU's memory."""
    accelerate = importlib.import_module("accelerate")
    prompt, ours = _tokens(1, 32), llama()
    size = _size(ours)

    def continuation(model: Any) -> Any:
        return model.generate(prompt, min_new_tokens=8, max_new_tokens=8, do_sample=False)

    expected = continuation(ours).cpu()
    hr.move_(ours, "cpu")
    theirs = accelerate.cpu_offload(hr.move_(llama(), "cpu"), torch.device("cuda"))
    scratch_bytes = 128 * 2**20
    with _gpu_limit(size // 3 - scratch_bytes), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are calling .generate")  # Accelerate's are on meta.
        hr.offload(ours)
        contenders = {
            "headrace": lambda _: (continuation(ours), hr.stats().packed_bytes),
            "framework": lambda _: (continuation(theirs), size),
        }
        case = _Peaks().case(size, contenders, lambda _, found: found.cpu().equal(expected), 1)
        yield case._replace(warm_up=True)


def activations() -> Iterator[Case]:
    # With sequences of 128 tokens, the gradients of attention are the same in every run.
    tokens, model, pinned = _tokens(32, 128), llama(6, 4000), by_hand.PinnedActivations()

    def step(saving: Any, host_bytes: Callable[[], int], _: object = None) -> Any:
        with saving():
            loss = model(tokens, labels=tokens, use_cache=False).loss
        held = host_bytes()
        return torch.autograd.grad(loss, list(model.parameters())), held

    expected, _ = step(contextlib.nullcontext, int)
    contenders = {
        "headrace": functools.partial(
            step, hr.offload_activations, lambda: hr.stats().packed_bytes
        ),
        "best": functools.partial(step, pinned.step, lambda: pinned.host_bytes),
    }
    size = contenders["best"]()[1]
    yield _Peaks().case(size, contenders, lambda _, found: all(map(torch.equal, found, expected)))


def sleep_and_wake() -> Iterator[Case]:
    _tokens()
    model, expected = llama(), llama()
    mirror = by_hand.PinnedMirror(model)

    def swap(sleep: Any, host_bytes: Callable[[], int], run: int) -> Any:
        sleeper = sleep()
        held = host_bytes()
        if run < 2:  # The untimed round overwrites the freed memory, where the weights still are.
            overwritten = [torch.zeros_like(each) for each in expected.parameters()]
            del overwritten
        sleeper.wake()
        return None, held

    contenders = {
        "headrace": functools.partial(
            swap, lambda: hr.sleep(model), lambda: hr.stats().packed_bytes
        ),
        "best": functools.partial(swap, mirror.sleep, lambda: mirror.host_bytes),
    }

    def check(*_: object) -> bool:
        return all(map(torch.equal, model.parameters(), expected.parameters()))

    yield _Peaks().case(_size(model), contenders, check)
