"""Check a history, and choose the one next step.

A change of settings is advised only after it has been tried on the same results and has helped. So
advice that was followed already, or that would not help, is never given.
"""

import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nextpatient.analysis.checks.finding import FALSE_FAILURES
from nextpatient.analysis.checks.keys import FEWEST_RESULTS, Checker, KeyChecks
from nextpatient.analysis.checks.shape import Statistic
from nextpatient.analysis.checks.verdict import SCHEMA, TOO_FEW, Checks, for_keys, lost_rows
from nextpatient.analysis.results import Results, without
from nextpatient.analysis.sentences import change, name_order, when
from nextpatient.analysis.statuses import REFUSED, too_many
from nextpatient.engine.rows import Slots
from nextpatient.engine.units import shown
from nextpatient.errors import SettingsError
from nextpatient.updater.numerals import count
from nextpatient.updater.updater import ConjugateNormalUpdater

_RAREST_BY_CHANCE = 0.02  # The least p-value, times the number of keys, that luck explains.
_FOR_LOST_ROWS = {
    "invalid": "Correct the invalid rows, or list codes that mean no result in `missing_values`, "
    "or widen `valid_range`.",
    "wrong_unit": "Set `expected_unit`, and `unit_factors` to convert the rows in other units.",
    "conflict": "Set `id` to a column that tells results apart, or `version` to one that orders "
    "the versions of a result.",
}
_FOR_DOUBTS = {
    "patient": "Those that begin with `patient_` do not hold",
    "model": "The Normal model's own figures do not hold",
}


class Patients(NamedTuple):
    """A column that seems to hold patients, and a way to replay the history with it."""

    column: str
    replayed: Callable[[], ConjugateNormalUpdater]


def check_results(
    results: Results,
    statistics: Mapping[str, Statistic] | None = None,
    seed: int = 0,
    patients: Patients | None = None,
) -> Checks:
    """Check gathered results. `nextpatient.check` describes the arguments."""
    if not (isinstance(seed, numbers.Integral) and seed >= 0):
        raise SettingsError(f"seed cannot be {seed!r}: give a whole number from 0")
    (keys, short), counts = Checker(results, seed).keys(statistics or {}), results.counts
    incomplete = np.flatnonzero(counts.incomplete).astype(np.uint32)
    by_key = zip(results.labels(incomplete).to_pylist(), map(counts.of, incomplete), strict=True)
    lost = lost_rows({label or "": statuses for label, statuses in by_key}, counts.totals)
    alarms = {label: _alarm(results, *found) for label, found in _standing(results.updater).items()}
    repeats = {" / ".join(results.key(at)): found for at, found in results.repeats.found().items()}
    checks = Checks(keys, _unchecked(results, short), lost, alarms, repeats)
    checks.next_step = _next_step(checks, results, seed, patients)
    return checks


def _next_step(checks: Checks, results: Results, seed: int, patients: Patients | None) -> str:
    examples = results.unused.of_all()
    if checks.repeats and ("" in checks.repeats or checks.alarms.keys() <= checks.repeats.keys()):
        step = f"Remove the repeats{_such_as(results.repeats.examples)}."
        by_id = " Or set `id` to a column that a result shares with its repeats."
        return step if results.settings.id else step + by_id
    if checks.alarms:
        return _for_alarms(checks.alarms, patients)
    if checks.lost:
        lost = checks.lost.values()
        status = max(REFUSED, key=lambda status: sum(each.get(status, 0) for each in lost))
        return f"{_FOR_LOST_ROWS[status]} See {', '.join(examples.get(status, ['`replay`']))}."
    if checks.outcome == "failed":
        return _remedy(checks.keys, results, seed)
    blank, rows = results.counts.having(["missing"]), results.counts.by_slot.sum(axis=1)
    if too_many(blank, rows).any() or too_many(blank.sum(), rows.sum()):
        return (
            f"Find out why {blank.sum():,} of {rows.sum():,} rows have no value"
            f"{_such_as(examples.get('missing', []))}. The forecasts describe only the others."
        )
    if not checks.keys:
        return f"Gather more results{', or use fewer keys' if results.settings.key else ''}."
    for question, words in _FOR_DOUBTS.items():
        doubted = (
            key for key in checks.keys if key.leading != question and not key.trusts(question)
        )
        if labels := [key.label for key in doubted if key.settings.calibrate]:
            return f"Use the columns that begin with `calibrated_`. {words}{for_keys(labels)}."
    return "Nothing needs changing."


