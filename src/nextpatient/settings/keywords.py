"""The settings as keyword arguments, for editors and type checkers."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from nextpatient.settings.reading import InputFormat


class Keywords(TypedDict, total=False):
    """What ``**settings`` may hold."""

    threshold: float | None
    lower_threshold: float | None
    variance: float | None
    prior_mean: float | None
    prior_variance: float | None
    prior_n: float | None
    prior_mixture: Sequence[Mapping[str, float]] | None
    robust_weight: float | None
    variance_guess: float | None
    variance_df: float | None
    half_life: float | None
    transform: Literal["none", "log"] | float
    level: float
    outlier_level: float
    valid_range: Sequence[float] | None
    expected_unit: str | None
    unit_factors: Mapping[str, float]
    calibrate: bool
    learn_implausible: bool
    monitor: bool
    watch: Literal["level", "spread"] | Sequence[Literal["level", "spread"]]
    false_alarm_every: float
    allowable_bias: float | str | None
    restart_on_alarm: bool

    value: str | None
    comparator: str | None
    missing_values: str | float | Sequence[str | float] | None
    key: str | Sequence[str] | None
    unit: str | None
    time: str | None
    id: str | None
    result_status: str | None
    version: str | None
    result_origin: str | None
    patient: str | None
    adjust_for: str | Sequence[str] | None
    strict: bool
    columns: str | Sequence[str] | None
    overrides: Mapping[str, Mapping[str, Any]]

    input_format: InputFormat | None
    sheet: str | None
    encoding: str | None
    delimiter: str | None
    header_row: int | None
    footer_rows: int | None
    ragged_rows: bool
    decimal: Literal["point", "comma", ".", ","] | None
    date_order: Literal["dmy", "mdy", "ymd"] | None
    timezone: str | None
