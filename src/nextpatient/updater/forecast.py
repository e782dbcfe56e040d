"""The record that one result, or one question, gets."""

from typing import Any, ClassVar, NamedTuple

from nextpatient.engine.models import Models
from nextpatient.engine.step import DESCRIBED
from nextpatient.settings import COLUMNS, STATUSES, Settings, StreamSettings
from nextpatient.updater import display
from nextpatient.updater.draws import Samples, Seed, sample_posterior, sample_predictive


class _Fields(NamedTuple):
    """What `advance_one` returns."""

    raw_status: int
    n: int | None
    sample_mean: float | None
    posterior_mean: float | None
    posterior_sd: float | None
    predictive_sd: float | None
    p_exceed: float | None
    drift_score: float | None
    raw_alarm: int | None
    raw_weight: float
    raw_mean: float
    raw_squares: float
    raw_previous_weight: float
    raw_previous_mean: float
    raw_previous_squares: float
    raw_value: float
    raw_kind: int


_FIRST_RAW = _Fields._fields.index("raw_weight")

NO_ROW = -1
"""The `raw_kind` of a forecast that answers a question, not a result."""


def _on_demand(name: str) -> Any:
    place = DESCRIBED.index(name)
    return property(lambda forecast: forecast._described[place], doc=COLUMNS[name].meaning)


class Forecast(_Fields):
    """An immutable record with every emitted column as an attribute, and None for null.

    The columns that most callers skip are worked out when they are first read.

    Examples
    --------
    >>> from nextpatient import ConjugateNormalUpdater
    >>> updater = ConjugateNormalUpdater(prior_mean=0, prior_variance=4, variance=4, threshold=8)
    >>> forecast = updater.update(4)
    >>> forecast.status, forecast.predictive_mean, round(forecast.p_exceed, 5)
    ('used', 2.0, 0.00715)
    >>> round(float(forecast.predictive.var()), 9)
    6.0
    """

    _models: ClassVar[Models]
    _model: ClassVar[int]

    lower: float | None = _on_demand("lower")
    upper: float | None = _on_demand("upper")
    p_below: float | None = _on_demand("p_below")
    pit: float | None = _on_demand("pit")
    df: float | None = _on_demand("df")
    predictive_scale: float | None = _on_demand("predictive_scale")
    p_mean_exceeds: float | None = _on_demand("p_mean_exceeds")
    log_p_exceed: float | None = _on_demand("log_p_exceed")
    log_score: float | None = _on_demand("log_score")
    effective_n: float | None = _on_demand("effective_n")
    result: float | None = _on_demand("result")
    previous_mean: float | None = _on_demand("previous_mean")
    previous_scale: float | None = _on_demand("previous_scale")
    previous_df: float | None = _on_demand("previous_df")
    previous_p_exceed: float | None = _on_demand("previous_p_exceed")

    predictive_mean: float | None = _Fields.__dict__["posterior_mean"]

    @property
    def status(self) -> str | None:
        """What became of the result; None from `forecast`, which has none."""
        return None if self.raw_kind == NO_ROW else STATUSES[self.raw_status]

    @property
    def alarm(self) -> str | None:
        """The kind of drift that this result showed, if any."""
        return None if self.raw_alarm is None else COLUMNS["alarm"].labels[self.raw_alarm]

    @property
    def outlier(self) -> bool | None:
        """Whether the result lay outside `outlier_level` of the forecast made before it."""
        outside = self._described[DESCRIBED.index("outlier")]
        return None if outside is None else bool(outside)

    @property
    def censoring(self) -> str | None:
        """For a censored result, the side of its limit that it lay on."""
        side = self._described[DESCRIBED.index("censoring")]
        return None if side is None else COLUMNS["censoring"].labels[int(side)]

    @property
    def settings(self) -> StreamSettings:
        """The settings of this forecast's stream, with its overrides applied."""
        return self._models.streams[self._model]

    @property
    def posterior_scale(self) -> float | None:
        """Scale of the Student-t of the true mean."""
        variance = self._described[DESCRIBED.index("mean_variance")]
        return None if variance is None else float(variance**0.5)

    @property
    def predictive(self) -> Any:
        """The next result, on the model's scale, as a frozen `scipy.stats` distribution."""
        return self._distribution(self.predictive_scale)

    @property
    def posterior(self) -> Any:
        """The true mean, on the model's scale, as a frozen `scipy.stats` distribution."""
        return self._distribution(self.posterior_scale)

    def sample_posterior(self, draws: int = 1000, chains: int = 4, seed: Seed = None) -> Samples:
        """Independent draws of `mu` and `sigma` on the model's scale, each shaped (chain, draw).

        Examples
        --------
        >>> from nextpatient import ConjugateNormalUpdater
        >>> ConjugateNormalUpdater(variance=4).update(5).sample_posterior(seed=1)["mu"].shape
        (4, 1000)
        """
        return sample_posterior(self, (chains, draws), seed)

    def sample_predictive(
        self, patients: int = 1, draws: int = 1000, chains: int = 4, seed: Seed = None
    ) -> Samples:
        """Draws of the next patients' `result` in reported units, shaped (chain, draw, patient).

        The patients of a draw share the μ and σ that `sample_posterior` gives for that seed.
        """
        return sample_predictive(self, (chains, draws), patients, seed)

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
        from nextpatient.updater.trial import next_mean

        return next_mean(self, patients)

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
        from nextpatient.updater.trial import next_crossings

        return next_crossings(self, patients, below)

    def to_dict(self) -> dict[str, Any]:
        """The columns that a batch would have for this row."""
        return {name: getattr(self, name) for name in self._models.settings.emitted}

    def __repr__(self) -> str:
        shown = (
            f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value!r}"
            for name, value in self.to_dict().items()
        )
        return f"Forecast({', '.join(shown)})"

    def __str__(self) -> str:
        return display.of_forecast(self).text()

    def _repr_html_(self) -> str:
        return display.of_forecast(self).html()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Forecast) and self._columns() == other._columns()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._columns())

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a Forecast cannot be changed")

    def _columns(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name, None) for name in COLUMNS)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._models.settings, self._model, tuple(self))

    @property
    def _described(self) -> tuple[Any, ...]:
        described: tuple[Any, ...] | None = self.__dict__.get("described")
        if described is None:
            models, row = self._models, self[_FIRST_RAW:]
            described = self.__dict__["described"] = models.describe(
                models.records, models.full_block, self._model, self.raw_status, *row
            )
        return described

    def _distribution(self, scale: float | None) -> Any:
        from scipy import stats

        if scale is None:
            return None
        if self.settings.variance is not None:
            return stats.norm(self.predictive_mean, scale)
        return stats.t(self.df, self.predictive_mean, scale)


def forecast_class(models: Models, model: int) -> type[Forecast]:
    """The class of one model's records. Each record would take longer to make if it held this."""
    return type("Forecast", (Forecast,), {"_models": models, "_model": model})


def _rebuild(settings: Settings, model: int, fields: tuple[Any, ...]) -> Forecast:
    return forecast_class(Models(settings), model)._make(fields)
