"""Replay the results that stand, and make every check of every key."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from nextpatient.analysis.checks import recent, shape
from nextpatient.analysis.checks.counts import FEWEST_FORECASTS, Counts
from nextpatient.analysis.checks.finding import (
    DECISIVE,
    FALSE_CHANGES,
    FALSE_FAILURES,
    QUESTIONS,
    Answer,
    Finding,
)
from nextpatient.analysis.results import Results, chunks
from nextpatient.analysis.rounding import Rounding
from nextpatient.analysis.sentences import figures_of, model_leads, name_order
from nextpatient.analysis.tally import PATIENT_COLUMNS, Tally, impossibility, of_patients
from nextpatient.engine.arrays import filled
from nextpatient.engine.rows import Rows, Slots
from nextpatient.engine.units import shown
from nextpatient.errors import SettingsError
from nextpatient.model.types import ABOVE, BELOW, Floats
from nextpatient.settings import Settings, StreamSettings
from nextpatient.updater.forecast import Forecast

FEWEST_RESULTS = 10
_MOST_SHAPED = 1 << 19  # Only so many of a key's latest results are held in working arrays.
_MOST_REPLICATED = 5_000  # Results in each replicated dataset.
_SIMULATIONS = 2_000
_FINE_STEPS = 20  # Rounding matters little if the interval spans so many steps.


@dataclass
class KeyChecks:
    """The checks of one key, or of the pool of short streams that share a prior.

    Attributes
    ----------
    key : tuple of str
        Empty if there are no keys. A pool has "*" for each part that varies.
    n : int
        How many results were checked.
    unit : str
    settings : StreamSettings
    findings : dict of str to Finding
    forecast : Forecast or None
        The final forecast. A pool has none.
    calibration : pair of arrays
        Chances from 0 to 1, and the share of results under each one's quantile of the model.
    """

    key: tuple[str, ...]
    n: int
    unit: str
    settings: StreamSettings = field(repr=False)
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
            trusted = all(each.passed for each in asked)
            reasons = [each.statement for each in sorted(asked, key=lambda each: each.passed)]
            if asked:
                answers[name] = Answer(question, trusted, " ".join(reasons))
        return answers

    def trusts(self, question: str) -> bool:
        """Whether the answer to a question is yes, or there is none."""
        return question not in self.answers or self.answers[question].trusted

    @property
    def leading(self) -> str:
        """The forecast that the chance and the interval are about: "model" or "calibrated"."""
        return "model" if model_leads(self.settings) else "calibrated"

    @property
    def distrusted(self) -> list[str]:
        """Which of "chance" and "interval" cannot be trusted."""
        return [name for name in DECISIVE if not self.trusts(name)]

    @property
    def failed(self) -> list[Finding]:
        """The findings that make the chance or the interval untrustworthy."""
        return [f for f in self.findings.values() if {*f.questions} & {*DECISIVE} and not f.passed]

    def remarks(self, about: str) -> list[str]:
        """Misfits of one forecast that decide neither chance nor interval, but may explain them."""
        own = [each for each in self.findings.values() if each.about == about and not each.passed]
        unasked = {"model"} if about == self.leading else set()
        remarks = [each.statement for each in own if {*each.questions} <= unasked]
        if about == "model" and self.forecast and not self.trusts("model"):
            width = (self.forecast.upper or 0.0) - (self.forecast.lower or 0.0)
            if self.resolution > width / _FINE_STEPS:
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
    """Replays some results, under their own settings or under others that are on trial."""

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
        # The figures that people are shown are those of the replay that met every row.
        self._shown = self._updater if trial else results.updater

    def keys(self, statistics: Mapping[str, shape.Statistic]) -> tuple[list[KeyChecks], Slots]:
        """The checks of each key and then of each pool, and the slots that had too few results."""
        slots = self._updater.streams.in_order()
        long = slots[np.diff(self._starts)[slots] >= FEWEST_RESULTS].tolist()
        checked = {slot: key for slot in long if (key := self._of_key(slot, statistics))}
        short = slots[~np.isin(slots, list(checked))]
        by_name = sorted(checked.values(), key=lambda key: name_order(key.label))
        return [*by_name, *self._of_pools(short)], short

    def _of_key(self, slot: int, statistics: Mapping[str, shape.Statistic]) -> KeyChecks | None:
        key, unit = self._results.key(slot), shown(self._results.updater.streams.unit_of(slot))
        forecast, record = self._shown.forecast(key or None), self._tally.records[slot]
        counts = Counts(record, forecast.settings, unit)
        if forecast.df is None or counts.forecasts < FEWEST_FORECASTS:
            return None
        start, stop = self._starts[slot : slot + 2].tolist()
        places = np.arange(max(start, stop - _MOST_SHAPED), stop)
        checks, findings = self._begun(key, stop - start, places, counts)
        described = self._rows.take(
            places[-max(round(forecast.effective_n or 0), FEWEST_RESULTS) :]
        )
        checks.forecast, checks._values = forecast, described.values

        rows = self._rows.take(slice(places[0], stop))
        change = recent.latest_change(rows.values, np.random.default_rng(checks._seed))
        for figures in figures_of(forecast):
            if change:
                findings += recent.findings(change, rows, figures, forecast.settings, unit)
            if said := impossibility(record, figures, forecast):
                found = Finding("possible values", 1, 0, 0, 1, 0, said, ("interval",))
                findings.append(replace(found, about=figures.about))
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
                yield _judged(*self._begun(key, len(places), places[-_MOST_SHAPED:], counts))

    def _begun(
        self, key: tuple[str, ...], n: int, places: np.typing.NDArray[np.intp], counts: Counts
    ) -> tuple[KeyChecks, list[Finding]]:
        """The checks that keys and pools both have.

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
        settings, even = counts.settings, (shape.EVEN, curve)
        checks = KeyChecks(
            key, n, counts.unit, settings, {}, None, even, rows.values, rounding, seed
        )
        calibrated = counts.findings("calibrated") if settings.calibrate else ()
        return checks, [*calibrated, *counts.findings("model"), found]


def _judged(checks: KeyChecks, findings: list[Finding]) -> KeyChecks:
    """Give each finding its full name, its level, and the questions that it answers."""
    level = (FALSE_FAILURES - FALSE_CHANGES) / sum(not each.level for each in findings)
    leading = checks.leading
    for each in findings:
        each.level = each.level or level
        each.check = each.check if each.about == "model" else f"{each.about} {each.check}"
        if each.questions:
            decided = each.questions if each.about == leading else ()
            own = () if each.about == leading == "calibrated" else (each.about,)
            each.questions = tuple(dict.fromkeys((*decided, *own)))
        if each.check in checks.findings:
            raise SettingsError(
                f"{each.check!r} is a built-in check: give the statistic another name"
            )
        checks.findings[each.check] = each
    return checks
