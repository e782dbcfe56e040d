"""The stage of each patient's own forecast."""

import math

from nextpatient.engine.rows import IMPLAUSIBLE, Rows, cell
from nextpatient.engine.state import State
from nextpatient.engine.trace import ASKED, PATIENT, Block, Span, place_of
from nextpatient.model import patients
from nextpatient.model.marks import erase, prefetch
from nextpatient.model.patients import FEW, Expected, chance, forecast_at, mean_of, quantile
from nextpatient.model.types import EXACT, NO_TIME


def follow_patients(state: State, rows: Rows, block: Block, span: Span) -> None:
    """Set each result against its patient's forecast, learn it, and note their next forecast.

    What is noted is NaN where the forecast for anyone is the best that there is.
    """
    for row in range(span.start, span.stop):
        i = place_of(span, row)
        slot, time = cell(rows.slots, row, 0), cell(rows.times, row, NO_TIME)
        whose, group = cell(rows.patients, row, 0), cell(rows.groups, row, 0)
        prefetch(state.patients, cell(rows.patients, min(row + 8, span.stop - 1), 0))
        population, model = state.population[slot], state.models[state.headers[slot]["model"]]
        patient, cohort = state.patients[whose], state.cohorts[group]
        known = patient["count"] > 0 or patient["doubted"] != 0
        block["patient_previous"][i] = patient["previous"] if known else math.nan
        block["patient_pit"][i] = math.nan

        if not math.isnan(block["y"][i]):
            value, kind = block["value"][i], int(block["kind"][i])
            if span.wanted & PATIENT and whose and kind == EXACT and population["count"] > FEW:
                expected = forecast_at(population, patient, mean_of(population, cohort), time)
                above = chance(population, cohort, expected, 1.0, value)
                if math.isnan(above):
                    above = chance(population, population["everyone"], expected, 1.0, value)
                block["patient_pit"][i] = 1.0 - above
            result = value, kind, time, block["status"][i] == IMPLAUSIBLE
            patients.learn(population, cohort, patient, result, model["decay"])
            if group:
                patients.join_group(population, cohort, patient, kind, model["decay"])
            if not whose:  # A row that names no patient is from someone new.
                erase(patient)

        if span.wanted & PATIENT:
            expected = Expected(math.nan, math.nan, False)
            if population["count"] > FEW:
                when = time if span.wanted & ASKED else NO_TIME
                expected = forecast_at(population, patient, mean_of(population, cohort), when)
            tail = 0.5 - 0.5 * model["level"]
            upper, lower = model["upper_limit"], model["lower_limit"]
            block["own_p_exceed"][i] = chance(population, cohort, expected, 1.0, upper)
            block["own_p_below"][i] = chance(population, cohort, expected, -1.0, lower)
            block["own_lower"][i] = quantile(population, cohort, expected, -1.0, tail)
            block["own_upper"][i] = quantile(population, cohort, expected, 1.0, tail)
