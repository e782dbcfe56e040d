"""Finds `OVERSHOOT` in `nextpatient.model.monitor.evidence`.

Run ``python -m benchmarks.monitor_calibration`` after any change to the monitor's lanes. Ranks
are uniform for every stable stream, so uniform noise stands for them all.
"""

import numpy as np

from benchmarks.timing import table
from nextpatient import ConjugateNormalUpdater
from nextpatient.model.monitor.evidence import alarm_limit

PROMISES = (50, 100, 200, 500, 2_000, 10_000, 50_000)
_BATCH = 1_000_000


def mean_wait(promise: int, generator: np.random.Generator) -> tuple[float, int]:
    """Results between false alarms, and how many alarms that rests on."""
    updater = ConjugateNormalUpdater(monitor=True, false_alarm_every=promise, columns="alarm")
    batches, alarms = max(10, promise // 100), 0
    for _ in range(batches):
        alarms += _BATCH - updater.update_batch(generator.random(_BATCH))["alarm"].null_count
    return batches * _BATCH / alarms, alarms


def main() -> None:
    generator = np.random.default_rng(0)
    waits, alarms = np.array([mean_wait(promise, generator) for promise in PROMISES]).T
    overshoots = waits / [alarm_limit(promise) for promise in PROMISES]
    rows = zip(PROMISES, alarms.astype(int), waits, overshoots, strict=True)
    print(table(["Promise", "Alarms", "Mean wait", "Overshoot"], rows))
    print(f"\nOVERSHOOT = {overshoots.mean():.2f}")


if __name__ == "__main__":
    main()
