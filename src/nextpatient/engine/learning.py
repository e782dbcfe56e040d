"""How a stream's Normal model learns: from a result, from a change onwards, or from another."""

from typing import Any

from nextpatient.engine.compiler import Kernel
from nextpatient.engine.components import SIZES, Stream, take_record
from nextpatient.engine.rows import Slots
from nextpatient.model.censoring import absorb, empty_pools, holds_pool, learn_beside_pools
from nextpatient.model.conjugate import Moments, fade, keep, moments_of, pool
from nextpatient.model.elementary import wide
from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.history import first_recent, recent_result, summary
from nextpatient.model.regime import as_faded
from nextpatient.model.types import EXACT, Record

_LIMITS = SIZES["limits"]


@formula
def learn(state: Any, stream: Stream, moments: Moments, y: float, kind: int) -> Moments:
    """Add a result to a stream's moments, keep them, and return them."""
    slot, header, model = stream
    if kind != EXACT or holds_pool(state.limits[header["limits"]]):
        if header["limits"] == 0:
            header["limits"] = take_record(state, _LIMITS)
        moments = learn_beside_pools(moments, state.limits[header["limits"]], model, y, kind)
    else:
        moments = pool(fade(moments, model["decay"]), (1.0, y, 0.0))
    kept = state.moments[slot]
    kept["count"] += 1.0
    keep(kept, moments)
    return moments


@routine
def learn_held(state: Any, stream: Stream, moments: Moments) -> Moments:
    """Learn the results that seemed implausible, now that they have proved to be a real change."""
    held = state.screen[stream[0]]
    for at in range(len(held["held_values"])):
        y, kind = held["held_values"][at], wide(held["held_kinds"][at])
        moments = learn(state, stream, moments, y, kind)
    return moments


@routine
def learn_again(state: Any, stream: Stream, history: Record, start: int, usual: Moments) -> Moments:
    """Forget all results before `start`. Of those since, the older ones are known only as sums."""
    slot, header, model = stream
    recent = max(start, first_recent(history))
    older, _ = summary(history, start, recent, usual)
    moments = as_faded(older, model["decay"])
    state.moments[slot]["count"] = older[0]
    keep(state.moments[slot], moments)
    empty_pools(state.limits[header["limits"]])
    for index in range(recent, history["count"]):
        if summary(history, index, index + 1, usual)[0][0] > 0.0:  # A wild value weighs nothing.
            _, y, kind = recent_result(history, index)
            moments = learn(state, stream, moments, y, kind)
    return moments


@Kernel
def absorb_all(state: Any, slots: Slots, theirs: Any, their_slots: Slots, decay: float) -> None:
    """Fade the Normal model of some streams, and add that of a stream of another state to each."""
    for i in range(len(slots)):
        header, stream = state.headers[slots[i]], state.moments[slots[i]]
        other = theirs.moments[their_slots[i]]
        their_limits = theirs.limits[theirs.headers[their_slots[i]]["limits"]]
        if holds_pool(their_limits) and header["limits"] == 0:
            header["limits"] = take_record(state, _LIMITS)
        limits, model = state.limits[header["limits"]], state.models[header["model"]]
        moments = absorb(moments_of(stream), limits, model, moments_of(other), their_limits, decay)
        keep(stream, moments)
        stream["count"] += other["count"]
