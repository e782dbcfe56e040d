"""Replay the results that stand, and make every check of every key."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from nextpatient.analysis.checks import shape
from nextpatient.analysis.checks.counts import FEWEST_FORECASTS, Counts
from nextpatient.analysis.checks.finding import DECISIVE, FALSE_FAILURES, QUESTIONS, Answer, Finding
from nextpatient.analysis.results import Results, chunks
from nextpatient.analysis.rounding import Rounding
from nextpatient.analysis.tally import PATIENT_COLUMNS, Tally, of_patients
from nextpatient.engine.arrays import filled
from nextpatient.engine.rows import Rows, Slots
from nextpatient.engine.streams import Streams
from nextpatient.errors import SettingsError
from nextpatient.model.types import ABOVE, BELOW, Floats
from nextpatient.settings import Settings
from nextpatient.updater.forecast import Forecast

FEWEST_RESULTS = 10
_MOST_SHAPED = 1 << 19  # Only so many of a key's latest results are held in working arrays.
_MOST_REPLICATED = 5_000  # Results in each replicated dataset.
_SIMULATIONS = 2_000
_QUIET = ("latest level", "sd")  # These are given as reasons only when they fail.
_FINE_STEPS = 20  # Rounding matters little if the interval spans so many steps.
_MATERIAL_SHIFT = 0.25  # In sds. It moves the chance of a result in a tail of 5% by about half.


@dataclass
class KeyChecks:
    """The checks of one key, or of the pool of short streams that share a prior.

    Attributes
    ----------
    key : tuple of str
        Empty if there are no keys. A pool has "*" for each part that varies.
    n : int
        How many results were checked.
    findings : dict of str to Finding
    forecast : Forecast or None
        The final forecast. A pool has none.
    calibration : pair of arrays
        Chances from 0 to 1, and the share of results under each one's quantile of the model.
    """

    key: tuple[str, ...]
    n: int
    findings: dict[str, Finding]
    forecast: Forecast | None
    calibration: tuple[Floats, Floats] = field(repr=False)
    _values: Floats = field(repr=False)
    _rounding: Rounding = field(repr=False)
    _seed: list[int] = field(repr=False)

    @property
    def label(self) -> str:
        """The key as the table has it."""
        return " / ".join(self.key)

    @cached_property
    def answers(self) -> dict[str, Answer]:
        """The answer to each of `QUESTIONS`. Without a threshold there is none for the chance."""
        answers = {}
        for name, question in QUESTIONS.items():
            asked = [each for each in self.findings.values() if name in each.questions]
            failed = [each for each in asked if not each.passed]
            reasons = failed or [each for each in asked if each.check not in _QUIET]
            if asked:
                reason = " ".join(each.statement for each in reasons)
                answers[name] = Answer(question, not failed, reason)
        return answers

    @property
    def distrusted(self) -> list[str]:
        """Which of "chance" and "interval" cannot be trusted."""
        return [n for n, answer in self.answers.items() if n in DECISIVE and not answer.trusted]

    @property
    def failed(self) -> list[Finding]:
        """The findings that make the chance or the interval untrustworthy."""
        return [f for f in self.findings.values() if {*f.questions} & {*DECISIVE} and not f.passed]

    @property
    def remarks(self) -> list[str]:
        """Misfits that decide no answer, but may explain one."""
        remarks = [f.statement for f in self.findings.values() if not (f.questions or f.passed)]
        if self.forecast:
            lower, upper = self.forecast.lower or 0.0, self.forecast.upper or 0.0
            if lower < 0 <= self._values.min():
                remarks.append("The model's interval reaches below zero, and no result does.")
            if (
                self.resolution > (upper - lower) / _FINE_STEPS
                and not self.answers["model"].trusted
            ):
                remarks.append("Results are coarsely rounded, which the model does not allow for.")
        return remarks

    @property
    def resolution(self) -> float:
        """The step to which results were found to be rounded, or 0."""
        return self._rounding.step

    @property
    def latest(self) -> Floats:
        """The results, up to 5,000, that the final forecast describes. Limits stand as values."""
        return self._values[-_MOST_REPLICATED:]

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
                yield from self._rounding.reported(true)


class Checker:
    """Replays some results, under their own settings or under others that are on trial.

    Attributes
    ----------
    alarmed : dict of tuple of str to dict
        The alarm that stands, for each key that has one.
    """

    def __init__(self, results: Results, seed: int, trial: Settings | None = None) -> None:
        self._results, self._seed = results, seed
        self._rows = results.rows()
        self._starts = results.starts(self._rows)
        self._updater = results.fresh_updater(trial)
        streams = self._updater.streams
        self._tally = Tally(streams)
        personal = [name for name in PATIENT_COLUMNS if name in streams.settings.available]
        columns = (*self._tally.columns, *personal, "censoring", "pit", "log_score")

        # A missing result changes nothing, but emits the forecast that the prior alone makes.
        slots = np.arange(streams.count, dtype=np.uint32)
        blanks = Rows(np.full(len(slots), np.nan), np.zeros(len(slots), np.int8), slots)
        self._tally.add(streams.advance(blanks, columns), slots)
        kept, batches = [np.zeros((2, 0), np.float32)], []
        for chunk in chunks(self._rows):
            emitted = streams.advance(chunk, columns)
            self._tally.add(emitted, chunk.slots)
            kept.append(np.array([filled(emitted[n], np.nan) for n in columns[-2:]], np.float32))
            if personal:
                batches.append(emitted.select(["status", "result", "censoring", *personal]))
        self._pits, self._log_scores = np.concatenate(kept, axis=1)
        self._patients = None
        if batches and len(self._rows.patients):
            self._patients = of_patients(streams, self._rows, pa.concat_batches(batches))
        self.alarmed = _standing_alarms(streams if trial else results.updater.streams)

    def keys(self, statistics: Mapping[str, shape.Statistic]) -> tuple[list[KeyChecks], Slots]:
        """The checks of each key and then of each pool, and the slots that had too few results."""
        slots = self._updater.streams.in_order()
        long = slots[np.diff(self._starts)[slots] >= FEWEST_RESULTS].tolist()
        checked = {slot: key for slot in long if (key := self._of_key(slot, statistics))}
        short = slots[~np.isin(slots, list(checked))]
        return [*checked.values(), *self._of_pools(short)], short

    def _of_key(self, slot: int, statistics: Mapping[str, shape.Statistic]) -> KeyChecks | None:
        key, unit = self._results.key(slot), self._results.updater.streams.unit_of(slot)
        forecast = self._updater.forecast(key or None)
        counts = Counts(self._tally.records[slot], forecast.settings, unit)
        if forecast.df is None or counts.forecasts < FEWEST_FORECASTS:
            return None
        start, stop = self._starts[slot : slot + 2].tolist()
        places = np.arange(max(start, stop - _MOST_SHAPED), stop)
        checks, findings, pits = self._begun(key, stop - start, places, counts)
        described = self._rows.take(
            places[-max(round(forecast.effective_n or 0), FEWEST_RESULTS) :]
        )
        checks.forecast, checks._values = forecast, described.values

        latest = shape.latest_level(pits)
        latest.questions = ("model",)
        if latest.misfit > _MATERIAL_SHIFT and not forecast.settings.calibrate:
            latest.questions = tuple(dict.fromkeys(q for each in findings for q in each.questions))
        findings.append(latest)
        if self._patients:
            repeats = Counts(self._patients.records[slot], forecast.settings, unit)
            findings += repeats.findings_of_patients()
        with np.errstate(all="ignore"):  # A scale that is on trial may not take every result.
            shaped = shape.Shape(described, checks._rounding, forecast, unit, checks._seed)
            findings += shaped.findings()
        for name, statistic in statistics.items():
            datasets = checks.datasets(_SIMULATIONS)
            findings.append(shape.by_simulation(name, statistic, checks.latest, datasets))
        return _judged(checks, findings)

    def _of_pools(self, short: Slots) -> Iterator[KeyChecks]:
        """Short streams that start from one prior, such as patients, are checked together."""
        streams, parts = self._updater.streams, len(self._results.settings.key)
        models = streams.models_of(short)
        for first_key, model in streams.models.index.items():
            settings, members = streams.models.each[model].settings, short[models == model]
            if len(members) < 2 or not settings.has_prior:
                continue
            tallies = self._tally.records[members]
            total = tallies[:1].copy()
            for name in tallies.dtype.names or ():
                total[name] = tallies[name].sum(axis=0)
            counts = Counts(total[0], settings, settings.expected_unit or "")
            if counts.forecasts >= FEWEST_RESULTS:
                key = (first_key or "*", *"*" * (parts - 1))
                places = np.flatnonzero(np.isin(self._rows.slots, members))
                yield _judged(*self._begun(key, len(places), places[-_MOST_SHAPED:], counts)[:2])

    def _begun(
        self, key: tuple[str, ...], n: int, places: np.typing.NDArray[np.intp], counts: Counts
    ) -> tuple[KeyChecks, list[Finding], Floats]:
        """The checks that keys and pools both have, and each result's place in its forecast.

        A rounded or censored result covers a stretch of its forecast, so its place is drawn from
        that stretch. The seed comes from the key, so that other keys make no difference.
        """
        rows, seed = self._rows.take(places), [self._seed, zlib.crc32("\0".join(key).encode())]
        rounding, log_scores = Rounding(rows), self._log_scores[places].astype(np.float64)
        draws, (low, high) = np.random.default_rng(seed).random(len(places)), rounding.cells(rows)
        with np.errstate(all="ignore"):
            mass = np.exp(log_scores)  # A density for an exact result, or else a probability.
            within = self._pits[places] + (draws - 0.5) * mass * np.nan_to_num(
                high - low, posinf=rounding.step
            )
        censored = [rows.kinds == BELOW, rows.kinds == ABOVE]
        pits = np.select(censored, [draws * mass, 1 - draws * mass], within)
        scored = ~np.isnan(pits)
        pits = pits[scored].clip(1e-7, 1 - 1e-7)
        curve = shape.calibration_curve(pits)
        found = shape.calibration(curve, len(pits), float(log_scores[scored].mean()))
        checks = KeyChecks(key, n, {}, None, (shape.EVEN, curve), rows.values, rounding, seed)
        return checks, [*counts.findings(), found], pits


def _standing_alarms(streams: Streams) -> dict[tuple[str, ...], dict[str, object]]:
    if not streams.settings.anywhere("monitor"):
        return {}
    alarms, parts = streams.alarms(streams.in_order()), len(streams.settings.key)
    standing = alarms.filter(alarms["outcome"].is_null())
    keys = [column.to_pylist() for column in standing.columns[:parts]]
    rows = standing.select(range(parts, standing.num_columns)).to_pylist()
    return {tuple(part[at] for part in keys): row for at, row in enumerate(rows)}


def _judged(checks: KeyChecks, findings: list[Finding]) -> KeyChecks:
    for each in findings:
        each.level = FALSE_FAILURES / len(findings)
        if each.check in checks.findings:
            raise SettingsError(
                f"{each.check!r} is a built-in check: give the statistic another name"
            )
        checks.findings[each.check] = each
    return checks
