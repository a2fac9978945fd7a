"""`park` and `Parked.fetch`."""

import collections
import dataclasses
import gc
import os
import pickle
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MIB, Interface, fill, noise, on_gpu, pause, peek, python, real_gpu, same
from test_load import DTYPES, assert_same_tensors, bits, random_tensor

import headrace as hr


@dataclasses.dataclass
class Cache:
    keys: object
    steps: list


def test_a_nest_comes_back_as_it_was_parked_and_holds_no_source():
    values = {str(dtype): random_tensor((300, 200), dtype) for dtype in DTYPES}
    values |= {"0-d": random_tensor(()), "empty": torch.empty(0, 3)}
    tensors, array, step = hr.to_device(values), noise((9, 5), "f2"), torch.tensor(3.0)
    nest = {"all": tensors, "cache": Cache(hr.to_device(array), [step, "text"])}
    sources = list(map(weakref.ref, tensors.values()))
    parked = hr.park(nest)
    step += 1
    nest["cache"].steps.append(None)
    del nest, tensors
    assert not any(each() is not None for each in sources)
    assert parked.nbytes == sum(each.nbytes for each in (*values.values(), array))
    for _ in range(2):
        found = parked.fetch()
        assert all(map(on_gpu, found["all"].values()))
        assert_same_tensors(found["all"], values)
        same(peek(found["cache"].keys), array)
        assert found["cache"].steps == [3.0, "text"]
        found["cache"].steps[0] += 1
        found["cache"].steps.clear()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from([torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.int8]),
    st.integers(-70, 70),
    st.sampled_from([0.0, 0.07, 0.5, 0.99]),
    st.sampled_from([1e-42, 1e-6, 1.0, 1e4, 1e38]),
    st.integers(1, 2),
)
def test_every_value_comes_back_exactly(dtype, extra, zeros, scale, step):
    size = (MIB + 2**14) // dtype.itemsize + extra
    values = torch.randn(size * step) * scale * (torch.rand(size * step) >= zeros)
    values[:3] = torch.tensor([float("nan"), float("inf"), -0.0])
    values = values.to(dtype)
    parked = hr.park(hr.to_device(values)[::step])
    assert bool(bits(parked.fetch()) == bits(values[::step]))
    assert parked.packed_bytes < 1.002 * parked.nbytes


@pytest.mark.parametrize(
    ("make", "least"),
    [
        (torch.Tensor.bfloat16, 1.4),
        (torch.Tensor.half, 1.11),
        (torch.Tensor.float, 1.16),
        (lambda x: x.bfloat16().float(), 2.3),
        (lambda x: x.bfloat16().relu(), 2.3),
        (lambda x: x > 1.7, 8),
    ],
)
def test_stats_show_how_well_each_kind_of_data_packs(make, least):
    gc.collect()
    before = hr.stats().parked_bytes
    parked = hr.park(hr.to_device(make(torch.randn(2 * MIB))))
    assert parked.nbytes / parked.packed_bytes > least
    assert hr.stats().parked_bytes - before <= parked.nbytes <= hr.stats().parked_bytes
    assert parked.packed_bytes <= hr.stats().packed_bytes


def test_layouts_are_kept_and_out_may_have_others():
    image = torch.randn(4, 3, 200, 200).to(memory_format=torch.channels_last)
    many_axes = torch.randn([2] * 12).permute(*range(11, -1, -1))
    repeated = hr.to_device(torch.randn(300, 1)).expand(300, 1000)
    values = {"image": image, "many": many_axes, "repeated": hr.to_host(repeated)}
    parked = hr.park(hr.to_device(values) | {"repeated": repeated})
    found = parked.fetch()
    assert_same_tensors(found, values)
    assert (found["image"].stride(), found["many"].stride()) == (image.stride(), many_axes.stride())

    out = hr.to_device({name: torch.zeros_like(each) for name, each in values.items()})
    out["image"] = hr.to_device(torch.zeros(4, 3, 200, 400))[..., ::2]
    version = out["image"]._version
    assert parked.fetch(out=dict(reversed(out.items())))["image"] is out["image"]
    assert_same_tensors(out, values)
    assert out["image"]._version > version


