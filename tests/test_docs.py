"""Runs the examples of every page that has no test of its own, where they need no server."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support.office_log import cli, examples, office_lines, write_log  # noqa: F401

ROOT = Path(__file__).parents[1]
TESTED_ELSEWHERE = {"console.md", "files.md", "kafka.md", "method.md", "python.md"}
PAGES = [page for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")] if page.name not in TESTED_ELSEWHERE]
SERVERS = {"worker", "replay", "console", "notify", "--brokers", "--follow"}


def commands(page):
    lines = "".join(examples(page, "sh")).replace("\\\n", " ").splitlines()
    split = (shlex.split(line, comments=True) for line in lines)
    return [words[1:] for words in split if words and Path(words[0]).name == "rhowatch"]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_examples_work_as_written(cli, page):  # noqa: F811
    for name in ("logs/conn.log", "conn.log", "flows.ndjson"):
        write_log(name, office_lines())
    for words in commands(page):
        # Help is given only after every option has been recognised.
        cli(*words, *(["--help"] if SERVERS & set(words) else []))
    exec("\n".join(examples(page, "python")), {})


def test_the_examples_are_found():
    assert ["inspect", "logs/"] in commands(ROOT / "docs/formats.md")


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name
)
def test_links_lead_to_a_heading(page):
    for target, anchor in re.findall(r"\]\(([\w/.-]*\.md|)#([^)]+)\)", page.read_text()):
        headings = re.findall(
            r"^#+ (.*)", (page.parent / target if target else page).read_text(), re.MULTILINE
        )
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], target