def _such_as(examples: list[str]) -> str:
    return f", such as {', '.join(examples)}" if examples else ""


def _for_alarms(alarms: dict[str, str], patients: Patients | None) -> str:
    label, change = next(iter(alarms.items()))
    named = f"{label}: " if len(alarms) > 1 else ""
    step = f"Check the analyser{for_keys([*alarms])}. {named}{change}"
    if not patients:
        return step
    left = [*_standing(patients.replayed())]
    if len(left) >= len(alarms):
        return (
            f"{step} The column `{patients.column}` seems to hold patients, but explains no alarm."
        )
    stand = f"{count(len(left), 'alarm')} then stand{'s' * (len(left) == 1)}{for_keys(left)}"
    return (
        f"Set `patient` to `{patients.column}`, which seems to hold patients: one patient's run of "
        f"results can pass for a fault. Tried on these results, {stand}."
    )


def _remedy(keys: list[KeyChecks], results: Results, seed: int) -> str:
    failed = [key for key in keys if key.distrusted]
    which, findings = for_keys([key.label for key in failed]), [f for k in failed for f in k.failed]
    least_likely = min(each.p_value for each in findings)
    if len(failed) <= FALSE_FAILURES * len(keys) and least_likely * len(keys) > _RAREST_BY_CHANCE:
        return (
            f"Among so many keys, this many can fail by chance. Check the forecasts{which} again "
            "when there are more results."
        )
    if all("calibrated" in key.answers and key.trusts("calibrated") for key in failed):
        return (
            f"Use the columns that begin with `calibrated_`, which hold{which}. The Normal model "
            "leads because a prior, a variance or a transform is set: mend those, or remove them."
        )
    streams, changes = results.settings.streams.values(), {}
    if any(stream.half_life for stream in streams):
        changes["half_life"] = "remove `half_life`"
    if not all(stream.calibrate for stream in streams):
        changes["calibrate"] = "turn `calibrate` back on"
    if changes:
        tried = Checker(results, seed, without(results.settings, changes)).keys({})[0]
        left = [key.label for key in tried if key.distrusted]
        if len(left) < len(failed) and len(tried) >= len(keys):
            gain = f"some forecasts still fail{for_keys(left)}" if left else "every forecast holds"
            return f"{' and '.join(changes.values()).capitalize()}. Tried on these results, {gain}."
    if all("recent" in each.check for each in findings):
        watch = "" if results.settings.anywhere("monitor") else " `--monitor` reports such changes."
        return (
            f"Find out why results have lately changed{which}, and take the figures that failed as "
            f"rough until there are more results.{watch}"
        )
    return f"Do not act on the figures that failed{which}."


def _standing(updater: ConjugateNormalUpdater) -> dict[str, tuple[tuple[str, ...], Any]]:
    """By label, the key and the alarm of each stream that has one standing."""
    streams, parts = updater.streams, len(updater.settings.key)
    if not streams.settings.anywhere("monitor"):
        return {}
    alarms = streams.alarms(streams.in_order())
    standing = alarms.filter(alarms["outcome"].is_null())
    rows = standing.select(range(parts, standing.num_columns)).to_pylist()
    keys = [tuple(part[at].as_py() for part in standing.columns[:parts]) for at in range(len(rows))]
    found = {" / ".join(key): (key, row) for key, row in zip(keys, rows, strict=True)}
    return {label: found[label] for label in sorted(found, key=name_order)}


def _alarm(results: Results, key: tuple[str, ...], alarm: Mapping[str, Any]) -> str:
    streams = results.updater.streams
    slot = streams.slot_of(results.updater.name_of(key)) if key else 0
    what = change(alarm, streams.model_of(slot).settings.power, shown(streams.unit_of(slot)))
    start = when(alarm["start"], alarm["start_time"], results.settings.timezone)
    return f"{what}, from about {start}."


def _unchecked(results: Results, short: Slots) -> pa.Table:
    counts = np.diff(results.starts(results.rows()))
    known = {
        "key": results.labels(short),
        "check": pa.repeat(pa.scalar("enough results"), len(short)),
        "observed": pa.array(counts[short].astype(np.float64)),
        "expected": pa.array(np.full(len(short), float(FEWEST_RESULTS))),
        "sentence": pa.repeat(pa.scalar(TOO_FEW), len(short)),
    }
    columns = [known.get(each.name, pa.nulls(len(short), each.type)) for each in SCHEMA]
    return pa.Table.from_arrays(columns, schema=SCHEMA)
