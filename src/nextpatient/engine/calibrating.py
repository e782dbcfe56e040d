"""The parts of the step that serve the calibrated forecast and the patient's own."""

import math
from typing import Any

from nextpatient.engine.components import SIZES, Stream, take_record
from nextpatient.model import patients as personal
from nextpatient.model.calibration import (
    FEW,
    LOWER,
    MEDIAN,
    UPPER,
    count_result,
    early_trust,
    floor,
    rank_result,
    share_of,
)
from nextpatient.model.conjugate import Moments
from nextpatient.model.marks import formula
from nextpatient.model.monitor.history import Row
from nextpatient.model.types import EXACT, Record, Records

_TABLE = SIZES["table"]


@formula
def calibrate(
    state: Any,
    all_counts: Records | None,
    stream: Stream,
    moments: Moments,
    value: float,
    kind: int,
) -> None:
    """Count and rank a result. `moments` are those of the model that it corrects."""
    if all_counts is not None:
        slot, header, model = stream
        if model["calibrate"]:
            counts = all_counts[slot]
            count_result(counts, model, value, kind, moments)
            if counts["count"] > FEW:
                table = state.table[table_of(state, header)]
                rank_result(table, counts, model, value, kind, moments)


@formula
def table_of(state: Any, header: Record) -> int:
    """The index of a stream's table, which it is given now if it has none."""
    if header["table"] == 0:
        header["table"] = take_record(state, _TABLE)
    return header["table"]  # type: ignore[no-any-return]


@formula
def note_calibration(
    state: Any, all_counts: Records | None, stream: Stream, moments: Moments, trace: Record, i: int
) -> None:
    """Note the counts, the trust and the bands."""
    if all_counts is not None:
        slot, header, model = stream
        counts, table = all_counts[slot], state.table[header["table"]]
        trace["counted"][i] = counts["weight"]
        trace["above"][i], trace["below"][i] = counts["above"], counts["below"]
        ranked, df = counts["count"] > FEW, model["prior_df"] + moments[0]
        trace["trust"][i] = table["trust"] if ranked else early_trust(counts)
        trace["least_lower"][i], trace["most_lower"][i] = _band(table, counts, model, LOWER, df)
        trace["least_median"][i], trace["most_median"][i] = _band(table, counts, model, MEDIAN, df)
        trace["least_upper"][i], trace["most_upper"][i] = _band(table, counts, model, UPPER, df)


@formula
def _band(
    table: Record, counts: Record, model: Record, which: int, df: float
) -> tuple[float, float]:
    least = floor(counts, share_of(which, model["level"]), df)
    if counts["count"] > FEW:
        return max(least, table["bands"][which, 0]), table["bands"][which, 1]
    return least, math.inf


@formula
def score_patient(
    state: Any,
    patients: Records | None,
    stream: Stream,
    index: int,
    result: Row,
    trace: Record,
    i: int,
    noted: bool,
) -> int:
    """Set a result against its patient's forecast, learn it, and return its residual's level."""
    if patients is not None:
        value, y, kind, _, implausible = result
        slot, _, model = stream
        population, patient = state.population[slot], patients[index]
        if index == 0:  # A row that names no patient is from someone new.
            patient["count"] = patient["doubted"] = 0
        seen = patient["count"] > 0 or patient["doubted"] != 0
        trace["patient_previous"][i] = patient["previous"] if seen else math.nan
        trace["patient_pit"][i] = math.nan
        if not math.isnan(y):
            if noted and index != 0 and kind == EXACT and population["count"] > FEW:
                trace["patient_pit"][i] = personal.pit(population, patient, value)
            return personal.learn(population, patient, value, kind, implausible, model["decay"])
    return 0


@formula
def note_patient(
    state: Any, patients: Records | None, stream: Stream, index: int, trace: Record, i: int
) -> None:
    """Note the forecast for a row's patient, which is NaN if they have had no result.

    It is NaN too until the stream has had enough results to show how far patients vary.
    """
    if patients is not None:
        population, model = state.population[stream[0]], stream[2]
        centre, scale = personal.forecast(population, patients[index])
        centre = centre if index and population["count"] > FEW else math.nan
        upper, lower, level = model["upper_limit"], model["lower_limit"], model["level"]
        trace["own_p_exceed"][i] = personal.chance(population, centre, scale, 1.0, upper)
        trace["own_p_below"][i] = personal.chance(population, centre, scale, -1.0, lower)
        trace["own_lower"][i] = personal.quantile(population, centre, scale, share_of(LOWER, level))
        trace["own_upper"][i] = personal.quantile(population, centre, scale, share_of(UPPER, level))
