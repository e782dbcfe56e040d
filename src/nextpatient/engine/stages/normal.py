"""The first stage: screen each row, and let the Normal model learn from it.

The two share a loop because a result is screened against the moments of those before it.
"""

import math

from nextpatient.engine.models import Numbers
from nextpatient.engine.rows import (
    CENSORED,
    IMPLAUSIBLE,
    INVALID,
    MISSING,
    USED,
    WRONG_UNIT,
    Rows,
    cell,
)
from nextpatient.engine.state import GROWING, Header, State, take_record
from nextpatient.engine.trace import OF_ROW, Block, Span, place_of
from nextpatient.engine.units import same_unit
from nextpatient.model import plausibility
from nextpatient.model.calibration import FEW
from nextpatient.model.censoring import empty_pools, holds_pool, learn_beside_pools
from nextpatient.model.conjugate import LARGEST, Moments, fade, keep, moments_of, pool
from nextpatient.model.elementary import wide
from nextpatient.model.exceedance import excess
from nextpatient.model.marks import erase, formula, prefetch, routine
from nextpatient.model.plausibility import ENOUGH
from nextpatient.model.scale import to_model
from nextpatient.model.types import EXACT, UNREADABLE

GROWS = ("limits", "early", "doubts")
_LIMITS, _EARLY, _DOUBTS = map(GROWING.index, GROWS)
_CACHED_STREAMS = 128
_AHEAD = 6  # Rows.


def screen_and_learn(state: State, rows: Rows, block: Block, span: Span) -> None:
    """Moments are handed from row to row, since to read them back would double the time."""
    moments = moments_of(state.moments[0])
    for row in range(span.start, span.stop):
        i = place_of(span, row)
        value, kind, slot = rows.values[row], cell(rows.kinds, row, EXACT), cell(rows.slots, row, 0)
        if len(rows.slots):
            ahead = slot_ahead(state, rows, row)
            prefetch(state.headers, ahead)
            prefetch(state.moments, ahead)
            prefetch(state.screen, ahead)
            moments = moments_of(state.moments[slot])
        header, screen = state.headers[slot], state.screen[slot]
        model, before = state.models[header["model"]], moments
        y = value if math.isnan(model["power"]) else to_model(value, model["power"])
        status, set_aside = _status(header, model, value, y, kind, cell(rows.units, row, 0)), 0
        if status > CENSORED:
            y = math.nan
        elif plausibility.is_familiar(screen, y) and kind == EXACT and header["limits"] == 0:
            moments = _learn_exact(state, slot, model, moments, y)
        else:
            learned, set_aside = screen_one(state, slot, value, y, kind)
            moments, status = moments_of(state.moments[slot]), status if learned else IMPLAUSIBLE

        block["model"][i], block["n"][i] = header["model"], state.moments[slot]["count"]
        block["effective_n"][i], block["mean"][i], block["squares"][i] = moments
        if span.wanted & OF_ROW:
            block["status"][i], block["value"][i], block["kind"][i] = status, value, kind
            block["y"][i], block["set_aside"][i] = y, set_aside
            block["taken"][i] = ENOUGH if screen["count"] == ENOUGH else state.first[slot]["count"]
            block["weight_before"][i], block["mean_before"][i], block["squares_before"][i] = before


@formula
def slot_ahead(state: State, rows: Rows, row: int) -> int:
    """The stream to fetch now. With many keys, its records take longer to come than to work on."""
    many = len(state.headers) > _CACHED_STREAMS and row + _AHEAD < len(rows.slots)
    return cell(rows.slots, row + _AHEAD, 0) if many else 0


@formula
def _status(header: Header, model: Numbers, value: float, y: float, kind: int, unit: int) -> int:
    """A stream with no unit yet takes that of its first usable result."""
    if kind == UNREADABLE:
        return INVALID
    if math.isnan(value):
        return MISSING
    if unit != 0 and header["unit"] != 0 and not same_unit(unit, header["unit"]):
        return WRONG_UNIT
    if not abs(y) <= LARGEST:
        return INVALID
    if not model["lowest"] <= value <= model["highest"] and (
        excess(value, model["lowest"], -1.0) > 0.0 or excess(value, model["highest"], 1.0) > 0.0
    ):
        return INVALID
    if unit != 0 and header["unit"] == 0:
        header["unit"] = unit
    return USED if kind == EXACT else CENSORED


