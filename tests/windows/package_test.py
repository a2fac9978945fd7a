"""The DLL and the command, as they come out of the zip, under Wine."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import unittest
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["HEADRACE_BUILD"])
SYSTEM_DLLS = {"advapi32.dll", "cfgmgr32.dll", "kernel32.dll", "msvcrt.dll", "ntdll.dll"}


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


class Package(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(suffix=" ü日")
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(folder.name)
        (archive,) = BUILD.glob("headrace-*-windows.zip")
        with zipfile.ZipFile(archive) as opened:
            opened.extractall()
        self.package = Path(archive.stem).resolve()
        self.bin = self.package / "bin"
        for name in ("program.exe", "plugin.dll"):
            shutil.copy(BUILD / "bin" / name, self.bin)

    def start(self, program, *arguments, status=0, **variables):
        kept = {k: v for k, v in os.environ.items() if not k.startswith("HEADRACE_")}
        emulated = {"HEADRACE_DEVICE": "emulated", "HEADRACE_EMULATED_WDDM": "1"}
        # Wine's services would keep a pipe open after the program has ended.
        with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
            ended = subprocess.run(
                [ROOT / "scripts/wine", self.bin / program, *arguments],
                env=kept | emulated | variables,
                stdout=output,
                stderr=output,
                timeout=120,
                check=False,
            )
            output.seek(0)
            text = output.read()
        self.assertEqual(ended.returncode, status, text)
        return text

    def test_the_binaries_need_only_dlls_of_windows(self):
        for name in ("headrace.dll", "headrace.exe"):
            headers = output_of("x86_64-w64-mingw32-objdump", "-p", self.bin / name)
            needed = set(re.findall(r"dll name: (\S+)", headers.lower()))
            self.assertIn("kernel32.dll", needed)
            self.assertEqual(needed - SYSTEM_DLLS, set())

    def test_the_dll_has_the_version_of_the_zip(self):
        resources = output_of("x86_64-w64-mingw32-windres", self.bin / "headrace.dll")
        version = self.package.name.split("-")[1]
        self.assertIn(f"FILEVERSION {version.replace('.', ', ')}, 0", resources)
        self.assertIn(f'"ProductVersion", "{version}"', resources)

    def test_the_manual_links_only_to_files_of_the_zip(self):
        targets = {
            page.parent / target
            for page in (self.package / "README.md", *self.package.glob("docs/*.md"))
            for target in re.findall(r"\]\(([\w./]+)[#)]", page.read_text(encoding="utf-8"))
        }
        self.assertIn(self.package / "docs/c.md", targets)
        self.assertEqual([each for each in targets if not each.exists()], [])

    def test_no_vector_move_needs_a_stack_that_is_aligned_for_avx(self):
        code = output_of("x86_64-w64-mingw32-objdump", "-d", self.bin / "headrace.dll")
        self.assertRegex(code, r"vmovdqu.*%ymm")
        self.assertEqual(re.findall(r"vmov(?:dqa|ap[sd]).*%[yz]mm.*", code), [])

    def test_a_c_program_builds_from_the_zip(self):
        output_of(
            *("x86_64-w64-mingw32-gcc-posix", "-std=c99", ROOT / "tests/c99_test.c"),
            *(f"-I{self.package}/include", self.package / "lib/headrace.lib"),
            *("-o", self.bin / "c99.exe"),
        )
        self.start("c99.exe", "data.bin")

    def test_a_cpp_program_builds_from_the_zip(self):
        output_of(
            *("x86_64-w64-mingw32-g++-posix", "-std=c++20", "-static", "-o", self.bin / "cpp.exe"),
            *(ROOT / "examples/01_round_trip.cpp", f"-I{self.package}/include"),
            *(f"-L{self.package}/lib", "-lheadrace", "-lcfgmgr32", "-lntdll"),
        )
        self.start("cpp.exe")

    def test_the_exit_finishes_the_jobs_of_a_queue(self):
        self.assertIn("the job ran", self.start("program.exe", "jobs"))

    def test_the_exit_of_either_c_runtime_finishes_a_pending_write(self):
        for runtime in ("ucrtbase.dll", "msvcrt.dll"):
            self.start("program.exe", runtime)
            self.assertTrue(Path("out.bin").read_bytes() == b"x" * (5 << 20), runtime)
            Path("out.bin").unlink()

    def test_an_exit_that_loses_a_write_fails(self):
        text = self.start("program.exe", "stalled", status=1, HEADRACE_EXIT_TIMEOUT="1")
        self.assertIn("unfinished downloads", text)

    def test_a_plugin_whose_statics_own_threads_can_be_freed_and_left_to_the_exit(self):
        self.start("program.exe", "plugin-unloaded")
        self.start("program.exe", "plugin-left-to-the-exit")

    def test_a_driver_beside_the_program_is_not_loaded(self):
        for folder in (self.bin, Path()):
            shutil.copy(BUILD / "bin/decoy.dll", folder / "nvcuda.dll")
        text = self.start("program.exe", "device", status=3, HEADRACE_DEVICE="cuda")
        self.assertIn("the NVIDIA driver cannot be loaded (nvcuda.dll", text)
        self.assertIn("no NVIDIA driver is installed", self.start("headrace.exe", "doctor"))

    def test_an_error_quotes_a_variable_in_utf8(self):
        self.assertIn("é日", self.start("program.exe", "device", status=3, HEADRACE_DEVICE="é日"))

    def test_bench_verifies_every_group_and_a_file(self):
        groups = ("copy", "shape", "layout", "everyday", "files", "offload")
        self.start(
            "headrace.exe", "bench", *(f"--group={each}" for each in groups), "--json=π.json"
        )
        cases = json.loads(Path("π.json").read_text())["cases"]
        self.assertGreater(len(cases), 60)
        self.assertTrue(all(each["verified"] for each in cases))
        Path("日本.bin").write_bytes(os.urandom(3_000_001))
        self.assertIn(
            "Every byte was verified", self.start("headrace.exe", "bench", "--file=日本.bin")
        )

    def test_doctor_examines_the_host_and_leaves_only_its_report(self):
        Path("out.json").write_text("an older report")
        before = set(Path().iterdir())
        self.start("headrace.exe", "doctor", "--json", "out.json")
        report = json.loads(Path("out.json").read_text())
        self.assertEqual(report["findings"][0]["id"], "no-gpu")
        self.assertEqual(report["host"]["usable_cpus"], len(os.sched_getaffinity(0)))
        self.assertGreater(report["host"]["disk"]["bytes_per_second"]["write"], 0)
        self.assertEqual(set(Path().iterdir()), before)

    def test_report_explains_a_trace_from_linux(self):
        shutil.copy(ROOT / "tests/tools/traces/pageable.json.gz", "trace é.gz")
        text = self.start("headrace.exe", "report", "trace é.gz", "--json", "--html", "page.html")
        self.assertEqual([each["id"] for each in json.loads(text)["findings"]], ["pageable-copies"])
        self.assertIn("<noscript>", Path("page.html").read_text())

    def test_profile_and_run_say_that_they_need_linux(self):
        for command in ("profile", "run"):
            text = self.start("headrace.exe", command, "--", "program.exe", status=1)
            self.assertIn(f"{command} needs Linux", text)


if __name__ == "__main__":
    unittest.main()
