"""A dropped download's pages serve the next one, and the results are still ordinary arrays."""

import copy
import functools
import io
import os
import pickle

import numpy as np
import pytest
import torch
from support import MIB, noise, python, same

import headrace as hr

SIZE = 32 * MIB
both = pytest.mark.parametrize("like", ["torch", "numpy"])


@functools.cache
def sent():
    values = noise(SIZE)
    return values, hr.to_device(values)


def address_of(array):
    return array.data_ptr() if isinstance(array, torch.Tensor) else array.ctypes.data


def recycled(like):
    """A download into pages that a dropped result has left with other values."""
    dropped = hr.to_host(sent()[1], like=like)
    dropped[:] = 0
    address, cached = address_of(dropped), hr.stats().cached_bytes
    del dropped
    if hr.stats().cached_bytes <= cached:
        pytest.skip("no pages are kept on this system")
    result = hr.to_host(sent()[1], like=like)
    assert address_of(result) == address
    return result


def is_intact(array):
    return np.array_equal(np.asarray(array), sent()[0])


@both
def test_a_view_keeps_the_pages_of_its_result(like):
    view = recycled(like)[::2]
    hr.to_host(sent()[1], like=like)[:] = 0
    same(np.asarray(view), sent()[0][::2])


@both
def test_a_result_can_be_copied_and_pickled(like):
    result = recycled(like)
    assert is_intact(copy.deepcopy(result)) and is_intact(pickle.loads(pickle.dumps(result)))


@both
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_result_survives_a_fork(like):
    result = recycled(like)
    if (child := os.fork()) == 0:
        intact = is_intact(result)
        np.asarray(result)[:] = 0
        del result
        os._exit(not intact)
    assert os.waitpid(child, 0)[1] == 0 and is_intact(result)


def test_a_tensor_can_be_resized_shared_and_saved():
    assert is_intact(recycled("torch").resize_(SIZE + 1)[:SIZE])
    assert is_intact(recycled("torch").share_memory_())
    torch.save(recycled("torch"), file := io.BytesIO())
    assert is_intact(torch.load(io.BytesIO(file.getvalue())))


def test_a_numpy_array_owns_its_memory_and_can_be_resized():
    result = recycled("numpy")
    assert result.flags.owndata and result.base is None
    result.resize(SIZE + 5, refcheck=False)
    assert is_intact(result[:SIZE]) and not result[SIZE:].any()
    result.resize(3, refcheck=False)
    same(result, sent()[0][:3])


def test_the_programs_own_arrays_are_not_recycled():
    result = recycled("numpy")
    own, cached = result.copy(), hr.stats().cached_bytes
    del own
    assert hr.stats().cached_bytes <= cached


def test_a_result_that_is_resized_during_an_upload_keeps_its_values():
    result = recycled("torch")
    future = hr.to_device_async(result)
    result.resize_(2 * SIZE)
    hr.to_host(sent()[1], like="torch").zero_()
    assert is_intact(hr.to_host(future.result()))


def test_the_large_arrays_of_a_nest_are_recycled_in_any_layout():
    planes = recycled("torch").view(8, 2048, 2048).permute(0, 2, 1)
    on_gpu = hr.to_device([*planes, torch.ones(3)])
    first = sorted(map(address_of, hr.to_host(on_gpu)[:-1]))
    again = hr.to_host(on_gpu)[:-1]
    assert sorted(map(address_of, again)) == first
    assert all(map(torch.equal, again, planes)) and again[0].stride() == (1, 2048)


def test_a_program_still_fits_its_limit_on_addresses():
    run = python(f"""
        import resource, numpy as np, headrace as hr
        on_gpu = hr.to_device(np.ones({8 * SIZE}, "u1"))
        hr.to_host(on_gpu, out=np.empty({8 * SIZE}, "u1"))  # Starts the threads.
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + {12 * SIZE}, -1))
        assert hr.to_host(on_gpu).all() and np.ones({8 * SIZE}, "u1").all()
    """)
    assert run.returncode == 0, run.stderr


@both
def test_allocating_a_result_leaves_all_its_page_faults_to_the_workers(like):
    # A new process has no recycled pages, which would be resident already.
    run = python(f"""
        import ctypes, mmap
        from headrace import _core, _dtypes, _frameworks
        size, framework = 3 * 2**20 + 1, _frameworks.named({like!r})
        result = framework.recycled_empty((size,), (1,), framework.dtype(_dtypes.NAMED["uint8"]))
        address = _core.locate(result, framework.locator).address
        def resident_pages():
            states = (ctypes.c_ubyte * -(-size // mmap.PAGESIZE))()
            range_ = ctypes.c_void_p(address), ctypes.c_size_t(size)
            assert ctypes.CDLL(None).mincore(*range_, states) == 0
            return sum(each & 1 for each in states)
        assert address % 2**21 == 0 and resident_pages() == 0
        result[0] = 1
        assert resident_pages() != 0
    """)
    assert run.returncode == 0, run.stderr
