"""Least squares after every row, from running sums of products.

A *unit* is what counts once: a result, a patient's mean, or a patient's own difference. It is a
column of numbers: the covariates x, then a, which is 1 on the first arm, then y. The sufficient
statistic is W, the sum of the products of the units' numbers. With x eliminated from W,

    difference = W_ay / W_aa          its variance = σ² / W_aa          squares = W_yy − W_ay²/W_aa

Products are taken about the mean of a unit's *stratum*, by Welford's update. That adjusts for the
covariate that has the most groups, such as the site, with no column for each group.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextpatient.model.types import Floats

Mask = NDArray[np.bool_]
Places = NDArray[np.intp]

_NOISE = 1e-11  # A sum of squares below this share of the raw one is rounding error.
_CELLS = 1 << 19  # Of the running sums that are held at once, so that they stay in the cache.


class Units(NamedTuple):
    """Units that join the sums, with a sign of 1, or leave them, with −1. A sign of 0 is none.

    `numbers` has a column for each. Every row of results gives the same number of them.
    """

    numbers: Floats
    signs: Floats
    strata: Places


class Totals:
    """Running totals of some numbers, for each of many owners."""

    def __init__(self, numbers: int, owners: int) -> None:
        self.totals = np.zeros((numbers, owners))

    def add(self, owners: Places, added: Floats) -> Floats:
        """Add each column to its owner's totals, and return those totals after each."""
        order = np.argsort(owners.astype(np.min_scalar_type(self.totals.shape[1])), kind="stable")
        ends = np.flatnonzero(np.diff(owners[order], append=-1))
        present = owners[order[ends]]
        sums = np.cumsum(added.take(order, axis=1), axis=1)
        starts = self.totals[:, present]
        starts[:, 1:] -= sums[:, ends[:-1]]
        sums += starts.repeat(np.diff(ends, prepend=-1), axis=1)
        self.totals[:, present] = sums[:, ends]
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        after: Floats = sums.take(places, axis=1)
        return after


class Fits(NamedTuple):
    """What is left of the sums once the covariates are eliminated. The last axis runs over rows.

    `products` and `floors` are of the numbers after the covariates, and so are `totals`, which
    end with the count of units. A square below its floor is rounding error.
    """

    products: Floats
    floors: Floats
    totals: Floats
    parameters: Any
    """How many strata and slopes have been fitted."""


class Sums:
    """The sums of products of units whose first numbers are `covariates`.

    With no `strata`, products are taken about zero.
    """

    def __init__(self, numbers: int, covariates: int, strata: int) -> None:
        self.covariates = covariates
        self.strata = Totals(numbers + 1, strata) if strata else None
        self.products = np.zeros((numbers, numbers))
        self.floors = np.zeros(numbers)
        self._totals = np.zeros(numbers - covariates + 2)  # They end with units, and then strata.

    def add(self, units: Units, raw: Floats) -> None:
        """Take the units of some rows, whose own numbers are `raw`."""
        gaps, weights, counted = self._centred(units)
        self.products += (gaps * weights) @ gaps.T
        self.floors = self.floors + _NOISE * np.sum(raw**2, axis=1)
        self._totals = self._totals + counted.sum(axis=1)

    def fit(self) -> Fits:
        """The fit of all that has been added, as one row."""
        products = self.products[..., None].copy()
        return self._fits(products, self.floors[:, None], self._totals[:, None])

    def follow(self, units: Units, raw: Floats) -> Fits:
        """`add`, and return the fit after each row."""
        gaps, weights, counted = self._centred(units)
        size, each = len(gaps), len(weights) // raw.shape[1]
        after_row = slice(each - 1, None, each)
        floors = self.floors[:, None] + _NOISE * np.cumsum(raw**2, axis=1)
        totals = self._totals[:, None] + np.cumsum(counted, axis=1)[:, after_row]
        self.floors, self._totals = floors[:, -1], totals[:, -1]

        pieces, step = [], max(_CELLS // size**2 // each, 16)
        room = np.zeros((size, size, min(step * each, len(weights))))
        for start in range(0, raw.shape[1], step):
            rows, some = slice(start, start + step), slice(start * each, (start + step) * each)
            own = gaps[:, some]
            running = room[..., : own.shape[1]]
            for j in range(size):  # Only the lower triangle is ever read.
                np.multiply(own[j:], own[j] * weights[some], out=running[j:, j])
                running[j:, j, 0] += self.products[j:, j]
                np.cumsum(running[j:, j], axis=-1, out=running[j:, j])
                self.products[j:, j] = self.products[j, j:] = running[j:, j, -1]
            products = np.ascontiguousarray(running[..., after_row])
            pieces.append(self._fits(products, floors[:, rows], totals[:, rows]))
        return Fits._make(np.concatenate(each, axis=-1) for each in zip(*pieces, strict=True))

    def _fits(self, products: Floats, floors: Floats, totals: Floats) -> Fits:
        first = self.covariates
        slopes = eliminate(products, floors, first).sum(axis=0)
        return Fits(
            products[first:, first:].copy(), floors[first:], totals[:-1], totals[-1] + slopes
        )

    def _centred(self, units: Units) -> tuple[Floats, Floats, Floats]:
        """Each unit's gap from its stratum's mean, its weight, and what it adds to the totals."""
        numbers, signs, strata = units
        added = np.vstack([numbers * signs, signs])
        gaps, weights, opens = numbers, signs, np.zeros(len(signs))
        if self.strata:
            before = self.strata.add(strata, added) - added
            gaps = numbers - before[:-1] / np.maximum(before[-1], 1)
            weights, opens = signs * before[-1] / (before[-1] + signs), before[-1] == 0
        return gaps, weights, np.vstack([added[self.covariates :], opens])


def eliminate(products: Floats, floors: Floats, count: int) -> Mask:
    """Take the first `count` numbers out of all later ones, in place, for a last axis of rows.

    This is the LDLᵀ factorisation of the lower triangle, stopped early. A number of which only
    rounding error is left follows from those before it, and is passed over. Returns which were not.
    """
    inverses = np.zeros((count, products.shape[-1]))
    for j in range(len(products)):
        if done := min(j, count):
            slopes = products[j, :done] * inverses[:done]
            products[j:, j] -= np.einsum("ikr,kr->ir", products[j:, :done], slopes)
        if j < count:
            np.divide(1.0, products[j, j], out=inverses[j], where=products[j, j] > floors[j])
    return inverses > 0
