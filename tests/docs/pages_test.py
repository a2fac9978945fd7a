"""Checks the manual's links, the names that it gives, and the blocks that no test can run."""

import functools
import itertools
import json
import os
import re
import shlex
import subprocess
import unittest

from manual import PAGES, README, ROOT, blocks, prose, shell_lines


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link or image."""
    for target in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose(page)):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


def spans(page):
    return re.findall("`([^`]+)`", prose(page))


def shown(pattern):
    """The place and the text of each match, in a sh block or between backticks."""
    lines = [*shell_lines(), *((page.name, span) for page in PAGES for span in spans(page))]
    found = [(place, match) for place, line in lines for match in re.findall(pattern, line)]
    assert found, f"the manual shows nothing like {pattern}"
    return found


def source(*patterns):
    files = (file for pattern in patterns for file in ROOT.glob(pattern) if file.is_file())
    return "\n".join(file.read_text(encoding="utf-8") for file in files)


@functools.cache
def help_of(*subcommand):
    command = [os.environ["HEADRACE_COMMAND"], *subcommand, "--help"]
    return subprocess.check_output(command, text=True)


class Pages(unittest.TestCase):
    def test_no_code_escapes_its_test_under_another_name(self):
        for block in blocks():
            with self.subTest(str(block)):
                self.assertIn(block.language, ("c", "cpp", "python", "sh", "cmake", "json", "text"))

    def test_links_resolve(self):
        for page in PAGES:
            for file, anchor in links(page):
                with self.subTest(f"{page.name} links to {file.name}#{anchor}"):
                    self.assertTrue(file.exists(), "there is no such file")
                    if anchor:
                        self.assertIn(anchor, anchors(file))

    def test_the_readme_leads_to_every_page(self):
        """The pages for developers are listed in the one that the README names."""
        lists = (README, ROOT / "docs/development/contributing.md")
        linked = {file for page in lists for file, _ in links(page)}
        self.assertEqual(set(PAGES) - {README} - linked, set())

    def test_commands_have_the_flags_and_cases_that_are_shown(self):
        for place, arguments in shown(r"(?:^|[\s/])headrace +([^;|&]+)"):
            words = list(itertools.takewhile("--".__ne__, shlex.split(arguments)))
            with self.subTest(f"{place}: headrace {shlex.join(words)}"):
                subcommand = [] if words[0].startswith("-") else words[:1]
                text = help_of(*subcommand)
                self.assertIn(" ".join(["headrace", *subcommand, "[OPTIONS]"]), text)
                for before, word in itertools.pairwise(["headrace", *words]):
                    if word.startswith("-") or before in ("--case", "--group"):
                        self.assertIn(word.partition("=")[0], re.findall(r"[\w-]+", text))

    def test_the_targets_scripts_and_variables_that_are_shown_exist(self):
        makefile = source("Makefile")
        for place, target in shown(r"(?:^|&& )make (\w+)\b(?!=)"):
            self.assertRegex(makefile, f"(?m)^{target}:", place)
        for place, path in shown(r"(?:^|\s)((?:\.ci|docs|scripts|tests|tools)/[\w./-]*)"):
            self.assertTrue((ROOT / path).exists(), f"{place}: there is no {path}")
        code = source(
            "CMakeLists.txt",
            "cmake/*",
            "scripts/*",
            "include/**/*.h",
            "tests/**/*.cu",
            "[st]*/**/*.[ch]pp",
            "tests/**/*.py",
            "python/tests/*.py",
        )
        known = set(re.findall(r"HEADRACE_\w+", code))
        for place, variable in shown(r"HEADRACE_\w+"):
            self.assertTrue(variable in known, f"{place}: nothing reads {variable}")

    def test_symptoms_name_findings_that_the_tools_give(self):
        tools = source("tools/doctor/*.cpp", "tools/profile/analysis/*.cpp")
        named = [s for s in spans(ROOT / "docs/slow.md") if re.fullmatch(r"\w+(-\w+)+", s)]
        self.assertTrue(named)
        self.assertEqual([name for name in named if f'"{name}"' not in tools], [])

    def test_cmake_blocks_are_lines_of_the_consumer_that_ci_builds(self):
        consumer = source("tests/consumer/CMakeLists.txt").replace("(consumer ", "(app ")
        for block in blocks("cmake"):
            for line in block.code.splitlines():
                pattern = r"\S+".join(map(re.escape, re.split("<.*?>", line)))
                self.assertRegex(consumer, pattern, str(block))

    def test_sh_and_json_blocks_parse(self):
        for block in blocks():
            with self.subTest(str(block)):
                if block.language == "sh":
                    subprocess.run(["bash", "-n"], input=block.code, text=True, check=True)
                elif block.language == "json":
                    json.loads(block.code)


if __name__ == "__main__":
    unittest.main()
