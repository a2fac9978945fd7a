"""Import, fork, Ctrl-C and exit, each in a process of its own."""

import os

import pytest
from support import python

import headrace as hr

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import headrace as hr
from support import MIB, noise, pause, same
array = noise(8 * MIB)
on_gpu = hr.to_device(array)
"""


def succeeds(code, status=0, **options):
    ran = python(code, **options)
    assert (ran.returncode, ran.stderr) == (status, "")
    return ran.stdout


def after_prelude(code):
    return PRELUDE + "if True:" + code


def test_import_starts_no_thread_and_loads_no_driver_or_framework():
    code = """
        import os, sys
        import headrace.distributed
        assert len(os.listdir("/proc/self/task")) == 1
        assert "libcuda" not in open("/proc/self/maps").read()
        assert not {"numpy", "torch", "cupy", "jax"} & sys.modules.keys()
    """
    succeeds(code)


def test_host_arrays_need_no_gpu_and_uploads_say_what_is_missing():
    code = """
        import numpy as np, headrace as hr
        assert hr.to_host([np.ones(2)], dtype="f4")[0].dtype == "f4"
        try:
            hr.to_device(np.ones(2))
        except hr.Error as error:
            assert error.code == "no_device"
            print(error)
    """
    environment = {**os.environ, "HEADRACE_DEVICE": "cuda", "CUDA_VISIBLE_DEVICES": ""}
    assert "HEADRACE_DEVICE=emulated" in succeeds(code, env=environment)


def test_a_forked_child_keeps_downloads_and_is_refused_the_gpu():
    code = """
        import warnings
        warnings.simplefilter("ignore")
        back = hr.to_host(on_gpu)
        pause(seconds=0.3)
        hr.to_host_async(on_gpu)
        future = hr.to_host_async(on_gpu)
        if os.fork() == 0:
            same(back, array)
            back[:] = 0
            try:
                hr.to_device(array)
            except hr.Error as error:
                print("forked" in str(error) and error.code == "invalid_state")
            del future, on_gpu
            sys.exit(0)
        assert os.wait()[1] == 0
        same(back, array)
        same(future.result(), array)
    """
    assert succeeds(after_prelude(code)) == "True\n"


def test_ctrl_c_ends_a_wait_and_leaves_all_usable():
    code = """
        pause(seconds=3)
        future = hr.to_host_async(on_gpu)
        upload = lambda: hr.to_device(array, out=on_gpu)
        for call in (lambda: hr.to_host(on_gpu), upload, future.result):
            try:
                threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
                call()
            except KeyboardInterrupt:
                print(future.done())
        same(future.result(), array)
        same(hr.to_host(on_gpu), array)
    """
    assert succeeds(after_prelude(code)) == "False\n" * 3


def test_ctrl_c_ends_a_long_copy():
    code = """
        columns = [np.broadcast_to(array[::2], (8, 4 * MIB))[:, n:] for n in range(200)]
        before = hr.stats().copies
        def interrupt():
            while hr.stats().copies == before:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=interrupt).start()
        try:
            hr.to_device(columns)
        except KeyboardInterrupt:
            print(hr.stats().copies - before < 200)
    """
    assert succeeds(after_prelude(code)) == "True\n"


@pytest.mark.parametrize(
    "code",
    [
        """
        pinned = hr.pinned_empty(MIB)
        batches = iter(hr.prefetch([array] * 5))
        next(batches)
        pause(seconds=0.5)
        kept = hr.to_host_async(on_gpu)
        hr.to_device_async(noise(8 * MIB))
        """,
        """
        def copy_forever():
            while True:
                hr.to_host_async(hr.to_device(array)).result()
        for _ in range(3):
            threading.Thread(target=copy_forever, daemon=True).start()
        time.sleep(0.2)
        """,
        """
        many = hr.to_device([np.ones(4) for _ in range(3000)])
        def allocate_forever():
            while True:
                hr.to_host(many)
        for _ in range(6):
            threading.Thread(target=allocate_forever, daemon=True).start()
        time.sleep(0.2)
        """,
    ],
    ids=["pending", "daemons", "daemons-in-callbacks"],
)
def test_exit_in_mid_transfer_is_clean(code):
    succeeds(after_prelude(code) + "\nsys.exit(7)", status=7)


def test_the_package_starts_the_command():
    code = "import sys, headrace._command as it; sys.argv[1:] = ['--version']; it.main()"
    assert succeeds(code) == f"headrace {hr.__version__}\n"


def test_an_error_made_from_its_message_has_no_code():
    assert hr.Error("as a DataLoader raises it again").code is None


def test_a_forked_child_drops_a_prefetching_iterator_in_silence():
    run = python("""
        import os, numpy as np, headrace as hr
        batches = iter(hr.prefetch([np.ones(1_000_000)] * 3, ahead=True))
        next(batches)
        if os.fork() == 0:
            del batches
            os._exit(0)
        os.wait()
    """)
    assert run.returncode == 0 and "Traceback" not in run.stderr, run.stderr
