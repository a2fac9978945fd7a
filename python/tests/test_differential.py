"""Random programs give the same tensors with Headrace as with `.to()`.

HEADRACE_TEST_EXAMPLES is the number of programs. Each is a function of its seed alone.
"""

import collections
import contextlib
import os
import random
import types

import pytest
import torch
from support import EMULATED, GPU, LEGACY, pause, side_stream

import headrace as hr
from headrace import _core

PROGRAMS = int(os.environ.get("HEADRACE_TEST_EXAMPLES", "150"))
PARTS = 6
DTYPES = [torch.uint8, torch.int16, torch.int64, torch.float16, torch.float32, torch.float64]
ROWS = [1, 7, 300, 5000] if EMULATED else [1, 7, 300, 5000, 100_000]
Variable = collections.namedtuple("Variable", "tensor on_gpu")


class Pair:
    def __init__(self, tensors):
        self.tensors = tensors

    def to(self, device):
        return Pair([each.to(device) for each in self.tensors])


# How to wrap a list of tensors, and how to get it back. The last takes no `out`.
CONTAINERS = [
    (tuple, list),
    (collections.deque, list),
    (lambda each: {"x": dict(enumerate(each)), "step": 1}, lambda nest: list(nest["x"].values())),
    (lambda each: types.SimpleNamespace(x=list(each)), lambda nest: nest.x),
    (Pair, lambda nest: nest.tensors),
]


def synchronize():
    if EMULATED:
        _core.Event(LEGACY, 0).wait()
    else:
        torch.cuda.synchronize()


class Plain:
    """The emulated "GPU" is the CPU to PyTorch, so this says itself when `.to()` would copy.

    It waits before each move, since `.to()` casts or packs a host tensor without waiting.
    """

    def move(self, sources, to_gpu, casts, copy, outs, **_):
        synchronize()
        if outs is not None:
            results = [out.copy_(each.tensor) for out, each in zip(outs, sources, strict=True)]
        else:
            results = [
                each.tensor.to(
                    GPU if to_gpu else "cpu",
                    casts.get(each.tensor.dtype),
                    copy=copy or each.on_gpu != to_gpu,
                )
                for each in sources
            ]
        return lambda: results

    def stack(self, frames, dtype, stream):
        synchronize()
        return torch.stack([each.to(GPU) for each in frames]).to(dtype)

    def take(self, table, ids, dtype, stream):
        synchronize()
        return table.to(GPU)[ids].to(dtype)

    def prefetch(self, batches):
        synchronize()
        return [each.to(GPU, copy=True) for each in batches]


class Headrace:
    def move(self, sources, to_gpu, casts, copy, outs, *, container, stream, blocking):
        wrap, unwrap = container
        calls = (hr.to_device_async, hr.to_device) if to_gpu else (hr.to_host_async, hr.to_host)
        nest, out = wrap([each.tensor for each in sources]), outs and wrap(outs)
        found = calls[blocking](nest, dtype=casts, out=out, stream=stream, copy=copy)
        return lambda: unwrap(found if blocking else found.result())

    def stack(self, frames, dtype, stream):
        return hr.stack(frames, dtype=dtype, stream=stream)

    def take(self, table, ids, dtype, stream):
        return hr.take(table, ids, dtype=dtype, stream=stream)

    def prefetch(self, batches):
        return list(hr.prefetch(batches))


