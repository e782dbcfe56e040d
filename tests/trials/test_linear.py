"""The linear model with priors, against the textbook's matrices and against simulated patients."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

from nextpatient import InputError, Settings, compare

MIXED = {"prior_mixture": [{"weight": 0.7, "mean": 0, "n": 20}, {"weight": 0.3, "mean": 2, "n": 2}]}
ROBUST = {"prior_mean": 1, "prior_n": 8, "robust_weight": 0.2}
GUESS = {"variance_guess": 2, "variance_df": 5}


def patients(n=24):
    random = np.random.default_rng(0)
    first, site = np.arange(n) % 3 > 0, np.arange(n) % 4
    x = random.normal(first, 1)
    value = random.normal(0.8 * first + x - 0.5 + (site == 1), 1)
    return {"arm": np.where(first, "a", "b"), "x": x, "site": site, "value": value}


def by_matrices(rows, arms, shared, combination, noise=0):
    """The weights and the Student-t's of some combination of all the coefficients."""
    others = np.c_[rows["x"], rows["site"][:, None] == [1, 2, 3]]
    design, y = np.c_[rows["arm"][:, None] == ["a", "b"], others - others.mean(0)], rows["value"]
    logs, parts = [], []
    for pair in itertools.product(*(Settings.parse(**arm).prior_components for arm in arms)):
        weights, means, ns = np.transpose(pair)
        prior, mean = np.diag([*ns, 0, 0, 0, 0]), np.r_[means, 0, 0, 0, 0]
        precision = prior + design.T @ design
        centre = np.linalg.solve(precision, prior @ mean + design.T @ y)
        squares = y @ y + mean @ prior @ mean - centre @ precision @ centre
        df = shared.get("variance_df", 0) + len(y) - np.sum(np.diag(prior) == 0)
        squares += shared.get("variance_df", 0) * shared.get("variance_guess", 0)
        variance, misfit = squares / df, df * np.log(squares)
        if "variance" in shared:
            variance, df, misfit = shared["variance"], np.inf, squares / shared["variance"]
        occam = np.log(ns[ns > 0]).sum() - np.linalg.slogdet(precision)[1]
        logs.append(np.log(weights).sum() + (occam - misfit) / 2)
        spread = combination @ np.linalg.solve(precision, combination) + noise
        parts.append(stats.t(df, combination @ centre, np.sqrt(variance * spread)))
    return lambda limit: special.softmax(logs) @ [part.sf(limit) for part in parts]


@pytest.mark.parametrize("arms", [({}, MIXED), (ROBUST, MIXED), (ROBUST, {})])
@pytest.mark.parametrize("shared", [{}, GUESS, {"variance": 1.5}])
def test_priors_apply_at_the_covariates_means(arms, shared):
    rows, overrides = patients(), dict(zip("ab", arms, strict=True))
    covariates = {"adjust_for": ["x", "site"], "categorical": "site"}
    contrast = compare(rows, "a", "b", key="arm", overrides=overrides, **covariates, **shared)
    gap = np.array([1, -1, 0, 0, 0, 0])
    above = by_matrices(rows, arms, shared, gap)
    assert [*map(above, contrast.interval(0.8))] == pytest.approx([0.9, 0.1])
    assert contrast.p_next_exceeds(1) == pytest.approx(by_matrices(rows, arms, shared, gap, 2)(1))
    patient = np.array([0, 1, 2 - rows["x"].mean(), -0.25, 0.75, -0.25])
    assert contrast.next_result("b", {"x": 2, "site": 2}).above(1) == pytest.approx(
        by_matrices(rows, arms, shared, patient, 1)(1)
    )


def test_arms_that_share_a_known_variance_are_independent():
    settings = {"key": "arm", "variance": 2, "overrides": {"a": ROBUST, "b": MIXED}}
    apart, shared = (compare(patients(), "a", "b", shared_variance=s, **settings) for s in (0, 1))
    assert (shared.sd, *shared.interval()) == pytest.approx((apart.sd, *apart.interval()))
    chances = [each.chance_of_success((10, 25), [(0.99, 0.5)]) for each in (shared, apart)]
    assert chances[0] == pytest.approx(chances[1], abs=0.003)


def test_an_arm_with_no_results_is_compared_by_its_prior():
    rows = patients() | {"arm": ["a"] * 24}
    contrast = compare(
        rows, "a", "b", key="arm", adjust_for="x", variance=1, overrides={"b": ROBUST}
    )
    alone = compare(rows, "a", "b", key="arm", variance=1, overrides={"b": ROBUST})
    assert (contrast.n, contrast.interval()) == ((24, 0), pytest.approx(alone.interval()))


def test_the_chance_of_success_of_an_adjusted_trial_matches_simulated_patients():
    rows, random, trials = patients(), np.random.default_rng(1), 40_000
    design = np.c_[rows["arm"][:, None] == ["a", "b"], rows["x"] - rows["x"].mean()]
    centre, [squares], *_ = np.linalg.lstsq(design, rows["value"])
    sds = np.sqrt(squares / random.chisquare(21, trials))
    errors = random.multivariate_normal([0] * 3, np.linalg.inv(design.T @ design), trials).T
    further = np.repeat([[1, 0, 0], [0, 1, 0]], [10, 30], axis=0)
    coming = further @ (centre[:, None] + sds * errors) + sds * random.normal(size=(40, trials))
    whole = np.r_[design, further]
    final, squares, *_ = np.linalg.lstsq(
        whole, np.r_[np.tile(rows["value"], (trials, 1)).T, coming]
    )
    spread = [1, -1, 0] @ np.linalg.inv(whole.T @ whole) @ [1, -1, 0]
    expected = np.mean(
        (final[0] - final[1]) / np.sqrt(squares / 61 * spread) > stats.t.ppf(0.975, 61)
    )
    assert 0.2 < expected < 0.9
    contrast = compare(rows, "a", "b", key="arm", adjust_for="x")
    assert contrast.chance_of_success((10, 30), [(0.975, 0)]) == pytest.approx(expected, abs=0.008)


def test_the_chance_of_success_of_a_paired_trial_matches_simulated_patients():
    random, trials = np.random.default_rng(2), 40_000
    seen = random.normal(0.4, 1, 12)
    sds = np.sqrt(12 * seen.var() / random.chisquare(11, trials))
    coming = random.normal(random.normal(seen.mean(), sds / 12**0.5), sds, (20, trials))
    whole = np.r_[np.tile(seen, (trials, 1)).T, coming]
    expected = np.mean(stats.ttest_1samp(whole, 0, alternative="greater").pvalue < 0.025)
    rows = {
        "arm": [*"ab"] * 12,
        "mrn": np.arange(24) // 2,
        "value": np.c_[seen + 90, [90] * 12].ravel(),
    }
    contrast = compare(rows, "a", "b", key="arm", patient="mrn")
    assert 0.2 < expected < 0.9
    assert contrast.chance_of_success((20, 20), [(0.975, 0)]) == pytest.approx(expected, abs=0.008)
    with pytest.raises(InputError, match="one number twice"):
        contrast.chance_of_success((20, 10), [(0.975, 0)])
