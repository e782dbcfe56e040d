"""Every check of every key: as a table, and as the numbers that plots draw."""

import math
import numbers
import operator
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.analysis.checks import ahead, replicated
from nextpatient.analysis.checks.finding import FALSE_FAILURES, RUN_FIT, Finding
from nextpatient.analysis.checks.replicated import Statistic
from nextpatient.analysis.checks.survey import EVEN, Emitted, Survey, forecasts_of
from nextpatient.analysis.results import CHUNK_ROWS, Results, chunks
from nextpatient.engine.rows import Rows, Slots
from nextpatient.errors import SettingsError
from nextpatient.model.scale import in_reported_units
from nextpatient.model.types import Floats
from nextpatient.updater.forecast import Forecast

FEWEST_RESULTS = 10
_FEWEST_FORECASTS = 8
_MOST_REPLICATED = 5_000  # Results in each replicated dataset.
_STEADY_RESULTS = 10_000
_SIMULATIONS = 2_000

_NUMBERS = ("observed", "expected", "p_value", "misfit", "tolerance")
SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("key", "check")),
        *((name, pa.float64()) for name in _NUMBERS),
        ("passed", pa.bool_()),
        ("sentence", pa.string()),
        *((name, pa.float64()) for name in ("brier_score", "log_score")),
    ]
)
_NAMES = SCHEMA.names
_cells_of = operator.attrgetter(*_NAMES[1:])
_TOO_FEW = (
    f"Not checked: that takes {FEWEST_RESULTS} results, of which {_FEWEST_FORECASTS} came after "
    "a first forecast. Gather more, or use fewer keys."
)
_BELOW_ZERO = (
    "The interval reaches below zero, and no result does. If none can, this scale is wrong: "
    "run `nextpatient fit`."
)


@dataclass
class KeyChecks:
    """The checks of one key, or of the pool of short streams that share a prior.

    Attributes
    ----------
    key : tuple of str
        Empty if there are no keys. A pool has "*" for each part that varies.
    findings : dict of str to Finding
    forecast : Forecast or None
        The final forecast. A pool has none.
    """

    key: tuple[str, ...]
    findings: dict[str, Finding]
    forecast: Forecast | None
    _rows: Rows = field(repr=False)
    _survey: Survey = field(repr=False)
    _seed: list[int] = field(repr=False)

    @property
    def label(self) -> str:
        """The key as the table has it."""
        return " / ".join(self.key)

    @property
    def n(self) -> int:
        """How many results were checked."""
        return len(self._rows.values)

    @property
    def resolution(self) -> float:
        """The step to which results were found to be rounded, or 0."""
        return self._survey.rounding.step

    @property
    def failed(self) -> list[Finding]:
        """The findings that did not pass, with the smallest p-value first."""
        failed = (each for each in self.findings.values() if not each.passed)
        return sorted(failed, key=lambda each: each.p_value)

    @property
    def advice(self) -> str:
        """The remedies of all that failed, each said once."""
        remedies = [each.remedy for each in self.failed]
        own = dict.fromkeys(remedy.removesuffix(RUN_FIT).strip() for remedy in remedies)
        shared = [RUN_FIT] if any(remedy.endswith(RUN_FIT) for remedy in remedies) else []
        return " ".join([*filter(None, own), *shared])

    @property
    def doubt(self) -> str:
        """A warning of an interval that a reader would not believe, whatever the checks say.

        No check can fail on it: behind a limit such as <10, nothing shows that results stop at 0.
        """
        lower = self.forecast.lower if self.forecast else None
        return _BELOW_ZERO if (lower or 0) < 0 < self._rows.values.min() else ""

    @property
    def calibration(self) -> tuple[Floats, Floats]:
        """Chances from 0 to 1, and the share of results under each one's forecast quantile."""
        return EVEN.copy(), self._survey.calibration

    def replicates(self, check: str) -> Floats | None:
        """A check's statistic in replicated datasets; None if it looks one step ahead."""
        replicate = self.findings[check].replicate
        return replicate(np.random.default_rng(self._seed)) if replicate else None

    @property
    def latest(self) -> Floats:
        """The results, up to 5,000, that the final forecast describes. Limits stand as values."""
        count = min(self.n, _MOST_REPLICATED)
        if self.forecast:
            count = min(count, max(round(self.forecast.effective_n or 0), FEWEST_RESULTS))
        return self._rows.values[-count:]

    def datasets(self, count: int) -> Iterator[Floats]:
        """Replicates of `latest` from the posterior, rounded and limited as it was.

        A pool has none.
        """
        random, size = np.random.default_rng(self._seed), len(self.latest)
        for start in range(0, count, 50):
            if self.forecast:
                true = self.forecast.distribution.predictive_draws(
                    (min(50, count - start),), size, random
                )
                yield from self._survey.rounding.reported(true)


