"""What the monitor is measured against, and on: two other detectors, and synthetic hospitals."""

import math
from typing import NamedTuple

import numba
import numpy as np
from scipy.signal import lfilter

BEFORE, CAP, PROMISE = 500, 2_000, 2_000


class Change(NamedTuple):
    """What happens to standard Normal results after the first `BEFORE`."""

    name: str
    mean: float = 0.0
    sd: float = 1.0
    slope: float = 0.0

    def streams(self, runs: int, generator: np.random.Generator) -> np.ndarray:
        values = generator.standard_normal((runs, BEFORE + CAP))
        values[:, BEFORE:] *= self.sd
        values[:, BEFORE:] += self.mean + self.slope * np.arange(1, CAP + 1)
        return values


@numba.njit
def _cusum(values: np.ndarray, mean: float, sd: float, limit: float) -> np.ndarray:
    alarms, total, log_sd = np.zeros(values.shape, np.bool_), 0.0, math.log(sd)
    for run in range(len(values)):
        total = 0.0
        for i, value in enumerate(values[run]):
            total = max(0.0, total + value**2 / 2 - ((value - mean) / sd) ** 2 / 2 - log_sd)
            if total > limit:
                alarms[run, i], total = True, 0.0
    return alarms


def told_cusum(values: np.ndarray, change: Change, stable: np.ndarray) -> np.ndarray:
    """Alarms of a CUSUM that knows the stream before and after, calibrated on `stable`."""
    # For a ramp it is told about the mean size until detection: 0.4 at a slope of 0.005.
    mean, limit = change.mean + 0.4 * math.cbrt(change.slope / 0.005), 5.0
    for _ in range(4):  # The wait grows as e to the limit.
        limit += math.log(PROMISE * _cusum(stable[None], mean, change.sd, limit).mean())
    return _cusum(values, mean, change.sd, limit)


def _first_adwin_alarm(values: np.ndarray, delta: float) -> int:
    from river.drift import ADWIN

    detector = ADWIN(delta=delta, clock=4)
    for i, value in enumerate(values.tolist()):
        detector.update(value)
        if detector.drift_detected:
            return i
    return len(values)


def adwin_delta(stable: np.ndarray) -> float:
    """The delta at which a fresh ADWIN waits `PROMISE` stable results for an alarm, on average."""
    low, high = math.log(1e-3), math.log(10.0)
    for _ in range(9):
        middle, done, alarms = (low + high) / 2, 0, 0
        while done < len(stable):
            done += 1 + _first_adwin_alarm(stable[done : done + 20 * PROMISE], math.exp(middle))
            alarms += 1
        low, high = (low, middle) if done / alarms < PROMISE else (middle, high)
    return math.exp((low + high) / 2)


def adwin(values: np.ndarray, delta: float) -> np.ndarray:
    """The first alarm of River's ADWIN in each run."""
    firsts = np.array([_first_adwin_alarm(run, delta) for run in values])
    return np.arange(values.shape[1]) == firsts[:, None]


