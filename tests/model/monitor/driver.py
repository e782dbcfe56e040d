"""Runs the monitor's kernels over results, as the step does."""

from types import SimpleNamespace

import numpy as np

from nextpatient.engine.compiler import Kernel
from nextpatient.model.monitor.alarm import ALARM
from nextpatient.model.monitor.baseline import GROUP
from nextpatient.model.monitor.evidence import alarm_limit, watched_kinds
from nextpatient.model.monitor.residuals import RESIDUALS
from nextpatient.model.monitor.watch import WATCH, accept, is_drifting, reset, watch_row

ENDED = np.dtype([("alarm", ALARM)])
ROW = np.dtype(
    [
        *((name, "f8") for name in ("value", "score")),
        *((name, "i8") for name in ("kind", "time", "group", "residual", "happened", "drift")),
        ("implausible", "?"),
    ]
)


def _drive(watches, groups, residuals, rule, rows, ended):
    watch, count = watches[0], 0
    for i in range(len(rows)):
        given = rows[i]
        row = given["value"], given["value"], given["kind"], given["time"], given["implausible"]
        group, standard = groups[given["group"]], (1.0, 0.0, 1.0)
        happened, given["score"] = watch_row(
            watch, group, residuals, rule, row, given["residual"], standard, ended[count]
        )
        given["happened"] = happened
        given["drift"] = watch["alarm"]["kind"] if is_drifting(watch) else -1
        count += happened > 0
    return count


drive = Kernel(_drive)


class Monitor:
    """One stream. Censored results are imputed as standard Normal, and result n has time 10·n."""

    def __init__(self, promise=10_000, watch=("level", "spread"), groups=0, patients=False):
        kinds = watched_kinds(watch)
        self.rule = alarm_limit(promise, kinds, False), kinds, groups > 0
        self.watches, self.groups = np.zeros(1, WATCH), np.zeros(groups or 1, GROUP)
        self.residuals = np.zeros(1, RESIDUALS)[0] if patients else None
        self.watch, self.ended = self.watches[0], np.zeros(0, ALARM)

    def take(self, values, **columns):
        rows, ended = np.zeros(len(values), ROW), np.zeros(len(values) // 3 + 2, ENDED)
        times = 10 * (self.watch["history"]["count"] + 1 + np.arange(len(values)))
        for name, column in {"value": values, "time": times, **columns}.items():
            rows[name] = column
        run = drive.sized(len(rows))
        count = run(self.watches, self.groups, self.residuals, self.rule, rows, ended)
        self.ended = np.r_[self.ended, ended["alarm"][:count]]
        return SimpleNamespace(**{name: rows[name] for name in ROW.names})

    def accept(self):
        return self._act(accept)

    def reset(self):
        return self._act(reset)

    def alarms(self):
        return np.r_[self.ended, self.watches["alarm"][: is_drifting(self.watch)]]

    def _act(self, action):
        ended = np.zeros(1, ENDED)
        acted = action(self.watch, ended[0])
        self.ended = np.r_[self.ended, ended["alarm"][:acted]]
        return acted


def alarms_of(values, *settings, **columns):
    monitor = Monitor(*settings)
    monitor.take(values, **columns)
    return monitor.alarms()


def steps(*parts, seed=0):
    """Normal results in parts, each given as (count, mean) or (count, mean, sd)."""
    generator = np.random.default_rng(seed)
    return np.concatenate([generator.normal(*(*part[1:], 1)[:2], part[0]) for part in parts])
