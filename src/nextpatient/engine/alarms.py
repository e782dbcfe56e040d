"""The monitor's alarms as a table."""

import hashlib
import math
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.engine.arrays import filled
from nextpatient.engine.compiler import Kernel
from nextpatient.engine.emission import emitter_for, labels_of
from nextpatient.engine.exchange import Exported
from nextpatient.engine.models import Models
from nextpatient.engine.records import as_bytes
from nextpatient.engine.rows import BLOCK_ROWS, Slots
from nextpatient.engine.trace import BLOCK
from nextpatient.model.marks import copy
from nextpatient.model.monitor.alarm import OUTCOMES, STANDING, SUPERSEDED, Alarm, reported_shift
from nextpatient.model.monitor.life import Watch, measure_alarm
from nextpatient.model.types import NO_TIME, Each, Integers, Records

_FADED = 0.01  # The share of a forecast's weight below which old results no longer matter.


def listed(
    monitors: Records,
    numbers: Slots,
    models: Models,
    slots: Slots,
    ended: Exported,
    names: pa.Array,
) -> tuple[Slots, pa.Table]:
    """The slot of each alarm of some streams, and its columns, given those that have ended.

    `monitors`, the `numbers` of models and `names` are those of all streams.
    """
    drifting = np.flatnonzero(monitors["standing"][slots])
    standing = np.zeros(len(drifting), ended[1].dtype)
    arguments: Any = monitors, slots[drifting], np.zeros(1, monitors.dtype), standing
    _measure_all.sized(len(drifting))(*arguments)
    places = np.concatenate([np.arange(len(slots)).repeat(ended[0]), drifting])
    order = np.argsort(places, kind="stable")
    joined = np.concatenate([as_bytes(ended[1]), as_bytes(standing)])
    alarms: Any = joined[order].view(standing.dtype).ravel()
    owners = slots[places[order]]
    own, onset, shifts = models.records[numbers[owners]], alarms["onset"], alarms["shift"]

    follows = np.flatnonzero((alarms["outcome"][:-1] == SUPERSEDED) & (owners[:-1] == owners[1:]))
    with np.errstate(all="ignore"):
        reported = np.array([*map(reported_shift, alarms, shifts, own["power"])])
    steps = np.array([shifts, reported])
    steps[:, follows + 1] -= steps[:, follows]
    count, restarted = monitors["history"]["count"][owners], monitors["restarted"][owners]
    fading = own["decay"] ** (count - onset["start"] + 1)
    columns = {
        "n": alarms["n"],
        "kind": _labels(alarms["kind"], labels_of("alarm")),
        "start": onset["start"],
        **{name: _numbers(alarms[name]) for name in ("shift", "shift_sds", "sd_ratio")},
        **{
            f"p_exceed_{side}": _p_exceed(alarms[side], numbers[owners], models)
            for side in ("before", "since")
        },
        "mixed": (restarted + 1 < onset["start"]) & (fading > _FADED),
        "alarm_id": pa.array(map(id_of, names.take(owners).to_pylist(), alarms["n"]), pa.string()),
        "time": _times(alarms["time"]),
        "start_time": _times(onset["start_time"]),
        "earliest_start": onset["earliest_start"],
        "reported_shift": _numbers(reported),
        "ended": pa.array(alarms["ended"], mask=alarms["outcome"] == STANDING),
        "outcome": _labels(alarms["outcome"] - 1, pa.array(OUTCOMES)),
        "step": _numbers(steps[0]),
        "reported_step": _numbers(steps[1]),
    }
    return owners, pa.table(columns)


@Kernel
def _measure_all(
    monitors: Each[Watch], slots: Slots, spare: Each[Watch], into: Each[Alarm]
) -> None:
    """The size of a standing alarm is worked out only when it is asked for, and in a copy."""
    for at in range(len(slots)):
        watch = spare[0]
        copy(monitors[slots[at]], watch)
        if watch["told"]:
            measure_alarm(watch, watch["history"]["count"])
        copy(watch["alarm"], into[at])


def id_of(name: bytes, n: int) -> str:
    """The id of the alarm that a stream's result `n` raised."""
    return hashlib.sha256(b"%b\0%d" % (name, n)).hexdigest()[:10]


def _numbers(values: Any) -> pa.Array:
    return pa.array(values, pa.float64(), from_pandas=True)


def _labels(codes: Integers, labels: pa.Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes.astype(np.int8), labels, mask=codes < 0)


def _times(times: Integers) -> pa.Array:
    return pa.array(times, pa.timestamp("us", "UTC"), mask=times == NO_TIME)


def _p_exceed(samples: Records, numbers: Slots, models: Models) -> pa.Array:
    """The `p_exceed` that each sample's results would give alone, with the prior."""
    if "p_exceed" not in models.features.columns or not len(samples):
        return pa.nulls(len(samples), pa.float64())
    trace = np.zeros(math.ceil(len(samples) / BLOCK_ROWS), BLOCK)
    place = np.divmod(np.arange(len(samples)), BLOCK_ROWS)
    trace["model"][place], trace["effective_n"][place] = numbers, samples["weight"]
    trace["mean"][place], trace["squares"][place] = samples["mean"], samples["squares"]
    emitter = emitter_for(models.features, ("p_exceed",))
    emitted = emitter.emit(models.records, len(samples), lambda fill: fill(trace, 0, len(samples)))
    chances = filled(emitted.column(0), math.nan)
    # An alarm from format 1 has no sample, and has that chance in its place.
    return _numbers(np.where(np.isnan(samples["weight"]), samples["centres"], chances))
