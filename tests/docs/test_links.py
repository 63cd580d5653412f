"""Every relative link leads somewhere, and every page can be found."""

import re

import pytest
from docs.pages import PAGES, prose


def links(page):
    """Each link within the project, as its file and its anchor."""
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    parts = [target.partition("#") for target in targets if "://" not in target]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_to_files_and_to_one_heading(page):
    for file, anchor in links(page):
        assert file.exists(), file
        assert not anchor or anchors(file).count(anchor) == 1, f"{file.name}#{anchor}"


def test_the_readme_links_to_every_page():
    readme, *others = PAGES.values()
    assert {page.resolve() for page in others} <= {file for file, _ in links(readme)}
