"""The evidence from patients' residuals, which echo each change for a while.

A patient's forecast adapts to a bias within a few of their own results. So after a change the
residuals lean its way and then fade, and after a repair they lean the other way and fade again.
The leaning must not raise a second alarm. While it lasts, the lanes look only for the opposite
change, which no echo can mimic, and the residuals stay out of their table. The patients' model has
learned from the change, so once the echo has faded, that table starts again.
"""

import numpy as np

from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.scores import change_of, log_ratio, opposite
from nextpatient.model.monitor.tables import LEVELS_PER_SD
from nextpatient.model.ranks import (
    RANKS,
    forget_ranks,
    key_of,
    rank,
    rank_without_adding,
    weight_of,
)
from nextpatient.model.types import EXACT, Record

REPEAT_EFFECT = 4.0
"""How many results of patients who repeat are taken to be worth one independent result."""

_FAINT = 0.3  # The size of an echo that is dying away, in sds.
_FADED = 5.0  # The log likelihood ratio at which it is taken to be gone.
_RESULTS_PER_STRENGTH = 8.0
_LONGEST = 5_000.0  # Results. What lasts longer is no echo, but the way that residuals now are.

RESIDUALS = np.dtype(
    [
        ("echo", "<i8"),  # The kind of the change that echoes.
        ("left", "<i8"),  # The most results that it can still last for; 0 if there is no echo.
        ("cusum", "<f8"),  # The evidence that it has faded.
        ("ranks", RANKS),
    ]
)


@formula
def expect_echo(residuals: Record, kind: int, strength: float) -> None:
    """Note that results have just changed in this way.

    For the end of a drift, `strength` is n·size². Patients have barely adapted to a brief or faint
    drift, such as a false one, so its end echoes only briefly.
    """
    residuals["echo"], residuals["cusum"] = kind, 0.0
    residuals["left"] = int(min(_RESULTS_PER_STRENGTH * strength + 1.0, _LONGEST))


@formula
def rank_residual(residuals: Record, level: int, kinds: int, drifting: bool) -> tuple[int, int]:
    """A residual's level among the earlier ones, and the kinds of change that it may speak for."""
    table, key = residuals["ranks"], key_of(level, EXACT)
    if residuals["left"] == 0:
        return rank(table, key), kinds
    if weight_of(table) > 0.0:
        level = rank_without_adding(table, key)
    if not drifting:
        _fade_echo(residuals, level / LEVELS_PER_SD)
    return level, kinds & 1 << opposite(int(residuals["echo"]))


@routine
def _fade_echo(residuals: Record, score: float) -> None:
    mean, sd = change_of(int(residuals["echo"]), _FAINT)
    cusum = max(0.0, residuals["cusum"] - log_ratio((1.0, score, score * score), mean, sd))
    residuals["cusum"], residuals["left"] = cusum, 0 if cusum >= _FADED else residuals["left"] - 1
    if residuals["left"] == 0:
        forget_ranks(residuals["ranks"])
