"""How often forecasts came true, counted for each stream. `replay` and `check` both go by this.

A forecast gives the chances of four *events*: a result above the threshold, below the lower
threshold, above the interval, and below the interval. Results count as they were reported, rounded
or not, since those are the numbers that people act on.
"""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nextpatient.analysis.sentences import Figures, crossed_side, gap, model_leads
from nextpatient.engine.arrays import filled
from nextpatient.engine.compiler import Kernel
from nextpatient.engine.keys import grown
from nextpatient.engine.rows import CENSORED, USED, Rows, Slots, cell
from nextpatient.engine.streams import Streams
from nextpatient.model.exceedance import excess, is_beyond
from nextpatient.model.types import BELOW, EXACT, Codes, Floats, Record, Records
from nextpatient.settings import STATUSES, StreamSettings
from nextpatient.updater.forecast import Forecast
from nextpatient.updater.numerals import interval, stated_percent

EXCEEDS, FALLS_SHORT, ABOVE_INTERVAL, BELOW_INTERVAL = range(4)
MODEL, CALIBRATED = 0, 4
"""An event's place in a tally is one of these two plus one of the four above."""
FORECASTS = {"model": MODEL, "calibrated": CALIBRATED}

_MODEL_COLUMNS = ("p_exceed", "p_below", "upper", "lower")
_FORECASTS = (*_MODEL_COLUMNS, *(f"calibrated_{name}" for name in _MODEL_COLUMNS))
PATIENT_COLUMNS = tuple(f"patient_{name}" for name in _MODEL_COLUMNS)
_EVENTS = len(_FORECASTS)
_DUPLICATE = STATUSES.index("duplicate")

TOLERANCE = 1.5
"""A count within this factor of what was expected changes no decision."""
_MOST_CORRELATION = 9 / 11  # Runs can make up to 10 results count as one.
_OVERDUE = 40  # Results after which a prior above zero no longer excuses an interval below it.

_TALLY = np.dtype(
    [
        ("standing", "<f8", _EVENTS),  # The chance or the interval's end that the last row left.
        ("expected", "<f8", _EVENTS),  # The sum of the event's chances.
        ("squared_errors", "<f8", _EVENTS),
        ("trials", "<u4", _EVENTS),  # Results that had a forecast.
        ("came", "<u4", _EVENTS),  # Those for which the event certainly came.
        ("possible", "<u4", _EVENTS),  # The same, plus those that censoring or a tie leaves open.
        ("repeats", "<u4", _EVENTS),  # How often it came twice running.
        ("just_came", "u1", _EVENTS),
        ("seen", "u1"),  # Whether the stream has had a row.
        ("negative", "u1"),  # Whether it has had a result below zero.
    ],
    align=True,
)


class Tally:
    """Holds each result against the forecast that its stream's previous row left.

    Attributes
    ----------
    columns : tuple of str
        What must be emitted for `add`, with `censoring` if any result may be censored.
    records : array
        The counts of each slot, with a place for each event.
    """

    def __init__(self, streams: Streams) -> None:
        self._streams, settings = streams, streams.settings
        self.columns = ("status", "result", *(n for n in _FORECASTS if n in settings.available))
        self.records = np.zeros(streams.count, _TALLY)
        self._limits = np.array(
            [(s.threshold, s.lower_threshold, s.level) for s in settings.streams.values()], float
        )

    def add(self, emitted: pa.RecordBatch, slots: Slots) -> None:
        """Count some emitted rows. The slots are empty if there are no keys."""
        if self._streams.count > len(self.records):
            self.records = grown(self.records, self._streams.count)
        _count.sized(len(emitted))(
            self.records,
            self._streams.models_of(slots if len(slots) else [0]),
            self._limits,
            slots,
            filled(emitted["status"], 0),
            _numbers(emitted, "result"),
            _numbers(emitted, "censoring"),
            tuple(_numbers(emitted, name) for name in _FORECASTS),
        )

    def leading(self, slots: Slots) -> NDArray[np.bool_]:
        """For each of some slots and each event, whether that is of the forecast that leads."""
        leads = np.array([model_leads(each.settings) for each in self._streams.models.each])
        of_model = np.arange(_EVENTS) < CALIBRATED
        return np.asarray(leads[self._streams.models_of(slots), None] == of_model)


