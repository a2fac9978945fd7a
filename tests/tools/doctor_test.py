"""`headrace doctor`, on this machine."""

import json
import shutil
import sys
from pathlib import Path

from support import BUILD, COMMAND, InFolder, execute, headrace, main, needs, no_gpu, real_gpu


class Doctor(InFolder):
    def examine(self, *flags, **variables):
        return json.loads(self.assert_ok(headrace("doctor", "--json", *flags, **variables)).stdout)

    def test_without_a_gpu_it_reports_the_host_and_what_is_missing(self):
        run = self.assert_ok(headrace("doctor", "--json", "out.json", CUDA_VISIBLE_DEVICES=""))
        self.assertRegex(run.stdout, r"memcpy, by threads +1: [\d.]+ GB/s")
        self.assertIn("1. No GPU can be used", run.stdout)
        report = json.loads(Path("out.json").read_text())
        self.assertEqual((report["format"], report["gpus"]), (1, []))
        self.assertRegex(report["findings"][0]["evidence"], "driver|no CUDA-capable device")
        self.assertGreater(report["host"]["memory_bytes"], 0)
        self.assertRegex(
            run.stdout, r"Disk +[\d.]+ [MG]B/s cold read, [\d.]+ [MG]B/s durable write"
        )
        self.assertGreater(report["host"]["disk"]["bytes_per_second"]["write"], 0)
        self.assertEqual([each.name for each in Path().iterdir()], ["out.json"])

    @no_gpu
    def test_each_rank_has_its_share_of_the_cpus_and_its_own_file(self):
        rank = {"RANK": "1003", "LOCAL_RANK": "3", "LOCAL_WORLD_SIZE": "1000"}
        run = self.assert_ok(headrace("doctor", "--json", "out.json", **rank))
        self.assertIn("Rank 1003", run.stdout)
        (line,) = Path("out.1003.json").read_text().splitlines()
        self.assertEqual(json.loads(line)["host"]["usable_cpus"], 1)

    @no_gpu
    def test_slurm_names_the_ranks_of_each_node(self):
        rank = {"SLURM_PROCID": "9", "SLURM_LOCALID": "1", "SLURM_NODEID": "2"}
        run = self.assert_ok(headrace("doctor", SLURM_STEP_TASKS_PER_NODE="4(x2),3", **rank))
        self.assertRegex(run.stdout, r"Rank 9\D+3 ")

    def test_an_old_driver_is_not_taken_for_a_missing_gpu(self):
        old = {"LD_LIBRARY_PATH": str(BUILD / "lib/old"), "HEADRACE_DEVICE": ""}
        (finding,) = [each for each in self.examine(**old)["findings"] if each["id"] == "no-gpu"]
        self.assertRegex(finding["evidence"], r"supports CUDA 11\.8.*needs driver 5\d\d")
        self.assertIn("Update the driver", finding["remedy"])
        self.assert_refused(headrace("bench", **old), "needs driver")
        self.assert_refused(headrace("profile", "--", "true", **old), "needs driver")

    def test_a_shell_under_slurm_is_no_rank(self):
        shell = {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_STEP_TASKS_PER_NODE": "1"}
        self.assertIsNone(self.examine(**shell)["rank"])

    @no_gpu
    def test_only_the_task_with_the_terminal_of_srun_is_a_shell(self):
        task = {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_STEP_TASKS_PER_NODE": "16"}
        task["SLURM_PTY_PORT"] = "40000"
        in_terminal = "import pty, sys; pty.spawn(sys.argv[1:])"
        for launcher in (["setsid", "--wait"], [sys.executable, "-c", in_terminal]):
            self.assert_ok(execute(*launcher, COMMAND, "doctor", "--json", "out.json", **task))
        self.assertEqual(sorted(map(str, Path().glob("out*"))), ["out.0.json", "out.json"])

    def test_bad_requests_are_refused(self):
        self.assert_refused(headrace("doctor", "--device", "999"), "GPU")
        self.assert_refused(headrace("doctor", "--device", "fast"), "--device", status=2)
        self.assert_refused(headrace("doctor", "--json", "missing/out.json"), "cannot write")

    @real_gpu
    def test_it_measures_a_gpu_and_notices_blocking_launches(self):
        report = self.examine("--device", "0", CUDA_LAUNCH_BLOCKING="1")
        measured = report["gpus"][0]["measured"]
        self.assertTrue(measured["verified"])
        for name, speed in measured["bytes_per_second"].items():
            self.assertTrue(speed or name.startswith(("near", "far")), name)
        self.assertGreater(report["gpus"][0]["pcie"]["width"], 0)
        self.assertIn("launch-blocking", [each["id"] for each in report["findings"]])

    def assert_two_ranks_report(self, *launcher):
        lines = self.assert_ok(execute(*launcher, COMMAND, "doctor", "--json")).stdout.splitlines()
        reports = sorted(map(json.loads, lines), key=lambda each: each["rank"])
        self.assertEqual([(each["rank"], len(each["gpus"])) for each in reports], [(0, 1), (1, 1)])

    @real_gpu
    def test_ranks_of_mpirun(self):
        if not shutil.which("mpirun"):
            self.skipTest("needs mpirun")
        self.assert_two_ranks_report("mpirun", "--allow-run-as-root", "-n", "2")

    @needs("torch")
    def test_ranks_of_torchrun(self):
        torchrun = (sys.executable, "-m", "torch.distributed.run")
        self.assert_two_ranks_report(*torchrun, "--nproc-per-node=2", "--no-python")


if __name__ == "__main__":
    main()
