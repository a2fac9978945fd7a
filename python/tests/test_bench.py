"""The benchmark commands, with any GPU hidden."""

import json
import os
import subprocess
import sys

import pytest
from support import emulated


def bench(*arguments, module="headrace.bench"):
    command = [sys.executable, "-m", module, *arguments]
    environment = {**os.environ, "HEADRACE_DEVICE": "", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("option", "value", "status", "words"),
    [
        ("--device", "0", 1, "HEADRACE_DEVICE=emulated"),
        ("--device", "1", 2, "use a visible GPU's number"),
        ("--json", "-", 2, "name a file"),
    ],
)
def test_the_benchmark_refuses_what_the_command_does(option, value, status, words):
    ran = bench(option, value)
    assert (ran.returncode, ran.stdout) == (status, "")
    assert words in ran.stderr


@emulated
def test_the_benchmark_checks_bytes_and_claims_no_speed(tmp_path):
    (tmp_path / "link").symlink_to("run.json")
    ran = bench("--device", "emulated", "--json", tmp_path / "link")
    assert ran.returncode == 0, ran.stderr
    run = json.loads((tmp_path / "run.json").read_text())
    assert run["device"]["emulated"] and len(run["cases"]) >= 7
    assert all(case["verified"] and case["seconds"] == {} for case in run["cases"])


@emulated
def test_the_everyday_cases_check_their_bytes(tmp_path):
    ran = bench("--device", "emulated", "--group", "everyday", "--json", tmp_path / "run.json")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    names = {case["name"] for case in json.loads((tmp_path / "run.json").read_text())["cases"]}
    assert {"serve-batch-1", "torch-up-omp-bound-256MiB", "prefetch-mlp-4-workers"} <= names


@emulated
def test_the_file_cases_check_their_bytes(tmp_path):
    ran = bench("--device", "emulated", "--group", "files", "--json", tmp_path / "run.json")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert len(json.loads((tmp_path / "run.json").read_text())["cases"]) >= 10


@emulated
def test_the_sweep_has_the_same_sizes_in_both_languages(tmp_path):
    options = ("--device=emulated", "--cores=1", "--host=idle", "--json", tmp_path / "run.json")
    ran = bench(*options, module="headrace.bench.sweep")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    names = [case["name"] for case in json.loads((tmp_path / "run.json").read_text())["cases"]]
    assert "sweep-down-1073741824B-cpp-1-cores-idle" in names
    assert [each.replace("cpp", "torch") for each in names[:26]] == names[26:]


def test_the_sweep_says_why_a_command_has_failed():
    ran = bench("--cores=1", "--host=busy", "--language=cpp", module="headrace.bench.sweep")
    assert ran.returncode == 1 and "no usable GPU" in ran.stderr