class Comparison(NamedTuple):
    """For each event, how far its count lies from the expected one."""

    errors: Floats
    """In standard errors."""
    ratios: Floats
    matters: NDArray[np.bool_]
    """Whether the ratio is beyond `TOLERANCE`. Too few misses of an interval do no harm."""


def of_patients(streams: Streams, rows: Rows, emitted: pa.RecordBatch) -> Tally:
    """Hold each repeat result against the forecast that its patient's previous result left.

    The rows are taken patient by patient, with their forecasts in place of the calibrated ones.
    """
    order = np.lexsort((rows.patients, rows.slots))
    slots, patients, ordered = rows.slots[order], rows.patients[order], emitted.take(order)
    same = (slots[1:] == slots[:-1]) & (patients[1:] == patients[:-1]) & (patients[1:] != 0)
    for name, place in zip(PATIENT_COLUMNS, _FORECASTS[CALIBRATED:], strict=True):
        if name in emitted.schema.names:  # A patient's last forecast is not for the next patient.
            ordered = ordered.append_column(
                place, pc.if_else(np.append(same, False), ordered[name], None)
            )
    tally = Tally(streams)
    tally.add(ordered, slots)
    return tally


def compared(tallies: Records) -> Comparison:
    """Hold each count against the expected one.

    An error is the root of the binomial deviance, with a continuity correction. One patient's
    results often cross a limit several times running, and such a run is less evidence than as many
    separate results. So the deviance is divided by (1 + r) / (1 − r), where r is the correlation
    between one trial and the next.
    """
    trials, expected, came = tallies["trials"], tallies["expected"], tallies["came"]
    observed = np.clip(expected, came, tallies["possible"])
    corrected = np.clip(expected, observed - 0.5, observed + 0.5)
    deviance, ratio = np.zeros(trials.shape), np.ones(trials.shape)
    with np.errstate(all="ignore"):
        for seen, due in ((corrected, expected), (trials - corrected, trials - expected)):
            deviance += 2 * np.where(seen > 0, seen * np.log(seen / due), 0.0)
        for seen, due in ((observed, expected), (trials - observed, trials - expected)):
            ratio = np.fmax(ratio, np.fmax(seen / due, due / seen))
        share = came / trials
        correlation = (tallies["repeats"] / came - share) / (1 - share)
    correlation = np.nan_to_num(correlation).clip(0, _MOST_CORRELATION)
    errors = np.sqrt(np.fmax(deviance, 0) * (1 - correlation) / (1 + correlation))
    harmful = (observed > expected) | (np.arange(_EVENTS) % CALIBRATED < ABOVE_INTERVAL)
    return Comparison(errors, ratio, harmful & (ratio > TOLERANCE))


def gap_of(tally: Record, at: int) -> str:
    """`gap` for the event at some place."""
    expected = float(tally["expected"][at])
    return gap(int(min(max(expected, tally["came"][at]), tally["possible"][at])), expected)


def crossings_statement(
    tally: Record, forecast: int, event: int, settings: StreamSettings, unit: str
) -> str:
    """How many results were expected beyond a threshold, and how many came."""
    at = forecast + event
    certain, possible = tally["came"][at], tally["possible"][at]
    came = f"{certain:,}" if certain == possible else f"between {certain:,} and {possible:,}"
    outcome = ", ".join(filter(None, (f"{came} came", gap_of(tally, at))))
    return (
        f"The {'Normal model' if forecast == MODEL else 'forecasts'} expected "
        f"{tally['expected'][at]:,.1f} of {tally['trials'][at]:,} results "
        f"{crossed_side(settings, event, unit)}, and {outcome}."
    )


