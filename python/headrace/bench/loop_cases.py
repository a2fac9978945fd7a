"""How much of a loop's uploads `prefetch` hides behind the GPU's work."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

import headrace as hr

from .measure import Case
from .torch_cases import EMULATED, MIB, noise, offered, settle

_STEP_CYCLES = 4_000_000  # Some 2 ms, which is a little longer than one upload takes.


def _train(batches: Iterable[Any]) -> list[Any]:
    sums = []
    for batch in batches:
        if not EMULATED:
            torch.cuda._sleep(_STEP_CYCLES)
        sums.append(batch.sum())
    return sums


def prefetch(pinned: bool) -> Iterator[Case]:
    """`resident` has its batches on the GPU already. `shared` gets no lookahead."""
    batches = [noise(8 * MIB, torch.int64) for _ in range(16)]
    if pinned:
        batches = [hr.pinned_empty(each.shape, each.dtype).copy_(each) for each in batches]
    expected, resident = [int(each.sum()) for each in batches], hr.to_device(batches)

    def shared(loader: list[Any]) -> list[Any]:
        iterator = iter(loader)
        return _train(hr.prefetch(iterator))

    contenders = {
        "headrace": lambda loader: _train(hr.prefetch(loader)),
        "shared": shared,
        "framework": lambda loader: _train(each.cuda(non_blocking=True) for each in loader),
        "resident": lambda _: _train(resident),
    }
    yield Case(
        sum(each.nbytes for each in batches),
        offered(contenders),
        lambda _: batches,
        lambda _, sums: list(map(int, sums)) == expected,
        settle,
    )
