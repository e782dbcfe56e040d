"""`check`, `review`, `fit` and `simulate`: questions about a whole history of results.

Each gathers the results that stand, and hands them to its package in `analysis`.
"""

import math
import os
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from nextpatient.analysis.fitting import Fit, fit_results
from nextpatient.analysis.results import Results, refuse_if_mostly_invalid, unmonitored
from nextpatient.analysis.simulation import Sizes, TimedResults, plan_of, simulate_results
from nextpatient.errors import InputError, SettingsError
from nextpatient.formats import Source
from nextpatient.jobs.replaying import Replay, with_usual_units
from nextpatient.settings import Settings, StreamSettings
from nextpatient.updater.roles import folded, role_columns
from nextpatient.updater.tables import batches_of
from nextpatient.updater.updater import ConjugateNormalUpdater

if TYPE_CHECKING:
    from nextpatient.analysis.checks import Checks
    from nextpatient.analysis.review import Review

Kept = TypeVar("Kept", bound=Results)
Progress = Callable[[int, float | None], None]

_OF_PATIENTS = re.compile(
    r"(pat|pt|patient(en)?|pa[cz]iente|subj(ect)?|person|participant|nhs|medicalrecord)"
    r"(id|no|nr|num|number|nummer|code|key)|patient|subject|person|mrn|pid|usubjid"
)


def check(
    data: Any,
    base: Settings | None = None,
    /,
    *,
    statistics: Mapping[str, Callable[[Any], float]] | None = None,
    seed: int = 0,
    **settings: Any,
) -> pa.Table:
    """Say, key by key, whether forecasts can be trusted, going by a history of results.

    Parameters
    ----------
    data
        Anything that `update_batch` takes, an iterable of batches, or a source from `read`.
    base : Settings, optional
        Settings to start from. A source has its own.
    statistics : mapping of str to callable, optional
        More statistics to compare with replicated data. Each takes an array of a key's latest
        results, up to 5,000 and in reported units, and returns a number.
    seed : int
        The same seed gives the same table.
    **settings
        Any of the fields of `Settings`.

    Returns
    -------
    pyarrow.Table
        A row for each check, with `key`, `check`, `observed`, `expected`, `p_value`, `misfit`,
        `tolerance`, `passed`, `sentence`, `brier_score`, `log_score`, and the `question` that it
        helps to answer. A key with too few results has one row, whose `passed` is null. The
        schema's metadata has the `headline` and the `next_step`.

    Examples
    --------
    >>> import numpy as np
    >>> results = np.random.default_rng(1).lognormal(4, 0.4, 500)
    >>> table = check(results)
    >>> table.schema.metadata[b"headline"]
    b'The forecasts can be trusted.'
    >>> checks = table.to_pandas().set_index("check")
    >>> checks.passed[["calibrated coverage", "skewness"]].tolist()
    [True, False]
    """
    results = gather(data, _settings_for(data, base, settings), Results)
    return judge(results, data, statistics, seed).table


def review(
    data: Any, base: Settings | None = None, /, *, seed: int = 0, **settings: Any
) -> "Review":
    """Replay and check a history, and keep what the report and its plots need.

    Parameters
    ----------
    data, base, seed, **settings
        As for `check`.

    Examples
    --------
    >>> rows = {"analyte": ["K", "Na", "K"], "value": [4.1, 140, "lost"]}
    >>> reviewed = review(rows, key="analyte")
    >>> [key.label for key in reviewed], reviewed["K"].statuses
    (['K', 'Na'], {'used': 1, 'invalid': 1})
    """
    from nextpatient.analysis.review import Review, Traces

    traces = gather(data, _settings_for(data, base, settings), Traces)
    inputs = data.names if isinstance(data, Source) else ()
    return Review(traces, judge(traces, data, seed=seed), inputs)


def fit(
    data: Any,
    base: Settings | None = None,
    /,
    *,
    worth: float = 10,
    show: Progress | None = None,
    **settings: Any,
) -> Fit:
    """Choose a scale, a half-life and a prior for each value of the first key.

    Other settings are carried over, so the config can take the place of those given.

    Parameters
    ----------
    data, base, **settings
        As for `check`.
    worth : float
        How many results each prior is worth.
    show : callable, optional
        Is told the rows and the fraction of a source that have been read.

    Examples
    --------
    >>> import numpy as np
    >>> results = np.random.default_rng(1).lognormal(4, 0.4, 500)
    >>> fitted = fit(results, threshold=150)
    >>> fitted.settings.transform, fitted.settings.half_life, fitted.settings.threshold
    ('log', None, 150.0)
    >>> all(check(results, fitted.settings)["passed"].to_pylist())
    True
    """
    given = _settings_for(data, base, settings)
    if not 0 < worth < math.inf:
        raise SettingsError(f"worth cannot be {worth!r}: give a number of results above 0")
    return fit_results(gather(data, given, Results, show), worth)


