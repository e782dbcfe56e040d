"""The components of format 2, as those of today.

Its tables of ranks kept equal results as separate edges, its calibration counted the results beyond
each threshold, and its monitor had no eras.
"""

from typing import Any

import numpy as np

from nextpatient.engine.exchange import Exported
from nextpatient.engine.records import copy_fields, with_fields_of
from nextpatient.engine.state import DTYPES
from nextpatient.model import patients, ranks
from nextpatient.model.calibration import FEW, band_for
from nextpatient.model.conjugate import moments_of
from nextpatient.model.monitor import groups
from nextpatient.model.monitor.alarm import Alarm
from nextpatient.model.monitor.drift import begin_drift
from nextpatient.model.monitor.eras import Frame
from nextpatient.model.monitor.lanes import Change, held
from nextpatient.model.monitor.scores import is_of_level
from nextpatient.model.types import ABOVE, BELOW, EXACT, Integers, Records, blank, dtype_of

Components = dict[str, Exported]

_UNCHANGED = ("moments", "limits", "screen", "patients")
_UNUSED = (1 << 63) - 1


@np.errstate(all="ignore")
def upgraded(old: Components) -> Components:
    """What format 2 did not learn starts afresh."""
    new = {name: old[name] for name in _UNCHANGED if name in old}
    ones, moments = old["moments"]
    if "screen" in old:
        new["doubts"] = _doubts(old["screen"][1], moments["count"])
    if "counts" in old:
        new["first"], new["calibration"] = _calibration(old["counts"][1], *old["table"])
    if "population" in old:
        new["population"] = ones, _population(old["population"][1])
    if "monitor" in old and "counts" in old:  # After an alarm, the trust was in another model.
        ranked, kept = new["calibration"]
        kept["band"][old["regime"][1]["apart"][ranked > 0] > 0] = 0.0
    if "monitor" in old:
        watches = _watches(old["monitor"][1], old["regime"][1])
        new["monitor"] = (ones, watches)
        new["alarms"] = (old["alarms"][0], _alarms(old["alarms"][1]))
        new["ungrouped"] = ones, _groups(old["baseline"][1], watches, np.arange(len(ones)))
        if "groups" in old:
            counts, members = old["groups"]
            kept = np.zeros(len(members), [("member", "<i8"), ("record", DTYPES["groups"])])
            kept["member"] = members["member"]
            kept["record"] = _groups(
                members["record"], watches, np.arange(len(ones)).repeat(counts)
            )
            new["groups"] = counts, kept
    return new


def _result_of(key: int) -> tuple[float, int]:
    """A key had ten digits of the value, two bits for the side of a limit, and 18 random bits."""
    return float(f"{ranks.value_of(key >> 20 << 20):.9g}"), (BELOW, EXACT, ABOVE)[key >> 18 & 3]


def _convert(old: Any, new: Any) -> None:
    """Fill a table. What lay beyond its outermost edges now lies at them."""
    keys = [key for key in old["edges"].tolist() if key != _UNUSED] if old["unit"] else []
    if keys:
        ranks.clear(new, old["unit"])
        weights = old["ranks"].tolist()
        new["before"][1:] = weights[-1]
        for at, key in enumerate(ranks.key_of(*_result_of(key)) for key in keys):
            through, used = weights[at + 1 if at + 1 < len(keys) else -1], int(new["used"])
            if used and key <= new["edges"][used - 1]:
                new["before"][2 * used] = through
            else:
                below = max(weights[at], weights[at + 1] - int(old["unit"])) if at else 0
                ranks.add_edge(new, used, key, below, through)


def _doubts(screens: Records, learned: Any) -> Exported:
    new = np.zeros(len(screens), DTYPES["doubts"])
    held = np.arange(2) < screens["held"][:, None]
    new["values"][:, :2] = screens["held_values"] * held
    new["kinds"][:, :2] = screens["held_kinds"] * held
    new["after"][:, :2], new["count"] = learned[:, None] * held, screens["held"]
    return held[:, 0].astype(np.int64), new.compress(held[:, 0])


