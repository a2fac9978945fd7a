"""`prefetch` against a plain loop with `.to()`."""

import contextlib
import itertools
import multiprocessing
import os
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from support import GPU, fill, moved_bytes, pause
from torch.utils.data import DataLoader

import headrace as hr
from headrace._execute import fast_path
from headrace._functions.lookahead import WorkerLookahead


@pytest.fixture(autouse=True, params=["fast path", "general path"])
def path(request, monkeypatch):
    """Small batches take the fast path, which never uploads early. Large ones must be right too."""
    if request.param == "general path":
        monkeypatch.setattr(fast_path, "get", lambda: None)


class Endless:
    """Each loop goes on where the last one stopped."""

    def __init__(self):
        self.batches = iter(DataLoader(range(99)))

    def __iter__(self):
        for batch in self.batches:  # noqa: UP028
            yield batch


class Rewinding:
    def __iter__(self):
        self.numbers = itertools.count()
        return self

    def __next__(self):
        return torch.tensor(next(self.numbers))


@pytest.mark.parametrize(
    "make",
    [
        lambda: DataLoader(range(9)),
        lambda: iter(DataLoader(range(9))),
        lambda: map(torch.tensor, range(9)),
        Endless,
        Rewinding,
    ],
)
def test_loops_that_end_early_get_the_batches_of_plain_ones(make):
    def seen(batches):
        return [int(each) for _ in range(3) for each in itertools.islice(batches, 2)]

    prefetched = hr.prefetch(make())
    assert seen(prefetched) == seen(make())


@pytest.mark.parametrize(
    "wrap",
    [iter, lambda it: itertools.islice(it, 5), lambda it: map(abs, it), lambda it: (x for x in it)],
)
def test_an_iterator_that_the_program_also_holds_is_never_ahead(wrap):
    shared = iter(DataLoader(range(9)))
    seen = [int(x) for _ in range(2) for x in itertools.islice(hr.prefetch(wrap(shared)), 2)]
    assert [*seen, int(next(shared))] == [0, 1, 2, 3, 4]


def test_a_generator_sees_what_the_loop_has_changed():
    lengths = [1]

    def curriculum():
        for _ in range(3):
            yield torch.zeros(lengths[-1])

    for batch in hr.prefetch(curriculum()):
        lengths.append(len(batch) + 1)
    assert lengths == [1, 2, 3, 4]


def test_the_loop_runs_inside_the_generators_with_block():
    def phases():
        with torch.no_grad():
            yield torch.zeros(1)
        yield torch.zeros(1)

    assert [torch.is_grad_enabled() for _ in hr.prefetch(phases())] == [False, True]


def test_a_loop_may_edit_the_next_item_of_its_list():
    items = [np.zeros(1, "i4") for _ in range(4)]
    for n, batch in enumerate(hr.prefetch(items)):
        items[(n + 1) % 4][:] = hr.to_host(batch) + 1
    assert np.concatenate(items).tolist() == [4, 1, 2, 3]


