"""The stage of the calibrated forecast: rank each result, and follow the recent ones."""

import math

from nextpatient.engine.rows import IMPLAUSIBLE, Rows, cell
from nextpatient.engine.stages.normal import slot_ahead
from nextpatient.engine.state import GROWING, First, State, take_record
from nextpatient.engine.trace import CHANCES, ENDS, MEDIAN, NOT_EVEN, NOT_ODD, Block, Span, place_of
from nextpatient.model import calibration
from nextpatient.model.calibration import FEW, Calibration, basis_of, bounds, share_in_reach
from nextpatient.model.conjugate import Moments
from nextpatient.model.elementary import wide
from nextpatient.model.marks import formula, prefetch, routine
from nextpatient.model.rounding import grid_of

GROWS = ("calibration",)
_CALIBRATION = GROWING.index("calibration")


def calibrate(state: State, rows: Rows, block: Block, span: Span) -> None:
    for row in range(span.start, span.stop):
        i = place_of(span, row)
        slot, taken = cell(rows.slots, row, 0), int(block["taken"][i])
        if span.wanted & (NOT_ODD if slot & 1 else NOT_EVEN):
            continue
        prefetch(state.calibration, state.headers[slot_ahead(state, rows, row)]["calibration"])
        header, first = state.headers[slot], state.first[slot]
        model, kept = state.models[header["model"]], state.calibration[header["calibration"]]
        if model["calibrate"] and not math.isnan(block["y"][i]):
            if kept["count"] == 0 and taken > FEW:
                kept = state.calibration[table_of(state, slot)]
            if kept["count"] > 0:
                kind, stray = int(block["kind"][i]), block["status"][i] == IMPLAUSIBLE
                calibration.calibrate(kept, block["value"][i], kind, model["decay"], stray)
                if kept["count"] >= kept["due"]:
                    moments = Moments(
                        block["effective_n"][i], block["mean"][i], block["squares"][i]
                    )
                    calibration.review(kept, moments, model)

        if span.wanted & (CHANCES | ENDS | MEDIAN):
            lowest = _lowest(first, taken if kept["count"] == 0 else 0)
            basis = basis_of(kept, block["taken"][i], lowest, model["prior_n"])
            block["recent_mean"][i], block["recent_sd"][i] = basis.mean, basis.sd
            block["strays"][i], block["band"][i] = basis.strays, basis.band
            block["negative"][i] = basis.negative
            block["step"][i], block["origin"][i] = grid_of(kept["rounding"])
            tail, z = 0.5 - 0.5 * model["level"], model["level_z"]
            if span.wanted & CHANCES:
                block["share_above"][i] = share_in_reach(kept, 1.0, model["upper_limit"])
                block["share_below"][i] = share_in_reach(kept, -1.0, model["lower_limit"])
            if span.wanted & ENDS:
                block["least_lower"][i], block["most_lower"][i] = bounds(kept, basis, -1.0, tail, z)
                block["least_upper"][i], block["most_upper"][i] = bounds(kept, basis, 1.0, tail, z)
            if span.wanted & MEDIAN:
                least, most = bounds(kept, basis, 1.0, 0.5, 0.0)
                block["least_median"][i], block["most_median"][i] = least, most


@routine
def table_of(state: State, slot: int) -> int:
    """The index of a stream's calibration, which it is given now if it has none."""
    header = state.headers[slot]
    if header["calibration"] == 0:
        header["calibration"] = take_record(state, _CALIBRATION)
    kept = state.calibration[header["calibration"]]
    begin(kept, state.first[slot], state.models[header["model"]]["decay"])
    return wide(header["calibration"])


@formula
def begin(kept: Calibration, first: First, decay: float) -> None:
    """Fill a blank calibration with a stream's first results."""
    for at in range(min(wide(first["count"]), FEW) if kept["count"] == 0 else 0):
        calibration.calibrate(kept, first["values"][at], wide(first["kinds"][at]), decay, False)


@formula
def _lowest(first: First, count: int) -> float:
    lowest = math.inf
    for at in range(min(count, FEW)):
        lowest = min(lowest, first["values"][at])
    return lowest
