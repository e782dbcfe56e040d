"""The report: one page that needs nothing but itself."""

import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import BinaryIO

import jinja2
import matplotlib.style
from markupsafe import Markup, escape

from nextpatient.analysis import sentences
from nextpatient.analysis.review import Review
from nextpatient.errors import SettingsError
from nextpatient.formats.writing import protect
from nextpatient.report import pictures, wording
from nextpatient.updater import numerals
from nextpatient.updater.atomic import replacing
from nextpatient.updater.single import Key

PLOTTED = 20
"""How many of the worst keys have plots, unless more are asked for."""
MOST_LISTED = 2_000


def write_report(
    reviewed: Review,
    path: str | os.PathLike[str],
    plotted: int = PLOTTED,
    *,
    keys: Iterable[Key] = (),
    title: str | None = None,
) -> None:
    """Write the report of a `review` as one HTML file, which appears whole or not at all.

    Parameters
    ----------
    reviewed : Review
    path : path
        It ends in ``.html``.
    plotted : int
        How many keys have a section with plots, worst first. Others have a row in the overview.
    keys : iterable
        Keys that have such a section too, wherever they rank, or their labels.
    title : str, optional

    Examples
    --------
    >>> import tempfile
    >>> from nextpatient import review
    >>> path = Path(tempfile.mkdtemp(), "report.html")
    >>> write_report(review([4.1, 4.4, 5.0, 4.2], threshold=5.1), path, title="Potassium")
    >>> "<title>Potassium</title>" in path.read_text("utf-8")
    True
    """
    with page_file(path, reviewed.inputs) as file:
        write_page(reviewed, file, plotted, [keys] if isinstance(keys, str) else keys, title)


@contextmanager
def page_file(path: str | os.PathLike[str], inputs: Iterable[str] = ()) -> Iterator[BinaryIO]:
    """Open a draft of the page. The suffix guards data and configs against a slip of the hand."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise SettingsError(f"cannot write the report to {os.fspath(path)}: end its name in .html")
    protect(Path(path), inputs)
    with replacing(path) as file:
        yield file


def write_page(
    reviewed: Review, file: BinaryIO, plotted: int, keys: Iterable[Key], title: str | None
) -> None:
    """`write_report` to an open file. Each picture is drawn as its turn comes."""
    if plotted < 0:
        raise SettingsError(f"cannot plot {plotted} keys: give 0 or more")
    worst = list(itertools.islice(reviewed, max(MOST_LISTED, plotted)))
    asked = [found for key in keys for found in reviewed.named(key)]
    chosen = sorted(asked + worst[: plotted if reviewed.settings.key else 1], key=lambda k: k.rank)
    drawn = {key.key: key for key in chosen}
    listed = [*{key.key: key for key in worst + asked}.values()]
    pieces = _template().generate(
        review=reviewed,
        title=title or wording.title(reviewed),
        made=sentences.moment(datetime.now(), None),
        listed=listed,
        by_name=sorted(listed, key=lambda key: sentences.name_order(key.label)),
        plotted=list(drawn.values()),
        places={key: place for place, key in enumerate(drawn, 1)},
        pools=sorted(reviewed.pools, key=lambda pool: -len(pool.distrusted)),
        most_plotted=plotted,
        version=version("nextpatient"),
    )
    with matplotlib.style.context(["default", pictures.STYLE]):
        file.writelines(piece.encode(errors="replace") for piece in pieces)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nextpatient.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "say": wording,
        "sentences": sentences,
        "numerals": numerals,
        "draw": pictures,
    }
    environment.filters |= {"n": "{:,}".format, "commands": _commands}
    return environment.get_template("page.html")


def _commands(text: str) -> Markup:
    """Text with what it has between backticks as code."""
    parts = enumerate(text.split("`"))
    return Markup().join(Markup("<code>%s</code>") % p if n % 2 else escape(p) for n, p in parts)
