"""The record that one result, or one question, gets."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nextpatient.engine.models import Model
from nextpatient.engine.single_row import CELLS
from nextpatient.errors import InputError, SettingsError
from nextpatient.model.distribution import Seed
from nextpatient.model.predictive import Predictive, Samples
from nextpatient.settings import COLUMNS, StreamSettings
from nextpatient.settings.columns import Cells
from nextpatient.trials.prior import Prior, posteriors
from nextpatient.updater import display
from nextpatient.updater.calibrated import Calibrated


class Forecast(Cells, Mapping[str, Any]):
    """An immutable record with every column as an attribute, and None for null.

    It is also a mapping of the emitted columns, so a list of forecasts makes a data frame.

    Examples
    --------
    >>> from nextpatient import ConjugateNormalUpdater
    >>> updater = ConjugateNormalUpdater(prior_mean=0, prior_variance=4, variance=4, threshold=8)
    >>> forecast = updater.update(4)
    >>> forecast.status, forecast["predictive_mean"], round(forecast.p_exceed, 5)
    ('used', 2.0, 0.00715)
    >>> round(float(forecast.predictive.var()), 9)
    6.0
    """

    __slots__ = ("_model",)

    def __init__(self, cells: Sequence[float], model: Model) -> None:
        self._cells, self._model = cells, model

    @property
    def settings(self) -> StreamSettings:
        """The settings of this forecast's stream, with its overrides applied."""
        return self._model.settings

    @property
    def distribution(self) -> Predictive:
        """The model's density, tails, quantiles and draws, in reported units."""
        if self.predictive_mean is None:
            raise InputError("there is no forecast yet: give more results, or a prior")
        return self._posterior

    @property
    def component_weights(self) -> tuple[float, ...] | None:
        """The present weight of each part of the prior. That of `robust_weight` comes last.

        Examples
        --------
        >>> from nextpatient import ConjugateNormalUpdater
        >>> robust = ConjugateNormalUpdater(variance=1, prior_mean=0, prior_n=20, robust_weight=0.2)
        >>> [round(weight, 2) for weight in robust.update_summary(10, 1.0).component_weights]
        [0.38, 0.62]
        """
        if self.predictive_mean is None:
            return None
        return tuple(self._posterior.weights.tolist())

    @property
    def prior_effective_n(self) -> float | None:
        """How many results the prior on the mean is worth: its effective sample size (ELIR).

        Where the variance is learned, that of a mixture depends a little on the present estimate,
        and is None until there is one.
        """
        worth = Prior.of_settings(self.settings).effective_n(self._posterior.sd**2)
        return None if math.isnan(worth) else worth

    @property
    def predictive(self) -> Any:
        """The next result, on the model's scale, as a frozen `scipy.stats` distribution."""
        return None if self.predictive_mean is None else self.distribution.next_result.frozen()

    @property
    def posterior(self) -> Any:
        """The true mean, on the model's scale, as a frozen `scipy.stats` distribution.

        Under a transform, that mean in reported units is the true median.
        """
        return None if self.predictive_mean is None else self.distribution.true_mean.frozen()

    def chance_above(self, limit: float) -> float:
        """The calibrated chance that the next result is above any limit, in reported units.

        Examples
        --------
        >>> from nextpatient import ConjugateNormalUpdater
        >>> updater = ConjugateNormalUpdater()
        >>> _ = updater.update_batch([1, 1, 1, 1, 1, 2, 2, 3, 5, 20] * 30)
        >>> round(updater.forecast().chance_above(10), 2), updater.forecast().quantile(0.025)
        (0.1, 1.0)
        """
        return self._calibrated.chance(1.0, limit)

    def chance_below(self, limit: float) -> float:
        """The calibrated chance that the next result is below any limit, in reported units."""
        return self._calibrated.chance(-1.0, limit)

    def quantile(self, chance: float) -> float:
        """The value, in reported units, that the next result stays under with this chance."""
        return self._calibrated.quantile(chance)

    def sample_posterior(self, draws: int = 1000, chains: int = 4, seed: Seed = None) -> Samples:
        """Independent draws of `mu` and `sigma` on the model's scale, each shaped (chain, draw).

        Examples
        --------
        >>> from nextpatient import ConjugateNormalUpdater
        >>> ConjugateNormalUpdater(variance=4).update(5).sample_posterior(seed=1)["mu"].shape
        (4, 1000)
        """
        return self.distribution.sample_posterior(draws, chains, seed)

    def sample_predictive(
        self, patients: int = 1, draws: int = 1000, chains: int = 4, seed: Seed = None
    ) -> Samples:
        """Draws of the next patients' `result` in reported units, shaped (chain, draw, patient).

        The patients of a draw share the μ and σ that `sample_posterior` gives for that seed.
        """
        return self.distribution.sample_predictive(patients, draws, chains, seed)

    def next_mean(self, patients: int) -> Any:
        """The mean of the next patients' results, as a frozen `scipy.stats` distribution.

        It is on the model's scale. Under ``transform="log"`` it is the mean of the logarithms,
        so the `exp` of a quantile is that quantile of the geometric mean.

        Examples
        --------
        >>> from nextpatient import ConjugateNormalUpdater
        >>> round(float(ConjugateNormalUpdater(variance=4).update(5).next_mean(4).var()), 9)
        5.0
        """
        return self.distribution.next_mean(patients).frozen()

    def next_exceedances(self, patients: int, below: bool = False) -> Any:
        """How many of the next patients exceed `threshold`, or fall `below` `lower_threshold`.

        A frozen `scipy.stats` distribution. It is wider than a binomial, as they share μ and σ.

        Examples
        --------
        >>> from nextpatient import ConjugateNormalUpdater
        >>> forecast = ConjugateNormalUpdater(variance=4, threshold=5).update(5)
        >>> forecast.next_exceedances(4).pmf(range(5)).round(9).tolist()
        [0.2, 0.2, 0.2, 0.2, 0.2]
        """
        name = "lower_threshold" if below else "threshold"
        if (limit := getattr(self.settings, name)) is None:
            raise SettingsError(f"there is no {name} to count results beyond: set it")
        return self.distribution.next_crossings(patients, limit, below)

    def to_dict(self) -> dict[str, Any]:
        """The columns that a batch would have for this row."""
        return dict(self)

    def __getitem__(self, name: str) -> Any:
        if name not in self._model.emitted:
            raise KeyError(name)
        return getattr(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._model.emitted)

    def __len__(self) -> int:
        return len(self._model.emitted)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Forecast) and self._columns() == other._columns()

    def __hash__(self) -> int:
        return hash(self._columns())

    def __repr__(self) -> str:
        shown = (
            f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value!r}"
            for name, value in self.items()
        )
        return f"Forecast({', '.join(shown)})"

    def __str__(self) -> str:
        return display.of_forecast(self, self.settings).text()

    def _repr_html_(self) -> str:
        return display.of_forecast(self, self.settings).html()

    @property
    def _posterior(self) -> Predictive:
        moments = (self._cells[CELLS.index(name)] for name in ("effective_n", "mean", "squares"))
        return posteriors(self.settings, *moments)

    @property
    def _calibrated(self) -> Calibrated:
        return Calibrated(self._cells, self._posterior.next_result, self.settings.calibrate)

    def _columns(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in COLUMNS)
