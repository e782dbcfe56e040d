"""The summary that ends a run, as text."""

from collections.abc import Iterator, Mapping

from nextpatient.analysis.sentences import on_scale
from nextpatient.analysis.summary import KeySummary, Summary
from nextpatient.cli.terminal import cell, printable
from nextpatient.updater.numerals import count

_MOST_KEYS = 100
_MOST_NAMED = 10
_FIGURES: tuple[str, ...] = ("n", "predictive_mean", "predictive_sd", "p_exceed", "p_below")
_FIGURES += ("calibrated_p_exceed", "calibrated_p_below")


def summary_text(summary: Summary, *, stored: bool = False) -> str:
    """For each key: rows by status, the final forecast and what it means, and any doubts."""
    shown = list(summary.by_key(_MOST_KEYS))
    lines = [line for stream in shown for line in _lines(stream, stored)]
    if summary.updater.settings.key:
        total = f"All keys: {_counts(summary.statuses)}."
        if hidden := summary.key_count - len(shown):
            total += f" {hidden:,} more keys are not shown: each one's last row has its forecast."
        lines.append(total)
    if unused := summary.unused_overrides:
        more = f" and {len(unused) - _MOST_NAMED:,} more" if len(unused) > _MOST_NAMED else ""
        named = ", ".join(map(repr, unused[:_MOST_NAMED]))
        lines.append(f"No row has the key of these overrides: {named}{more}.")
    if sets := summary.alike_keys:
        more = f"; and {len(sets) - _MOST_NAMED:,} more" if len(sets) > _MOST_NAMED else ""
        named = "; ".join(", ".join(map(repr, each[:_MOST_NAMED])) for each in sets[:_MOST_NAMED])
        lines.append(f"These keys look alike, but are separate streams: {named}{more}.")
    if any(stream.warnings for stream in shown):
        lines.append(
            "To see which figures can be trusted and what to do next, run `nextpatient check` with "
            "the same files and settings."
        )
    return printable("\n".join(lines))


def _counts(statuses: Mapping[str, int]) -> str:
    each = ", ".join(f"{rows:,} {status}" for status, rows in statuses.items())
    return f"{count(sum(statuses.values()), 'row')} ({each})" if each else "0 rows"


def _lines(stream: KeySummary, stored: bool) -> Iterator[str]:
    name = "No key" if stream.key is None else " / ".join(stream.key).replace("\n", " ")
    yield f"{name}: {_counts(stream.statuses)}" if name else _counts(stream.statuses)
    for status, examples in stream.examples.items():
        more = ", …" if stream.statuses[status] > len(examples) else ""
        yield f"  {status}: {', '.join(examples)}{more}"
    if stream.forecast:
        figures = ((name, getattr(stream.forecast, name)) for name in _FIGURES)
        text = ", ".join(f"{name} {cell(value)}" for name, value in figures if value is not None)
        yield f"  Final forecast{on_scale(stream.forecast.settings.power)}: {text}"
        yield f"  {stream.meaning}"
    for crossing in stream.crossings:
        yield f"  {crossing}"
    for warning in stream.warnings:
        yield f"  Warning: {warning}"
    if earlier := stream.alarm_count - len(stream.alarms):
        yield f"  Earlier alarms: {earlier:,}. The column alarm marks each."
    for alarm in stream.alarms:
        yield f"  Alarm: {alarm}"
    if stream.mixed:
        remedy = "nextpatient rebuild --restart-on-alarm" if stored else "--restart-on-alarm"
        yield (
            "  Warning: The Normal model mixes results from before and after an alarm. To start it "
            f"from the change, use `{remedy}`."
        )
