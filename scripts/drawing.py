"""What the manual's charts share: reading a benchmark's JSON, and the elements of an SVG file."""

import json
import math
from collections.abc import Sequence
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"

# Light and dark. A chart has its own paper, since a page's theme need not be the browser's.
COLOURS = {
    "paper": ("#ffffff", "#0d1117"),
    "ink": ("#1f2328", "#f0f6fc"),
    "quiet": ("#59636e", "#9198a1"),
    "ours": ("#0969da", "#4493f8"),
    "plain": ("#afb8c1", "#59636e"),
    "green": ("#1a7f37", "#3fb950"),
    "orange": ("#bc4c00", "#db6d28"),
}


class UnusableError(Exception):
    """Results that no chart may be drawn from."""


class Results:
    """One file of measurements from a real GPU, all verified."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            whole = json.loads(path.read_bytes())
            if whole["format"] != 1:
                raise UnusableError(f"{path} has format {whole['format']!r}, and only 1 is known")
            if whole["device"]["emulated"] is not False:
                raise UnusableError(f"{path} is from the emulated device; measure on a GPU")
            self.gpu = str(whole["device"]["name"])
            self.cases = {case["name"]: case for case in whole["cases"]}
            wrong = [case["name"] for case in whole["cases"] if case["verified"] is not True]
        except (KeyError, TypeError, ValueError) as problem:
            raise UnusableError(f"{path} is not a benchmark's JSON: {problem!r}") from None
        if wrong:
            raise UnusableError(f"{path}: the bytes of {wrong[0]} were not verified")

    def number(self, case: str, *keys: str) -> float:
        if case not in self.cases:
            raise UnusableError(f"{self.path} has no case {case}; run the whole benchmark")
        value = self.cases[case]
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise UnusableError(f"{self.path}: {case} has no positive {'.'.join(keys)}")
        return float(value)

    def speed(self, case: str, contender: str) -> float:
        return self.number(case, "bytes") / self.number(case, "seconds", contender) / 1e9


def paint(colour: str) -> str:
    """The attribute serves viewers that know no CSS, and the class the dark theme."""
    return f'class="{colour}" fill="{COLOURS[colour][0]}"'


def _spelled(attributes: dict[str, object]) -> str:
    return "".join(f' {name.replace("_", "-")}="{value}"' for name, value in attributes.items())


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return (
        f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" rx="2" {paint(colour)}/>'
    )


def text(x: float, y: float, words: str, colour: str = "ink", **attributes: object) -> str:
    more = _spelled(attributes)
    return f'<text x="{x:.1f}" y="{y}" {paint(colour)}{more}>{escape(words)}</text>'


def line(points: Sequence[tuple[float, float]], colour: str, **attributes: object) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    stroke = f'class="{colour}-line" stroke="{COLOURS[colour][0]}" fill="none"'
    return f'<polyline points="{path}" {stroke}{_spelled(attributes)}/>'


def page(title: str, width: int, height: int, parts: list[str]) -> str:
    dark = " ".join(
        f".{name} {{ fill: {shade} }} .{name}-line {{ stroke: {shade} }}"
        for name, (_, shade) in COLOURS.items()
    )
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" font-size="13" '
        'font-family="Helvetica, Arial, sans-serif">',
        f"<title>{escape(title)}</title>",
        f"<style>@media (prefers-color-scheme: dark) {{ {dark} }}</style>",
        box(0, 0, width, height, "paper"),
        *parts,
        "</svg>\n",
    ]
    return "\n".join(lines)
