"""Programs that could crash the interpreter or lose data. Each runs in a process of its own."""

import os

import numpy as np
import pytest
from support import python


def printed(code, **options):
    ran = python(code, **options)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout.split()


def test_forked_workers_read_pinned_arrays():
    code = """
        import torch, headrace as hr
        data = hr.pinned_empty((16, 1024), torch.float32).fill_(7)
        loader = torch.utils.data.DataLoader(data, 8, num_workers=1, multiprocessing_context="fork")
        print(*torch.cat(list(loader)).unique().tolist())
    """
    assert printed(code) == ["7.0"]


def test_a_program_may_end_while_batches_are_on_their_way_from_workers():
    code = """
        import torch, headrace as hr
        data = [[torch.ones(99) for _ in range(50)]] * 99
        loader = torch.utils.data.DataLoader(data, num_workers=2, multiprocessing_context="fork")
        batches = iter(hr.prefetch(loader))
        print(len(next(batches)))
    """
    assert printed(code) == ["50"]


def test_persistent_workers_serve_a_loop_at_exit():
    code = """
        import atexit, multiprocessing.util, torch
        atexit.register(lambda: print(sum(map(int, loader))))
        import headrace as hr
        loader = torch.utils.data.DataLoader(
            range(9), num_workers=1, multiprocessing_context="fork", persistent_workers=True
        )
        print(sum(map(int, hr.prefetch(loader))))
    """
    assert printed(code) == ["36", "36"]


def test_a_host_tensor_may_get_other_memory_during_its_copy():
    code = """
        import numpy as np, torch, headrace as hr
        from support import pause
        size = 2**24
        sevens = hr.to_device_async(torch.full((size,), 7.0)).result()
        for make, change in [
            (lambda: torch.full((size,), 7.0), torch.Tensor.share_memory_),
            (lambda: torch.full((size,), 7.0), lambda x: x.resize_(2 * size)),
            (lambda: torch.from_numpy(np.full(size, 7, "f4")), torch.Tensor.share_memory_),
        ]:
            source, out = make(), make()
            pause(seconds=0.3)
            futures = [hr.to_device_async(source[1:]), hr.to_host_async(sevens, out=out)]
            change(source), change(out)
            print(bool(futures[0].result().eq(7).all()))
            futures[1].result()
    """
    assert printed(code) == ["True"] * 3


def test_a_mapping_cannot_be_closed_under_a_pending_copy():
    code = """
        import mmap, numpy as np, headrace as hr
        from support import pause
        mapping = mmap.mmap(-1, 2**22)
        source = np.ndarray(2**22, "u1", mapping)
        hr.to_device_async(source).result()
        pause(seconds=0.2)
        future = hr.to_device_async(source)
        try:
            mapping.close()
        except BufferError:
            print("refused")
        future.result(timeout=60)
        mapping.close()
    """
    assert printed(code) == ["refused"]


def test_a_numpy_array_keeps_its_memory_during_its_copy():
    code = """
        import numpy as np, torch, headrace as hr
        from support import pause
        source, tensor = np.full(2**24, 7, "u1"), torch.full((2**24,), 7)
        hr.to_device_async(source).result()
        pause(seconds=0.2)
        future = hr.to_device_async(source[1:])
        try:
            source.resize(2**28, refcheck=False)
        except ValueError:
            print("refused")
        imported = hr.to_device_async(np.from_dlpack(tensor))
        tensor.share_memory_()
        print(*(np.unique(hr.to_host(each.result())) for each in (future, imported)))
        source.resize(1, refcheck=False)
    """
    assert printed(code) == ["refused", "[7]", "[7]"]


def test_ids_that_change_during_take_give_rows_or_an_error():
    code = """
        import threading, time, numpy as np, headrace as hr
        table, ids = np.full((100, 4), 7, "f4"), np.zeros(2**18, "i8")
        def refill():
            while True:
                for ids[-1] in (2**40, 0):
                    time.sleep(0.001)
        threading.Thread(target=refill, daemon=True).start()
        found = set()
        while len(found) == 0 or time.process_time() < 2:
            try:
                found.add(float(hr.to_host(hr.take(table, ids))[-1, 0]))
            except (IndexError, ValueError):
                pass
        print(*found)
    """
    assert printed(code) == ["7.0"]


@pytest.mark.parametrize(("seconds", "timeout"), [(2, "10"), (3, "1")])
def test_a_download_at_exit_finishes_or_the_process_fails(tmp_path, seconds, timeout):
    path = tmp_path / "result"
    code = f"""
        import numpy as np, headrace as hr
        from support import pause
        sevens = hr.to_device(np.full(2**22, 7, "u1"))
        hr.to_host_async(sevens).result()
        pause(seconds={seconds})
        hr.to_host_async(sevens, out=np.memmap({str(path)!r}, "u1", "w+", shape=2**22))
    """
    ran = python(code, env={**os.environ, "HEADRACE_EXIT_TIMEOUT": timeout})
    if timeout == "1" and ran.returncode != 0:  # On a GPU, PyTorch may have waited at its own exit.
        assert ran.returncode == 1 and "unfinished downloads" in ran.stderr
    else:
        assert ran.returncode == 0 and (np.fromfile(path, "u1") == 7).all()
