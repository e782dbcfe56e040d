"""Check a history, and choose the one next step.

A change of settings is advised only after it has been tried on the same results and has repaired
some forecast. So advice that was followed already, or that would not help, is never given.
"""

import numbers
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.analysis.checks.keys import FEWEST_RESULTS, Checker, KeyChecks
from nextpatient.analysis.checks.shape import Statistic
from nextpatient.analysis.checks.verdict import SCHEMA, TOO_FEW, Checks, for_keys, lost_rows
from nextpatient.analysis.fitting import fit_results
from nextpatient.analysis.results import Results, without
from nextpatient.analysis.sentences import change, when
from nextpatient.analysis.statuses import REFUSED
from nextpatient.engine.rows import Slots
from nextpatient.errors import InputError, SettingsError
from nextpatient.settings import Settings

_BY_CHANCE = 0.03  # Up to this share of keys with right forecasts is not trusted.
_RAREST_BY_CHANCE = 0.02  # The least p-value, times the number of keys, that luck explains.
_FOR_LOST_ROWS = {
    "invalid": "Run `nextpatient replay` to see the invalid rows. Correct them, or list codes that "
    "mean no result in `missing_values`, or widen `valid_range`.",
    "wrong_unit": "Set `expected_unit`, and `unit_factors` to convert the rows in other units.",
    "conflict": "Set `id` to a column that tells results apart, or `version` to one that orders "
    "the versions of a result.",
}
_FOR_DOUBTS = {
    "patient": "Those that begin with `patient_` do not hold",
    "model": "The Normal model's own figures do not hold",
}


def check_results(
    results: Results, statistics: Mapping[str, Statistic] | None = None, seed: int = 0
) -> Checks:
    """Check gathered results. `nextpatient.check` describes the arguments."""
    if not (isinstance(seed, numbers.Integral) and seed >= 0):
        raise SettingsError(f"seed cannot be {seed!r}: give a whole number from 0")
    checker, counts = Checker(results, seed), results.counts
    keys, short = checker.keys(statistics or {})
    incomplete = np.flatnonzero(counts.incomplete).astype(np.uint32)
    by_key = zip(results.labels(incomplete).to_pylist(), map(counts.of, incomplete), strict=True)
    lost = lost_rows({label or "": statuses for label, statuses in by_key}, counts.totals)
    alarms = {" / ".join(key): _alarm(results, key, row) for key, row in checker.alarmed.items()}
    checks = Checks(keys, _unchecked(results, short), lost, alarms)
    checks.next_step = _next_step(checks, results, seed)
    return checks


def _next_step(checks: Checks, results: Results, seed: int) -> str:
    if checks.alarms:
        label, change = next(iter(checks.alarms.items()))
        named = f"{label}: " if len(checks.alarms) > 1 else ""
        return f"Check the analyser{for_keys([*checks.alarms])}. {named}{change}"
    if checks.lost:
        lost = checks.lost.values()
        return _FOR_LOST_ROWS[max(REFUSED, key=lambda s: sum(each.get(s, 0) for each in lost))]
    if not checks.keys:
        return f"Gather more results{', or use fewer keys' if results.settings.key else ''}."
    if not checks.passed:
        return _remedy(checks.keys, results, seed)
    for question, words in _FOR_DOUBTS.items():
        answered = [key for key in checks.keys if question in key.answers]
        if doubted := [key.label for key in answered if not key.answers[question].trusted]:
            return f"Use the columns that begin with `calibrated_`. {words}{for_keys(doubted)}."
    return "Nothing needs changing."


def _remedy(keys: list[KeyChecks], results: Results, seed: int) -> str:
    """The change that leaves the fewest answers distrusted."""
    failed = [key.label for key in keys if key.distrusted]
    least_likely = min(each.p_value for key in keys for each in key.failed)
    if len(failed) <= _BY_CHANCE * len(keys) and least_likely * len(keys) > _RAREST_BY_CHANCE:
        return (
            "Among so many keys, this many can fail by chance. Check the forecasts"
            f"{for_keys(failed)} again when there are more results."
        )
    fewest = sum(len(key.distrusted) for key in keys)
    step = (
        f"Do not act on the figures that failed{for_keys(failed)}, and check again when there are "
        "more results. No change of settings that was tried repairs them."
    )
    for words, settings in _candidates(results, keys):
        trial = Checker(results, seed, settings)
        tried, alarmed = trial.keys({})[0], {" / ".join(key) for key in trial.alarmed}
        left = {key.label: len(key.distrusted) for key in tried if key.distrusted}
        harmless = len(tried) >= len(keys) and alarmed <= {*failed} and len(left) <= len(failed)
        if harmless and sum(left.values()) < fewest:
            fewest, gain = sum(left.values()), "every forecast then holds"
            if left:
                gain = f"fewer forecasts then fail, though some still do{for_keys([*left])}"
            found = ", and an alarm shows a change that still stands" if alarmed else ""
            step = f"{words} Tried on these results, {gain}{found}."
            if not left:
                break
    return step


def _candidates(results: Results, keys: list[KeyChecks]) -> Iterator[tuple[str, Settings]]:
    """Changes of settings, the smallest first. One that the settings rule out is passed over."""
    settings = results.settings
    if not all(stream.calibrate for stream in settings.streams.values()):
        yield "Turn `calibrate` back on.", without(settings, ["calibrate"])
    elif any(key.distrusted and key.answers["model"].trusted and not key.forecast for key in keys):
        words = "Add `--no-calibrate`, since these streams are too short to correct their prior."
        yield words, without(settings, ["calibrate", "columns"]).replace(calibrate=False)
    with suppress(InputError, SettingsError):
        words = "Run `nextpatient fit` with the same files and settings, and use its config."
        yield words, fit_results(results).settings


def _alarm(results: Results, key: tuple[str, ...], alarm: Mapping[str, Any]) -> str:
    streams = results.updater.streams
    slot = streams.slot_of(results.updater.name_of(key)) if key else 0
    what = change(alarm, streams.model_of(slot).settings.power, streams.unit_of(slot))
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