def coverage(tally: Record, forecast: int) -> float:
    """The share of results that were not known to lie outside their interval."""
    ends = [forecast + ABOVE_INTERVAL, forecast + BELOW_INTERVAL]
    return float(1 - tally["came"][ends].sum() / tally["trials"][ends[0]])


def coverage_statement(tally: Record, forecast: int, settings: StreamSettings) -> str:
    """How many results fell on each side of their interval."""
    above, below = forecast + ABOVE_INTERVAL, forecast + BELOW_INTERVAL
    whose = "The Normal model's" if forecast == MODEL else "The"
    return (
        f"{whose} {stated_percent(settings.level)} intervals held {coverage(tally, forecast):.1%} "
        f"of {tally['trials'][above]:,} results: {tally['came'][below]:,} fell below and "
        f"{tally['came'][above]:,} above, against {tally['expected'][above]:,.1f} expected on each "
        "side."
    )


def impossibility(tally: Record, figures: Figures, forecast: Forecast) -> str:
    """How a final interval reaches where no result can lie, if it does.

    A stream that has had no negative result is taken to have none, unless its settings allow it.
    """
    if figures.ends is None:
        return ""
    (lower, upper), settings = figures.ends, forecast.settings
    whose = "The Normal model's" if figures.about == "model" else "The"
    said = f"{whose} interval, {interval(lower, upper)}, reaches"
    lowest, highest = settings.valid_range or (-math.inf, math.inf)
    if lower < lowest or upper > highest:
        return f"{said} outside the valid range of {lowest:.15g} to {highest:.15g}."
    foreseen = settings.has_prior and (
        (forecast.n or 0) <= _OVERDUE or min(mean for _, mean, _ in settings.prior_components) <= 0
    )
    if lower < 0 and not (tally["negative"] or foreseen or -math.inf < lowest < 0):
        return f"{said} below zero, and no result does."
    return ""


@Kernel
def _count(
    tallies: Records,
    models: Slots,
    limits: Floats,
    slots: Slots,
    status: Codes,
    result: Floats,
    censoring: Floats,
    forecasts: tuple[Floats, ...],
) -> None:
    """Unused arrays may be empty. `limits` has each model's two thresholds and its level."""
    for i in range(len(status)):
        if status[i] == _DUPLICATE:  # From a store, it has the forecast of its first answer.
            continue
        tally, model = tallies[cell(slots, i, 0)], models[i if len(slots) else 0]
        counted = tally["seen"] > 0 and (status[i] == USED or status[i] == CENSORED)
        kind = BELOW + int(censoring[i]) if status[i] == CENSORED and len(censoring) else EXACT
        tally["seen"] = 1
        tally["negative"] |= result[i] < 0
        for event in range(_EVENTS):
            if not len(forecasts[event]):
                continue
            stood, tally["standing"][event] = tally["standing"][event], forecasts[event][i]
            if not counted or math.isnan(stood):
                continue
            side, of_interval = 1.0 - 2.0 * (event % 2), event % 4 >= ABOVE_INTERVAL
            chance = 0.5 * (1.0 - limits[model, 2]) if of_interval else stood
            limit = stood if of_interval else limits[model, event % 2]
            came, possible = is_beyond(result[i], kind, limit, side)
            # Where results tie at an end, no interval can leave its share out.
            if of_interval and kind == EXACT:
                possible = excess(result[i], limit, side) >= 0
            tally["trials"][event] += 1
            tally["expected"][event] += chance
            tally["squared_errors"][event] += (chance - came) * (chance - came)
            tally["came"][event] += came
            tally["possible"][event] += possible
            tally["repeats"][event] += came * tally["just_came"][event]
            tally["just_came"][event] = came


def _numbers(emitted: pa.RecordBatch, name: str) -> Floats:
    """A column, or nothing if it was not emitted. All are read-only, so they have one type."""
    column = emitted[name] if name in emitted.schema.names else pa.array([], pa.float64())
    column = column.indices.cast(pa.float64()) if pa.types.is_dictionary(column.type) else column
    numbers: Floats = filled(column, np.nan)
    numbers.flags.writeable = False
    return numbers
