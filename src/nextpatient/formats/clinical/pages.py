"""The pages of a FHIR search or history, which are whole only if none of them is missing."""

from collections.abc import Sequence
from typing import NamedTuple

from nextpatient.formats.clinical.resources import Bundle
from nextpatient.formats.clinical.rows import Text


class Page(NamedTuple):
    """One Bundle of a search or a history. `place` is its file and line."""

    place: str
    url: Text
    next_url: Text
    matches: int
    total: int


def page_of(bundle: Bundle, place: str) -> Page:
    """What a Bundle says of the search that it answers."""
    links = {link.relation: link.url for link in bundle.link or ()}
    modes = [entry.search and entry.search.mode for entry in bundle.entry or ()]
    matches = sum(mode not in ("include", "outcome") for mode in modes)
    return Page(place, links.get("self"), links.get("next"), matches, bundle.total or 0)


def missing_pages(pages: Sequence[Page]) -> str | None:
    """A sentence that says what is missing from some pages, in any order, if anything is."""
    if not pages:
        return None
    matches, largest = sum(page.matches for page in pages), max(pages, key=lambda page: page.total)
    if matches < largest.total:
        return (
            f"{largest.place}: the Bundle is one page of a search that found {largest.total:,} "
            f"resources, and only {matches:,} are here. Give all of its pages together."
        )
    urls = {page.url for page in pages}
    unfollowed = [page for page in pages if page.next_url and page.next_url not in urls]
    # A server may leave out a page's own link, or spell it otherwise than the link that led to it.
    if unfollowed and (all(page.next_url for page in pages) or not (largest.total or None in urls)):
        return (
            f"{unfollowed[0].place}: the Bundle links to a next page, which is not here. "
            "Give all of its pages together."
        )
    return None
