"""Updaters and forecasts as small tables, for a terminal or a notebook."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from nextpatient.engine.keys import SEPARATOR
from nextpatient.settings import COLUMNS
from nextpatient.updater.numerals import in_table, stated_percent

if TYPE_CHECKING:
    from nextpatient.updater.forecast import Forecast
    from nextpatient.updater.updater import ConjugateNormalUpdater

_MOST_KEYS = 20
_OF_A_KEY = ("n", "predictive_mean", "predictive_sd", "lower", "upper", "p_exceed", "p_below")
_NULL = "–"


class Display(NamedTuple):
    """A table between a title and a note. Columns of numbers are set to the right."""

    title: str
    rows: list[list[str]]
    numbers: range
    note: str = ""
    headed: bool = False

    def text(self) -> str:
        """Aligned columns."""
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        lines = (
            "  ".join(
                (cell.rjust if at in self.numbers else cell.ljust)(widths[at])
                for at, cell in enumerate(row)
            )
            for row in self.rows
        )
        return "\n".join([self.title, *(f"  {line}".rstrip() for line in lines), self.note]).strip()

    def html(self) -> str:
        """A fragment with no colours of its own, which suits any theme."""
        rows = "".join(
            self._row(row, "th" if self.headed and not at else "td")
            for at, row in enumerate(self.rows)
        )
        note = f"<p>{_escaped(self.note)}</p>" if self.note else ""
        return f"<div><p><b>{_escaped(self.title)}</b></p><table>{rows}</table>{note}</div>"

    def _row(self, cells: Sequence[str], tag: str) -> str:
        sides = ("right" if at in self.numbers else "left" for at in range(len(cells)))
        marked = (
            f'<{tag} style="text-align: {side}">{_escaped(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(marked)}</tr>"


def of_forecast(forecast: "Forecast") -> Display:
    """Each column that has a value, and what it means."""
    settings = forecast.settings
    meanings = {
        "lower": f"Lower end of the next result's {stated_percent(settings.level)} interval",
        "p_exceed": f"P(next > {settings.threshold or 0:.15g})",
        "p_below": f"P(next < {settings.lower_threshold or 0:.15g})",
    }
    rows = [
        [name, _cell(value), meanings.get(name, COLUMNS[name].meaning.partition(";")[0])]
        for name, value in forecast.to_dict().items()
        if value is not None
    ]
    note = "There is no forecast yet." if forecast.df is None else _scale_note([forecast])
    return Display("Forecast", rows, range(1, 2), note)


def of_updater(updater: "ConjugateNormalUpdater") -> Display:
    """The settings, and the present forecast of the first keys."""
    settings, streams = updater.settings, updater.streams
    slots = streams.in_order()
    names = streams.index.names().take(slots[:_MOST_KEYS]).to_pylist()
    keys = [
        tuple(part.decode() for part in name.split(SEPARATOR)) if name else () for name in names
    ]
    forecasts = [updater.forecast(key or None) for key in keys]
    columns = [name for name in _OF_A_KEY if name in settings.available]
    rows = [
        [*map(_cell, key), *(_cell(getattr(forecast, name)) for name in columns)]
        for key, forecast in zip(keys, forecasts, strict=True)
    ]
    given = [f"{name}={value!r}" for name, value in settings.given().items() if name != "overrides"]
    given += ["overrides={…}"] if settings.overrides else []
    hidden = len(slots) - len(keys)
    more = f"{hidden:,} more keys are in forecasts(). " if hidden else ""
    header = [*map(_cell, settings.key), *columns]
    return Display(
        f"{type(updater).__name__}({', '.join(given)})",
        [header, *rows],
        range(len(settings.key), len(header)),
        (more + _scale_note(forecasts)).strip() if keys else "There are no results yet.",
        headed=True,
    )


def _scale_note(forecasts: Sequence["Forecast"]) -> str:
    if all(forecast.settings.power is None for forecast in forecasts):
        return ""
    return "Under a transform, means and sds are on its scale, and intervals in reported units."


def _cell(value: object) -> str:
    if isinstance(value, float):
        return in_table(value)
    if isinstance(value, str):  # A key must not act on a terminal.
        return value if value.isprintable() else ascii(value)
    return _NULL if value is None else str(value)


def _escaped(text: str) -> str:
    """Notebooks typeset what lies between two dollar signs, unless an element parts them."""
    from html import escape

    return escape(text).replace("$", "<span>$</span>")
