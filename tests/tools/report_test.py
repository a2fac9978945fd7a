"""`headrace report`, on traces that an H200 recorded. They also pin down format 1."""

import gzip
import json
import os
from pathlib import Path

from support import FIXED, SAMPLES, InFolder, headrace, main, recorded


def events_first(contents):
    return json.dumps(dict(sorted(json.loads(contents).items(), reverse=True))).encode()


class Report(InFolder):
    def saved(self, contents):
        Path("trace.json").write_bytes(contents)
        return "trace.json"

    def changed(self, **header):
        trace = json.loads(recorded("pageable"))
        trace["metadata"]["headrace"] |= header
        return self.saved(json.dumps(trace).encode())

    def test_each_slow_program_is_diagnosed_and_its_fix_is_not(self):
        for sample in [*SAMPLES, *FIXED]:
            with self.subTest(sample):
                self.assert_diagnosis(sample, self.report(self.saved(recorded(sample))))

    def test_the_loss_is_measured_against_the_link(self):
        trace = json.loads(recorded("pageable"))
        took = sum(e["dur"] for e in trace["traceEvents"] if e.get("cat") == "copy-call") / 1e6
        needed = 10 * 2**26 / trace["metadata"]["headrace"]["link"]["upload_bytes_per_second"]
        (finding,) = self.report(self.saved(recorded("pageable")))["findings"]
        self.assertAlmostEqual(finding["seconds"], took - needed, delta=0.001)

    def test_a_trace_may_have_been_through_an_editor(self):
        original = recorded("overlap host-waits")
        expected = self.report(self.saved(original))
        pretty = json.dumps(json.loads(original), indent=2, sort_keys=True).encode()
        for contents in (pretty, b"\xef\xbb\xbf" + original.replace(b"\n", b"\r\n")):
            self.assertEqual(self.report(self.saved(contents)), expected)

    def test_a_trace_may_be_gzipped_or_have_its_events_first(self):
        original = recorded("overlap host-waits")
        expected = self.report(self.saved(original))
        for plain in (original, events_first(original)):
            for contents in (plain, gzip.compress(plain)):
                self.assertEqual(self.report(self.saved(contents)), expected)
                Path("other.json").write_bytes(original)
                done = headrace("report", "other.json", "--json", "trace.json")
                self.assertIn("is a trace, and would be overwritten", done.stderr)
                self.assertEqual(Path("trace.json").read_bytes(), contents)

    def test_more_events_than_were_recorded_get_a_warning(self):
        self.assertIn("but 3 were recorded", self.report(self.changed(events=3))["warnings"][0])

    def test_a_truncated_archive_gives_what_it_has(self):
        packed = gzip.compress(recorded("overlap host-waits"))
        report = self.report(self.saved(packed[: len(packed) * 3 // 4]))
        self.assertIn("cut short", report["warnings"][0])

    def test_a_truncated_trace_gives_what_it_has(self):
        whole = recorded("pageable")
        report = self.report(self.saved(whole[: len(whole) * 3 // 4]))
        self.assertIn("cut short", report["warnings"][0])
        self.assertEqual(report["findings"][0]["id"], "pageable-copies")

    def test_other_files_are_refused_by_what_they_are(self):
        whole = recorded("pageable")
        for contents, words in [
            (b"", "is empty"),
            (whole[:60], "cut short before its first event"),
            (whole.replace(b'"dur":', b'"dur";', 1), "stops being JSON at byte"),
            (whole.replace(b'"dur":', b'"dur":-', 1), '"dur" must be a number'),
            (whole.replace(b'"site":', b'"site":9999', 1), '"site" must be a number'),
            (whole.replace(b'"way":"upload"', b'"way":"across"', 1), '"way" is "across"'),
            (whole.replace(b'"ts":', b'"when":', 1), "is damaged after"),
            (b'{"traceEvents": [{"ph": "X", "name": "aten::add"}]}', "is not a trace"),
            (b'{"metadata": {"other": 1}, "traceEvents": []}', "is not a trace"),
            (b"[" * 10**6, "is not a trace"),
            (b"<!doctype html>", "is not a trace"),
            (gzip.compress(whole)[:-8] + bytes(8), "is a damaged gzip file"),
            (gzip.compress(b"<!doctype html>"), "is not a trace"),
            (events_first(whole)[:2000], "cut short before the end of its metadata"),
            (events_first(whole).replace(b'"dur": ', b'"dur": -', 1), '"dur" must be a number'),
            (
                events_first(whole).replace(b'"site": ', b'"site": 999', 1),
                '"site" must be a number',
            ),
            (
                whole.replace(b'"gpu":', b'"more":[' + b"{}," * 10**6 + b'0],"gpu":', 1),
                "is not a trace",
            ),
        ]:
            with self.subTest(words):
                run = headrace("report", self.saved(contents), "--html", "page.html")
                self.assert_refused(run, words)
        self.assert_refused(headrace("report", self.changed(format=2)), "has format 2")
        self.assert_refused(headrace("report", "missing"), "No such file")
        self.assert_refused(headrace("report", "."), "Is a directory")
        self.assertFalse(Path("page.html").exists())

    def test_an_oversized_trace_is_refused_unread(self):
        self.assert_refused(headrace("report", self.changed(events=10**9)), "8,000,000 events")
        os.truncate("trace.json", 2**33)
        self.assert_refused(headrace("report", "trace.json"), "more than 4 GiB")

    def test_the_trace_is_never_overwritten(self):
        trace = self.saved(recorded("pageable"))
        for flag in ("--html", "--json"):
            self.assert_refused(headrace("report", trace, flag, "./trace.json"), "named twice")
        Path("other.json").write_bytes(recorded("pageable"))
        self.assert_refused(headrace("report", "--json", trace, "other.json"), "is a trace")
        self.assertEqual(Path(trace).read_bytes(), recorded("pageable"))

    def test_a_programs_text_cannot_steer_the_terminal(self):
        text = "\x1b[2J{0}\n"
        sites = [[f"{n}{text}", text] for n in range(99)]
        trace = self.changed(command=[text], gpu=text, warnings=[text], sites=sites)
        printed = self.assert_ok(headrace("report", trace)).stdout
        self.assertNotIn("\x1b", printed)
        self.assertEqual(printed.count("\\x1b[2J{0}\\x0a"), 5)


if __name__ == "__main__":
    main()
