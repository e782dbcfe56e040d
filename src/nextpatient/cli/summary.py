"""The summary that ends a run, as text."""

from collections.abc import Iterator, Mapping, Sequence

from nextpatient.analysis.sentences import model_leads, on_scale
from nextpatient.analysis.summary import KeySummary, Summary
from nextpatient.analysis.unused import UNUSED, unnamed
from nextpatient.cli.overview import MOST_IN_FULL, Entry, hint_of_lines, overview, unused_lines
from nextpatient.cli.terminal import cell, printable
from nextpatient.updater.numerals import count

_MOST_KEYS = 100
_MOST_NAMED = 10
_FIGURES = ("n", "predictive_mean", "predictive_sd", "p_exceed", "p_below")


def summary_text(summary: Summary, inputs: Sequence[str] = ()) -> str:
    """Each key's final forecast, its unused rows and any doubts, with the worst key first."""
    shown, stored = summary.by_key(_MOST_KEYS), summary.recorded is not None
    if len(shown) <= MOST_IN_FULL:
        lines = [line for stream in shown for line in _in_full(stream, stored)]
        examples = [stream.examples for stream in shown]
    else:
        lines = [overview(" / ".join(summary.updater.settings.key), [*map(_entry, shown)])]
        for stream in shown:
            lost = unused_lines(stream.statuses, stream.examples) if stream.concerns[0] else ()
            notes = (*lost, *stream.remarks, *_notes(stream, int(stream.standing), stored))
            lines += [f"{cell(stream.label)}: {note}" for note in notes]
        counts = ((cell(each.label), each.alarm_count - each.standing) for each in shown)
        if ended := [f"{label} ({alarms:,})" for label, alarms in counts if alarms]:
            lines.append(f"Alarms that have ended: {'; '.join(ended)}.")
        examples = [summary.unused.of_all()]
        lines += unused_lines(summary.statuses, examples[0])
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
    lines += hint_of_lines(summary.statuses, examples)
    if any(stream.warnings for stream in shown):
        lines.append(
            "To see which figures can be trusted and what to do next, run `nextpatient check` with "
            "the same files and settings."
        )
    text = "\n".join(lines)
    return printable(unnamed(text, inputs) if len(inputs) == 1 else text)


def _counts(statuses: Mapping[str, int]) -> str:
    each = ", ".join(f"{rows:,} {status}" for status, rows in statuses.items())
    return f"{count(sum(statuses.values()), 'row')} ({each})" if each else "0 rows"


def _entry(stream: KeySummary) -> Entry:
    results = (stream.forecast and stream.forecast.n) or 0
    unused = sum(stream.statuses.get(status, 0) for status in UNUSED)
    return Entry(stream.label, results, unused, stream.forecast, stream.unit, any(stream.concerns))


def _in_full(stream: KeySummary, stored: bool) -> Iterator[str]:
    name = stream.label.replace("\n", " ")
    yield f"{name}: {_counts(stream.statuses)}" if name else _counts(stream.statuses)
    if forecast := stream.forecast:
        if model_leads(forecast.settings):
            figures = ((name, getattr(forecast, name)) for name in _FIGURES)
            text = ", ".join(f"{n} {cell(value)}" for n, value in figures if value is not None)
            yield f"  Final forecast{on_scale(forecast.settings.power)}: {text}"
        yield f"  {stream.meaning}"
    unused = unused_lines(stream.statuses, stream.examples)
    notes = _notes(stream, len(stream.alarms), stored)
    yield from (f"  {line}" for line in (*stream.crossings, *unused, *notes))


def _notes(stream: KeySummary, most_alarms: int, stored: bool) -> Iterator[str]:
    yield from (f"Warning: {warning}" for warning in stream.warnings)
    alarms = stream.alarms[len(stream.alarms) - most_alarms :]
    for number, alarm in enumerate(alarms, stream.alarm_count - len(alarms) + 1):
        yield f"Alarm{f' {number:,} of {stream.alarm_count:,}' * (stream.alarm_count > 1)}: {alarm}"
    if stream.mixed:
        remedy = "nextpatient rebuild --restart-on-alarm" if stored else "--restart-on-alarm"
        yield (
            "Warning: The Normal model mixes results from before and after an alarm. To start it "
            f"from the change, use `{remedy}`."
        )
