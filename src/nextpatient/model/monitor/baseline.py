"""The tables that a group's results are ranked in. Without `adjust_for`, a stream is one group.

An alarm comes some time after its change, so by then the table holds changed results. The baseline
is therefore a copy of the table, made when there was last next to no evidence of a change. While a
drift stands, the copy is left as it is, and the table starts again with the drifted results.

A stream can have any number of groups, so it only notes in its `TIMELINE` when each thing happened.
A group catches up when its next result comes.
"""

import numpy as np

from nextpatient.model.marks import copy, formula, routine
from nextpatient.model.ranks import RANKS, forget_ranks, quantile, weight_of
from nextpatient.model.types import Record

_FEWEST_FOR_CENTRE = 12.0  # With fewer, one wild value would reach the outer quantiles.

GROUP = np.dtype(
    [
        ("seen", "<i8"),  # The stream's count after the group's latest result.
        ("drift", "<i8"),  # The drift that `ranks` holds the results of; 0 for none.
        ("centre", "<f8"),  # A typical result of the baseline.
        ("ranks", RANKS),
        ("baseline", RANKS),
    ]
)

# A time here is what the stream's count was then. A drift is known by that of its alarm.
TIMELINE = np.dtype(
    [
        ("calm", "<i8"),  # There was last no evidence of a change.
        ("drift", "<i8"),  # The standing alarm was raised; 0 if none stands.
        ("changed", "<i8"),  # A drift last began or ended.
        ("clean", "<i8"),  # What `calm` was then.
        ("accepted", "<i8"),  # The baseline holds only results after this.
        ("kept", "<i8"),  # How many results it holds.
    ]
)


@formula
def note_calm(timeline: Record, count: int) -> None:
    """Note that there is no sign of a change, so that the results so far join the baseline."""
    timeline["kept"] += count - max(timeline["calm"], timeline["changed"])
    timeline["calm"] = count


@formula
def note_accepted(timeline: Record, count: int, after: int) -> None:
    """Note that the results after this one are now the baseline."""
    timeline["accepted"], timeline["kept"] = after, count - after


@formula
def note_change(timeline: Record, count: int, drift: int) -> None:
    """Note that a drift has begun, or with `drift` 0 that one has ended."""
    timeline["changed"], timeline["clean"], timeline["drift"] = count, timeline["calm"], drift


@formula
def catch_up(group: Record, timeline: Record, count: int) -> bool:
    """Make a group ready for the stream's next result, and say whether its baseline may differ."""
    seen, group["seen"] = group["seen"], count + 1
    if seen <= timeline["changed"]:
        _follow_change(group, timeline, seen)
        return True
    if seen <= timeline["calm"]:
        copy(group["ranks"], group["baseline"])
        return True
    return False


@routine
def _follow_change(group: Record, timeline: Record, seen: int) -> None:
    """Settle what the baseline is, then take it up again or begin a table of drifted results."""
    accepted = group["drift"] == timeline["accepted"] > 0
    unchanged = group["drift"] == 0 and seen <= timeline["clean"]
    if seen <= timeline["accepted"]:
        forget_ranks(group["baseline"])
    elif accepted or unchanged:
        copy(group["ranks"], group["baseline"])
    if timeline["drift"] or weight_of(group["baseline"]) == 0.0:
        forget_ranks(group["ranks"])
    else:
        copy(group["baseline"], group["ranks"])
    group["drift"] = timeline["drift"]


@routine
def centre_of(group: Record, renewed: bool, y: float) -> float:
    """A typical result of the group's baseline. Until there is one, a result stands for itself."""
    if weight_of(group["baseline"]) < _FEWEST_FOR_CENTRE:
        return y
    if renewed:
        group["centre"] = typical(group["baseline"])[0]
    return float(group["centre"])


@routine
def typical(table: Record) -> tuple[float, float]:
    """The like of a mean and an sd, from three quantiles, so that wild values cannot ruin them."""
    low, high = quantile(table, 0.16), quantile(table, 0.84)
    return (low + quantile(table, 0.5) + high) / 3.0, 0.5 * (high - low)
