"""The engine finds the CPUs that the process may use, whatever has bound its threads."""

import ast
import ctypes.util
import os

import pytest
from support import python

import headrace as hr

CPUS = sorted(os.sched_getaffinity(0))
pytestmark = pytest.mark.skipif(hr.stats().threads < 2, reason="needs two CPUs")


def engine_after(setup, **variables):
    """Returns the number of threads, the workers' CPUs and the main thread's CPUs."""
    run = python(
        f"""
        import ctypes, os, pathlib
        {setup}
        import headrace as hr
        hr.to_device_async(memoryview(bytes(2**22)).cast("i")).result()
        names = pathlib.Path("/proc/self/task").glob("*/comm")
        workers = [int(each.parent.name) for each in names if each.read_text() == "headrace\\n"]
        widest = max(map(os.sched_getaffinity, workers), key=len)
        print((hr.stats().threads, sorted(widest), sorted(os.sched_getaffinity(0))))
        """,
        env={**os.environ, **variables},
    )
    assert run.returncode == 0, run.stderr
    return ast.literal_eval(run.stdout)


def bind(cpus):
    return f"os.sched_setaffinity(0, {cpus})"


LOAD_OPENMP = "ctypes.CDLL('libgomp.so.1')"


@pytest.mark.parametrize("variable", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "threads"}])
def test_openmp_binds_the_main_thread_and_not_the_workers(variable):
    found = engine_after(f"{bind(CPUS[:2])}; {LOAD_OPENMP}", **variable)
    assert found[:2] == (2, CPUS[:2]) and len(found[2]) == 1


def test_a_binding_by_the_user_holds_under_openmp():
    last = CPUS[-1:]
    for setup in (f"{bind(last)}; {LOAD_OPENMP}", f"{LOAD_OPENMP}; {bind(last)}"):
        assert engine_after(setup, OMP_PROC_BIND="true") == (1, last, last)


@pytest.mark.skipif(hr.stats().threads < 4, reason="needs four CPUs")
def test_ranks_divide_the_cpus_of_their_launcher():
    assert engine_after(bind(CPUS[:2]), LOCAL_WORLD_SIZE="2")[0] == 2


@pytest.mark.parametrize(
    "variable", [{"OMP_PROC_BIND": "true"}, {"KMP_AFFINITY": "granularity=fine,compact"}]
)
@pytest.mark.parametrize("cpus", [CPUS[:2], CPUS[-1:]])
def test_llvms_runtime_binds_the_main_thread_and_not_the_workers(variable, cpus):
    if (llvm := ctypes.util.find_library("omp")) is None:
        pytest.skip("needs LLVM's OpenMP runtime")
    setup = (
        f"{bind(cpus)}; omp = ctypes.CDLL({llvm!r}); "
        "omp.GOMP_parallel_start(ctypes.CDLL(None).getpid, None, 0); omp.GOMP_parallel_end()"
    )
    assert engine_after(setup, **variable)[:2] == (len(cpus), cpus)


def test_a_runtime_that_has_not_started_is_left_alone(tmp_path):
    if (llvm := ctypes.util.find_library("omp")) is None:
        pytest.skip("needs LLVM's OpenMP runtime")
    # As in a conda environment, the library goes by GNU's name.
    setup = (
        f"ctypes.CDLL({llvm!r}); "
        "path = next(x for x in open('/proc/self/maps').read().split() if 'libomp' in x); "
        f"import shutil; ctypes.CDLL(shutil.copy(path, '{tmp_path}/libgomp.so.1'))"
    )
    assert engine_after(setup, OMP_PROC_BIND="true")[2] == CPUS