def simulate(
    data: Any,
    base: Settings | None = None,
    /,
    *,
    bias: Sizes = (),
    percent: Sizes = (),
    sds: Sizes = (),
    imprecision: Sizes = (),
    points: int = 200,
    horizon: int = 1000,
    **settings: Any,
) -> pa.Table:
    """Measure how many results the monitor needs to catch an error in your own history.

    Each error is switched on at many points of each key's history, with the monitor as it stood
    there, and stays on until an alarm. The same input always gives the same table.

    Parameters
    ----------
    data, base
        As for `check`. The data should be in time order, and free of real errors.
    bias, percent, sds, imprecision : number or numbers
        Biases in reported units, in percent, and in the stream's sds on the model's scale; and
        the sds of added random error, in the stream's sds. With none given, a usual range is used.
        A key's `allowable_bias` is always tried, both ways, and its rows are marked `allowable`.
    points : int
        At how many places each error is switched on, as long as they are 3 results apart.
    horizon : int
        An error is missed after so many results, or half the key's history if that is less.
    **settings
        Any of the fields of `Settings`. The monitor is on, but for keys whose overrides say not.

    Returns
    -------
    pyarrow.Table
        A row for each key and error. `median`, `mean` and `p95` are of the results up to and
        including the alarm. A miss counts as `horizon` in the mean, and makes a percentile that
        it reaches null. `missed` is a share of the `trials`. The error ``none`` shows how soon an
        alarm comes anyway, and `false_alarms` how many the untouched `results` raise: also as
        `false_alarms_a_week`, if `time` is set, and as the share of results `under_alarm`. A key
        with under 100 results, or that never varies, has only that row, with no trials.
        `ewma_median` and `ewma_missed` are for a tuned EWMA chart with as many false alarms.

    Examples
    --------
    >>> import numpy as np
    >>> history = np.random.default_rng(1).normal(140, 3, 3000).round()
    >>> table = simulate(history, bias=[3, 6])
    >>> table.select(["error", "size", "missed"]).to_pylist()[-1]
    {'error': 'bias', 'size': 6.0, 'missed': 0.0}
    """
    sizes = {"bias": bias, "percent": percent, "sds": sds, "imprecision": imprecision}
    plan = plan_of(sizes, points, horizon)
    watched = _settings_for(data, base, settings | {"monitor": True})
    return simulate_results(gather(data, unmonitored(watched), TimedResults), watched, plan)


def gather(data: Any, settings: Settings, kind: type[Kept], show: Progress | None = None) -> Kept:
    """Run data through a new updater, and keep what that `kind` of `Results` keeps.

    `show` is told the rows and the fraction of a source that are done.
    """
    if isinstance(data, Source):
        settings = with_usual_units(settings, data)
    results = kind(ConjugateNormalUpdater(settings))
    if isinstance(data, Source):
        replay = Replay(data, results.updater, followers=[results])
        replay.settings = settings.replace(columns="status")  # Nobody reads its rows.
        for _ in replay:
            if show:
                show(sum(results.statuses.values()), replay.progress)
        return results
    if isinstance(data, str | os.PathLike):
        raise InputError(f"open a file with read, as in nextpatient.read({os.fspath(data)!r})")
    for batch in [data] if isinstance(data, pa.Table) else batches_of(data):
        results.learn(batch)
    statuses = results.statuses
    present = sum(statuses.values()) - statuses.get("missing", 0)
    refuse_if_mostly_invalid(statuses.get("invalid", 0), present, settings)
    return results


def judge(results: Results, data: Any, statistics: Any = None, seed: int = 0) -> "Checks":
    """Check the results that were gathered from some data."""
    from nextpatient.analysis.checks import Patients, check_results  # It imports SciPy.

    settings = results.settings
    names = data.schema.names if isinstance(data, Source | pa.Table | pa.RecordBatch) else ()
    names = [*data.keys()] if hasattr(data, "keys") else names
    free = (name for name in map(str, names) if name not in role_columns(settings))
    column = next((name for name in free if _OF_PATIENTS.fullmatch(folded(name))), None)

    def replayed() -> ConjugateNormalUpdater:
        updater = ConjugateNormalUpdater(settings.replace(patient=column, columns="status"))
        for batch in data.with_settings(patient=column) if isinstance(data, Source) else [data]:
            updater.update_batch(batch)
        return updater

    patients = Patients(column, replayed) if column and not settings.patient else None
    return check_results(results, statistics, seed, patients)


def _settings_for(data: Any, base: Settings | None, changes: dict[str, Any]) -> Settings:
    if not isinstance(data, Source):
        return ConjugateNormalUpdater(base, **changes).settings
    settings = data.settings.replace(**(base.given() if base else {}) | changes)
    free = {*StreamSettings.model_fields, "overrides", "strict", "columns"}
    for name in sorted(Settings.model_fields.keys() - free):
        if getattr(settings, name) != getattr(data.settings, name):
            raise SettingsError(f"{name} decides how files are read: give it to read")
    return settings