@pytest.mark.parametrize("ahead", [False, True])
def test_a_loop_may_go_on_after_a_bad_batch(ahead):
    batches = hr.prefetch(map(lambda n: torch.tensor(2 // n), [1, 0, 2]), ahead=ahead)
    assert int(next(batches)) == 2
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert [int(each) for each in batches] == [1]


def test_a_loop_may_append_to_its_list():
    work = [torch.tensor(0)]
    for each in hr.prefetch(work):
        work += [torch.tensor(int(each) + 1)] * (len(work) < 4)
    assert list(map(int, work)) == [0, 1, 2, 3]


def test_a_dataset_without_workers_draws_its_random_numbers_in_turn():
    def losses(wrap):
        torch.manual_seed(1)
        loader = DataLoader(range(4), collate_fn=lambda _: torch.rand(1))
        return [float(each) + float(torch.rand(1)) for each in wrap(loader)]

    assert losses(hr.prefetch) == losses(iter)


def with_workers(dataset, **options):
    return DataLoader(dataset, num_workers=1, multiprocessing_context="fork", **options)


def slowly(batches, seconds=0.02):
    """Gives the workers time to load each batch, so that `prefetch` finds the next one there."""
    for batch in batches:
        yield batch
        time.sleep(seconds)


def test_a_sampler_with_workers_is_asked_when_a_plain_loop_would_ask_it():
    def seen(wrap):
        steps = []
        sampler = (len(steps) for _ in range(8))
        for batch in slowly(wrap(with_workers(range(9), sampler=sampler))):
            steps.append(int(batch))
        return steps

    assert seen(hr.prefetch) == seen(iter) == [0, 0, 0, 1, 2, 3, 4, 5]


def test_a_break_leaves_persistent_workers_where_a_plain_loop_leaves_them():
    def seen(wrap):
        numbers = itertools.count()
        loader = with_workers(
            range(9), collate_fn=lambda _: torch.tensor(next(numbers)), persistent_workers=True
        )
        batches = wrap(loader)
        return [int(each) for _ in range(3) for each in itertools.islice(slowly(batches), 3)]

    assert seen(hr.prefetch) == seen(lambda loader: loader)


@pytest.mark.parametrize("path", ["general path"], indirect=True)
def test_a_batch_that_the_workers_have_delivered_is_uploaded_early_and_once(monkeypatch):
    peek = WorkerLookahead.peek

    def peek_once_delivered(lookahead):
        while lookahead._iterator._tasks_outstanding and lookahead._iterator._data_queue.empty():
            time.sleep(0.001)
        return peek(lookahead)

    monkeypatch.setattr(WorkerLookahead, "peek", peek_once_delivered)
    loader, before = with_workers(torch.zeros(20, 100, dtype=torch.uint8)), moved_bytes()
    uploaded = [(moved_bytes() - before) // 100 for _ in slowly(hr.prefetch(loader))]
    assert max(count - step for step, count in enumerate(uploaded, 1)) == 1
    assert uploaded[-1] == 20


def receiving_threads():
    return {each for each in threading.enumerate() if each.name == "headrace"}


@pytest.mark.parametrize("steps", [2, 99])
@pytest.mark.parametrize("persistent", [False, True])
def test_the_thread_that_receives_batches_ends_with_the_workers(steps, persistent):
    before, loader = receiving_threads(), with_workers(range(9), persistent_workers=persistent)
    for _ in range(2):
        seen = [
            (int(each), len(receiving_threads() - before))
            for each in itertools.islice(hr.prefetch(loader), steps)
        ]
        assert [number for number, _ in seen] == list(range(9))[:steps]
        assert seen[0][1] == 1
    del loader
    assert receiving_threads() <= before


def test_a_break_with_much_data_on_its_way_leaves_no_thread_or_descriptor():
    def in_use():
        time.sleep(0.1)
        return threading.active_count(), len(list(Path("/proc/self/fd").iterdir()))

    counts = []
    for _ in range(4):
        for _ in slowly(itertools.islice(hr.prefetch(with_workers(["x" * 10**5] * 9)), 2)):
            pass
        counts.append(in_use())
    assert counts[-1] <= counts[0]


class Unreadable(str):
    def __reduce__(self):
        return int, ("no number",)


def test_a_batch_that_cannot_be_unpickled_raises_and_ends_the_workers():
    before = set(multiprocessing.active_children())
    with contextlib.suppress(ValueError):
        list(hr.prefetch(with_workers(["a", Unreadable(), "b"])))
        pytest.fail("the loop has ended without the error")
    assert set(multiprocessing.active_children()) <= before


class Fatal:
    def __len__(self):
        return 9

    def __getitem__(self, index):
        return index if index < 5 else os._exit(3)


def test_a_worker_that_dies_ends_the_loop_with_pytorchs_error():
    with pytest.raises(RuntimeError, match="DataLoader worker"):
        list(hr.prefetch(with_workers(Fatal())))


def test_a_view_of_shared_memory_is_read_when_the_loop_asks_for_it():
    table, seen = torch.zeros(4, 100).share_memory_(), []
    for batch in hr.prefetch(with_workers(table, batch_size=None)):
        time.sleep(0.02)
        seen.append(int(batch[0]))
        table += 1
    assert seen == [0, 1, 2, 3]


def test_a_to_with_side_effects_is_called_when_the_loop_asks_for_its_batch():
    class Noisy:
        def __init__(self):
            self.x = torch.zeros(3)

        def to(self, device):
            return types.SimpleNamespace(noise=float(torch.rand(1)), x=self.x.to(device))

    def seen(wrap):
        torch.manual_seed(0)
        return [(each.noise, float(torch.rand(1))) for each in wrap([Noisy() for _ in range(4)])]

    plain = seen(lambda batches: (each.to(GPU) for each in batches))
    assert seen(lambda batches: hr.prefetch(batches, ahead=True)) == plain


def test_threads_that_share_an_iterator_get_each_batch_once():
    batches = iter(hr.prefetch([torch.full((100_000,), n) for n in range(40)]))
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(lambda _: [int(each[0]) for each in batches], range(4))
    assert sorted(itertools.chain(*parts)) == list(range(40))


def test_workers_may_wait_for_what_the_loop_sends_them():
    requests = multiprocessing.get_context("fork").Queue()
    requests.put(0)
    seen = []
    loader = with_workers(range(4), collate_fn=lambda _: torch.tensor(requests.get(timeout=20)))
    for batch in hr.prefetch(loader):
        seen.append(int(batch))
        requests.put(seen[-1] + 1)
    assert seen == [0, 1, 2, 3]


@pytest.mark.parametrize("restart", [iter, lambda batches: next(iter(batches))])
def test_a_loop_may_restart_its_loader(restart):
    def seen(wrap):
        loader, batches = wrap(with_workers(range(5), persistent_workers=True)), []
        for batch in slowly(loader):
            batches.append(int(batch))
            if len(batches) == 3:
                restart(loader)
        return batches

    assert seen(hr.prefetch) == seen(lambda loader: loader)


@pytest.mark.parametrize("ahead", [False, True])
def test_closing_a_generator_ends_its_loop(ahead):
    batches = hr.prefetch((torch.tensor(n) for n in range(9)), ahead=ahead)
    next(batches)
    batches.close()
    assert list(batches) == []
    assert not hasattr(hr.prefetch(iter([])), "close")


def test_loops_that_run_ahead_on_one_loader_iterator_each_skip_only_one_batch():
    shared = iter(with_workers(range(20)))
    rounds = [list(itertools.islice(hr.prefetch(shared, ahead=True), 3)) for _ in range(4)]
    assert [int(batches[0]) for batches in rounds] == [0, 4, 8, 12]


def test_a_loop_may_go_on_after_more_bad_batches_than_the_workers_load_ahead():
    def collate(numbers):
        n = numbers[0]
        return np.array([None]) if n in (1, 2, 3) else torch.tensor(n // (n not in (5, 6, 7)))

    batches, seen = iter(hr.prefetch(with_workers(range(9), collate_fn=collate))), []
    for _ in slowly(range(9)):
        try:
            seen.append(int(next(batches)))
        except (TypeError, ZeroDivisionError) as failure:
            seen.append(type(failure))
    assert seen == [0, *[TypeError] * 3, 4, *[ZeroDivisionError] * 3, 8]
    assert list(batches) == []


def test_a_batch_has_the_autograd_mode_of_the_call_that_returns_it():
    weights = torch.arange(3.0, requires_grad=True)
    batches = hr.prefetch(iter(list(weights)), ahead=True)
    with torch.inference_mode():
        next(batches)
    second = next(batches)
    with torch.no_grad():
        third = next(batches)
    assert (second.item(), second.is_inference(), second.requires_grad) == (1, False, True)
    assert (third.item(), third.requires_grad) == (2, False)


def test_a_loaders_state_is_that_of_the_batches_handed_out():
    class Resumable:
        done = 0

        def __iter__(self):
            for self.done in range(1, 4):
                yield torch.tensor(self.done)

        def state_dict(self):
            return {"done": self.done}

    with pytest.raises(ValueError, match="state_dict"):
        hr.prefetch(Resumable(), ahead=True)
    batches = hr.prefetch(Resumable())
    assert [(int(each), batches.state_dict()["done"]) for each in batches] == [
        (1, 1),
        (2, 2),
        (3, 3),
    ]


class Counter:
    value = None


@pytest.mark.parametrize(
    ("make", "write", "read"),
    [
        (list, lambda note, n: note.append(n), lambda note: note[-1]),
        (lambda: np.array(["?"]), lambda note, n: note.fill(str(n)), lambda note: int(note[0])),
        (types.SimpleNamespace, lambda note, n: setattr(note, "n", n), lambda note: note.n),
        (Counter, lambda note, n: setattr(note, "value", n), lambda note: note.value),
        (lambda: hr.to_device(torch.zeros(1)), torch.Tensor.fill_, int),
    ],
    ids=["list", "strings", "namespace", "object", "gpu-buffer"],
)
@pytest.mark.parametrize("ahead", [False, True])
def test_whatever_a_loader_refills_belongs_to_its_batch(make, write, read, ahead):
    def loader():
        batch = {"x": torch.zeros(1), "note": make()}
        for n in range(3):
            batch["x"][0] = n
            write(batch["note"], n)
            yield batch

    seen = [(int(each["x"]), read(each["note"])) for each in hr.prefetch(loader(), ahead=ahead)]
    assert seen == [(0, 0), (1, 1), (2, 2)]


def test_a_loader_may_give_pinned_memory_that_queued_work_fills():
    def loader():
        for n, host in enumerate(hr.pinned_empty((3, 1), torch.uint8).zero_(), 1):
            pause()
            fill(host, n)
            yield host

    assert [int(each) for each in hr.prefetch(loader())] == [1, 2, 3]


def test_a_float_dtype_leaves_a_lone_batch_of_token_ids_alone():
    batches = hr.prefetch([torch.tensor(50257), torch.tensor(0.5)], dtype=torch.bfloat16)
    assert [(each.item(), each.dtype) for each in batches] == [
        (50257, torch.int64),
        (0.5, torch.bfloat16),
    ]


def test_prefetch_has_the_loaders_attributes():
    loader = DataLoader(range(8), 2)
    batches = hr.prefetch(loader)
    batches.timeout = 5
    assert (batches.sampler, batches.batch_size, loader.timeout) == (loader.sampler, 2, 5)
    assert not hasattr(batches, "state_dict")
