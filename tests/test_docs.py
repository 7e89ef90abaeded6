"""Every relative link, anchor, repository path and test name in the documentation resolves."""

import re
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("CONTRIBUTING.md"), *ROOT.glob("docs/*.md")])
FOLDERS = (
    *(".ci", "api", "bench", "chaos", "cli", "client", "cluster", "docs", "engine", "examples"),
    *(
        "gateway",
        "journal",
        "marketdata",
        "oms",
        "ops",
        "posttrade",
        "proto",
        "src",
        "tests",
        "venue",
    ),
)
SOURCE_SUFFIXES = (".py", ".proto", ".md", ".mjs", ".yml", ".yaml")
READERS_OWN_FILES = {"test_bot.py"}  # A page tells its reader to create these.

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    """Return a page's text without its fenced code blocks."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def code_words(page):
    """Return each word that a page has between backticks."""
    return [word for span in re.findall(r"`([^`]+)`", prose(page)) for word in span.split()]


def anchors(page):
    """Return the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@cache
def source_files():
    found = [*ROOT.iterdir(), *(path for name in FOLDERS for path in (ROOT / name).rglob("*"))]
    return [path for path in found if path.suffix in SOURCE_SUFFIXES]


@cache
def defined_tests():
    """Return the names of the test modules, and of their top-level functions."""
    modules = list((ROOT / "tests").rglob("test_*.py"))
    text = "\n".join(module.read_text("utf-8") for module in modules)
    return {*re.findall(r"^def (\w+)", text, re.MULTILINE), *(module.stem for module in modules)}


def link_resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))


def is_broken_path(word):
    """Whether a word names a file or folder of the repository that does not exist.

    A path that starts with a top-level folder must be complete. Any other name of a source file,
    such as `core.py`, must be the end of some file's path.
    """
    path = word.partition("::")[0]
    if not re.fullmatch(r"[\w.][\w.@*/-]*", path) or path in (*READERS_OWN_FILES, *SOURCE_SUFFIXES):
        return False
    if "/" in path and path.split("/")[0] in FOLDERS:
        return not any(ROOT.glob(path))
    return path.endswith(SOURCE_SUFFIXES) and not any(file.match(path) for file in source_files())


@each_page
def test_relative_links_and_their_anchors_resolve(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not link_resolves(page, link)] == []


@each_page
def test_repository_paths_exist(page):
    assert list(filter(is_broken_path, code_words(page))) == []


@each_page
def test_named_tests_exist(page):
    # The scenarios of tests/cluster/test_schedules.py have no prefix. They are told by their
    # length: five words or more, which otherwise only a metric's name has.
    pattern = r"(?:.*::)?(test_\w+|(?!quorumex_)[a-z]+(?:_[a-z]+){4,})"
    names = {match[1] for word in code_words(page) if (match := re.fullmatch(pattern, word))}
    assert names - defined_tests() == set()
