"""How far a result lies from what its patient's earlier results predict.

The model is of Normal scores, whose mean is 0 and whose variance is 1 in any stream. A share w of
that lies within patients, and is learned. The conjugate algebra then says of a patient with k
results of mean z̄:

    shrink = k(1 − w) / (k(1 − w) + w)        next ~ N(shrink·z̄, w(1 + shrink/k))

Real patients wander, and some far more than others, so two things are added. The last result's
distance from z̄ carries over, by a share learned from the stream. And the variance is only a
prior, which each patient's own surprises update.
"""

import numpy as np

from nextpatient.model.elementary import sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.tables import LEVELS_PER_SD
from nextpatient.model.ranks import RANKS, forget_ranks, key_of, rank
from nextpatient.model.types import EXACT, Record

# A patient's hash picks a bay. A newcomer takes the bed of whoever there was tested longest ago.
BAYS, BEDS = 512, 8
_MOST_RESULTS = 16  # A patient's mean weighs no more than this many, so that it follows them.
_VARIANCE_DF = 6.0  # How many of a patient's own results the stream's variance is worth.
_PRIOR_DF = 4.0  # How many results each guess at what the stream learns is worth.


_SUMS = ("repeats", "within", "carried", "carriers", "later", "later_squares")
WARD = np.dtype(
    [
        ("ranks", RANKS),  # Of the residuals.
        *((name, "<f8") for name in _SUMS),
        ("tags", "<i4", (BAYS * BEDS,)),  # 31 more bits of the hash; 0 in an empty bed.
        ("means", "<f4", (BAYS * BEDS,)),
        ("surprises", "<f4", (BAYS * BEDS,)),  # Sum of squared residuals.
        ("lasts", "i1", (BAYS * BEDS,)),
        ("counts", "i1", (BAYS * BEDS,)),
    ]
)


@routine
def allow_for_patient(ward: Record, patient: int, level: int) -> int:
    """The level of a result's residual, given its own level. Patient 0 is always a stranger."""
    residual = level / LEVELS_PER_SD
    if patient != 0:
        bed = _admit(ward, patient)
        count, z = int(ward["counts"][bed]), residual
        if count > 0:
            residual = _repeat_residual(ward, bed, count, z)
        mean = float(ward["means"][bed])
        ward["means"][bed] = mean + (z - mean) / (count + 1)
        ward["lasts"][bed], ward["counts"][bed] = level, min(count + 1, _MOST_RESULTS)
    return rank(ward["ranks"], key_of(residual, EXACT))


@routine
def discharge_all(ward: Record) -> None:
    """Start again: what patients showed before a change would raise its alarm a second time."""
    forget_ranks(ward["ranks"])
    ward["repeats"] = ward["within"] = ward["carried"] = ward["carriers"] = 0.0
    ward["later"] = ward["later_squares"] = 0.0
    for bed in range(BAYS * BEDS):
        ward["tags"][bed] = 0


@formula
def _admit(ward: Record, patient: int) -> int:
    """Move a patient, known or new, to the first bed of their bay, and return it."""
    tags, means, surprises = ward["tags"], ward["means"], ward["surprises"]
    lasts, counts = ward["lasts"], ward["counts"]
    first, tag = (patient & (BAYS - 1)) * BEDS, max((patient >> 32) & 0x7FFFFFFF, 1)
    found = first
    while found < first + BEDS - 1 and tags[found] != tag and tags[found] != 0:
        found += 1
    if tags[found] != tag:
        means[found], surprises[found], counts[found] = 0.0, 0.0, 0
    notes = means[found], surprises[found], lasts[found], counts[found]
    for bed in range(found, first, -1):
        tags[bed], means[bed], surprises[bed] = tags[bed - 1], means[bed - 1], surprises[bed - 1]
        lasts[bed], counts[bed] = lasts[bed - 1], counts[bed - 1]
    tags[first] = tag
    means[first], surprises[first], lasts[first], counts[first] = notes
    return first


@formula
def _repeat_residual(ward: Record, bed: int, count: int, z: float) -> float:
    """Score a repeat result, then let the stream and the patient learn from it."""
    mean, surprises = float(ward["means"][bed]), float(ward["surprises"][bed])
    within = (ward["within"] + 0.5 * _PRIOR_DF) / (ward["repeats"] + _PRIOR_DF)
    within = min(max(within, 0.02), 0.98)
    shrink = count * (1.0 - within) / (count * (1.0 - within) + within)
    error, variance = z - shrink * mean, within * (1.0 + shrink / count)
    ward["within"] += (z - mean) * (z - mean) * count / (count + 1)
    ward["repeats"] += 1.0

    if count > 1:
        lead = int(ward["lasts"][bed]) / LEVELS_PER_SD - mean
        carry = min(max(ward["carried"] / (ward["carriers"] + 0.5 * _PRIOR_DF), 0.0), 1.0)
        left = (ward["later_squares"] + _PRIOR_DF) / (ward["later"] + _PRIOR_DF)
        ward["carried"] += error * lead
        ward["carriers"] += lead * lead
        error -= carry * lead
        ward["later_squares"] += error * error / variance
        ward["later"] += 1.0
        variance *= left

    own = (_VARIANCE_DF + surprises) / (_VARIANCE_DF + (count - 1))
    surprises += error * error / variance
    ward["surprises"][bed] = surprises * ((count - 1) / count if count == _MOST_RESULTS else 1.0)
    return float(error / sqrt(variance * own))
