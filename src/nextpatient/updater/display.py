"""Updaters and forecasts as small tables, for a terminal or a notebook."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from nextpatient.engine.streams import Streams
from nextpatient.settings import COLUMNS, StreamSettings
from nextpatient.updater.numerals import in_table, stated_percent

_MOST_KEYS = 20
_OF_A_KEY = (
    *("n", "predictive_mean", "predictive_sd", "lower", "upper", "p_exceed", "p_below"),
    *("calibrated_p_exceed", "calibrated_p_below", "drift"),
)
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


def of_forecast(forecast: Any, settings: StreamSettings) -> Display:
    """Each column that has a value, and what it means."""
    centre = "mean" if settings.power is None else "median"
    meanings = {
        "lower": f"Lower end of the next result's {stated_percent(settings.level)} interval",
        "p_exceed": f"P(next > {settings.threshold or 0:.15g})",
        "p_below": f"P(next < {settings.lower_threshold or 0:.15g})",
        "p_mean_exceeds": f"P(true {centre} > {settings.threshold or 0:.15g})",
    }
    rows = [
        [name, _cell(value), meanings.get(name, COLUMNS[name].meaning.partition(";")[0])]
        for name, value in forecast.items()
        if value is not None
    ]
    note = "There is no forecast yet." if forecast.df is None else _scale_note([settings])
    if len(settings.prior_components) > 1 and (weights := forecast.component_weights):
        note += (
            f" The prior is worth {forecast.prior_effective_n:.3g} results, and its parts now "
            f"weigh {', '.join(f'{weight:.2f}' for weight in weights)}."
        )
    return Display("Forecast", rows, range(1, 2), note.strip())


def of_streams(title: str, streams: Streams) -> Display:
    """The settings, and the present forecast of the first keys."""
    settings, slots = streams.settings, streams.in_order()
    shown = slots[:_MOST_KEYS]
    columns = tuple(name for name in _OF_A_KEY if name in settings.available)
    table = streams.after_keys(shown, streams.forecasts(shown, columns))
    rows = [[*map(_cell, row.values())] for row in table.to_pylist()]
    scale_note = _scale_note(streams.model_of(slot).settings for slot in shown)
    given = [f"{name}={value!r}" for name, value in settings.given().items() if name != "overrides"]
    given += ["overrides={…}"] if settings.overrides else []
    hidden = len(slots) - len(shown)
    more = f"{hidden:,} more keys are in forecasts(). " if hidden else ""
    header = [*map(_cell, settings.key), *columns]
    return Display(
        f"{title}({', '.join(given)})",
        [header, *rows],
        range(len(settings.key), len(header)),
        (more + scale_note).strip() if rows else "There are no results yet.",
        headed=True,
    )


def _scale_note(streams: Iterable[StreamSettings]) -> str:
    if all(stream.power is None for stream in streams):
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
