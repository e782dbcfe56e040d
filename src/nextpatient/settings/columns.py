"""The emitted columns, in the order in which they are written.

Each is computed by the function of the same name in `nextpatient.engine.columns`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

T = TypeVar("T")

# Stores hold these by position, so new ones go at the end.
STATUSES = (
    "used",
    "censored",
    "missing",
    "invalid",
    "wrong_unit",
    "duplicate",
    "conflict",
    "pending",
    "corrected",
    "withdrawn",
    "not_patient",
    "implausible",
)
ALARMS = ("mean_up", "mean_down", "spread_up", "spread_down")

COLUMNS: dict[str, "Column[Any]"] = {}
_PLAIN = {"count": int, "switch": bool}


@dataclass
class Column(Generic[T]):
    """An emitted column, and the attribute that reads it from a `Cells`.

    Attributes
    ----------
    usual : bool
        Whether it is emitted by default, provided that the settings it `needs` are set.
    of_row : bool
        Whether it describes one result, rather than the stream as it stands after it.
    """

    meaning: str
    usual: bool = False
    needs: tuple[str, ...] = ()
    of_row: bool = False
    kind: Literal["number", "count", "switch", "label"] = "number"
    labels: tuple[str, ...] = ()
    name: str = field(init=False)
    position: int = field(init=False)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.position, self.__doc__ = name, len(COLUMNS), self.meaning
        COLUMNS[name] = self

    def __get__(self, row: "Cells | None", owner: object = None) -> T | None:
        cell: Any = self if row is None else row._cells[self.position]
        if cell != cell:
            return None
        if self.kind != "number" and row is not None:
            cell = self.labels[int(cell)] if self.labels else _PLAIN[self.kind](cell)
        return cell  # type: ignore[no-any-return]


Number, Count, Switch, Label = Column[float], Column[int], Column[bool], Column[str]

_THRESHOLD, _LOWER, _MONITOR = ("threshold",), ("lower_threshold",), ("monitor",)
_CALIBRATE, _PATIENT = ("calibrate",), ("patient",)


class Cells:
    """Every column as an attribute, with None for null."""

    __slots__ = ("_cells",)
    _cells: Sequence[float]

    status = Label("What became of the row", True, of_row=True, kind="label", labels=STATUSES)
    n = Count("Results learned from", True, kind="count")
    sample_mean = Number("Their mean, weighted if there is a half_life", True)
    posterior_mean = Number(
        "Centre of the stream's true mean on the model's scale, after this result", True
    )
    posterior_sd = Number("Its sd; null while df ≤ 2", True)
    predictive_mean = Number("Centre of the next result, after this one", True)
    predictive_sd = Number("Its sd; null while df ≤ 2", True)
    lower = Number("Lower end of the next result's interval, in reported units", True)
    upper = Number("Upper end of that interval", True)
    p_exceed = Number("P(next > threshold)", True, _THRESHOLD)
    p_below = Number("P(next < lower_threshold)", True, _LOWER)
    pit = Number("P(next ≤ this result) under the forecast made before it", True, of_row=True)

    calibrated_lower = Number("`lower`, corrected by how results have fallen", True, _CALIBRATE)
    calibrated_upper = Number("`upper`, likewise", True, _CALIBRATE)
    calibrated_p_exceed = Number("`p_exceed`, likewise", True, _CALIBRATE + _THRESHOLD)
    calibrated_p_below = Number("`p_below`, likewise", True, _CALIBRATE + _LOWER)

    patient_lower = Number(
        "Lower end of the interval for this patient's next result", True, _PATIENT, True
    )
    patient_upper = Number("Upper end of that interval", True, _PATIENT, True)
    patient_p_exceed = Number(
        "P(this patient's next > threshold)", True, _PATIENT + _THRESHOLD, True
    )
    patient_p_below = Number(
        "P(this patient's next < lower_threshold)", True, _PATIENT + _LOWER, True
    )
    patient_pit = Number(
        "P(a result ≤ this one) under the patient's forecast before it: a delta check",
        True,
        _PATIENT,
        True,
    )

    drift_score = Number("Evidence of drift, where 1 is the alarm limit", True, _MONITOR)
    alarm = Label("Kind of drift, on the row that shows it", True, _MONITOR, True, "label", ALARMS)
    drift = Label(
        "How the stream now differs from its baseline", True, _MONITOR, False, "label", ALARMS
    )

    calibrated_median = Number("Median of the next result, in reported units", needs=_CALIBRATE)
    patient_previous = Number("This patient's result before this one", needs=_PATIENT, of_row=True)
    df = Number("Degrees of freedom; infinite for a known variance")
    predictive_scale = Number(
        "Scale of the next result's Student-t; for a mixture, of one with its sd"
    )
    p_mean_exceeds = Number(
        "P(true mean > threshold); under a transform, the true median", needs=_THRESHOLD
    )
    log_p_exceed = Number("Natural log of p_exceed, which never underflows", needs=_THRESHOLD)
    log_score = Number(
        "Log density (if censored, probability) of this result, as forecast", of_row=True
    )
    outlier = Switch("Whether this result lay outside outlier_level", of_row=True, kind="switch")
    effective_n = Number("Total weight of the results, which half_life keeps below n")
    result = Number(
        "The row's number or limit, unless it was refused, in the stream's unit", of_row=True
    )
    censoring = Label(
        "Side of the limit it lay on", of_row=True, kind="label", labels=("below", "above")
    )
    previous_mean = Number("predictive_mean before this result", of_row=True)
    previous_scale = Number("predictive_scale before this result", of_row=True)
    previous_df = Number("df before this result", of_row=True)
    previous_p_exceed = Number("p_exceed before this result", needs=_THRESHOLD, of_row=True)
