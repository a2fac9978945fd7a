"""Order, futures and the exchange protocols, with no framework."""

import concurrent.futures
import threading
import time
import weakref

import numpy as np
import pytest
from support import (
    EMULATED,
    LEGACY,
    MIB,
    Interface,
    emulated,
    fill,
    long_pause,
    noise,
    pause,
    peek,
    same,
    side_stream,
)

import headrace as hr
from headrace import _core


@pytest.fixture(scope="module")
def side():
    return side_stream()


@pytest.mark.parametrize("size", [100, 5 * MIB])
@pytest.mark.parametrize("busy", ["chosen", "current"])
def test_a_download_waits_for_the_chosen_stream_and_the_current_one(side, size, busy):
    on_gpu = hr.to_device(noise(size))
    _core.Event(LEGACY, 0).wait()
    stream = side if busy == "chosen" else LEGACY
    for byte, get in enumerate((hr.to_host, lambda *a, **k: hr.to_host_async(*a, **k).result())):
        pause(stream)
        fill(on_gpu, byte, stream)
        same(get(on_gpu, stream=side), np.full(size, byte, "u1"))


@pytest.mark.parametrize("size", [100, 5 * MIB])
def test_an_upload_is_complete_on_return(side, size):
    source = noise(size)
    expected = source.copy()
    pause(side)
    on_gpu = hr.to_device(source, stream=side)
    source[:] = 0
    bystander = _core.Stream(0)
    same(hr.to_host(Interface.unordered(on_gpu), stream=bystander.handle), expected)


@pytest.mark.parametrize("stale", [0, -1, 99])
@pytest.mark.parametrize(("id_dtype", "dtype"), [("i8", None), ("i4", None), ("i8", "i2")])
def test_take_reads_ids_that_earlier_work_fills(side, stale, id_dtype, dtype):
    table, wanted = np.arange(10, dtype="f4"), np.array([1, 2, -3], id_dtype)
    on_gpu, ids = hr.to_device(wanted), hr.pinned_empty(3, id_dtype)
    ids[:] = stale
    pause(side)
    filling = hr.to_host_async(on_gpu, out=ids, stream=side)
    found = hr.take(table, ids, dtype=dtype, stream=side)
    filling.result()
    same(peek(found), table[wanted].astype(dtype or "f4"))


def test_a_future_returns_early_and_can_time_out(side):
    source = noise(3 * MIB)
    long_pause(side)
    future = hr.to_device_async(source, stream=side)
    assert not future.done()
    with pytest.raises(TimeoutError):
        future.result(timeout=0.001)
    assert future.result() is future.result(timeout=0)
    assert future.done()
    same(peek(future.result()), source)


def test_a_future_holds_its_source_only_until_it_is_done(side):
    source = noise(3 * MIB)
    expected, alive = source.copy(), weakref.ref(source)
    pause(side)
    future = hr.to_device_async(source, stream=side)
    del source
    assert alive() is not None
    same(peek(future.result()), expected)
    assert alive() is None


def test_asking_a_future_frees_nothing_that_would_wait_for_other_work(side):
    future = hr.to_host_async(hr.to_device(noise(MIB)))
    long_pause(side)
    busy = _core.Batch(side, 0)
    busy.start([])
    future.result(timeout=60)
    assert future.done()
    assert not busy.wait(0)


def test_a_dropped_future_finishes_and_then_lets_go(side):
    source, out = noise(3 * MIB), noise(3 * MIB)
    on_gpu = hr.to_device(noise(3 * MIB))
    expected, alive = source.copy(), weakref.ref(source)
    long_pause(side)
    hr.to_device_async(source, out=on_gpu, stream=side)
    last = hr.to_host_async(on_gpu, out=out, stream=side)
    del source, on_gpu
    assert not last.done()
    assert alive() is not None
    same(last.result(), expected)
    hr.to_host(())
    assert alive() is None


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_a_consumer_sees_an_upload_that_was_still_under_way(side, protocol):
    source, on_gpu = noise(3 * MIB), hr.to_device(noise(3 * MIB))
    consumer = _core.Stream(0)
    pause(side, 0.1)
    future = hr.to_device_async(source, out=on_gpu, stream=side)
    if protocol == "dlpack":
        on_gpu.__dlpack__(stream=consumer.handle)
    else:
        assert on_gpu.__cuda_array_interface__["stream"] is None
    same(hr.to_host(Interface.unordered(on_gpu), stream=consumer.handle), source)
    future.result()


def test_a_producers_stream_is_waited_for(side):
    on_gpu = hr.to_device(noise(MIB))
    producer = Interface(on_gpu, stream=side)
    pause(side)
    fill(on_gpu, 9, side)
    same(hr.to_host(producer), np.full(MIB, 9, "u1"))


class OldProducer:
    """Knows of streams, but not of versions."""

    def __init__(self, array, device):
        self.array, self.device, self.streams = array, device, []

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=stream)


def test_a_dlpack_producer_is_told_the_stream(side):
    array = noise((7, 9), "c8").T
    on_host = OldProducer(array, (1, 0))
    on_gpu = OldProducer(hr.to_device(on_host), (2, 0))
    same(hr.to_host(on_gpu, stream=side), array)
    same(hr.to_host(on_gpu, stream=0), array)
    same(hr.to_host(on_host), array)
    assert hr.to_device(on_gpu) is on_gpu
    assert (on_host.streams, on_gpu.streams) == ([None, None], [side, LEGACY, LEGACY])


def test_an_array_interface_is_enough():
    class Image:
        pixels = noise((4, 5, 3))
        __array_interface__ = pixels.__array_interface__

    same(peek(hr.to_device(Image())), Image.pixels)


def test_a_device_array_describes_itself():
    array = hr.to_device(noise((2, 3), "f2"))
    assert (array.shape, array.strides, array.ndim, array.size) == ((2, 3), (6, 2), 2, 6)
    assert (array.dtype, array.nbytes, len(array), array.device) == (np.float16, 12, 2, 0)
    assert repr(array) == "DeviceArray(shape=(2, 3), dtype=float16, device=0)"
    assert array.__dlpack_device__() == (1 if EMULATED else 2, 0)
    with pytest.raises(BufferError):
        array.__dlpack__(copy=True)


@emulated
def test_a_dlpack_consumer_keeps_the_memory():
    array = noise((40, 50), "i4").T
    pause()
    same(np.from_dlpack(hr.to_device(array)), array)


def test_other_threads_run_while_a_call_waits(side):
    on_gpu = hr.to_device(noise(MIB))
    long_pause(side)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        entered = threading.Event()
        waiting = pool.submit(lambda: (entered.set(), hr.to_host(on_gpu, stream=side)))
        entered.wait()
        time.sleep(0.01)
        assert not waiting.done()


def test_many_threads_at_once():
    def work(seed):
        random, stream = np.random.default_rng(seed), _core.Stream(0)
        for turn in range(12):
            nest = [noise(size, random=random) for size in random.integers(300_000, size=4)]
            chosen = stream.handle if turn % 2 else None
            on_gpu = hr.to_device_async(nest, stream=chosen).result()
            hr.to_host_async(on_gpu, stream=chosen)
            for sent, found in zip(nest, hr.to_host(on_gpu, stream=chosen), strict=True):
                same(found, sent)

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