@dataclass
class Checks:
    """What `check_results` found.

    Attributes
    ----------
    keys : list of KeyChecks
        Those that were checked, in order, and then any pools.
    unchecked : pyarrow.Table
        The rows of `table` for keys with too few results. Their `observed` is the count.
    """

    keys: list[KeyChecks]
    unchecked: pa.Table

    @property
    def passed(self) -> bool:
        """Whether anything was checked, and nothing failed."""
        return bool(self.keys) and not any(key.failed for key in self.keys)

    @cached_property
    def table(self) -> pa.Table:
        """A row for each check of each key. `passed` is null for a key that has too few results."""
        columns = {name: [row[name] for row in self._rows] for name in _NAMES}
        return pa.concat_tables([pa.table(columns, SCHEMA), self.unchecked])

    def rows(self) -> list[dict[str, Any]]:
        """`table` as a list."""
        return [*self._rows, *self.unchecked.to_pylist()]

    @cached_property
    def _rows(self) -> list[dict[str, Any]]:
        return [row for key in self.keys for row in _rows_of(key)]


def check_results(
    results: Results, statistics: Mapping[str, Statistic] | None = None, seed: int = 0
) -> Checks:
    """Check gathered results. `nextpatient.check` describes the arguments."""
    if not (isinstance(seed, numbers.Integral) and seed >= 0):
        raise SettingsError(f"seed cannot be {seed!r}: give a whole number from 0")
    checker = _Checker(results, statistics or {}, seed)
    slots = results.updater.streams.in_order()
    counts = np.diff(checker.starts)
    checked = dict(checker.of_keys())
    short = slots[~np.isin(slots, list(checked))]
    known = {
        "key": results.labels(short),
        "check": pa.repeat(pa.scalar("enough results"), len(short)),
        "observed": pa.array(counts[short].astype(np.float64)),
        "expected": pa.array(np.full(len(short), float(FEWEST_RESULTS))),
        "sentence": pa.repeat(pa.scalar(_TOO_FEW), len(short)),
    }
    columns = [known.get(each.name, pa.nulls(len(short), each.type)) for each in SCHEMA]
    keys = [checked[slot] for slot in slots[np.isin(slots, list(checked))].tolist()]
    keys += checker.of_pools(short)
    return Checks(keys, pa.Table.from_arrays(columns, schema=SCHEMA))


