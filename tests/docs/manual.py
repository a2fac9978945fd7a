"""Reads README.md and the pages under docs/ for the tests beside it."""

import ctypes
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]
_FENCED = re.compile(r"^( *)(`{3,}|~{3,})([^\n]*)\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    page: Path
    line: int  # Of its first line of code.
    language: str
    code: str

    def __str__(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"

    @property
    def is_program(self):
        """A program stands alone. Any other block gets its free names from a prelude."""
        return self.page == README or "int main(" in self.code


def blocks(language=None):
    found = []
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for fence in _FENCED.finditer(text):
            code = re.sub(f"(?m)^{fence[1]}", "", fence[4])
            found.append(Block(page, text.count("\n", 0, fence.start(4)) + 1, fence[3], code))
    found = [block for block in found if language in (None, block.language)]
    assert found, f"the manual has no block of {language}"
    return found


def shell_lines():
    for block in blocks("sh"):
        for line in block.code.replace("\\\n", " ").splitlines():
            yield block, line.partition(" #")[0]


def prose(page):
    return _FENCED.sub("", page.read_text(encoding="utf-8"))


def skip_if_the_gpu_is_missing():
    """Called before any compiler or framework is started, so that a skip costs nothing."""
    if os.environ["HEADRACE_DEVICE"] == "emulated":
        return
    try:
        if ctypes.CDLL("libcuda.so.1").cuInit(0) == 0:
            return
    except OSError:
        pass
    print("SKIPPED: this run of the manual's code needs a GPU.")
    sys.exit(77)
