"""One check of one key, the rule by which it passes, and the questions that checks answer."""

from dataclasses import dataclass
from typing import NamedTuple

FALSE_FAILURES = 0.05
"""The chance that a key whose results follow the model fails any check is at most this."""
FALSE_CHANGES = 0.02
"""The part of that which goes to finding a change where there was none."""

QUESTIONS = {
    "chance": "Can I trust the chance?",
    "interval": "Can I trust the interval?",
    "patient": "Can I trust a patient's own forecast?",
    "calibrated": "Can I trust the calibrated forecast?",
    "model": "Can I trust the Normal model's own figures?",
}
DECISIVE = ("chance", "interval")
"""These decide the verdict. They are about the forecast that leads."""


@dataclass
class Finding:
    """It fails only if chance cannot explain the misfit, and the misfit is enough to matter.

    Attributes
    ----------
    check : str
    observed, expected : float
        The statistic, and what the forecasts or the model make most likely.
    p_value : float
        The chance of a misfit at least as large, if they are right.
    misfit, tolerance : float
        The size of the misfit, and the largest that does not matter.
    statement : str
        What was found.
    questions : tuple of str
        Those of `QUESTIONS` that it helps to answer. With none, a failure is only a remark.
    about : {"model", "calibrated", "patient"}
        The forecast that it judges.
    gap : str
        Words such as "a third more", if a count is off by enough to mention although it may pass.
    level : float
        The p-value below which a misfit is real: this check's share of `FALSE_FAILURES`.
    """

    check: str
    observed: float
    expected: float
    p_value: float
    misfit: float
    tolerance: float
    statement: str
    questions: tuple[str, ...] = ()
    brier_score: float | None = None
    log_score: float | None = None
    about: str = "model"
    gap: str = ""
    level: float = 0.0

    @property
    def passed(self) -> bool:
        """Whether the misfit is within chance or within the tolerance."""
        return bool(self.p_value >= self.level or self.misfit <= self.tolerance)

    @property
    def sentence(self) -> str:
        """What was found, and whether it matters."""
        if self.p_value >= self.level:
            return f"{self.statement} That is within chance."
        size = ", but too small to matter" if self.passed else ""
        return f"{self.statement} The gap is real{size}."


class Answer(NamedTuple):
    """The answer to one of `QUESTIONS` for one key, with its reason in the results' own units."""

    question: str
    trusted: bool
    reason: str
