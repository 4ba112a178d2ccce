"""Relative links and anchors in the manual and the READMEs."""

import re
from functools import cache

from tests.examples.pages import ROOT

MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*MANUAL, *ROOT.glob("README.md"), *ROOT.glob("examples/README.md")]
PAGES += ROOT.glob("examples/*/README.md")


@cache
def prose(page):
    return re.sub(r"(?ms)^ *(`{3,})\w*\n.*?^ *\1$", "", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each relative link, with the path and the anchor that it leads to."""
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_somewhere():
    broken = [
        f"{page.relative_to(ROOT)}: {link}"
        for page in PAGES
        for link, target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/index.md"
    assert {page.resolve() for page in MANUAL if page != index} <= {to for _, to, _ in links(index)}


def test_the_pages_that_the_source_names_exist():
    source = "\n".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    named = set(re.findall(r"\bdocs/[\w/-]+\.md", source))
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []
