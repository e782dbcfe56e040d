"""The monitor's alarms as a table."""

import hashlib
import math
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.engine.arrays import filled
from nextpatient.engine.emission import emitter_for, labels_of
from nextpatient.engine.models import Features
from nextpatient.engine.rows import BLOCK_ROWS, NO_TIME, Integers, Slots
from nextpatient.model.monitor.alarm import OUTCOMES, STANDING, reported_shift
from nextpatient.model.types import Records

_FADED = 0.01  # The share of a forecast's weight below which old results no longer matter.


def listed(
    state: Any, features: Features, slots: Slots, counts: Integers, ended: Records, names: pa.Array
) -> tuple[Slots, pa.Table]:
    """The slot of each alarm of some streams, and its columns, given those that have ended."""
    drifting = np.flatnonzero(state.monitor["timeline"]["drift"][slots])
    places = np.concatenate([np.arange(len(slots)).repeat(counts), drifting])
    order = np.argsort(places, kind="stable")
    alarms = np.concatenate([ended, state.monitor["alarm"][slots[drifting]]])[order]
    owners = slots[places[order]]
    numbers = state.headers["model"][owners]
    models, standing = state.models[numbers], alarms["outcome"] == STANDING

    with np.errstate(all="ignore"):
        reported = [*map(reported_shift, alarms, models["power"])]
    count, restarted = state.monitor["history"]["count"][owners], state.regime["restarted"][owners]
    fading = models["decay"] ** (count - alarms["start"] + 1)
    columns = {
        "n": alarms["n"],
        "kind": _labels(alarms["kind"], labels_of("alarm")),
        "start": alarms["start"],
        **{name: _numbers(alarms[name]) for name in ("shift", "shift_sds", "sd_ratio")},
        **{
            f"p_exceed_{side}": _p_exceed(alarms[side], numbers, state.models, features)
            for side in ("before", "since")
        },
        "mixed": (restarted + 1 < alarms["start"]) & (fading > _FADED),
        "alarm_id": pa.array(map(id_of, names.take(owners).to_pylist(), alarms["n"]), pa.string()),
        "time": _times(alarms["time"]),
        "start_time": _times(alarms["start_time"]),
        "earliest_start": alarms["earliest_start"],
        "reported_shift": _numbers(reported),
        "ended": pa.array(alarms["ended"], mask=standing),
        "outcome": _labels(alarms["outcome"] - 1, pa.array(OUTCOMES)),
    }
    return owners, pa.table(columns)


def id_of(name: bytes, n: int) -> str:
    """The id of the alarm that a stream's result `n` raised."""
    return hashlib.sha256(b"%b\0%d" % (name, n)).hexdigest()[:10]


def _numbers(values: Any) -> pa.Array:
    return pa.array(values, pa.float64(), from_pandas=True)


def _labels(codes: Integers, labels: pa.Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes.astype(np.int8), labels, mask=codes < 0)


def _times(times: Integers) -> pa.Array:
    return pa.array(times, pa.timestamp("us", "UTC"), mask=times == NO_TIME)


def _p_exceed(samples: Records, numbers: Slots, models: Records, features: Features) -> pa.Array:
    """The `p_exceed` that each sample's results would give alone, with the prior."""
    if "p_exceed" not in features.columns or not len(samples):
        return pa.nulls(len(samples), pa.float64())
    trace = np.zeros(math.ceil(len(samples) / BLOCK_ROWS), features.trace(BLOCK_ROWS))
    place = np.divmod(np.arange(len(samples)), BLOCK_ROWS)
    trace["model"][place], trace["effective_n"][place] = numbers, samples["weight"]
    trace["mean"][place], trace["squares"][place] = samples["mean"], samples["squares"]
    emitter = emitter_for(features, ("p_exceed",))
    output = emitter.allocate(len(samples))
    emitter.filler(models, output)(trace, 0, len(samples))
    chances = filled(emitter.batch(output, len(samples)).column(0), math.nan)
    # An alarm from format 1 has no sample, and has that chance in its place.
    return _numbers(np.where(np.isnan(samples["weight"]), samples["centres"], chances))