def _calibration(
    counts: Records, has_table: Integers, tables: Records
) -> tuple[Exported, Exported]:
    first, ranked = np.zeros(len(counts), DTYPES["first"]), counts["count"] > FEW
    for own, old in zip(first, counts, strict=True):
        own["count"] = old["count"] if old["count"] <= FEW else 0
        for at, key in enumerate(old["first"][: own["count"]].tolist()):
            own["values"][at], own["kinds"][at] = _result_of(key)
    new = np.zeros(int(ranked.sum()), DTYPES["calibration"])
    new["count"] = counts["count"][ranked]
    for own, old in zip(new, tables.compress(ranked[has_table > 0]), strict=True):
        _convert(old["ranks"], table := own["ranks"])
        own["band"] = band_for(old["trust"], ranks.weight_of(table))
        values = np.unique([ranks.value_of(key) for key in table["edges"][: table["used"]]])
        if 1 < len(values) < (old["ranks"]["edges"] != _UNUSED).sum():  # Ties show a rounding.
            _round_to(
                own["rounding"], float(f"{np.diff(values).min():.6g}"), float(f"{values[0]:.9g}")
            )
    return (np.ones(len(counts), np.int64), first), (ranked.astype(np.int64), new)


def _round_to(rounding: Any, step: float, origin: float) -> None:
    rounding["step"] = rounding["steps"][1:] = step
    rounding["origin"] = rounding["origins"][1:] = origin


def _population(old: Records) -> Any:
    new: Any = np.zeros(len(old), DTYPES["population"])
    for own, was in zip(new, old, strict=True):
        if was["count"]:
            patients.start_errors(own)
            _convert(was["residuals"], own["errors"])
            own["timed_errors"] = own["errors"]
            _convert(was["first_results"], own["everyone"]["first_results"])
            _round_to(own["rounding"], 10.0 ** -int(was["decimals"]) * (was["decimals"] < 10), 0.0)
            mean, spread, carry, error, second_error, pull, second_pull = was["ratios"]
            own["everyone"]["total"], own["everyone"]["weight"] = mean
            back, either = (carry[1] - carry[0], carry[1]), error + second_error
            own["ratios"][:8] = spread, back, (0, 0), either, second_error, error, second_pull, pull
    for name in ("count", "negatives", "signed", "smallest"):
        new[name] = old[name]
    new["everyone"]["signed"] = old["signed"]
    return new


def _alarms(old: Records) -> Records:
    new = with_fields_of(dtype_of(Alarm), old)
    copy_fields(old, new["onset"])
    return new


def _watches(old: Records, regimes: Records) -> Records:
    """Evidence starts afresh. A standing alarm becomes an era that begins now."""
    new = np.zeros(len(old), DTYPES["monitor"])
    for name in ("history", "earlier"):
        copy_fields(old[name], new[name])
    new["now"]["began"], new["restarted"] = old["history"]["count"], regimes["restarted"]
    new["marks"]["count"], new["kept"] = -1, new["earlier"]["weight"]
    if "timeline" not in (old.dtype.names or ()):  # Format 1 had no alarm that stood.
        return new
    new["kept"], new["alarm"] = old["timeline"]["kept"], _alarms(old["alarm"])
    for at in np.flatnonzero(old["timeline"]["drift"]):
        watch, alarm = new[at], new[at]["alarm"]
        now, of_level, results = watch["now"], is_of_level(alarm["kind"]), alarm["since"]["weight"]
        shift, size, ratio = np.nan_to_num([alarm["shift"], alarm["shift_sds"], alarm["sd_ratio"]])
        watch["timeline"]["era"], now["known"] = now["began"], max(results, 1.0)
        now["frame"]["shift"] = watch["told_shift"] = shift
        now["frame"]["stretch"] = now["first_stretch"] = 0.0 if of_level else max(ratio, 0.05) - 1.0
        watch["standing"] = watch["told"] = 1
        watch["onset"] = alarm["onset"]
        watch["earlier"] = alarm["before"]
        watch["marks"]["count"] = 0
        watch["usual"] = tuple(moments_of(alarm["since"]))
        watch["drift"]["baseline"] = max(watch["kept"], 1.0)
        watch["sd"] = abs(shift / size) if size else 1.0
        begin_drift(
            watch["drift"], Change(alarm["kind"], held(size), ratio or 1.0), int(results), 1.0
        )
    return new


def _groups(old: Records, watches: Records, owners: Integers) -> Any:
    """A group's `ranks` were its baseline, unless its `drift` says that they had drifted."""
    new: Any = np.zeros(len(old), DTYPES["groups"])
    for own, was, owner in zip(new, old, owners, strict=True):
        watch = watches[owner]
        since_accepted = was["drift"] and not watch["standing"] and not watch["earlier"]["weight"]
        _convert(was["baseline" if was["drift"] and not since_accepted else "ranks"], own["ranks"])
        groups.renew_baseline(own, blank(Frame))
        if was["drift"] and watch["standing"]:
            own["era"] = watch["timeline"]["era"]
            ranks.clear(own["ranks"], 0.0)
            _convert(was["ranks"], own["ranks"])
    return new