def random_changes(count: int, generator: np.random.Generator) -> tuple[list[Change], list[Change]]:
    """So many shifts of 0.25 to 3 sd, and two fifths as many sds changed by a factor of 1.5 to 3.

    Sizes are uniform on the log scale, with one drawn from each of as many equal parts.
    """

    def sizes(low: float, high: float, parts: int) -> np.ndarray:
        return low * (high / low) ** ((np.arange(parts) + generator.random(parts)) / parts)

    shifts = [Change("", size * (-1) ** i) for i, size in enumerate(sizes(0.25, 3, count))]
    spreads = [Change("", sd=sd ** (-1) ** i) for i, sd in enumerate(sizes(1.5, 3, count * 2 // 5))]
    return shifts, spreads


def case_mix(
    runs: int, count: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The sources and values of synthetic results, 100 a day, with an sd of 1 within each source.

    Wards send most at dawn and at weekends, and clinics for the rest of a weekday, reading 1 sd
    higher. Dialysis samples, 3 sd higher, end each Tuesday. One in 30 is from a rare source.
    """
    clock = np.arange(count) + generator.integers(700, size=(runs, 1))
    hour, day = clock % 100, clock // 100 % 7
    clinic = generator.random(clock.shape) < np.where((day < 5) & (hour > 35), 0.85, 0.05)
    source = np.where((day == 1) & (hour > 70), 2, clinic)
    rare = generator.random(clock.shape) < 1 / 30
    source[rare] = generator.integers(3, 20, rare.sum())
    means = np.r_[0.0, 1.0, 3.0, np.linspace(-1, 2, 17)]
    return source, means[source] + generator.standard_normal(clock.shape)


def hospital(
    count: int, beds: int, generator: np.random.Generator, *, restless: bool = False
) -> dict[str, np.ndarray]:
    """Synthetic results of variance about 1, three quarters of it between patients.

    About `beds` patients stay at once, for a dozen results each on average. If `restless`, stays
    vary widely, each result is like its patient's last, and some patients vary more than others.
    """
    patients = count // 10 + 10 * beds + 100
    stays = (
        generator.geometric(1 / 12, patients) if restless else 1 + generator.poisson(11, patients)
    )
    patient = np.repeat(np.arange(patients), stays)
    clock = generator.uniform(0.5, 1.5, len(patient)).cumsum()
    arrivals = generator.exponential(12 / beds, patients).cumsum()
    times = clock + (arrivals - clock[stays.cumsum() - stays])[patient]
    within = generator.standard_normal(len(patient))
    if restless:
        within = (
            lfilter([0.8], [1, -0.6], within) * generator.lognormal(-0.16, 0.4, patients)[patient]
        )
    value = math.sqrt(0.75) * generator.standard_normal(patients)[patient] + 0.5 * within
    first = np.diff(patient, prepend=-1) > 0
    order = np.argsort(times)[36 * beds :][:count]  # The hospital fills before anyone looks.
    return {"value": value[order], "patient": patient[order], "first": first[order]}


def autoregression(count: int, correlation: float, generator: np.random.Generator) -> np.ndarray:
    """Standard Normal results, each of which has this correlation with the one before."""
    noise = generator.standard_normal(count + 200)
    return lfilter([math.sqrt(1 - correlation**2)], [1, -correlation], noise)[200:]


def mixed_hospital(count: int, generator: np.random.Generator) -> dict[str, np.ndarray]:
    """Synthetic results of four sources, 100 a day, which differ in level, spread and rhythm.

    Emergency patients come once or twice, at any hour. Wards are bled at dawn, and their patients
    stay. The clinic's 600 patients come on weekdays, and 30 on dialysis come twice a week.
    """
    hour, day = np.arange(count) % 100, np.arange(count) // 100 % 7
    source = np.where((hour > 40) & (hour < 85) & (day < 5), 2, 1)
    source[(hour >= 85) & (day % 3 == 1)] = 3
    source[generator.random(count) < np.where(hour < 40, 0.1, 0.25)] = 0
    value, patient = np.zeros(count), np.zeros(count, np.int64)
    for which, (mean, between, within) in enumerate(
        ((0.3, 1.2, 0.7), (-0.5, 0.9, 0.5), (0.0, 0.6, 0.3), (3.0, 1.0, 0.8))
    ):
        rows = np.flatnonzero(source == which)
        if which == 1:
            whose = hospital(len(rows), 40, generator)["patient"]
        elif which == 0:
            whose = (np.arange(len(rows)) + generator.integers(8, size=len(rows))) * 2 // 3
        else:
            whose = generator.integers(600 if which == 2 else 30, size=len(rows))
        usual = mean + between * generator.standard_normal(whose.max() + 1)
        value[rows] = usual[whose] + within * generator.standard_normal(len(rows))
        patient[rows] = 4 * whose + which
    return {"value": value, "patient": patient, "source": source}
