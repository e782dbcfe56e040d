"""Finds `OVERSHOOT` and `PAUSE` in `nextpatient.model.monitor.lanes`.

Run ``python -m benchmarks.monitor_calibration`` after any change to the monitor's lanes, or to
when a drift clears. Copy in what it prints, and repeat until the rates are 1. Ranks are uniform
for every stable stream, so uniform noise stands for them all.
"""

import numpy as np

from benchmarks.timing import table
from nextpatient import ConjugateNormalUpdater
from nextpatient.model.monitor.lanes import OVERSHOOT, PAUSE, PROMISES, watched_kinds

_LONG_PROMISES = (1_000, 2_000, 10_000)
_BATCH = 1_000_000


def rate(promise: int, watch: list[str], generator: np.random.Generator) -> float:
    """False alarms over those promised, from 4,000 or more."""
    updater = ConjugateNormalUpdater(
        monitor=True, false_alarm_every=promise, watch=watch, columns="alarm"
    )
    batches, alarms = max(1, promise // 250), 0
    for _ in range(batches):
        alarms += _BATCH - updater.update_batch(generator.random(_BATCH))["alarm"].null_count
    return alarms * promise / (batches * _BATCH)


def main() -> None:
    generator, rows = np.random.default_rng(0), []
    for watch in (["level", "spread"], ["level"], ["spread"]):
        kinds = watched_kinds(watch)
        rates = np.array([rate(each, watch, generator) for each in (*PROMISES, *_LONG_PROMISES)])
        short, long = np.split(rates, [len(PROMISES)])
        pauses = np.rint(PAUSE[kinds] + PROMISES * (1 / short - 1)).astype(int)
        found = OVERSHOOT[kinds] / long.mean(), [*pauses[:-1].tolist(), 0]
        rows.append([" and ".join(watch), *rates, *found])
    promises = (f"1 in {each:,}" for each in (*PROMISES, *_LONG_PROMISES))
    print(table(["Watch", *promises, "OVERSHOOT", "PAUSE"], rows))


if __name__ == "__main__":
    main()