@formula
def _learn_exact(state: State, slot: int, model: Numbers, moments: Moments, y: float) -> Moments:
    moments = pool(fade(moments, model["decay"]), Moments(1.0, y, 0.0))
    state.moments[slot]["count"] += 1.0
    keep(state.moments[slot], moments)
    return moments


@routine
def learn(state: State, slot: int, y: float, kind: int) -> None:
    """Add a result of any kind to a stream's moments."""
    header, learned = state.headers[slot], state.moments[slot]
    model, moments = state.models[header["model"]], moments_of(learned)
    if kind == EXACT and not holds_pool(state.limits[header["limits"]]):
        _learn_exact(state, slot, model, moments, y)
        return
    if header["limits"] == 0:
        header["limits"] = take_record(state, _LIMITS)
    keep(learned, learn_beside_pools(moments, state.limits[header["limits"]], model, y, kind))
    learned["count"] += 1.0


@formula
def unlearn(state: State, slot: int) -> None:
    """Make a stream's Normal model forget all its results."""
    erase(state.moments[slot])
    empty_pools(state.limits[state.headers[slot]["limits"]])


@routine
def screen_one(state: State, slot: int, value: float, y: float, kind: int) -> tuple[bool, int]:
    """Learn a result unless it is implausible. Says whether it was learned, and `set_aside`."""
    header, screen, learned = state.headers[slot], state.screen[slot], state.moments[slot]
    model, first = state.models[header["model"]], state.first[slot]
    if (
        plausibility.is_implausible(screen, y, kind, moments_of(learned), model)
        and model["screened"]
    ):
        if header["doubts"] == 0:
            header["doubts"] = take_record(state, _DOUBTS)
        doubts = state.doubts[header["doubts"]]
        confirmed = plausibility.confirmed_by(doubts, y, learned["mean"], learned["count"])
        if not confirmed:
            plausibility.add_doubt(doubts, y, kind, learned["count"])
            return False, 0
        for at in range(doubts["count"]):
            if confirmed >> at & 1:
                _admit(state, slot, doubts["values"][at], wide(doubts["kinds"][at]))
        plausibility.drop_doubts(doubts, confirmed)
    _admit(state, slot, y, kind)
    if first["count"] == ENOUGH:
        return True, 0

    at = wide(first["count"])
    first["count"] += 1
    if at < FEW:
        first["values"][at], first["kinds"][at] = value, kind
        return True, 0
    if header["early"] == 0:
        header["early"] = take_record(state, _EARLY)
    early = state.early[header["early"]]
    early["values"][at], early["kinds"][at] = y, kind
    set_aside = _screen_early(state, slot) if first["count"] == ENOUGH else 0
    return not set_aside >> at, set_aside


@formula
def _admit(state: State, slot: int, y: float, kind: int) -> None:
    plausibility.admit(state.screen[slot], y, kind, state.moments[slot]["mean"])
    learn(state, slot, y, kind)


@routine
def _screen_early(state: State, slot: int) -> int:
    """Learn a stream's first results again without any wild ones. Gives a bit for each of those."""
    header, first = state.headers[slot], state.first[slot]
    model, early = state.models[header["model"]], state.early[header["early"]]
    values, kinds = early["values"], early["kinds"]
    for at in range(FEW):
        values[at], kinds[at] = to_model(first["values"][at], model["power"]), first["kinds"][at]
    alone = state.moments[slot]["count"] == ENOUGH  # It may have summaries, or have restarted.
    wild = plausibility.wild_among(values, kinds, model) if alone and model["screened"] else 0
    if wild:
        if header["doubts"] == 0:
            header["doubts"] = take_record(state, _DOUBTS)
        unlearn(state, slot)
        screen, learned = state.screen[slot], state.moments[slot]
        screen["lowest"], screen["highest"] = math.inf, -math.inf
        for at in range(ENOUGH):
            if wild >> at & 1:
                doubts = state.doubts[header["doubts"]]
                plausibility.add_doubt(doubts, values[at], wide(kinds[at]), learned["count"])
            else:
                _admit(state, slot, values[at], wide(kinds[at]))
    erase(early)
    return wild
