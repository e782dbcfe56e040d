"""Each group's mean, and its variances within and between streams."""

import numpy as np

from nextpatient.analysis.fitting.groups import Groups, Model, Models, Switches
from nextpatient.analysis.rounding import completed
from nextpatient.model.scale import offset, on_model_scale
from nextpatient.model.types import ABOVE, BELOW, Floats

_SETTLING_ROUNDS, _AVERAGED_ROUNDS = 15, 10


def spreads(groups: Groups, model: Model) -> Floats:
    """A row of the three for each group, on a model's scale. They are NaN where unknown."""
    streams = groups.learned(Models([model], np.zeros(len(groups.names), np.intp)))
    with np.errstate(all="ignore"):
        found = _analysis(groups, streams["weight"], streams["mean"], streams["squares"])
        found[:, 0] += 0.0 if model.power is None else offset(model.power)
        has_limits = np.add.reduceat(groups.rows.kinds != 0, groups.starts, dtype=np.intp) > 0
        pooled = has_limits & (groups.stream_counts > 1) & (found[:, 1] > 0)
        if pooled.any():
            found[pooled] = _beside_limits(groups, model.power, pooled, found)[pooled]
    return found


def _analysis(groups: Groups, n: Floats, means: Floats, squares: Floats) -> Floats:
    """One-way analysis of variance, with random effects and streams of unequal length."""
    total, count = groups.total(n), groups.total(n > 0)
    within = groups.total(squares) / (total - count)
    mean = groups.total(n * means) / total
    among = groups.total(n * (means - mean[groups.group_of]) ** 2)
    between = (among - (count - 1) * within) / (total - groups.total(n * n) / total)
    between = np.where((count > 1) & (between > 0), between, 0.0)
    weights = n / (1 + n * (between / within)[groups.group_of])
    return np.column_stack([groups.total(weights * means) / groups.total(weights), within, between])


def _beside_limits(groups: Groups, power: float | None, chosen: Switches, start: Floats) -> Floats:
    """Stochastic EM: draw each stream's mean, then its censored results, and analyse again.

    A short stream of limits alone teaches the updater nothing, which would leave out the very
    patients whose results are lowest.
    """
    rows = groups.rows.take(np.flatnonzero(chosen.repeat(groups.counts)))
    rows = rows._replace(values=on_model_scale(rows.values, power))
    results, kinds, slots, *_ = rows.take(np.flatnonzero(np.isfinite(rows.values)))
    censored, size = np.flatnonzero(kinds), len(groups.group_of)
    low = np.where(kinds[censored] == BELOW, -np.inf, results[censored])
    high = np.where(kinds[censored] == ABOVE, np.inf, results[censored])
    n = np.bincount(slots, minlength=size).astype(np.float64)
    random, rounds = np.random.default_rng(0), [start]
    means = np.bincount(slots, results, size) / np.maximum(n, 1)
    for _round in range(_SETTLING_ROUNDS + _AVERAGED_ROUNDS):
        centre, within, between = rounds[-1][groups.group_of].T
        doubt = between * within / (within + n * between)
        levels = centre + doubt * n / within * (means - centre)
        levels += np.sqrt(doubt) * random.standard_normal(size)
        own, places = slots[censored], random.random(len(censored))
        results[censored] = completed(low, high, places, levels[own], np.sqrt(within[own]))
        means = np.bincount(slots, results, size) / np.maximum(n, 1)
        squares = np.bincount(slots, (results - means[slots]) ** 2, size).astype(np.float64)
        rounds.append(_analysis(groups, n, means, squares))
    averages: Floats = np.mean(rounds[-_AVERAGED_ROUNDS:], axis=0)
    return averages
