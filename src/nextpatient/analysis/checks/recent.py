"""Whether the latest results bear out the forecast that now stands.

A long history of good forecasts says little once results have changed. So the latest change is
found, and the final forecast is held against only the results since. The burden of proof is then
on a chance: it is trusted if those results show that it is very likely within a factor of 2.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from nextpatient.analysis.checks.finding import FALSE_CHANGES, Finding
from nextpatient.analysis.sentences import Figures, crossed_side
from nextpatient.engine.rows import Rows
from nextpatient.model.exceedance import is_beyond
from nextpatient.model.types import Floats, Integers
from nextpatient.settings import StreamSettings
from nextpatient.updater.numerals import interval, percent

_FACTOR = 2.0
_NEGLIGIBLE = 0.001  # Chances under this are all alike.
_MOST_DOUBT = 0.15  # The probability, at most, that a chance which is trusted is out by `_FACTOR`.
_NEAR_CERTAIN = 0.99
_IN_RUNS = 2.0  # A `dependence`.

_CHANGES = ("level fell", "level rose"), ("spread narrowed", "spread widened")
_SHORTEST, _GROWTH = 12, 1.2  # Of the stretches that are compared.
_TESTS_EACH = 7.0  # As many independent tests as each length amounts to, by simulation.
_BLOCK, _REACH = 30, 8.0
_SWING, _SWING_TESTS = 100, 10.0  # A block in which a slow cycle shows, and the cost of that test.


class Change(NamedTuple):
    """The latest change in a stream's level or spread."""

    since: int
    """How many results have come since."""
    p_value: float
    words: str
    """What happened, as the start of a statement about the results since."""
    dependence: float
    """How many of the stream's results are worth one independent result."""


