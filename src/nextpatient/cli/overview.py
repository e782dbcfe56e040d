"""Many keys as one table, and their unused rows, for `replay` and `check` alike."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from nextpatient.analysis.sentences import figures_of
from nextpatient.analysis.unused import UNUSED
from nextpatient.cli import terminal
from nextpatient.updater.forecast import Forecast
from nextpatient.updater.numerals import interval, percent, stated_percent

MOST_IN_FULL = 3
"""More keys than this are shown as a table."""

_FORECASTS = {"model": "Normal model", "calibrated": "calibrated"}


class Entry(NamedTuple):
    """One key of the table."""

    label: str
    results: int
    unused: int
    forecast: Forecast | None
    unit: str
    needs_attention: bool


def overview(heading: str, entries: Sequence[Entry]) -> str:
    """The forecast that leads for each key. Under the Normal model's is the calibrated one."""
    forecasts = [entry.forecast for entry in entries if entry.forecast]
    levels = {stated_percent(forecast.settings.level) for forecast in forecasts}
    labelled = any(figures_of(forecast)[0].about == "model" for forecast in forecasts)
    ends = f"Next result, {min(levels)}" if len(levels) == 1 else "Next result"
    rows: list[dict[str, object]] = []
    for label, results, unused, forecast, unit, needs_attention in entries:
        named = {"": "!" * needs_attention, heading: label, "n": results, "Unused": unused}
        if forecast is None:
            rows.append(named)
            continue
        settings, both = forecast.settings, figures_of(forecast)
        level = f", {stated_percent(settings.level)}" * (len(levels) > 1)
        for figures in both[: 1 + (both[0].about == "model")]:
            row = named | {"Forecast": _FORECASTS[figures.about] * labelled, ends: "none yet"}
            if figures.ends:
                row[ends] = f"{interval(*figures.ends)} {unit}".rstrip() + level
            limits = {"Chance above": settings.threshold, "Chance below": settings.lower_threshold}
            for (name, limit), chance in zip(limits.items(), figures.chances, strict=True):
                row[name] = "" if chance is None else f"{limit:.15g}: {percent(chance)}"
            rows.append(row)
            named = {}
    names = ("", heading, "n", "Unused", "Forecast", ends, "Chance below", "Chance above")
    columns = {name: [row.get(name) for row in rows] for name in names}
    return terminal.table({name: cells for name, cells in columns.items() if any(cells)})


def unused_lines(statuses: Mapping[str, int], examples: Mapping[str, list[str]]) -> Iterator[str]:
    """For each reason, how many rows had it and where the first of them are."""
    for reason, places in examples.items():
        rows = statuses.get(reason, len(places))
        yield f"{rows:,} {reason}: {', '.join(places)}{', …' * (rows > len(places))}"


def hint_of_lines(
    statuses: Mapping[str, int], named: Iterable[Mapping[str, list[str]]]
) -> list[str]:
    """How to find the unused rows that were not named, if there are any."""
    places = sum(len(examples.get(status, ())) for examples in named for status in UNUSED)
    hint = "`nextpatient replay --lines` gives the line of every unused row."
    return [hint] if places < sum(statuses.get(status, 0) for status in UNUSED) else []
