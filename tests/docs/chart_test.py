"""Draws the charts from the committed figures, and from spoiled copies of them."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from manual import ROOT

SCRIPT = ROOT / "scripts/chart.py"
SVG = "{http://www.w3.org/2000/svg}"


class Chart(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.output = self.folder / "speed.svg"
        self.cpp, self.python = (
            json.loads((ROOT / f"docs/figures/{name}.json").read_bytes())
            for name in ("cpp", "python")
        )
        self.upload = next(case for case in self.cpp["cases"] if case["name"] == "upload-1GiB")

    def draw(self, **results):
        command = [sys.executable, SCRIPT, "--output", self.output]
        for name, content in results.items():
            (self.folder / name).write_text(json.dumps(content))
            command += [f"--{name}", self.folder / name]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def drawn(self, **results):
        done = self.draw(**results)
        self.assertEqual(done.returncode, 0, done.stderr)
        return self.output.read_bytes()

    def assert_refused(self, reason):
        done = self.draw(cpp=self.cpp, python=self.python)
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stderr, f"^chart: .*{reason}")
        self.assertFalse(self.output.exists())

    def test_the_committed_chart_shows_the_committed_figures(self):
        committed = (ROOT / "docs/speed.svg").read_bytes()
        self.assertTrue(self.drawn() == committed, "docs/speed.svg is stale; run scripts/chart.py")

    def test_a_row_has_its_speeds_and_cost_to_scale(self):
        seconds = {"headrace": 0.025, "cuda": 0.2, "link": 0.02}
        self.upload.update(bytes=10**9, cpu_seconds=0.3, seconds=seconds)
        parts = list(ElementTree.fromstring(self.drawn(cpp=self.cpp)))
        row = parts[[part.text for part in parts].index("Upload 1 GiB") + 1 :][:7]
        self.assertEqual([part.text for part in row if part.text], ["40.0", "5.0", "8.0\xd7", "12"])
        ours, plain, link = (part for part in row if part.tag == f"{SVG}rect")
        scale = float(ours.get("width")) / 40
        self.assertAlmostEqual(float(plain.get("width")), 5 * scale, delta=0.2)
        self.assertAlmostEqual(float(link.get("x")) + 1 - float(ours.get("x")), 50 * scale, delta=1)

    def test_a_row_that_measured_hand_written_code_has_a_bar_for_it(self):
        seconds = {"headrace": 0.025, "best": 0.01, "cuda": 0.2, "link": 0.02}
        self.upload.update(bytes=10**9, seconds=seconds)
        parts = list(ElementTree.fromstring(self.drawn(cpp=self.cpp)))
        texts = [part.text for part in parts]
        self.assertIn("Best hand-written code", texts)
        row = parts[texts.index("Upload 1 GiB") + 1 : texts.index("Download 1 GiB")]
        self.assertEqual([part.text for part in row if part.text][:3], ["40.0", "100.0", "5.0"])
        ours, best, plain, _ = (part for part in row if part.tag == f"{SVG}rect")
        self.assertAlmostEqual(float(best.get("width")) / float(ours.get("width")), 2.5, delta=0.01)
        next_bar = parts[texts.index("Download 1 GiB") + 1]
        self.assertLess(int(plain.get("y")) + int(plain.get("height")), int(next_bar.get("y")))

    def test_it_names_the_gpu_whatever_that_is_called(self):
        name = self.cpp["device"]["name"] = self.python["device"]["name"] = '<GPU> & "co"'
        chart = ElementTree.fromstring(self.drawn(cpp=self.cpp, python=self.python))
        self.assertIn(name, chart.findtext(f"{SVG}text"))

    def test_it_refuses_the_emulated_device(self):
        self.python["device"]["emulated"] = True
        self.assert_refused("python is from the emulated device")

    def test_it_refuses_wrong_bytes_in_any_case(self):
        self.cpp["cases"].append({"name": "not-drawn", "verified": False})
        self.assert_refused("not-drawn were not verified")

    def test_it_refuses_a_missing_case(self):
        self.cpp["cases"].remove(self.upload)
        self.assert_refused("has no case upload-1GiB")

    def test_it_refuses_a_time_that_is_none(self):
        for time in (None, 0, "1", float("nan")):
            self.upload["seconds"]["cuda"] = time
            self.assert_refused("upload-1GiB has no positive seconds.cuda")

    def test_it_refuses_two_gpus(self):
        self.python["device"]["name"] = "another"
        self.assert_refused("python from another")

    def test_it_refuses_other_json(self):
        self.cpp["format"] = 2
        self.assert_refused("has format 2")
        self.cpp = []
        self.assert_refused("is not a benchmark's JSON")


class SweepChart(unittest.TestCase):
    def test_the_committed_plot_shows_the_committed_figures(self):
        output = Path(self.enterContext(tempfile.TemporaryDirectory()), "sweep.svg")
        subprocess.run(
            [sys.executable, ROOT / "scripts/sweep_chart.py", "--output", output], check=True
        )
        committed = (ROOT / "docs/sweep.svg").read_bytes()
        self.assertTrue(
            output.read_bytes() == committed, "docs/sweep.svg is stale; run scripts/sweep_chart.py"
        )


if __name__ == "__main__":
    unittest.main()