def latest_change(values: Floats, random: np.random.Generator) -> Change | None:
    """Go back until the latest results are no longer all alike, and split them where they differ.

    Results count by their Normal scores, so that neither shape nor wild values matter.
    """
    if (n := len(values)) < 2 * _SHORTEST:
        return None
    order, scores = random.permutation(n), np.empty(n)  # Latest first, with ties broken at random.
    scores[order[np.argsort(values[::-1][order])]] = special.ndtri((np.arange(n) + 0.5) / n)
    both = np.array([scores, np.abs(scores) / math.sqrt(1 - 2 / math.pi)])
    sums, squares = (np.pad(each.cumsum(axis=1), ((0, 0), (1, 0))) for each in (both, both * both))
    dependence = _dependence(sums)

    def gaps(latest: Integers, whole: Any) -> Floats:
        """The mean of the latest less that of the rest of the whole, in standard errors."""
        mean = sums[:, whole] / whole
        variance = np.maximum(squares[:, whole] / whole - mean * mean, 1) * dependence[:, None]
        excess = sums[:, latest] - latest * mean
        errors: Floats = excess / np.sqrt(variance * latest * (1 - latest / whole))
        return errors

    latest, whole, tests = _stretches(n)
    p_values = 2 * tests * special.ndtr(-np.abs(gaps(latest, whole)).max(axis=0))
    change, real = None, p_values < FALSE_CHANGES
    if real.any():
        length = whole[real.argmax()]
        found = gaps(np.arange(_SHORTEST, length - _SHORTEST + 1), length[None])
        kind, place = np.unravel_index(np.abs(found).argmax(), found.shape)
        since, what = int(place) + _SHORTEST, _CHANGES[kind][int(found[kind, place] > 0)]
        words = f"The {what} about {since:,} results ago. Since then"
        change = Change(since, float(p_values.min()), words, float(dependence[0]))

    # A level that swings to and fro may have no one split that stands out.
    if (alike := change.since if change else n) >= 4 * _SWING and dependence[0] < _IN_RUNS:
        variance = max(float(scores[:alike].var()), 1) * dependence[0]
        ratio, df = _block_variance(sums[:1, : alike + 1], _SWING)[0] / variance, alike / _SWING - 1
        if (p_value := _SWING_TESTS * float(special.chdtrc(df, df * ratio))) < FALSE_CHANGES:
            words = f"The level keeps moving. Of the latest {_SWING // 2} results"
            change = Change(_SWING // 2, p_value, words, float(dependence[0]))
    return change


def findings(
    change: Change, rows: Rows, figures: Figures, settings: StreamSettings, unit: str
) -> Iterator[Finding]:
    """Each final chance, and then the final interval, against the results since a change."""
    since, worth = rows.take(slice(-change.since, None)), 1 / change.dependence
    whose = "Normal model's " * (figures.about == "model")

    def shares(limit: float, side: int, chance: float) -> tuple[int, float, float]:
        """How many lay beyond a limit, and the two shapes of Jeffreys's posterior for the share."""
        beyond = is_beyond(since.values, since.kinds, limit, side)
        certain, possible = (int(np.count_nonzero(each)) for each in beyond)
        came = min(max(chance * change.since, certain), possible)
        return certain, worth * came + 0.5, worth * (change.since - came) + 0.5

    def finding(check: str, came: int, chance: float, doubt: float, said: str) -> Finding:
        return Finding(
            f"recent {check}",
            observed=came,
            expected=chance * change.since,
            p_value=change.p_value,
            misfit=doubt,
            tolerance=_NEAR_CERTAIN if check == "coverage" else _MOST_DOUBT,
            statement=f"{change.words}, {said}",
            questions=("interval" if check == "coverage" else "chance",),
            about=figures.about,
            level=FALSE_CHANGES,
        )

    limits = settings.threshold, settings.lower_threshold
    for lower, (limit, chance) in enumerate(zip(limits, figures.chances, strict=True)):
        if limit is not None and chance is not None:
            came, *shapes = shares(limit, 1 - 2 * lower, chance)
            least = chance / _FACTOR if chance > _FACTOR * _NEGLIGIBLE else 0.0
            most = min(_FACTOR * max(chance, _NEGLIGIBLE), 1.0)
            doubt = 1 - float(np.diff(special.betainc(*shapes, [least, most]))[0])
            low, high = map(percent, special.betaincinv(*shapes, [0.05, 0.95]))
            said = (
                f"{came:,} lay {crossed_side(settings, lower, unit)}, which puts the chance "
                f"between {low} and {high}. The {whose or 'present '}figure is {percent(chance)}."
            )
            check = ("exceedances", "shortfalls")[lower]
            yield finding(check, came, chance, doubt, said)
    # Where results come in runs, the calibrated interval is meant to follow the latest run.
    if figures.ends and (figures.about == "model" or change.dependence < _IN_RUNS):
        tail = (1 - settings.level) / 2
        below, above = (shares(end, 2 * at - 1, tail) for at, end in enumerate(figures.ends))
        too_narrow = 1 - min(special.betainc(*end[1:], _FACTOR * tail) for end in (below, above))
        said = (
            f"{below[0]:,} lay below and {above[0]:,} above the {whose}present interval of "
            f"{interval(*figures.ends)}, against {tail * change.since:,.1f} expected on each side."
        )
        missed = below[0] + above[0]
        yield finding("coverage", missed, 2 * tail, float(too_narrow), said)


def _dependence(sums: Floats) -> Floats:
    """The long-run variance of each kind of score, which runs of one patient's results raise.

    It is measured between neighbouring blocks, to which a slow change adds little. Runs that fill
    much of a block also reach beyond it, and the last line allows for that.
    """
    size = min(_BLOCK, sums.shape[1] // _SHORTEST)
    excess = np.maximum(_block_variance(sums, size) - 1, 0)
    dependence: Floats = (1 + excess) * (1 + (_REACH * excess / size) ** 2)
    return dependence


def _block_variance(sums: Floats, size: int) -> Floats:
    """The variance of one score that the steps between neighbouring blocks imply."""
    steps = sums[:, 2 * size :] - 2 * sums[:, size:-size] + sums[:, : -2 * size]
    variances: Floats = np.square(steps).mean(axis=1) / (2 * size)
    return variances


@lru_cache(64)
def _stretches(n: int) -> tuple[Integers, Integers, float]:
    """Pairs of lengths, in order of the longer, and how many independent tests they amount to."""
    count = math.ceil(math.log(n / _SHORTEST, _GROWTH)) + 1
    lengths = np.geomspace(_SHORTEST, n, count).round().astype(np.int64)
    whole, latest = np.nonzero(lengths[:, None] - lengths >= _SHORTEST)
    return lengths[latest], lengths[whole], _TESTS_EACH * count
