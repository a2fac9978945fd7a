#!/usr/bin/env python3
"""Plots the JSON of `python -m headrace.bench.sweep`."""

import argparse
import itertools
import math
import sys
from pathlib import Path

from drawing import DOCS, Results, UnusableError, box, line, page, text

POWERS = (0, 8, 12, 14, 16, 17, 18, 20, 22, 24, 26, 28, 30)
SIZE_LABELS = {0: "1 B", 12: "4 KiB", 16: "64 KiB", 20: "1 MiB", 24: "16 MiB", 30: "1 GiB"}
CORES = {1: "quiet", 2: "orange", 4: "green", 16: "ours"}
LANGUAGES = {"cpp": ("C++", "cuda"), "torch": ("PyTorch", "framework")}
RATIOS = (0.5, 1, 2, 4, 8, 16, 32)

# In pixels. The panels stand in two columns.
WIDTH, MARGIN, TOP, AXIS = 800, 16, 92, 34
PANEL_WIDTH, PANEL_HEIGHT, COLUMN, ROW = 328, 132, 386, 184


def panel(results: Results, left: int, top: int, language: str, way: str, host: str) -> list[str]:
    """The sizes are evenly spaced, and the ratios are on a logarithmic scale."""
    name, baseline = LANGUAGES[language]

    def x_of(power: int) -> float:
        return left + PANEL_WIDTH * POWERS.index(power) / (len(POWERS) - 1)

    def y_of(ratio: float) -> float:
        return top + PANEL_HEIGHT * math.log(RATIOS[-1] / ratio, RATIOS[-1] / RATIOS[0])

    parts = [text(left, top - 8, f"{name}, {way}load, {host} host", font_weight="bold")]
    for ratio in RATIOS:
        ends = [(left, y_of(ratio)), (left + PANEL_WIDTH, y_of(ratio))]
        parts.append(line(ends, "ink" if ratio == 1 else "plain", stroke_width=0.5))
        parts.append(text(left - 6, round(y_of(ratio)) + 4, f"{ratio}", "quiet", text_anchor="end"))
    for power, label in SIZE_LABELS.items():
        parts.append(
            text(x_of(power), top + PANEL_HEIGHT + 16, label, "quiet", text_anchor="middle")
        )
    for cores, colour in CORES.items():
        points = []
        for power in POWERS:
            case = f"sweep-{way}-{2**power}B-{language}-{cores}-cores-{host}"
            ratio = results.speed(case, "headrace") / results.speed(case, baseline)
            points.append((x_of(power), y_of(ratio)))
        parts.append(line(points, colour, stroke_width=2))
    return parts


def chart(results: Results) -> str:
    title = f"Headrace's speed as a multiple of the plain call's, on one {results.gpu}"
    parts = [text(MARGIN, 28, title, font_size=15, font_weight="bold")]
    for place, (cores, colour) in enumerate(CORES.items()):
        parts.append(box(MARGIN + 90 * place, 42, 12, 12, colour))
        parts.append(text(MARGIN + 90 * place + 18, 53, f"{cores} core{'s' * (cores > 1)}"))
    rows = list(itertools.product(LANGUAGES, ("up", "down")))
    for row, (language, way) in enumerate(rows):
        for column, host in enumerate(("idle", "busy")):
            left, top = MARGIN + AXIS + COLUMN * column, TOP + ROW * row
            parts += panel(results, left, top, language, way, host)
    return page(title, WIDTH, TOP + ROW * len(rows) - 20, parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in [("--results", "figures/sweep.json"), ("--output", "sweep.svg")]:
        parser.add_argument(
            flag, type=Path, default=DOCS / default, metavar="FILE", help=f"default: docs/{default}"
        )
    options = parser.parse_args()
    try:
        options.output.write_text(chart(Results(options.results)), encoding="utf-8")
    except (OSError, UnusableError) as problem:
        sys.exit(f"sweep_chart: {problem}")


if __name__ == "__main__":
    main()
