"""The contrast of two streams, after each result and at the end: `compare`."""

import logging
import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nextpatient.analysis.results import without
from nextpatient.engine.threads import read_ahead
from nextpatient.errors import InputError, SettingsError
from nextpatient.formats import Source, beside
from nextpatient.jobs.arms import STATE, Arms
from nextpatient.jobs.assessment import _settings_for
from nextpatient.jobs.compared import LABELS, LEFT_OUT, Batch, Compared, Progress
from nextpatient.jobs.replaying import with_usual_units
from nextpatient.model.scale import in_reported_units, offset
from nextpatient.model.types import Floats
from nextpatient.settings import Settings
from nextpatient.trials import PRIORS, SETTINGS
from nextpatient.trials.contrast import Contrast, check_one_scale
from nextpatient.trials.linear import Evidence, Joint
from nextpatient.trials.prior import Prior
from nextpatient.trials.regression import Fits
from nextpatient.trials.study import Study
from nextpatient.updater.tables import as_text

CONTRAST = (
    "difference_mean",
    "difference_sd",
    "difference_lower",
    "difference_upper",
    "p_difference_exceeds",
    "p_next_exceeds",
)
PAIR_WITHIN = 36.0

LOST = ("missing", "invalid", "wrong_unit", "conflict", *LEFT_OUT)
"""The statuses of rows that might have been results, and do not count."""

_AT_ONCE, _FIRST_AT_ONCE = 1 << 13, 128  # An arm's first rows need many more nodes than the rest.

State = tuple[Floats, Floats]
"""Each arm's count, and the numbers that the contrast follows from, with a column for each row."""

_log = logging.getLogger("nextpatient")


def compare(
    data: Any,
    first: Any,
    second: Any,
    base: Settings | None = None,
    *,
    shared_variance: bool = False,
    categorical: str | Sequence[str] = (),
    pair_within: float | None = None,
    **settings: Any,
) -> Contrast:
    """The first arm's true mean less the second's, from all of some results.

    With `adjust_for`, the arms are compared at the same covariates: numbers are slopes, and text is
    groups. The arms' priors are then on their true means at the covariates' means.

    With `patient`, each patient counts once, by the mean of their results. If patients are on both
    sides, they are compared with themselves, and the others are left out. With `time` too, only
    results that are close in time are paired.

    Parameters
    ----------
    data
        Anything that `update_batch` takes, an iterable of batches, or a source from `read`.
    first, second
        Two values of `key`: tuples for several key columns.
    base : Settings, optional
        Settings to start from. A source has its own.
    shared_variance : bool
        Whether both arms have one variance. `adjust_for` implies it.
    categorical : str or sequence of str
        Columns of `adjust_for` whose numbers are codes for groups, such as a site's.
    pair_within : float, optional
        How many hours apart paired results may be. The default is 36.
    **settings
        Fields of `Settings`, other than those of the monitor and the calibrated forecast.

    Examples
    --------
    >>> trial = {"arm": [*"aaabbb"], "before": [5, 7, 9, 4, 6, 8], "value": [8, 11, 12, 5, 7, 10]}
    >>> compare(trial, "a", "b", key="arm", shared_variance=True).interval()
    (-2.23..., 8.23...)
    >>> adjusted = compare(trial, "a", "b", key="arm", adjust_for="before", threshold=10)
    >>> adjusted.interval()
    (0.24..., 3.50...)
    >>> round(adjusted.p_patient_exceeds("a", {"before": 6}), 2)
    0.17
    """
    merged = _settings(data, base, settings)
    for name in chain(settings, *settings.get("overrides", {}).values()):
        if name not in SETTINGS:
            raise SettingsError(f"compare has no use for {name}: leave it out")
    options = Options(shared_variance, categorical, pair_within)
    comparison = Comparison(data, first, second, merged, options)
    contrast = comparison.contrast
    if left_out := {k: n for k, n in contrast.left_out.items() if k not in ("missing", "replaced")}:
        counts = ", ".join(f"{count:,} {status}" for status, count in left_out.items())
        _log.warning(f"Left out of the contrast: {counts}.")
    return contrast


def _settings(data: Any, base: Settings | None, changes: dict[str, Any]) -> Settings:
    """Covariates and patients can be named after `read`, unless a ledger must see them."""
    if not isinstance(data, Source) or data.settings.id:
        return _settings_for(data, base, changes)
    changes = (base.given() if base else {}) | changes
    late = {name: changes.pop(name) for name in ("adjust_for", "patient") if name in changes}
    return _settings_for(data, None, changes).replace(**late)


