#!/usr/bin/env python3
"""Draws the README's chart from the JSON of `headrace bench` and `python -m headrace.bench`."""

import argparse
import json
import math
import sys
from html import escape
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).resolve().parents[1] / "docs"

# Each row's label and case, and the C++ case that measured the link in its direction.
CPP_ROWS = [
    ("Upload 1 GiB", "upload-1GiB", "upload-1GiB"),
    ("Download 1 GiB", "download-1GiB", "download-1GiB"),
    ("Upload 10,000 pieces of 4 KiB", "batch-up-10000x4KiB", "batch-up-10000x4KiB"),
    ("Upload 256 MiB on one core", "upload-one-core-256MiB", "upload-one-core-256MiB"),
]
PYTHON_ROWS = [
    ("Upload a tensor of 512 MiB", "torch-up-512MiB", "upload-1GiB"),
    ("Download it into new memory", "torch-down-512MiB", "download-1GiB"),
    ("Upload BERT's state dict", "bert-base-up", "upload-1GiB"),
]

# In pixels. The bars run from LEFT to RIGHT, and two columns of numbers follow.
WIDTH, MARGIN, LEFT, RIGHT, RATIO_END = 800, 16, 226, 640, 716
HEADING, ROW, BAR = 26, 38, 15

# Light and dark. The chart has its own paper, since a page's theme need not be the browser's.
COLOURS = {
    "paper": ("#ffffff", "#0d1117"),
    "ink": ("#1f2328", "#f0f6fc"),
    "quiet": ("#59636e", "#9198a1"),
    "ours": ("#0969da", "#4493f8"),
    "plain": ("#afb8c1", "#59636e"),
}


class UnusableError(Exception):
    """Results that no chart may be drawn from."""


class Row(NamedTuple):
    """Speeds are in GB/s."""

    label: str
    headrace: float
    plain: float
    link: float
    cores: float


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

    def row(self, label: str, case: str, baseline: str, link: float) -> Row:
        cores = self.number(case, "cpu_seconds") / self.number(case, "seconds", "headrace")
        return Row(label, self.speed(case, "headrace"), self.speed(case, baseline), link, cores)


def paint(colour: str) -> str:
    """The attribute serves viewers that know no CSS, and the class the dark theme."""
    return f'class="{colour}" fill="{COLOURS[colour][0]}"'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return (
        f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" rx="2" {paint(colour)}/>'
    )


def text(x: float, y: float, words: str, colour: str = "ink", **attributes: object) -> str:
    more = "".join(f' {name.replace("_", "-")}="{value}"' for name, value in attributes.items())
    return f'<text x="{x:.1f}" y="{y}" {paint(colour)}{more}>{escape(words)}</text>'


def bar(top: int, speed: float, scale: float, colour: str, inside: str) -> list[str]:
    """A long bar holds its number, which after it would meet the link's mark."""
    length = speed * scale
    x, ink = (LEFT + 5, inside) if length > 100 else (LEFT + length + 5, "ink")
    return [box(LEFT, top, length, BAR, colour), text(x, top + 12, f"{speed:.1f}", ink)]


def draw_row(top: int, row: Row, scale: float) -> list[str]:
    middle = top + BAR + 5
    return [
        text(MARGIN, middle, row.label),
        *bar(top, row.headrace, scale, "ours", inside="paper"),
        *bar(top + BAR + 1, row.plain, scale, "plain", inside="ink"),
        box(LEFT + row.link * scale - 1, top, 2, 2 * BAR + 1, "ink"),
        text(RATIO_END, middle, f"{row.headrace / row.plain:.1f}\u00d7", text_anchor="end"),
        text(WIDTH - MARGIN, middle, f"{row.cores:.0f}", text_anchor="end"),
    ]


def draw(gpu: str, sections: dict[str, list[Row]]) -> str:
    title = f"Between ordinary host memory and one {gpu}, in GB/s"
    parts = [
        text(MARGIN, 28, title, font_size=15, font_weight="bold"),
        box(MARGIN, 42, 12, 12, "ours"),
        text(MARGIN + 18, 53, "Headrace"),
        box(116, 42, 12, 12, "plain"),
        text(134, 53, "Without it"),
        box(LEFT, 40, 2, 16, "ink"),
        text(LEFT + 9, 53, "The link: one copy of pinned memory"),
        text(RATIO_END, 53, "Speed-up", "quiet", text_anchor="end"),
        text(WIDTH - MARGIN, 39, "Cores", "quiet", text_anchor="end"),
        text(WIDTH - MARGIN, 53, "busy", "quiet", text_anchor="end"),
    ]
    fastest = max(max(r.headrace, r.plain, r.link) for rows in sections.values() for r in rows)
    top = 64
    for heading, rows in sections.items():
        parts.append(text(MARGIN, top + 18, heading, "quiet", font_weight="bold"))
        top += HEADING
        for row in rows:
            parts += draw_row(top, row, (RIGHT - LEFT) / fastest)
            top += ROW
    height = top + 8
    dark = " ".join(f".{name} {{ fill: {shades[1]} }}" for name, shades in COLOURS.items())
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" role="img" font-size="13" '
        'font-family="Helvetica, Arial, sans-serif">',
        f"<title>{escape(title)}</title>",
        f"<style>@media (prefers-color-scheme: dark) {{ {dark} }}</style>",
        box(0, 0, WIDTH, height, "paper"),
        *parts,
        "</svg>\n",
    ]
    return "\n".join(lines)


def chart(cpp: Results, python: Results) -> str:
    if cpp.gpu != python.gpu:
        raise UnusableError(f"{cpp.path} is from {cpp.gpu}, but {python.path} from {python.gpu}")
    sections = {
        heading: [
            results.row(label, case, baseline, cpp.speed(link, "link"))
            for label, case, link in rows
        ]
        for heading, results, baseline, rows in [
            ("C++, against plain CUDA", cpp, "cuda", CPP_ROWS),
            ("Python, against PyTorch", python, "framework", PYTHON_ROWS),
        ]
    }
    return draw(cpp.gpu, sections)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in [
        ("--cpp", "figures/cpp.json"),
        ("--python", "figures/python.json"),
        ("--output", "speed.svg"),
    ]:
        parser.add_argument(
            flag, type=Path, default=DOCS / default, metavar="FILE", help=f"default: docs/{default}"
        )
    options = parser.parse_args()
    try:
        svg = chart(Results(options.cpp), Results(options.python))
        options.output.write_text(svg, encoding="utf-8")
    except (OSError, UnusableError) as problem:
        sys.exit(f"chart: {problem}")


if __name__ == "__main__":
    main()