class Program:
    """It waits only where a program in plain PyTorch has to. Its values fit every type."""

    def __init__(self, seed, moves):
        self.dice, self.moves = random.Random(seed), moves
        self.numbers = torch.Generator().manual_seed(seed)
        self.variables, self.pending, self.dropped = [], [], []
        self.streams = [None, side_stream(), None if EMULATED else torch.cuda.Stream()]

    def run(self):
        steps = [self.make, self.move, self.move, self.move, self.change, self.assemble]
        steps += [self.stall, self.fill_pinned, self.collect, self.drop, self.switch_stream]
        with contextlib.ExitStack() as self.contexts:
            self.make()
            for _ in range(30):
                self.dice.choice(steps)()
            self.collect()
            synchronize()
        return [each.tensor.cpu() for each in self.variables + self.dropped]

    def new(self, shape, dtype, on_gpu):
        values = torch.randint(50, shape, generator=self.numbers).to(dtype)
        if on_gpu:
            return hr.to_device(values) if EMULATED else values.cuda()
        if self.dice.random() < 0.5:
            return values
        return hr.pinned_empty(shape, dtype).copy_(values) if EMULATED else values.pin_memory()

    def make(self):
        shape, on_gpu = (self.dice.choice(ROWS), 6), self.dice.random() < 0.3
        tensor = self.new(shape, self.dice.choice(DTYPES), on_gpu)
        view = self.dice.choice([tensor, tensor, tensor.T, tensor[:, ::2], tensor[::3]])
        self.variables.append(Variable(view, on_gpu))

    def pick(self, on_gpu):
        chosen = [each for each in self.variables if each.on_gpu == on_gpu]
        return self.dice.choice(chosen).tensor if chosen else None

    def move(self):
        dice = self.dice
        sources, to_gpu = dice.choices(self.variables, k=dice.randint(1, 4)), dice.random() < 0.6
        casts = {dice.choice(DTYPES): dice.choice(DTYPES) for _ in range(dice.choice([0, 0, 4]))}
        outs = None
        if dice.random() < 0.25:
            tensors = [each.tensor for each in sources]
            outs = [self.new(x.shape, casts.get(x.dtype, x.dtype), to_gpu) for x in tensors]
        if not to_gpu and not all(each.on_gpu for each in sources):
            synchronize()  # From host to host, nothing waits for a stream.
        finish = self.moves.move(
            sources,
            to_gpu,
            casts,
            dice.random() < 0.2,
            outs,
            container=dice.choice(CONTAINERS[:-1] if outs else CONTAINERS),
            stream=dice.choice(self.streams),
            blocking=dice.random() < 0.5,
        )
        self.pending.append((finish, to_gpu))
        if dice.random() < 0.6:
            self.collect()

    def collect(self):
        for finish, on_gpu in self.pending:
            self.variables += [Variable(each, on_gpu) for each in finish()]
        self.pending.clear()

    def change(self):
        """In place, which shows any two results that share memory and should not."""
        self.collect()
        tensor, on_gpu = self.dice.choice(self.variables)
        if EMULATED or not on_gpu:
            synchronize()
        tensor.add_(1)

    def assemble(self):
        host, dice = self.pick(on_gpu=False), self.dice
        if host is None:
            return
        dtype, stream = dice.choice(DTYPES), dice.choice(self.streams)
        ids = [dice.randrange(len(host)) for _ in range(5)]
        made = dice.choice(
            [
                lambda: [self.moves.stack([host, host], dtype, stream)[1]],
                lambda: [self.moves.take(host, ids, dtype, stream)],
                lambda: self.moves.prefetch([host, host]),
            ]
        )()
        self.variables += [Variable(each, True) for each in made]

    def stall(self):
        stream = self.dice.choice(self.streams)
        if stream is None and not EMULATED:
            stream = torch.cuda.current_stream()
        pause(getattr(stream, "cuda_stream", stream) or LEGACY, 0.001)

    def fill_pinned(self):
        """Leaves a pinned tensor that the current stream has yet to fill."""
        source = self.pick(on_gpu=True)
        if source is None or EMULATED:
            return
        pinned = torch.zeros(source.shape, dtype=source.dtype, pin_memory=True)
        torch.cuda._sleep(2_000_000)
        self.variables.append(Variable(pinned.copy_(source, non_blocking=True), False))

    def drop(self):
        """The allocator may now reuse its memory, whatever transfer is still reading it."""
        if len(self.variables) > 1:
            tensor, on_gpu = self.variables.pop(self.dice.randrange(len(self.variables)))
            if on_gpu and not EMULATED:
                tensor.record_stream(torch.cuda.current_stream())
                self.dropped.append(Variable(tensor.clone(), True))

    def switch_stream(self):
        if not EMULATED:
            self.collect()
            following = torch.cuda.Stream()
            following.wait_stream(torch.cuda.current_stream())
            for tensor, on_gpu in self.variables:
                if on_gpu:
                    tensor.record_stream(following)
            self.contexts.enter_context(torch.cuda.stream(following))


@pytest.mark.parametrize("part", range(PARTS))
def test_a_random_program_agrees_with_its_plain_twin(part):
    for seed in range(part, PROGRAMS, PARTS):
        found, expected = Program(seed, Headrace()).run(), Program(seed, Plain()).run()
        assert len(found) == len(expected)
        for one, other in zip(found, expected, strict=True):
            assert one.dtype == other.dtype and torch.equal(one, other), f"seed {seed}"