@pytest.mark.parametrize("size", [100, 3 * MIB])
@pytest.mark.parametrize("wrap", [lambda x: x, Interface])
def test_both_calls_are_ordered_with_the_stream(size, wrap):
    source, out = hr.to_device([noise(size), noise(size)])
    hr.park(source).fetch()  # The first call loads the kernels, which waits for the GPU.
    pause()
    fill(source, 7)
    parked = hr.park(wrap(source))
    fill(source, 8)
    pause()
    fill(out, 9)
    parked.fetch(out=wrap(out))
    assert np.unique(peek(parked.fetch())).tolist() == np.unique(peek(out)).tolist() == [7]


@real_gpu
def test_a_source_may_be_dropped_at_once_on_any_stream():
    cupy = pytest.importorskip("cupy")
    values = torch.randn(8 * MIB)
    for _ in range(2):
        tensor, array = values.cuda(), cupy.asarray(values.numpy())
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(50_000_000)
            parked = hr.park([tensor, array])
        del tensor, array
        reused = torch.zeros(8 * MIB, device="cuda"), cupy.zeros(8 * MIB, "f4")
        tensor, array = parked.fetch()
        assert torch.equal(tensor.cpu(), values) and np.array_equal(array.get(), values.numpy())
        del reused


def test_bad_arguments_are_refused_before_anything_is_written():
    first, second = hr.to_device([torch.ones(4), torch.ones(4)])
    parked = hr.park(collections.OrderedDict(a=first, b=second))
    first.zero_()
    for other, error, words in [
        (hr.to_device(torch.ones(5)), ValueError, r"out\['b'\] has shape \(5,\)"),
        (hr.to_device(torch.ones(4).half()), ValueError, r"out\['b'\] is float16"),
        (np.ones(4, "f4"), ValueError, "must be on GPU 0"),
        (first, ValueError, "overlap"),
    ]:
        with pytest.raises(error, match=words):
            parked.fetch(out={"a": first, "b": other})
    assert first.tolist() == [0] * 4
    with pytest.raises(ValueError, match=r"x\[0\] requires grad"):
        hr.park([second.requires_grad_()])
    with pytest.raises(TypeError, match="sparse"):
        hr.park(torch.ones(2).to_sparse())
    with pytest.raises(TypeError, match="belong to this process"):
        pickle.dumps(parked)


def test_empty_cache_gives_pinned_memory_back():
    source = hr.to_device(noise(9 * MIB))
    hr.empty_cache()
    before = hr.stats().pinned_bytes
    hr.park(source)
    hr.empty_cache()
    assert hr.stats().pinned_bytes <= before


def test_a_full_store_raises_memory_error_and_recovers():
    code = """
        import numpy as np, pytest, headrace as hr
        from support import MIB, noise, same
        values = noise(5 * MIB)
        source = hr.to_device(values)
        first = hr.park(source)
        with pytest.raises(MemoryError, match="HEADRACE_PARK_LIMIT"):
            hr.park([source, source])
        same(hr.to_host(first.fetch()), values)
        del first
        same(hr.to_host(hr.park([source, source]).fetch()[1]), values)
    """
    ran = python(code, env={**os.environ, "HEADRACE_PARK_LIMIT": "12MiB"})
    assert (ran.returncode, ran.stderr) == (0, "")


def test_the_exit_and_a_fork_leave_parked_arrays_alone():
    code = """
        import os, sys, headrace as hr
        from support import MIB, noise, pause, same
        values = noise(2 * MIB)
        parked = hr.park(hr.to_device(values))
        if os.fork() == 0:
            del parked
            os._exit(0)
        assert os.wait()[1] == 0
        same(hr.to_host(parked.fetch()), values)
        pause()
        running = hr.park(parked.fetch())
    """
    assert python(code).returncode == 0
