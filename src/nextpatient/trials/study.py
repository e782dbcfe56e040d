"""Two arms' results as evidence for the linear model, adjusted for covariates or paired."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nextpatient.errors import InputError
from nextpatient.model.types import Floats
from nextpatient.trials.linear import EXACTLY, Evidence
from nextpatient.trials.patients import CloseDifferences, Differences, Means
from nextpatient.trials.regression import Fits, Sums, Units, eliminate

MOST_COLUMNS = 200

_FEWEST_FOR_TREND = 5  # Patients.
_AT_ONCE = 1 << 17  # Numbers.


class Covariate(NamedTuple):
    """A slope if it has no groups. Results hold the place of their group among `groups`."""

    name: str
    groups: Sequence[str] = ()
    varies_in_patient: bool = False


class Layout(NamedTuple):
    """What is known of all the results before any is fitted."""

    covariates: Sequence[Covariate]
    patients: int
    """How many there are, or 0 if every result counts by itself."""
    paired: bool
    hours: float | None
    """How close paired results must be, if they have times."""
    shared_variance: bool


class Observations(NamedTuple):
    """Some results, with y on the model's scale. `covariates` has a row for each of those."""

    first: Floats
    y: Floats
    patients: Floats
    times: Floats
    covariates: Floats


class Study:
    """Takes results in order, and gives the evidence after each, or after all."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        covariates = layout.covariates
        sizes = [
            0 if layout.paired or each.varies_in_patient else len(each.groups)
            for each in covariates
        ]
        self._strata = int(np.argmax(sizes)) if any(sizes) else None
        widths = [
            0 if at == self._strata else len(each.groups) - 1 if each.groups else 1
            for at, each in enumerate(covariates)
        ]
        if sum(widths) > MOST_COLUMNS:
            widest = covariates[int(np.argmax(widths))]
            raise InputError(
                f"the covariates make {sum(widths):,} columns, and the limit is {MOST_COLUMNS}: "
                f"merge some of the groups of {widest.name!r}, or leave it out"
            )
        self._owners = np.repeat(np.arange(len(widths)), widths)
        self._origin: Floats | None = None

        # With separate variances, each arm is a stratum and has its own y before a and y.
        columns = len(self._owners)
        size = columns + (2 if layout.shared_variance else 4)
        strata = max([*sizes, 1]) if layout.shared_variance else 2
        self.pairs: Differences | CloseDifferences | None = None
        self._means = None
        if layout.paired and layout.hours is not None:
            self.pairs = CloseDifferences(size, layout.patients, layout.hours)
            size += CloseDifferences.EXTRA
        elif layout.paired:
            self.pairs = Differences(size, layout.patients)
        elif layout.patients:
            self._means = Means(size, layout.patients)
        self._sums = Sums(size, columns, 0 if layout.paired else strata)

    def add(self, results: Observations) -> None:
        """Take some results."""
        for units, raw in self._units(results):
            self._sums.add(units, raw)

    def fit(self) -> Fits:
        """The fit of all the results so far."""
        return self._sums.fit()

    def follow(self, results: Observations) -> Fits:
        """Take one or more results, and return the fit after each."""
        pieces = [self._sums.follow(units, raw) for units, raw in self._units(results)]
        return Fits._make(np.concatenate(each, axis=-1) for each in zip(*pieces, strict=True))

    @property
    def level(self) -> float:
        """The y that others are measured from, which keeps their digits."""
        return 0.0 if self._origin is None else float(self._origin[-1])

    def moments(self, fits: Fits) -> Floats:
        """Each arm's n, ȳ and S, where the variances are separate."""
        counts = np.array([fits.totals[2], fits.totals[-1] - fits.totals[2]]).round()
        squares = np.array([fits.products[0, 0], fits.products[1, 1]])
        means = self.level + fits.totals[:2] / np.maximum(counts, 1)
        return np.stack([counts, means, squares * (squares > fits.floors[:2])], axis=1)

    def evidence(self, fits: Fits) -> Evidence:
        """The Q of the results, where the variance is shared."""
        if self.pairs:
            return self._of_pairs(fits)
        information = fits.products[0, 0] * (fits.products[0, 0] > fits.floors[0])
        difference = _ratio(fits.products[1, 0], information)
        squares = fits.products[1, 1] - difference * fits.products[1, 0]
        # At the covariates' means the mean of all results is n₁·μ₁ + n₂·μ₂ over n.
        first_n, n = fits.totals[0].round(), fits.totals[-1]
        share, mean = _ratio(first_n, n), self.level + _ratio(fits.totals[1], n)
        return Evidence(
            first_n=first_n,
            first_mean=mean + (1 - share) * difference,
            second_n=n - first_n,
            second_mean=mean - share * difference,
            link=information - share * (n - first_n),
            squares=squares * (squares > fits.floors[1]),
            df=n - np.maximum(fits.parameters - 1, 0),
        )

    def _of_pairs(self, fits: Fits) -> Evidence:
        """The regression of patients' differences on a, which is 1 for each who has one.

        With times, y is first rid of the trend b that results on one side show. The error of the
        difference is then a sum over patients, each of whom adds

            (y − b·later − difference·a) − (Σ later / Σ hours)·(change − b·hours)

        so its variance comes from the squares of those terms, which allow for the error of b.
        """
        lower = np.moveaxis(fits.products, -1, 0)
        products = np.moveaxis(np.tril(lower) + np.tril(lower, -1).swapaxes(1, 2), 0, -1)
        information = products[0, 0] * (products[0, 0] > fits.floors[0])
        terms = np.zeros(products.shape[1:])
        terms[1], estimate = 1.0, products[0, 1]
        if isinstance(self.pairs, CloseDifferences):
            hours, change, patients = fits.totals[3:6]
            hours = hours * (patients.round() >= _FEWEST_FOR_TREND)
            trend, leverage = _ratio(change, hours), _ratio(products[0, 2], hours)
            terms[2:5] = -trend, leverage * trend, -leverage
            estimate = estimate - trend * products[0, 2]
        difference = _ratio(estimate, information)
        terms[0] = -difference
        squares = np.einsum("ir,ijr,jr->r", terms, products, terms)
        return Evidence(
            first_n=information,
            first_mean=self.level + difference,
            second_n=np.full_like(information, EXACTLY),
            second_mean=np.full_like(information, self.level),
            link=np.zeros_like(information),
            squares=squares * (squares > fits.floors[1]),
            df=fits.totals[0].round() - fits.parameters + 1,
        )

    def counts(self, fits: Fits) -> Floats:
        """How many units each arm has."""
        first = fits.totals[0 if self.layout.shared_variance else 2].round()
        return np.array([first, first if self.pairs else fits.totals[-1] - first])

    def check(self) -> None:
        """Refuse, by name, a covariate that follows from others, or any that the arm does."""
        names, columns = [each.name for each in self.layout.covariates], len(self._owners)
        fit = self.fit()
        counts = self.counts(fit)[:, 0]
        units = counts[0] if self.pairs else counts.sum()
        if names and units <= fit.parameters[0]:
            raise InputError(
                f"there are too few results to adjust for {_listed(names)}: their slopes and "
                f"groups fit all {units:,.0f} exactly"
            )
        everyone = range(len(names))
        for at in reversed(everyone):
            others = [other for other in everyone if other != at]
            if at == self._strata:
                idle = np.count_nonzero(self._stratum_totals[-1]) < 2
                causes: list[int] | None = [] if idle else None
            else:
                causes = self._explaining(np.flatnonzero(self._owners == at), others)
            if causes is not None:
                same = "on both sides of every pair" if self.pairs else "throughout"
                if causes:
                    fault = f"is collinear with {_listed([names[each] for each in causes])}"
                else:
                    fault = f"is the same {same}"
                raise InputError(f"the covariate {names[at]!r} {fault}: leave it out")
        if (
            names
            and counts.all()
            and (causes := self._explaining(np.array([columns]), [*everyone]))
        ):
            raise InputError(
                f"the arm is collinear with {_listed([names[each] for each in causes])}, so their "
                "effects cannot be told apart: adjust only for what both arms have in common"
            )

    def patient(self, first: bool, covariates: Floats) -> tuple[float, float, float, float]:
        """The true mean of a patient with these covariates, as `Joint.combined` takes it.

        It is the mean of the patient's stratum, moved by the slopes and by the difference. That
        stratum's gap from the mean of all results has a variance of σ²·(1/its n − 1/n).
        """
        assert self._origin is not None
        one = np.ones(1)
        numbers, [stratum] = self._numbers(Observations(first * one, one, one, one, covariates))
        totals, size = self._stratum_totals, len(numbers)
        (*own, count), (*whole, n) = totals[:, stratum], totals.sum(axis=1)
        products = np.pad(self._sums.products, (0, 1))[..., None]
        products[size, : size - 1, 0] = numbers[:-1, 0] - np.divide(own[:-1], max(count, 1))
        fitted = eliminate(products, self._sums.floors[:, None], size - 2)[:, 0]
        *left, of_difference, less_slopes, less_noise = products[size, :, 0]
        if not count or (np.abs(left)[~fitted] > 1e-6).any():
            raise InputError("no result that counts was in such a combination of groups")
        share = whole[-2] / n
        offset = own[-1] / count - whole[-1] / n - less_slopes
        noise = 1 / count - 1 / n - less_noise
        return share + of_difference, 1 - share - of_difference, offset, noise

    def coded(self, covariates: Mapping[str, Any]) -> Floats:
        """One patient's covariates as results hold them. Groups are given as text."""
        names = [each.name for each in self.layout.covariates]
        if sorted(covariates) != sorted(names):
            expected = f"each of {_listed(names)}" if names else "none, as none was adjusted for"
            raise InputError(f"as covariates give {expected}, not {dict(covariates)!r}")
        coded = []
        for name, groups, _ in self.layout.covariates:
            given = covariates[name]
            try:
                coded.append(groups.index(given) if groups else float(given))
            except (TypeError, ValueError):
                coded.append(math.nan)
            if not math.isfinite(coded[-1]):
                expected = f"one of {_listed(groups[:10])}" if groups else "a number"
                raise InputError(f"the covariate {name!r} is {expected}, not {given!r}")
        return np.array(coded, np.float64).reshape(-1, 1)

    @property
    def _stratum_totals(self) -> Floats:
        assert self._sums.strata
        return self._sums.strata.totals

    def _explaining(self, columns: Any, covariates: list[int]) -> list[int] | None:
        """A few of some covariates from which some columns follow, or None if they do not."""

        def follow_from(chosen: list[int]) -> bool:
            products = self._sums.products
            if self._strata is not None and self._strata not in chosen:
                totals = self._stratum_totals
                means = _ratio(totals[:-1], totals[-1])
                gaps = means - totals[:-1].sum(axis=1, keepdims=True) / totals[-1].sum()
                products = products + (gaps * totals[-1]) @ gaps.T
            order = np.append(np.flatnonzero(np.isin(self._owners, chosen)), columns)
            floors = self._sums.floors[order, None]
            fitted = eliminate(products[np.ix_(order, order)][..., None], floors, len(order))
            return not fitted[len(order) - len(columns) :].any()

        if not follow_from(covariates):
            return None
        for at in reversed(covariates):
            if follow_from(fewer := [other for other in covariates if other != at]):
                covariates = fewer
        return covariates

    def _units(self, results: Observations) -> Iterator[tuple[Units, Floats]]:
        step = _AT_ONCE // len(self._sums.products)
        for start in range(0, len(results.y), step):
            some = Observations._make(each[..., start : start + step] for each in results)
            numbers, strata = self._numbers(some)
            patients = some.patients.astype(np.intp)
            if self.pairs:
                units = self.pairs.units(numbers, patients, some.times)
            elif self._means:
                units = self._means.units(numbers, patients, strata)
            else:
                units = Units(numbers, np.ones(len(strata)), strata)
            yield units, np.pad(numbers, ((0, len(units.numbers) - len(numbers)), (0, 0)))

    def _numbers(self, results: Observations) -> tuple[Floats, Any]:
        """The numbers that regression.py takes, and each result's stratum."""
        if self._origin is None:
            self._origin = np.append(results.covariates[:, 0], results.y[0])
        rows, strata = [], np.zeros(len(results.y))
        for at, (_, groups, _) in enumerate(self.layout.covariates):
            values = results.covariates[at]
            if at == self._strata:
                strata = values
            elif groups:
                rows.append(values == np.arange(1, len(groups))[:, None])
            else:
                rows.append(values - self._origin[at])
        y = results.y - self.level
        if not self.layout.shared_variance:
            rows, strata = [y * results.first, y * (1 - results.first)], results.first
        return np.vstack([*rows, results.first, y]), strata.astype(np.intp)


def _ratio(above: Any, below: Any) -> Any:
    """A ratio, which is 0 where there is nothing to divide by."""
    return np.divide(above, below, out=np.zeros(np.shape(above)), where=below != 0)


def _listed(names: Sequence[str]) -> str:
    *most, last = map(repr, names)
    return f"{', '.join(most)} and {last}" if most else last
