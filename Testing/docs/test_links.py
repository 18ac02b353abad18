"""The manual's links lead somewhere, and it names no folder that a user lacks."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("OWTEngine/bundled/*/card.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_links_lead_somewhere(page):
    links = re.findall(r"""(?:\]\(|src=")(?!https?:)([^)"]+)""", page.read_text("utf-8"))
    assert [link for link in links if not leads_somewhere(link, page)] == []


@each_page
def test_data_is_named_by_its_data_set(page):
    assert "shared/" not in page.read_text("utf-8")
