"""Whether a further shift raises a new alarm, whatever has gone before. Part of `monitor`.

A seeded state machine draws a stream's history. It shifts results by 1.5 to 20 sd or brings them
back, and then may accept the alarm, correct a result, or save and load the updater. Some results
later, it tries each of `FURTHER`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.monitor_baselines import hospital
from benchmarks.timing import table, verdict
from nextpatient import ConjugateNormalUpdater

FURTHER = ((4.0, 30, 0.99), (1.5, 200, 0.95))
"""A shift in sds, the results that it may take, and the share of runs that is promised."""
STREAMS: dict[str, dict[str, str]] = {
    "Independent results": {},
    "With `adjust_for`": {"adjust_for": "ward"},
    "A hospital, with `patient`": {"patient": "patient"},
    "With both": {"patient": "patient", "adjust_for": "ward"},
}
USUAL = [100, 150, 500, 1_000], [10, 30, 100, 300]
"""How many results may come before the first change, and between an alarm and the next change."""
EARLY, HASTY = ([40, 70], USUAL[1]), (USUAL[0], [0, 3])
_LENGTH = 3_500


class Machine:
    """One stream, the level that its results are at, and the level of its baseline."""

    def __init__(self, roles: dict[str, str], generator: np.random.Generator) -> None:
        self.draw, self.done, self.level, self.baseline = generator, 0, 0.0, 0.0
        self.rows = {"value": generator.normal(size=_LENGTH), "patient": np.arange(_LENGTH)}
        if "patient" in roles:
            beds, restless = ((10, False), (50, False), (20, True))[generator.integers(3)]
            self.rows = hospital(_LENGTH, beds, generator, restless=restless)
        self.rows |= {"ward": self.rows["patient"] % 3, "id": np.arange(_LENGTH)}
        self.rows["value"] += self.rows["ward"] * ("adjust_for" in roles)
        self.restarts, self.corrects = generator.random(2) < (0.25, 0.15)
        ids = {"id": "id", "result_status": "state"} if self.corrects else {}
        self.updater = ConjugateNormalUpdater(
            monitor=True, restart_on_alarm=bool(self.restarts), columns="alarm", **roles, **ids
        )

    def _batch(self, start: int, count: int, level: float, state: str = "final") -> dict[str, Any]:
        rows = {name: column[start : start + count] for name, column in self.rows.items()}
        return rows | {"value": rows["value"] + level, "state": [state] * count}

    def take(self, count: int) -> None:
        self.updater.update_batch(self._batch(self.done, count, self.level))
        self.done += count

    def wait_for(self, level: float, most: int) -> int | None:
        """How many results at some level would raise an alarm. The stream is left as it is."""
        trial = ConjugateNormalUpdater.from_bytes(self.updater.to_bytes())
        alarms = np.flatnonzero(
            trial.update_batch(self._batch(self.done, most, level))["alarm"].is_valid()
        )
        return int(alarms[0]) + 1 if len(alarms) else None

    def moved(self, size: float) -> float:
        """A level so far from the present one, either way but back to the baseline."""
        step = self.draw.choice([-size, size])
        return self.level + (step if abs(self.level + step - self.baseline) >= 1 else -step)

    def change(self, pause: int) -> None:
        """Shift results or bring them back, and act within so many results of the alarm."""
        back = self.level != self.baseline and self.draw.random() < 0.3
        self.level = self.baseline if back else self.moved(self.draw.choice([1.5, 2, 4, 6, 20]))
        self.take(200 if back else self.wait_for(self.level, 200) or 200)
        first = self.draw.choice([0, pause])
        self.take(first)
        if self.restarts or (self.draw.random() < 0.4 and self.updater.forecast().drift):
            self.updater.accept()
            self.baseline = self.level
        self.take(pause - first)
        if self.corrects:
            self.updater.update_batch(self._batch(self.draw.integers(40), 1, 0.5, "corrected"))
        elif self.draw.random() < 0.3:
            self.updater = ConjugateNormalUpdater.from_bytes(self.updater.to_bytes())


def caught(
    roles: dict[str, str], runs: int, history: tuple[list[int], list[int]], seed: int
) -> np.ndarray:
    """The share of runs in which each of `FURTHER` raises an alarm in time."""
    generator, outcomes = np.random.default_rng(seed), []
    for _ in range(runs):
        machine = Machine(roles, generator)
        machine.take(generator.choice(history[0]))
        for _ in range(generator.integers(5)):
            machine.change(generator.choice(history[1]))
        machine.take(max(100 - machine.done, 0))
        outcomes.append([machine.wait_for(machine.moved(size), most) for size, most, _ in FURTHER])
    return np.not_equal(outcomes, None).mean(axis=0)


def sections(runs: int = 2_000) -> Iterator[str]:
    yield "### After any history"
    yield (
        "The share of synthetic histories in which a further shift of 4 sd raises a new alarm "
        "within 30 results, and one of 1.5 sd within 200. Each has up to four earlier changes of "
        "1.5 to 20 sd, whose alarms stand, recover, are superseded or are accepted, with "
        "corrections, restarts and `restart_on_alarm`. "
        f"The first column has {runs:,} histories each, and the others half."
    )
    rows = []
    for name, roles in STREAMS.items():
        cases = (runs, USUAL), (runs // 2, EARLY), (runs // 2, HASTY)
        rows.append([name, *(_said(caught(roles, *case, seed=0)) for case in cases)])
    header = [
        "Changes 10 to 300 results after an alarm",
        "The same, with one in the first 100 results",
        "Changes within 3 results of an alarm",
    ]
    yield table(["At least 0.99, 0.95", *header], rows)


def _said(shares: np.ndarray) -> str:
    met = all(share >= least for share, (*_, least) in zip(shares, FURTHER, strict=True))
    return "{:.3f}, {:.3f}: {}".format(*shares, verdict(met))


if __name__ == "__main__":
    print(*sections(), sep="\n\n")
