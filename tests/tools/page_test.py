"""The page of `headrace profile`, in headless Chromium."""

import html
import json
import re
import shutil
import sys
from pathlib import Path

from support import InFolder, execute, headrace, main, recorded

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")

# Stands before the page's own scripts, and gives a test's script what a user has.
HELPERS = """
const seen = { errors: [], rectangles: 0 };
addEventListener("error", (event) => seen.errors.push(event.message));
const fillRect = CanvasRenderingContext2D.prototype.fillRect;
CanvasRenderingContext2D.prototype.fillRect = function (...box) {
  seen.rectangles++;
  fillRect.apply(this, box);
};
function rectanglesOfAFrame() {
  seen.rectangles = 0;
  timeline.draw();
  return seen.rectangles;
}
function mouse(type, x, y, more) {
  const box = timeline.canvas.getBoundingClientRect();
  const Kind = type === "wheel" ? WheelEvent : PointerEvent;
  const place = { clientX: box.x + x, clientY: box.y + y };
  timeline.canvas.dispatchEvent(new Kind(type, { ...place, ...more }));
}
function pointAt(x, row) {
  mouse("pointermove", x, AXIS + ROW * (row + 0.5));
  return document.getElementById("details").textContent;
}
const pointAtTheMiddle = () => pointAt(GUTTER + timeline.width / 2, timeline.rows.length - 1);
"""


class Page(InFolder):
    def look_at(self, trace, script):
        """What the script returns when it runs in the trace's page."""
        Path("trace.json").write_bytes(trace)
        self.assert_ok(headrace("report", "trace.json", "--html", "page.html"))
        page = (
            Path("page.html")
            .read_text()
            .replace("<style>", f"<script>{HELPERS}</script><style>", 1)
        )
        Path("page.html").write_text(
            f"{page}<script>const answer = JSON.stringify([(() => {{ {script} }})(), seen.errors]);"
            "document.body.replaceChildren(Object.assign(document.createElement('output'),"
            " { textContent: answer }));</script>"
        )
        flags = (
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        )
        profile = f"--user-data-dir={self.folder / 'browser'}"
        run = execute(BROWSER, *flags, profile, "--window-size=1400,900", "--dump-dom", "page.html")
        found = re.search("<output>(.*)</output>", run.stdout, re.DOTALL)
        self.assertTrue(found, run.stderr)
        answer, errors = json.loads(html.unescape(found[1]))
        self.assertEqual(errors, [])
        return answer

    def test_a_finding_leads_to_its_call(self):
        script = """
            const card = document.querySelector("article");
            card.querySelector("button").click();
            return [card.textContent, pointAtTheMiddle()];
        """
        card, details = self.look_at(recorded("untouched"), script)
        self.assertRegex(card, r"never been touched.* lost.*untouched\.cpp:\d+.*Fix: ")
        self.assertRegex(
            details, r"(?s)^cuMemcpyDtoH\n.*67,108,864 bytes.*finding 1.*untouched\.cpp"
        )

    def test_a_programs_text_stays_text(self):
        text = "</script><!--<script><img src=x onerror=alert(1)>&amp;\u2028`${x}`"
        trace = json.loads(recorded("pageable"))
        header = trace["metadata"]["headrace"]
        header |= {"command": [text], "gpu": text, "warnings": [text], "sites": [[text, text]] * 99}
        header["processes"][0][1] = text
        for event in trace["traceEvents"]:
            event["name"] = text
        script = """
            document.querySelector("article button").click();
            rectanglesOfAFrame();
            pointAtTheMiddle();
            const ids = ["command", "overview", "warnings", "findings", "details"];
            return [document.images.length, ids.map((id) => byId(id).textContent)];
        """
        images, texts = self.look_at(json.dumps(trace).encode(), script)
        self.assertEqual(images, 0)
        for each in texts:
            self.assertIn(text, each)

    def test_a_million_events_draw_by_the_pixel_and_zoom_to_one(self):
        header = json.loads(recorded("pageable"))["metadata"]
        header["headrace"]["events"] = 10**6
        events = ",".join(
            f'{{"ph":"X","cat":"kernel","name":"k{n % 1000}","pid":1,"ts":{n * 2.5},"dur":8,'
            f'"args":{{"stream":{n % 4}}}}}'
            for n in range(10**6)
        )
        script = """
            const frames = [];
            const x = GUTTER + 400;
            for (let n = 0; n < 12; n++) {
              frames.push(rectanglesOfAFrame());
              mouse("wheel", x, 50, { deltaY: -330 });
            }
            const before = timeline.from;
            mouse("pointermove", x, 50, { buttons: 1, movementX: -100 });
            const moved = (timeline.from - before) / timeline.span * timeline.width;
            const at = 10 * Math.round(timeline.timeAt(x) / 10) + 4;
            const pixel = (at - timeline.from) / timeline.span * timeline.width;
            const details = pointAt(GUTTER + pixel, 1);
            return [events.count, timeline.width, frames, moved, at, details];
        """
        trace = f'{{"metadata":{json.dumps(header)},"traceEvents":[{events}]}}'.encode()
        count, width, frames, moved, at, details = self.look_at(trace, script)
        self.assertEqual(count, 10**6)
        self.assertGreater(frames[0], 3 * width)
        self.assertLess(max(frames), 9 * width)
        self.assertLess(frames[-1], 100)
        self.assertAlmostEqual(moved, 100, places=2)
        self.assertEqual(details.splitlines()[0], f"k{round((at - 4) / 2.5) % 1000}")

    def test_an_empty_trace_has_no_timeline(self):
        trace = json.loads(recorded("pageable")) | {"traceEvents": []}
        script = "return document.body.innerText;"
        text = self.look_at(json.dumps(trace).encode(), script)
        self.assertIn("nothing to explain", text)
        self.assertNotIn("Timeline", text)


if __name__ == "__main__":
    if not BROWSER:
        print("skipped: Chromium is not installed")
        sys.exit(77)
    main()
