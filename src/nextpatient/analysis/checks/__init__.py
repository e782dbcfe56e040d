"""Whether to trust the forecasts: an answer to each question, and one next step."""

from nextpatient.analysis.checks.advice import Patients, check_results
from nextpatient.analysis.checks.finding import QUESTIONS, Answer, Finding
from nextpatient.analysis.checks.keys import KeyChecks
from nextpatient.analysis.checks.verdict import Checks

__all__ = ["QUESTIONS", "Answer", "Checks", "Finding", "KeyChecks", "Patients", "check_results"]
