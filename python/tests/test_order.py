"""The rules of docs/order.md for host memory: each call reads it after the work that fills it."""

import ctypes

import numpy as np
import pytest
import torch
from support import LEGACY, MIB, fill, long_pause, pause, side_stream

import headrace as hr
from headrace import _core

SEVENS = 0x07070707


class Absolute:
    def __init__(self, x):
        self.x = x

    def to(self, device):
        return Absolute(self.x.abs().to(device))


READERS = {
    "plain": hr.to_device,
    "cast in flight": lambda x: hr.to_device(x, dtype=torch.int64),
    "cast on the host": lambda x: hr.to_device(x, dtype=torch.uint32),
    "strided": lambda x: hr.to_device(x[::2]),
    "chosen stream": lambda x: hr.to_device(x, stream=side_stream()),
    "chosen stream and cast": lambda x: hr.to_device(x, dtype=torch.uint32, stream=side_stream()),
    "future": lambda x: hr.to_device_async([x, x], stream=side_stream()).result()[1],
    "prefetch": lambda x: next(iter(hr.prefetch([x]))),
    "stack": lambda x: hr.stack([x, x], stream=side_stream()),
    "stack and cast": lambda x: hr.stack([x, x], dtype=torch.uint32),
    "take": lambda x: hr.take(x, [0, 5], stream=side_stream()),
    "take and cast": lambda x: hr.take(x, [0, 5], dtype=torch.uint32),
    "map_chunks": lambda x: hr.map_chunks(torch.abs, x, chunk_bytes=MIB),
}
HOST_READERS = {
    "copy on the host": lambda x: hr.to_host(x, copy=True),
    "own to that computes": lambda x: hr.to_host(Absolute(x)).x,
    "stack on the host": lambda x: hr.stack([x], "cpu"),
    "subclass": lambda x: hr.to_host(x.as_subclass(type("Mask", (torch.Tensor,), {})), copy=True),
}


def values_of(result):
    return np.unique(hr.to_host(result, like="numpy")).tolist()


@pytest.mark.parametrize("reader", READERS)
def test_pinned_memory_is_read_after_the_current_streams_work(reader):
    source = hr.pinned_empty(MIB // 2, torch.int32).zero_()
    side_stream(), READERS[reader](source)  # A first call may wait for the GPU, and hide the race.
    pause(seconds=0.05)
    fill(source, 7)
    assert values_of(READERS[reader](source)) == [SEVENS]


@pytest.mark.parametrize("reader", READERS | HOST_READERS)
def test_any_memory_is_read_after_a_pending_download_on_another_stream(reader):
    read, source = (READERS | HOST_READERS)[reader], torch.zeros(MIB // 2, dtype=torch.int32)
    sevens, producer = hr.to_device(torch.full_like(source, SEVENS)), _core.Stream(0)
    side_stream(), read(source)
    pause(producer.handle, 0.05)
    filling = hr.to_host_async(sevens, out=source, stream=producer.handle)
    assert values_of(read(source)) == [SEVENS]
    filling.result()


def test_an_array_that_needs_no_move_is_returned_only_after_its_pending_download():
    ones, out = hr.to_device(torch.ones(MIB)), torch.zeros(MIB)
    pause(side_stream(), 0.1)
    download = hr.to_host_async(ones, out=out, stream=side_stream())
    assert hr.to_host({"out": out})["out"].min() == 1
    download.result()


def test_a_pageable_upload_on_a_chosen_stream_passes_the_current_one():
    source, side = np.ones(MIB), side_stream()
    there = hr.to_device(source, like="torch", stream=side)
    del there  # Its memory is the next result's.
    long_pause(seconds=0.5)
    busy = _core.Batch(LEGACY, 0)
    busy.start([])
    future = hr.to_device_async(source, like="torch", stream=side)
    future.result(timeout=60)
    assert not busy.wait(0)


@pytest.mark.parametrize("spell", [np.uint64, ctypes.c_void_p])
def test_a_handle_may_be_any_integer_or_pointer(spell):
    there = hr.to_device(np.zeros(4, "u1"))
    pause(side_stream())
    fill(there, 1, side_stream())
    assert hr.to_host(there, stream=spell(side_stream())).tolist() == [1] * 4
