"""Results as units of which each patient has one, so that nobody counts twice.

A new result changes its patient's unit, so the new unit joins the sums and the old one leaves.
Results come as in regression.py: a column of numbers for each, of which the last two are a and y.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from nextpatient.model.types import Floats
from nextpatient.trials.regression import Mask, Places, Totals, Units

HOUR = 3.6e9  # In microseconds, as times are.

_APART = 4 * HOUR  # Results that are closer than this show repeatability, and no trend.
_BAND, _MOST_BANDS = 10, 6  # The fewest patients in a band of levels, and the most bands.


class Means:
    """A patient's unit is the mean of their results."""

    def __init__(self, numbers: int, patients: int) -> None:
        self._totals = Totals(numbers + 1, patients)

    def units(self, numbers: Floats, patients: Places, strata: Places) -> Units:
        """The units that some results replace, and those that they bring."""
        return _replacing(self._totals, patients, _counted(numbers), _mean, strata)


class Differences:
    """A patient's unit is the mean of their results on the first side, less that on the second."""

    def __init__(self, numbers: int, patients: int) -> None:
        self._totals = Totals(2 * (numbers + 1), patients)

    def units(self, numbers: Floats, patients: Places, times: Floats) -> Units:
        """As for `Means`. Times play no part."""
        added = _by_side(_counted(numbers), numbers[-2])
        return _replacing(self._totals, patients, added, self._unit, patients)

    def points(self) -> tuple[Floats, Floats]:
        """The level of each paired patient's y, and their difference."""
        differences, paired = self._unit(self._totals.totals)
        seconds = _mean(np.split(self._totals.totals, 2)[1])[0]
        return (seconds[-1] + differences[-1] / 2)[paired], differences[-1][paired]

    @staticmethod
    def _unit(totals: Floats) -> tuple[Floats, Mask]:
        (first, on_first), (second, on_second) = map(_mean, np.split(totals, 2))
        return (first - second) * (on_first & on_second), on_first & on_second


class CloseDifferences:
    """A patient's unit is the mean difference over all their pairs of results that are close.

    Patients also change with time, and often meet the two sides in one order, as on admission and
    then on the ward. So three numbers follow y in a unit: the hours by which the first side came
    later, and the hours and the change of y between close results on one and the same side.
    A last number is 1 if the patient has such results.

    Results must come in time order. Only those that can still be paired are kept.
    """

    EXTRA = 4

    def __init__(self, numbers: int, patients: int, hours: float) -> None:
        self._window = hours * HOUR
        self._totals = Totals(numbers + 6, patients)
        self._kept = np.zeros((numbers + 2, 0))

    def units(self, numbers: Floats, patients: Places, times: Floats) -> Units:
        """As for `Means`."""
        new = np.vstack([numbers, patients, times])
        earlier = self._kept.compress(np.isin(self._kept[-2].astype(np.intp), patients), axis=1)
        added = self._pairs(np.hstack([earlier, new]))[:, earlier.shape[1] :]
        start = np.searchsorted(self._kept[-1], times[-1] - self._window)
        self._kept = np.hstack([self._kept[:, start:], new])
        return _replacing(self._totals, patients, added, self._unit, patients)

    def points(self) -> tuple[Floats, Floats]:
        """As for `Differences`."""
        means, paired = _mean(self._totals.totals[:-3])
        return means[-1][paired], means[-3][paired]

    def _pairs(self, rows: Floats) -> Floats:
        """For each result, sums over the pairs that it makes with earlier ones.

        Across the sides they are of the differences of the numbers and of the hours, of the level,
        and of 1. Within its own side they are of the hours, of the change of y, and of 1.
        """
        times, count = rows[-1], rows.shape[1]
        order = np.argsort(rows[-2], kind="stable")
        bases = rows[-2, order].astype(np.int64) * count
        # Where a patient's results that are in the window start, and those well before it stop.
        earliest = np.searchsorted(times, times - self._window)
        latest = np.maximum(np.searchsorted(times, times - _APART, "right"), earliest)
        start, stop = np.searchsorted(bases + order, bases + np.array([earliest, latest])[:, order])
        own = _counted(np.vstack([rows[:-2], (times - times[0]) / HOUR])).take(order, axis=1)
        first, y, hours = own[-4] > 0, own[-3], own[-2]
        before = np.cumsum(np.pad(_by_side(own, first), ((0, 0), (1, 0))), axis=1)

        def on_side(side: Mask, stop: Places) -> Floats:
            both = before.take(stop, axis=1) - before.take(start, axis=1)
            return np.where(side, *np.split(both, 2))

        other = on_side(~first, np.arange(count))
        across = (own[:-1] * other[-1] - other[:-1]) * np.where(first, 1.0, -1.0)
        level = (y * other[-1] + other[-3]) / 2
        same = on_side(first, stop)
        within = hours * same[-1] - same[-2], y * same[-1] - same[-3], same[-1]
        return np.vstack([across, level, other[-1], *within]).take(np.argsort(order), axis=1)

    @staticmethod
    def _unit(totals: Floats) -> tuple[Floats, Mask]:
        (across, paired), (within, followed) = _mean(totals[:-3]), _mean(totals[-3:])
        return np.vstack([across[:-1], within, followed]), paired | followed


def by_level(levels: Floats, differences: Floats, level: float) -> tuple[Floats, Floats, Floats]:
    """For a few bands of patients: the median level, the mean difference, and its ± interval."""
    bands = np.array_split(np.argsort(levels), np.clip(len(levels) // _BAND, 1, _MOST_BANDS))
    sizes = np.array([len(band) for band in bands])
    errors = np.array([np.std(differences[band], ddof=1) for band in bands]) / np.sqrt(sizes)
    return (
        np.array([np.median(levels[band]) for band in bands]),
        np.array([np.mean(differences[band]) for band in bands]),
        errors * special.stdtrit(sizes - 1, (1 + level) / 2),
    )


def _replacing(
    totals: Totals,
    patients: Places,
    added: Floats,
    unit: Callable[[Floats], tuple[Floats, Mask]],
    strata: Places,
) -> Units:
    """Add to patients' totals. `unit` gives the units of some totals, and whether each exists."""
    after = totals.add(patients, added)
    (new, joins), (old, leaves) = unit(after), unit(after - added)
    numbers = np.stack([new, old], axis=-1).reshape(len(new), -1)
    return Units(numbers, np.stack([1.0 * joins, -1.0 * leaves], axis=-1).ravel(), strata.repeat(2))


def _counted(numbers: Floats) -> Floats:
    return np.vstack([numbers, np.ones(numbers.shape[1])])


def _by_side(numbers: Floats, first: Floats) -> Floats:
    """The numbers of the first side above those of the second, each with 0 on the other side."""
    return np.vstack([numbers * first, numbers * (1 - first)])


def _mean(totals: Floats) -> tuple[Floats, Mask]:
    """The means of totals that end with their count, or 0, and whether there is any."""
    present = totals[-1] > 0
    return totals[:-1] * (present / np.maximum(totals[-1], 1)), present