class _Checker:
    def __init__(self, results: Results, statistics: Mapping[str, Statistic], seed: int) -> None:
        self.results, self.statistics, self.seed = results, statistics, seed
        self.rows = results.rows()
        self.starts = results.starts(self.rows)
        self.updater = results.fresh_updater()  # For pools and steady results.
        self.finished = results.fresh_updater()
        for chunk in chunks(self.rows):
            self.finished.streams.advance(chunk, ())

    def of_keys(self) -> Iterator[tuple[int, KeyChecks]]:
        """Keys that fit in one chunk are replayed together, which shares the cost of a call."""
        streams, starts = self.results.fresh_updater().streams, self.starts
        block: Emitted = {}
        first = last = 0
        for slot in np.flatnonzero(np.diff(starts) >= FEWEST_RESULTS).tolist():
            start, stop = int(starts[slot]), int(starts[slot + 1])
            forecasts: Iterable[Emitted]
            if stop - start > CHUNK_ROWS:
                forecasts = forecasts_of(self.rows.take(slice(start, stop)), streams)
            else:
                if stop > last:
                    first, last = (
                        start,
                        starts[starts.searchsorted(start + CHUNK_ROWS, "right") - 1],
                    )
                    [block] = forecasts_of(self.rows.take(slice(first, last)), streams)
                forecasts = [{name: block[name][start - first : stop - first] for name in block}]
            if checks := self._of_key(slot, forecasts):
                yield slot, checks

    def _of_key(self, slot: int, forecasts: Iterable[Emitted]) -> KeyChecks | None:
        key = self.results.key(slot)
        rows = self.rows.take(slice(self.starts[slot], self.starts[slot + 1]))
        forecast = self.finished.forecast(key or None)
        if forecast.df is None:
            return None
        settings, seed = forecast.settings, self._seed_of(key)
        random = np.random.default_rng(seed)
        moves = settings.half_life or settings.restart_on_alarm
        posterior = forecast.distribution
        normal = None if moves else (float(posterior.true_mean.mean), posterior.sd)
        survey = Survey(rows, forecasts, settings, normal, random)
        if survey.forecasts < _FEWEST_FORECASTS:
            return None

        steady = self._steady(survey, slot, random) if settings.half_life else None
        checks = KeyChecks(key, {}, forecast, rows, survey, seed)
        if moves:
            findings = list(replicated.against_forecasts(survey, steady))
        else:
            extremes = float(rows.values.min()), float(rows.values.max())
            findings = list(replicated.against_posterior(survey, forecast, extremes, random))
        for name, statistic in self.statistics.items():
            datasets = checks.datasets(_SIMULATIONS)
            findings.append(replicated.by_simulation(name, statistic, checks.latest, datasets))
        findings += ahead.one_step_ahead(survey, steady)
        findings += [ahead.latest_level(survey), *ahead.prior_conflict(survey)]
        return _judged(checks, findings)

    def of_pools(self, short: Slots) -> Iterator[KeyChecks]:
        """Short streams that start from one prior, such as patients, are checked together."""
        streams, parts = self.updater.streams, len(self.results.settings.key)
        models = streams.models_of(short)
        for first_key, model in streams.models.index.items():
            settings, members = streams.models.each[model].settings, short[models == model]
            if len(members) < 2 or not settings.has_prior:
                continue
            key = (first_key or "*", *"*" * (parts - 1))
            rows = self.rows.take(np.flatnonzero(np.isin(self.rows.slots, members)))
            seed = self._seed_of(key)
            random = np.random.default_rng(seed)
            survey = Survey(rows, forecasts_of(rows, streams), settings, None, random)
            if survey.forecasts >= FEWEST_RESULTS:
                findings = [*replicated.against_forecasts(survey, None)]
                findings += ahead.one_step_ahead(survey, None)
                yield _judged(KeyChecks(key, {}, None, rows, survey, seed), findings)

    def _steady(self, survey: Survey, slot: int, random: np.random.Generator) -> Survey | None:
        """The survey of replicated results that have the observed mean and noise, and no drift."""
        settings = survey.settings
        sd = math.sqrt(settings.variance) if settings.variance else ahead.local_sd(survey)
        values = random.normal(survey.results.mean, sd, _STEADY_RESULTS)
        values, kinds = survey.rounding.censored(in_reported_units(values, settings.power))
        low, high = settings.valid_range or (-math.inf, math.inf)
        valid = (values >= low) & (values <= high) & np.isfinite(values)
        if settings.power is not None:
            valid &= values > 0
        rows = Rows(values[valid], kinds[valid], np.full(valid.sum(), slot, np.uint32))
        steady = Survey(rows, forecasts_of(rows, self.updater.streams), settings, None, random)
        return steady if steady.forecasts >= _FEWEST_FORECASTS and steady.results.sd else None

    def _seed_of(self, key: tuple[str, ...]) -> list[int]:
        """A key's checks do not depend on which other keys there are."""
        return [self.seed, zlib.crc32("\0".join(key).encode())]


def _rows_of(checks: KeyChecks) -> Iterator[dict[str, Any]]:
    label, doubt = checks.label, checks.doubt
    for name, each in checks.findings.items():
        row = dict(zip(_NAMES, (label, *_cells_of(each)), strict=True))
        if doubt and name == "minimum":
            row["sentence"] += f" {doubt}"
        yield row


def _judged(checks: KeyChecks, findings: list[Finding]) -> KeyChecks:
    for each in findings:
        each.level = FALSE_FAILURES / len(findings)
        name = each.check
        if name in checks.findings:
            raise SettingsError(f"{name!r} is a built-in check: give the statistic another name")
        checks.findings[name] = each
    return checks
