"""The tables that a group's results are ranked in. Without `adjust_for`, a stream is one group.

A group ranks each result among those since the last change. Its *baseline* is a copy of that table,
made when the stream was last calm, and so free of any changed results. A table that is young says
little, so the monitor also carries each result back to the baseline, by the change that it has
estimated, and scores it there.

A stream can have any number of groups, so each catches up only when its next result comes.
"""

from typing import TypedDict

from nextpatient.model import ranks
from nextpatient.model.elementary import real
from nextpatient.model.marks import copy, formula, routine
from nextpatient.model.monitor.eras import Frame, ratio_of
from nextpatient.model.ranks import Ranks, total_of, value_of, weight_of
from nextpatient.model.shares import hidden_beyond, value_at
from nextpatient.model.tails import normal_above, score_of
from nextpatient.model.types import ABOVE, BELOW, EXACT

MATURE = 128.0
"""A table of so many results needs no help from the baseline."""

_FEWEST = 8.0  # Results that a baseline needs before anything is scored in it.
_TAIL = 0.02  # The share of results beyond `lowest`, and beyond `highest`.


class Timeline(TypedDict):
    """When things happened, as counts of the stream's results. An era is known by its beginning."""

    era: int  # That of the present results.
    home: int  # That of the baseline.
    calm: int  # There was last no evidence of a change.


class Group(TypedDict):
    seen: int  # The stream's count after the group's latest result.
    era: int  # That of the results in `ranks`.
    baseline_era: int
    frame: Frame  # That of the results in `baseline`.
    centre: float  # A typical result of the baseline.
    sd: float
    lowest: float  # Beyond these two, the baseline's scores go on in a straight line.
    highest: float
    ranks: Ranks
    baseline: Ranks


@formula
def catch_up(group: Group, timeline: Timeline, frame: Frame, count: int, worth: float) -> None:
    """Make a group ready for the stream's next result. `worth` is that of `life.worth_of`."""
    seen, group["seen"] = group["seen"], count + 1
    if group["era"] != timeline["era"]:
        _begin_era(group, timeline["era"])
    elif seen <= timeline["calm"] and timeline["era"] == timeline["home"]:
        weight = weight_of(group["ranks"])
        replaces = weight * worth >= MATURE or weight >= weight_of(group["baseline"])
        if replaces or group["baseline_era"] == group["era"]:
            renew_baseline(group, frame)


@routine
def _begin_era(group: Group, era: int) -> None:
    group["era"] = era
    if group["baseline_era"] == group["era"]:
        copy(group["baseline"], group["ranks"])
    else:
        ranks.clear(group["ranks"], 0.0)


@routine
def renew_baseline(group: Group, frame: Frame) -> None:
    """Make a group's present results its baseline. Wild values do not sway its quantiles."""
    table = group["baseline"]
    copy(group["ranks"], table)
    copy(frame, group["frame"])
    group["baseline_era"] = group["era"]
    if has_baseline(group):
        low, high = value_at(table, -1.0, 0.16)[0], value_at(table, 1.0, 0.16)[0]
        tail = max(_TAIL, 1.0 / (weight_of(table) + 1.0))
        lowest, highest = value_at(table, -1.0, tail)[0], value_at(table, 1.0, tail)[0]
        group["lowest"], group["highest"] = lowest, highest
        group["centre"] = (low + value_at(table, 1.0, 0.5)[0] + high) / 3.0
        least = max(0.125 * (highest - lowest), 1e-9 * abs(low), 1e-150)  # For equal results.
        group["sd"] = max(0.5 * (high - low), least)
        _unhide(group, -1.0, least)
        _unhide(group, 1.0, least)


@routine
def _unhide(group: Group, side: float, least: float) -> None:
    """Where censoring hides much of one side, fit a Normal to the limit and a quantile by it."""
    limit, hidden = hidden_beyond(group["baseline"], side)
    if hidden > 0.16:
        rest = 0.2 * (1.0 - hidden)
        apart = side * (limit - value_at(group["baseline"], -side, rest)[0])
        sd = apart / (-score_of(hidden) - score_of(rest) + 1e-3)
        group["sd"] = (
            sd if weight_of(group["baseline"]) * (1.0 - hidden) > 3.0 and sd > 0.0 else least
        )
        group["centre"] = limit + side * score_of(hidden) * group["sd"]


@formula
def has_baseline(group: Group) -> bool:
    """Whether results can be scored in a group's baseline."""
    return total_of(group["baseline"]) >= _FEWEST * max(group["baseline"]["unit"], 1.0)


@formula
def youth_of(group: Group) -> float:
    """How far a group's table needs the baseline's help: from 1 when it is empty, down to 0."""
    if group["baseline_era"] == group["era"]:
        return 0.0
    return max(1.0 - weight_of(group["ranks"]) / MATURE, 0.0)


@formula
def origin_of(group: Group) -> float:
    """What a group's typical result would be in a frame with no shift."""
    return group["centre"] - group["frame"]["shift"]


@routine
def baseline_score(group: Group, frame: Frame, y: float, kind: int) -> float:
    """The Normal score that a result in some frame has, once it is carried back to the baseline.

    It rises steadily with the result: between equal results, and beyond all that were seen. A
    censored result has the median score of those beyond its limit.
    """
    table, centre = group["baseline"], group["centre"]
    x = _carried_back(group, frame, y)
    within = min(max(x, group["lowest"]), group["highest"])
    edge = min(ranks.edges_below(table, ranks.key_of(within, EXACT)), table["used"] - 1)
    score, high = _edge_score(table, edge, kind), value_of(table["edges"][edge])
    if edge > 0 and high > within:
        low = value_of(table["edges"][edge - 1])
        along = (high - within) / max(high - low, high - within)
        score -= along * (score - _edge_score(table, edge - 1, kind))
    further = (x - within) / max(group["sd"], within - centre if x > within else centre - within)
    score += min(max(further, -1e6), 1e6)
    side = 1.0 if kind == ABOVE else -1.0
    return score if kind == EXACT else -side * score_of(0.5 * normal_above(side * score))


@routine
def among_equals(group: Group, frame: Frame, y: float, kind: int, draw: float) -> float:
    """What a uniform draw adds to the `baseline_score` of a result that ties with others there."""
    table, key = group["baseline"], ranks.key_of(_carried_back(group, frame, y), kind)
    edge = min(ranks.edges_below(table, key), table["used"] - 1)
    if table["edges"][edge] != key:
        return 0.0
    first, last = real(table["before"][2 * edge + 1]), real(table["before"][2 * edge + 2])
    whole = total_of(table) + table["unit"]
    middle = (0.5 * (first + last) + 0.5 * table["unit"]) / whole
    return score_of(middle + (draw - 0.5) * (last - first) / whole) - score_of(middle)


@formula
def _carried_back(group: Group, frame: Frame, y: float) -> float:
    return group["centre"] + (y - origin_of(group) - frame["shift"]) / ratio_of(
        frame, group["frame"]
    )


@formula
def _edge_score(table: Ranks, edge: int, kind: int) -> float:
    """The score of an edge's value, for a result of some kind. It ties with those of its own."""
    first, last = real(table["before"][2 * edge + 1]), real(table["before"][2 * edge + 2])
    own = ranks.kind_of(table["edges"][edge])
    passed = (
        1.0 * (own == BELOW) if own != EXACT else 0.5 if kind == EXACT else 1.0 * (kind == ABOVE)
    )
    below = first + passed * (last - first) + 0.5 * table["unit"]
    return score_of(below / (total_of(table) + table["unit"]))