class Options(NamedTuple):
    """The arguments of `compare` that are not settings."""

    shared_variance: bool = False
    categorical: str | Sequence[str] = ()
    pair_within: float | None = None


class Comparison:
    """Reads all of some data, and refuses it unless two of its keys can be compared.

    Attributes
    ----------
    contrast : Contrast
        The final one.
    rows : Compared
        The rows, with their statuses and their layout.
    """

    def __init__(
        self,
        data: Any,
        first: Any,
        second: Any,
        settings: Settings,
        options: Options,
        show: Progress | None = None,
    ) -> None:
        categorical = options.categorical
        categorical = [categorical] if isinstance(categorical, str) else categorical
        _check_roles(settings, categorical, options.pair_within)
        unused = [name for name in Settings.model_fields if name not in SETTINGS]
        settings = without(settings, unused)
        if isinstance(data, Source):
            settings = with_usual_units(settings, data)
        settings = settings.replace(learn_implausible=True, calibrate=False, columns="status")
        modelled = bool(settings.adjust_for or settings.patient)
        taken = settings
        if isinstance(data, Source):  # The updater gets only the columns that `read` was given.
            taken = settings.replace(
                patient=data.settings.patient, adjust_for=data.settings.adjust_for
            )
        arms = Arms(taken, first, second, followed=not modelled)
        self.settings = tuple(settings.stream(key[0]) for key in arms.keys)
        check_one_scale(*(each.power for each in self.settings))
        if modelled:
            self._refuse(["half_life"], "weighs every result alike with adjust_for or patient")

        self.rows = Compared(data, settings, arms, categorical, show)
        hours = PAIR_WITHIN if options.pair_within is None else options.pair_within
        self.rows.survey(options.shared_variance, hours)
        layout = self.rows.layout
        if layout and layout.paired:
            self._refuse(PRIORS, "is paired, so it is of differences and not of results")
        elif options.pair_within is not None:
            raise SettingsError("no patient is on both sides, so pair_within has no use")
        shared = layout.shared_variance if layout else options.shared_variance
        self._joint = Joint.of_settings(*self.settings) if shared else None
        self._study = Study(layout) if layout else None
        self.contrast = replace(self._final(), keys=(first, second))

    def batches(self, margin: float = 0.0) -> Iterator[pa.RecordBatch]:
        """Each batch of a source, with the contrast after each row beside it.

        Rows of other keys keep their place and their status, and leave the contrast as it was. The
        interval has the first arm's `level`.
        """
        study = Study(self.rows.layout) if self.rows.layout else None
        labels, names = pa.array(LABELS), ["status", "first_n", "second_n", *CONTRAST]
        # A prior alone may give a contrast before any row does.
        last = self._columns(*self._present(study, np.zeros((2, len(STATE), 1))), margin)
        for batch, changed, state in read_ahead(self._follow(study)):
            columns = np.hstack([last, self._columns(*state, margin)]) if state else last
            last, columns = columns[:, -1:], columns.take(np.cumsum(changed), axis=1)
            arrays = [
                pa.DictionaryArray.from_arrays(batch.statuses.astype(np.int8), labels),
                *columns[:2].astype(np.int64),
                *(pa.array(each, from_pandas=True) for each in columns[2:]),
            ]
            yield beside(
                pa.RecordBatch.from_struct_array(batch.original), pa.record_batch(arrays, names)
            )

    def pairs(self) -> tuple[Floats, Floats] | None:
        """Each paired patient's level, in reported units, and their own difference."""
        if not (self._study and self._study.pairs):
            return None
        levels, differences = self._study.pairs.points()
        return in_reported_units(levels + self._study.level, self.settings[0].power), differences

    def _refuse(self, names: Sequence[str], reason: str) -> None:
        for name in names:
            if any(getattr(stream, name) is not None for stream in self.settings):
                raise SettingsError(f"this contrast {reason}: leave out {name}")

    def _final(self) -> Contrast:
        study = self._study
        if study:
            for batch in read_ahead(batch for batch in self.rows):
                study.add(batch.results)
        counts, known = self._present(study, self.rows.arms.states[..., -1:])
        first_n, second_n = counts[:, 0].astype(int).tolist()
        statuses = self.rows.statuses[0] + self.rows.statuses[1]
        left_out = {name: statuses[name] for name in LOST if statuses[name]}
        if study:
            if left_out and not any(statuses[name] for name in ("used", "corrected")):
                counted = ", ".join(f"{count:,} {status}" for status, count in left_out.items())
                raise InputError(f"no result of these arms can be used: {counted}")
            if first_n < 2 and (hours := study.layout.hours) is not None:
                raise InputError(
                    f"fewer than two patients have results on both sides within {hours:g} hours: "
                    "raise pair_within, or leave out time to pair results however far apart"
                )
            study.check()
            if study.pairs and first_n < self.rows.patients:
                left_out["unpaired"] = self.rows.patients - first_n
        contrast = self._contrast(known[:, 0])
        if contrast.mean is None:
            raise InputError(
                f"there is no contrast yet, with n = {first_n:,} and {second_n:,}: it takes more "
                "results that differ, or a prior"
            )
        patient = partial(_patient, study) if study and study.layout.covariates else None
        return replace(contrast, n=(first_n, second_n), left_out=left_out, patient=patient)

    def _follow(
        self, study: Study | None
    ) -> Generator[tuple[Batch, Any, State | None], None, None]:
        """Each batch, which of its rows may change the contrast, and the state after those."""
        for batch in self.rows:
            if not study:
                changed = np.diff(batch.numbers, prepend=math.nan).any(axis=0)
                yield batch, changed, self._of_states(batch.numbers[:, changed])
            elif batch.counted.any():
                yield batch, batch.counted, self._of_fits(study, study.follow(batch.results))
            else:
                yield batch, batch.counted, None

    def _present(self, study: Study | None, states: Floats) -> State:
        return self._of_fits(study, study.fit()) if study else self._of_states(states)

    def _of_fits(self, study: Study, fits: Fits) -> State:
        known = study.evidence(fits) if self._joint else study.moments(fits).reshape(6, -1)
        return study.counts(fits), np.array(known)

    def _of_states(self, states: Floats) -> State:
        states = states.reshape(2, len(STATE), -1)
        moments = states[:, 1:] + [[0.0], [offset(self.settings[0].power or 0.0)], [0.0]]
        known = np.broadcast_arrays(*Evidence.of_arms(*moments)) if self._joint else moments
        return states[:, 0], np.reshape(known, (-1, states.shape[-1]))

    def _contrast(self, known: Floats) -> Contrast:
        """That of some `Evidence` if the variance is shared, and else of both arms' moments."""
        if self._joint:
            return Contrast.of_joint(self._joint.after(Evidence(*known)), self.settings)
        first, second = (
            Prior.of_settings(stream).after(n, mean, squares, stream.power)
            for stream, (n, mean, squares) in zip(self.settings, np.split(known, 2), strict=True)
        )
        return Contrast(first, second, self.settings)

    def _columns(self, counts: Floats, known: Floats, margin: float) -> Floats:
        numbers = np.full((len(CONTRAST), counts.shape[1]), math.nan)
        components = math.prod(len(stream.prior_components) for stream in self.settings)
        rows, level = np.arange(counts.shape[1]), self.settings[0].level
        while len(rows):
            early = not self._joint and counts[:, rows[0]].min() < _FIRST_AT_ONCE
            some, rows = np.split(rows, [_FIRST_AT_ONCE if early else _AT_ONCE // components])
            contrast = self._contrast(known.take(some, axis=1))
            if not (ready := np.isfinite(contrast.mean)).any():
                continue
            if not ready.all():
                contrast = self._contrast(known.take(some := some[ready], axis=1))
            chances = contrast.p_exceeds(margin), contrast.p_next_exceeds(margin)
            numbers[:, some] = contrast.mean, contrast.sd, *contrast.interval(level), *chances
        return np.vstack([counts, numbers])


def _check_roles(settings: Settings, categorical: Sequence[str], hours: float | None) -> None:
    for name in settings.adjust_for:
        if name in (*settings.key, settings.value or "value", settings.patient):
            raise SettingsError(f"{name!r} has another role, so take it out of adjust_for")
    for name in categorical:
        if name not in settings.adjust_for:
            raise SettingsError(f"{name!r} is named as categorical: give it to adjust_for too")
    if hours is not None and not (settings.patient and settings.time):
        raise SettingsError("pair_within needs patient and time: set them too")
    if hours is not None and not hours >= 0:
        raise SettingsError(f"pair_within is a number of hours, so it cannot be {hours!r}")


def _patient(
    study: Study, covariates: Mapping[str, Any], first: bool
) -> tuple[float, float, float, float]:
    grouped = {each.name for each in study.layout.covariates if each.groups}
    given = {name: as_text(it) if name in grouped else it for name, it in covariates.items()}
    return study.patient(first, study.coded(given))
