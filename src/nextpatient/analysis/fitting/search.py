"""The choice of each group's model, by its one-step-ahead log score in reported units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nextpatient.analysis.fitting.drift import suited_half_lives
from nextpatient.analysis.fitting.groups import Groups, Indices, Model, Models
from nextpatient.analysis.fitting.spread import spreads
from nextpatient.model.types import Floats

FEWEST_RESULTS = 10

# A choice is a place in each of these lists, and starts with their first.
_POWERS = (math.nan, 0.0, -1.0, -0.75, -0.5, -0.25, 0.25, 0.5, 0.75, 1.5, 2.0, 3.0)
_HALF_LIVES = (0, 5, 10, 20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 20_000)
_OPTIONS = (_POWERS, _HALF_LIVES)
_SCALE, _HALF_LIFE = range(len(_OPTIONS))
_NONE, _LOG = 0, 1

_MOST_ZEROS = 0.01  # A stray 0 must not rule out the log scale, though it is invalid there.

# What each complication must gain, in margins. A margin is what noise seldom gives, plus a
# little for each result, so that a long history does not pick one for a gain of no use.
_SCALE_COSTS = np.array([0.0, 1.0, *[2.25] * (len(_POWERS) - 2)])
_FORGETTING_COSTS = 1.5
_MARGIN, _MARGIN_FOR_EACH = 2.0, 0.001


class _Spread(NamedTuple):
    """A mean, and the variances within and between streams."""

    mean: float
    within: float
    between: float


@dataclass(frozen=True)
class KeyFit:
    """What `fit` chose for one value of the first key.

    Attributes
    ----------
    name : str or None
        That value, or None for settings that all keys share.
    n, streams : int
        How many results it had, and in how many streams.
    model : Model or None
        The chosen settings; None if the results were too few or all alike.
    within, between : float
        Variances on the model's scale: of results about their stream's mean, and of those
        means (or, for one stream with a half-life, of its level over time).
    gain : float
        The mean log score, less that with no transform and no forgetting.
    units : set of str
    positive : bool
        Whether a transform was possible.
    zeros : int
        Results of 0, which a transform makes invalid.
    """

    name: str | None
    n: int
    streams: int
    model: Model | None
    within: float
    between: float
    gain: float
    units: set[str]
    positive: bool
    zeros: int


class Search:
    """Improves one setting at a time, for every group at once."""

    def __init__(self, groups: Groups, lowest_limits: Sequence[float], worth: float) -> None:
        self._groups, self._worth = groups, worth
        self._spreads: dict[int, Floats] = {}
        self._tried = np.zeros((0, len(groups.names)), np.intp)
        self._totals = np.zeros((0, len(groups.names)))
        self._choices = np.zeros((len(groups.names), len(_OPTIONS)), np.intp)
        self._margins = _MARGIN + _MARGIN_FOR_EACH * groups.counts
        streams = groups.longest_streams()
        self._lives = np.array([suited_half_lives(rows, _HALF_LIVES) for rows in streams])

        values, starts = groups.rows.values, groups.starts
        self._zeros = np.add.reduceat(values == 0, starts, dtype=np.intp)
        self._highest = np.maximum.reduceat(values, starts)
        self._positive = (np.minimum.reduceat(values, starts) >= 0) & (np.array(lowest_limits) > 0)
        self._positive &= self._zeros <= _MOST_ZEROS * groups.counts
        self._positive &= self._spreads_on(_LOG)[:, 1] > 0
        self._fitted = (groups.counts >= FEWEST_RESULTS) & (self._spreads_on(_NONE)[:, 1] > 0)
        self._has_prior = self._fitted & np.array([len(units) < 2 for units in groups.units])
        # One stream is scored without its prior, which comes from the very same results.
        self._scored_with_prior = self._has_prior & (groups.stream_counts > 1)

        # Every candidate is scored on the same rows: those that all can forecast soundly.
        logs = self._with(_SCALE, _LOG, self._positive)
        df = groups.emitted(self._models(logs), "previous_df")
        left_out = (values == 0) & self._positive.repeat(groups.counts)
        self._unscored = np.flatnonzero(~(df >= 2) | left_out)

    def run(self) -> list[KeyFit]:
        """Search, and describe each group's best model."""
        groups, plain = self._groups, self._score(self._choices)
        self._improve(_SCALE)
        for _ in range(2):  # Drift can pass for skew, and skew for drift.
            for setting in (_HALF_LIFE, _SCALE):
                self._improve(setting)
        gains = (self._score(self._choices) - plain) / groups.counts
        local = self._local_variances()
        fits = []
        for at, choice in enumerate(self._choices.tolist()):
            spread = self._spread(at, choice)
            if choice[_HALF_LIFE] and groups.stream_counts[at] == 1:
                spread = _Spread(spread.mean, local[at], max(spread.within - local[at], 0.0))
            model = self._model(at, choice, spread if self._has_prior[at] else None)
            fits.append(
                KeyFit(
                    groups.names[at],
                    int(groups.counts[at]),
                    int(groups.stream_counts[at]),
                    model if self._fitted[at] else None,
                    spread.within,
                    spread.between,
                    float(gains[at]),
                    groups.units[at],
                    bool(self._positive[at]),
                    int(self._zeros[at]),
                )
            )
        return fits

    def _improve(self, setting: int) -> None:
        improved, best = self._choices.copy(), self._merit(self._choices)
        for place in range(len(_OPTIONS[setting])):
            trial = self._with(setting, place, self._fitted & self._suits(setting, place))
            merit = self._merit(trial)
            better = merit > best
            improved[better], best[better] = trial[better], merit[better]
        self._choices = improved

    def _with(self, setting: int, place: int, where: Any) -> Indices:
        choices = self._choices.copy()
        choices[where, setting] = place
        return choices

    def _suits(self, setting: int, place: int) -> Any:
        if setting == _HALF_LIFE:
            return self._lives[:, place] | (place == _NONE)
        if place == _NONE:
            return True
        with np.errstate(all="ignore"):  # Beside Box-Cox's −1/λ, a tiny x^λ keeps too few digits.
            raised = self._highest ** _POWERS[place]
        return self._positive & (raised > 1e-8) & (raised < 1e50)

    def _merit(self, choices: Indices) -> Floats:
        costs = _SCALE_COSTS[choices[:, _SCALE]] + _FORGETTING_COSTS * (choices[:, _HALF_LIFE] > 0)
        merit: Floats = self._score(choices) - self._margins * costs
        return merit

    def _score(self, choices: Indices) -> Floats:
        """Each group's total log score, replayed only if its choice has not been tried."""
        codes = _codes(choices)
        totals: Floats = self._totals.min(axis=0, where=self._tried == codes, initial=math.inf)
        if (untried := totals == math.inf).any():
            scores = self._groups.emitted(self._models(choices), "log_score", untried)
            scores[self._unscored] = 0.0
            np.copyto(totals, np.add.reduceat(scores, self._groups.starts), where=untried)
            self._tried = np.vstack([self._tried, codes])
            self._totals = np.vstack([self._totals, totals])
        return totals

    def _models(self, choices: Indices) -> Models:
        codes = np.where(self._scored_with_prior, -1 - np.arange(len(choices)), _codes(choices))
        _, firsts, of_group = np.unique(codes, return_index=True, return_inverse=True)
        distinct = [
            self._model(at, choice, self._spread(at, choice) if codes[at] < 0 else None)
            for at, choice in zip(firsts.tolist(), choices[firsts].tolist(), strict=True)
        ]
        return Models(distinct, of_group)

    def _model(self, at: int, choice: Sequence[int], spread: _Spread | None) -> Model:
        """The prior's variance of the mean is `within / prior_n`: never less than `between`."""
        model = Model(_transform(choice[_SCALE]), _HALF_LIVES[choice[_HALF_LIFE]] or None)
        if spread is None:
            return model
        worth = min(self._worth, float(self._groups.counts[at]))
        prior_n = min(worth, spread.within / spread.between) if spread.between else worth
        return Model(model.transform, model.half_life, spread.mean, prior_n, spread.within, worth)

    def _spread(self, at: int, choice: Sequence[int]) -> _Spread:
        return _Spread(*self._spreads_on(choice[_SCALE])[at].tolist())

    def _spreads_on(self, scale: int) -> Floats:
        if scale not in self._spreads:
            self._spreads[scale] = spreads(self._groups, Model(_transform(scale)))
        return self._spreads[scale]

    def _local_variances(self) -> list[float]:
        """The mean of the variances that forgetting streams learned along the way."""
        forgets = self._choices[:, _HALF_LIFE] > 0
        if not forgets.any():
            return []
        groups, models = self._groups, self._models(self._choices)
        weight = groups.emitted(models, "effective_n", forgets)
        variances = groups.emitted(models, "predictive_scale", forgets) ** 2 * weight / (weight + 1)
        counts = np.add.reduceat(~np.isnan(variances), groups.starts, dtype=np.intp)
        sums = np.add.reduceat(np.nan_to_num(variances), groups.starts)
        return [float(each) for each in sums / np.maximum(counts, 1)]


def _codes(choices: Indices) -> Indices:
    return np.asarray(np.ravel_multi_index(tuple(choices.T), [len(each) for each in _OPTIONS]))


def _transform(scale: int) -> str | float:
    return ("none", "log")[scale] if scale <= _LOG else _POWERS[scale]
