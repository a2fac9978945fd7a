"""Loads and saves whose system calls fail, stall or kill the process. See failing_calls.cpp."""

import errno
import os
import textwrap
from pathlib import Path

import pytest
from support import python

import headrace as hr

_PRELUDE = """
    import ctypes, errno, os, pathlib, sys, threading, time
    import numpy as np, headrace as hr
    from support import MIB, noise, same

    def variable(name):
        return ctypes.c_int.in_dll(ctypes.CDLL(None), name)

    def uncache(path):
        descriptor = os.open(path, os.O_RDONLY)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)

    folder = pathlib.Path(os.environ["FOLDER"])
    path = folder / "model.safetensors"
"""


def run(code, folder):
    library = Path(hr.__file__).parent.with_name("libfailing_calls.so")
    environment = {**os.environ, "LD_PRELOAD": str(library), "FOLDER": str(folder)}
    return python(textwrap.dedent(_PRELUDE) + textwrap.dedent(code), env=environment)


def printed(code, folder):
    ran = run(code, folder)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout.split()


@pytest.mark.parametrize("fault", [0, errno.ENOSPC], ids=["killed", "full disk"])
@pytest.mark.parametrize("plain_file_system", [False, True])
def test_a_fault_in_any_system_call_leaves_one_whole_checkpoint(tmp_path, fault, plain_file_system):
    code = f"""
        import itertools, shutil
        if {plain_file_system}:
            variable("refused_flags").value = os.O_TMPFILE
            variable("refuses_reservations").value = 1
        versions = [{{"step": n, **{{key: noise(70_000) for key in "abc"}}}} for n in range(2)]

        def save_with_fault(call, **options):
            variable("fault").value, variable("calls_until_fault").value = {fault}, call
            try:
                hr.save(versions[1], path, **options)
            except OSError as failure:
                os._exit(1 if failure.errno == {fault} else 3)
            os._exit(2 if variable("calls_until_fault").value else 0)

        steps = set()
        for old, new, durable in itertools.product([None, 1], [None, 1], [True, False]):
            for call in itertools.count(1):
                shutil.rmtree(folder), folder.mkdir()
                hr.save(versions[0], path, max_shard_bytes=old, durable=False)
                before = set(folder.iterdir())
                if os.fork() == 0:
                    save_with_fault(call, max_shard_bytes=new, durable=durable)
                status = os.waitstatus_to_exitcode(os.wait()[1])
                assert status in (0, 1, 2, 9), (status, call)
                found = hr.load(folder, "cpu", like="numpy")
                for key in "abc":
                    same(found[key], versions[found["step"]][key])
                steps.add(found["step"])
                added = set(folder.iterdir()) - before
                if status in (0, 2):
                    assert found["step"] == 1 and len(os.listdir(folder)) == (4 if new else 1)
                elif status == 1:
                    assert not any(each.suffix == ".tmp" for each in added), added
                    has_new_index = path.with_suffix(".safetensors.index.json") in added
                    assert found["step"] == 1 or has_new_index or not added, added
                if status == 2:
                    assert call > 6
                    break
        print(*sorted(steps))
    """
    assert printed(code, tmp_path) == ["0", "1"]


def test_a_full_disk_during_a_save_from_the_gpu_keeps_the_old_file(tmp_path):
    code = """
        old, new = noise(9 * MIB), hr.to_device(noise(9 * MIB))
        hr.save({"x": old}, path)
        for call in (8, 20, 35):
            variable("fault").value, variable("calls_until_fault").value = errno.ENOSPC, call
            try:
                hr.save({"x": new}, path)
            except OSError as failure:
                print(failure.errno == errno.ENOSPC, path.name in str(failure))
            same(hr.load(path, "cpu", like="numpy")["x"], old)
        print(*os.listdir(folder))
    """
    assert printed(code, tmp_path) == ["True"] * 6 + ["model.safetensors"]


@pytest.mark.parametrize("device", ["0", "'cpu'"])
def test_a_file_that_fails_or_shrinks_in_mid_read_raises(tmp_path, device):
    code = f"""
        path, data = folder / "x.npy", noise(40 * MIB)
        np.save(path, data)
        variable("fault").value, variable("calls_until_fault").value = errno.EIO, 60
        try:
            hr.load(path, {device})
        except OSError as failure:
            print(failure.errno == errno.EIO, "x.npy" in str(failure))
        same(hr.to_host(hr.load(path, {device})), data)

        def shrink():
            while variable("held_reads").value == 0:
                time.sleep(0.001)
            os.truncate(path, MIB)
            variable("holds_reads").value = 0

        hr.save({{"x": data}}, path := folder / "x.safetensors")
        variable("holds_reads").value = 1
        threading.Thread(target=shrink).start()
        try:
            hr.load(path, {device}, out={{"x": hr.to_device(data, {device}, copy=True)}})
        except OSError as failure:
            print("x.safetensors: it has shrunk" in str(failure))
    """
    assert printed(code, tmp_path) == ["True"] * 3


def test_a_blocked_read_holds_up_no_other_copy(tmp_path):
    code = """
        from support import side_stream
        data, stream = noise(40 * MIB), side_stream()
        hr.save({"x": data}, path, durable=False)
        out, other = {"x": hr.to_device(noise(data.shape))}, hr.to_device(noise(data.shape))
        for each in [hr.to_device_async(data, out=other, stream=s) for s in (None, stream)]:
            each.result()
        variable("holds_reads").value = 1
        loading = threading.Thread(target=hr.load, args=(path,), kwargs={"out": out})
        loading.start()
        while variable("held_reads").value < hr.stats().threads:
            time.sleep(0.001)
        hr.to_device_async(data[::-1], out=other, stream=stream).result(timeout=30)
        variable("holds_reads").value = 0
        loading.join()
        same(hr.to_host(other), data[::-1]), same(hr.to_host(out["x"]), data)
    """
    assert printed(code, tmp_path) == []


@pytest.mark.parametrize("refusal", ["pass", "flags.value = os.O_DIRECT", "reads.value = 1"])
def test_a_cold_file_is_read_directly_or_else_through_the_cache(tmp_path, refusal):
    code = f"""
        flags, reads = variable("refused_flags"), variable("refuses_aligned_reads")
        sizes = [3 * MIB + 1, 5, 4099, 70_001, 2 * MIB + 3, *[333] * 3000]
        state = {{str(n): noise(size, "f2") for n, size in enumerate(sizes)}}
        hr.save(state, path)
        {refusal}
        for device in (0, "cpu"):
            out = hr.to_device({{key: noise(x.shape, "f2") for key, x in state.items()}}, device)
            uncache(path)
            for key, found in hr.to_host(hr.load(path, out=out)).items():
                same(found, state[key])
        print(variable("aligned_reads").value)
    """
    (direct_reads,) = map(int, printed(code, tmp_path))
    if refusal == "pass" and direct_reads == 0:
        pytest.skip("this file system keeps the file in memory")
    assert (direct_reads >= 12) == (refusal == "pass")


@pytest.mark.parametrize(("then", "status"), [("pass", 1), ("future.exception()", 0)])
def test_a_background_save_that_fails_is_never_silent(tmp_path, then, status):
    code = f"""
        variable("fault").value, variable("calls_until_fault").value = errno.ENOSPC, 3
        future = hr.save_async({{"x": noise(9)}}, path)
        {then}
        del future
    """
    ran = run(code, tmp_path)
    assert ran.returncode == status
    assert "model.safetensors has failed" in ran.stderr
    assert "No space left" in ran.stderr
    assert not list(tmp_path.iterdir())
