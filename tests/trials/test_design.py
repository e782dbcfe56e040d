import numpy as np
import pytest
from scipy import stats

from nextpatient import InputError, Settings, SettingsError
from nextpatient.trials.contrast import Contrast
from nextpatient.trials.design import operating_characteristics
from nextpatient.trials.prior import Prior
from tests.trials.published import ACTIVE, KNOWN, MIXTURE, ROBUST, RULE


@pytest.mark.parametrize(("mixture", "error"), [(ROBUST, 0.0814), (MIXTURE, 0.1314)])
def test_published_type_one_errors_under_a_wrong_prior(mixture, error):
    placebo = KNOWN | {"prior_mixture": mixture}
    table = operating_characteristics(
        placebo, ACTIVE, looks=[(20, 40)], true_means=[(-120, -120)], rule=RULE
    )
    assert table.success.item() == pytest.approx(error, abs=5e-5)


def test_the_design_of_gsponer_and_others():
    treated = KNOWN | {"prior_mean": 0, "prior_variance": 2782.8**2}
    placebo = KNOWN | {"prior_mean": -49, "prior_variance": 19.677398**2}
    gaps = np.array([0, 40, 50, 60, 70])
    success = operating_characteristics(
        treated, placebo, looks=[(20, 10)], true_means=[(gap - 49, -49) for gap in gaps], rule=RULE
    ).success.to_numpy()
    # RBesT's figures differ from the closed form below by up to 9e-5.
    assert success == pytest.approx([0.01076, 0.32279, 0.49991, 0.67704, 0.82098], abs=1e-4)
    kappas = np.array([20, 10]) + (88 / np.array([2782.8, 19.677398])) ** 2
    needed = max(stats.norm.ppf(0.95) * 88 * np.sum(1 / kappas) ** 0.5, 50)
    mean, sd = 20 / kappas[0] * (gaps - 49) + 49, 88 * np.sum([20, 10] / kappas**2) ** 0.5
    assert success == pytest.approx(stats.norm.sf(needed, mean, sd), abs=1e-8)


def test_uneven_looks_match_the_multivariate_normal():
    looks = np.array([(5, 8), (12, 10), (30, 45)])
    sds = np.sqrt(4 / looks[:, 0] + 1 / looks[:, 1])
    means = stats.multivariate_normal([0.5] * 3, np.minimum.outer(sds, sds) ** 2, seed=0)
    table = operating_characteristics(
        {"variance": 4}, {"variance": 1}, looks=looks, true_means=[(0.5, 0)], rule=[(0.975, 0)]
    )
    never = means.cdf(stats.norm.ppf(0.975) * sds)
    assert table.success.iloc[-1] == pytest.approx(1 - never, abs=3e-5)


@pytest.mark.parametrize(
    ("first", "second", "looks"),
    [
        (KNOWN | {"prior_mixture": ROBUST}, ACTIVE, [(5, 10), (10, 20), (20, 40)]),
        (KNOWN | {"prior_mixture": ROBUST}, KNOWN, [(0, 10), (0, 25)]),
        (KNOWN, KNOWN | {"prior_mixture": ROBUST}, [(10, 5), (10, 15), (20, 15)]),
        ({}, {"prior_mean": -90, "prior_n": 9, "robust_weight": 0.2}, [(12, 10), (13, 25)]),
    ],
)
def test_success_futility_and_size_match_simulated_patients(first, second, looks):
    random, trials = np.random.default_rng(0), 20_000
    results = random.normal([[[-70]], [[-105]]], 80, (2, trials, 40))
    priors = [Prior.of_settings(Settings.parse(**arm)) for arm in (first, second)]
    won, lost, size, expected = np.zeros(trials, bool), np.zeros(trials, bool), np.zeros(trials), []
    for look in looks:
        size[~(won | lost)] = sum(look)
        arms = []
        for prior, own, n in zip(priors, results, look, strict=True):
            some = own[:, : max(n, 1)]
            arms.append(prior.after(n, some.mean(axis=1), n * some.var(axis=1)))
        over = Contrast(*arms).p_exceeds
        won |= ~lost & (over(0) > 0.95) & (over(50) > 0.5)
        lost |= ~won & (over(40) < 0.3)
        expected.append((won.mean(), lost.mean(), size.mean() / 40))
    table = operating_characteristics(
        first,
        second,
        looks=looks,
        true_means=[(-70, -105)],
        rule=RULE,
        futility=[(0.7, 40)],
        true_sd=80,
    )
    found = np.c_[table.success, table.futility, table.expected_n / 40]
    assert found == pytest.approx(np.array(expected), abs=0.01)


def test_a_steep_boundary_matches_a_fine_grid():
    """The first arm's posterior leaps when its strong prior gives way to the vague part."""
    strong = KNOWN | {"prior_mean": -50, "prior_n": 500, "robust_weight": 0.05}
    priors = [Prior.of_settings(Settings.parse(**arm)) for arm in (strong, KNOWN)]
    scores = stats.norm.ppf((np.arange(700) + 0.5) / 700)
    first = priors[0].after(50, -20 + 88 * scores[:, None] / 50**0.5)
    second = priors[1].after(500, -55 + 88 * scores / 500**0.5)
    expected = np.mean(Contrast(first, second).p_exceeds(0) > 0.9)
    looks = [(50, 500), (100, 1000)]
    table = operating_characteristics(
        strong, KNOWN, looks=looks, true_means=[(-20, -55)], rule=[(0.9, 0)]
    )
    assert table.success[0] == pytest.approx(expected, abs=3e-4)


@pytest.mark.parametrize(
    ("arm", "change", "error", "words"),
    [
        ({}, {}, InputError, "give true_sd"),
        (KNOWN, {"true_sd": -1}, InputError, "positive"),
        (KNOWN, {"looks": [(10, 10), (5, 20)]}, InputError, "cannot fall"),
        (KNOWN, {"looks": [(0, 10)]}, InputError, "no forecast"),
        (KNOWN, {"true_means": [0, 40]}, InputError, "list of pairs"),
        (KNOWN, {"rule": [RULE, RULE]}, InputError, "one for each of 1 looks"),
        (KNOWN, {"rule": [[]]}, InputError, "list of"),
        (
            KNOWN,
            {"looks": [(5, 5), (9, 9)], "rule": [(0.99, 0), (0.9, 0)]},
            InputError,
            "strictest",
        ),
        ({}, {"shared_variance": True, "true_sd": 1}, SettingsError, "differ in variance"),
        ({"sd": 88}, {}, SettingsError, "its square"),
        (KNOWN | {"half_life": 5}, {}, SettingsError, "half_life"),
        (KNOWN | {"transform": "log"}, {}, SettingsError, "transform"),
    ],
)
def test_unusable_designs_are_refused(arm, change, error, words):
    design = {"looks": [(10, 10)], "true_means": [(0, 0)], "rule": RULE} | change
    with pytest.raises(error, match=words):
        operating_characteristics(arm, KNOWN, **design)


def test_obrien_and_flemings_boundary_keeps_the_type_one_error():
    """With five looks its constant is 2.040 (Jennison and Turnbull 2000, table 2.3)."""
    looks = [(20 * look, 20 * look) for look in range(1, 6)]
    rule = [[(stats.norm.cdf(2.040 * (5 / look) ** 0.5), 0)] for look in range(1, 6)]
    table = operating_characteristics(KNOWN, KNOWN, looks=looks, true_means=[(0, 0)], rule=rule)
    assert table.success.iloc[-1] == pytest.approx(0.025, abs=5e-5)


def test_a_look_can_be_for_futility_alone():
    design = {"looks": [(10, 10), (30, 30)], "true_means": [(30, 0)], "true_sd": 88}
    rules = {"rule": [[], [(0.975, 0)]], "futility": [[(0.5, 0)], []]}
    sds = 88 * np.sqrt([2 / 10, 2 / 30])
    means = stats.multivariate_normal([-30, -30], np.minimum.outer(sds, sds) ** 2, seed=0)
    expected = [
        0,
        means.cdf([0, -stats.norm.ppf(0.975) * sds[1]]),
        *[stats.norm.cdf(0, 30, sds[0])] * 2,
    ]
    nearly_known = {"variance_guess": 88**2, "variance_df": 1e7}
    for arm, error in ((KNOWN, 1e-4), (nearly_known, 4e-3)):
        table = operating_characteristics(arm, arm, **design, **rules)
        assert [*table.success, *table.futility] == pytest.approx(expected, abs=error)


def test_a_shared_variance_has_the_power_of_students_test():
    gaps = np.array([0, 0.8, 1.5])
    table = operating_characteristics(
        {},
        {},
        looks=[(12, 4)],
        true_means=[(gap, 0) for gap in gaps],
        rule=[(0.975, 0)],
        true_sd=1,
        shared_variance=True,
    )
    power = stats.nct.sf(stats.t.ppf(0.975, 14), 14, gaps * 3**0.5)
    assert table.success.to_numpy() == pytest.approx(power, abs=0.001)


def test_an_arm_that_gains_nobody_learns_nothing_of_its_variance():
    prior = {"prior_mean": 0, "prior_n": 3, "variance_guess": 1, "variance_df": 3}
    table = operating_characteristics(
        {"variance": 1},
        prior,
        looks=[(10, 0)],
        true_means=[(1.5, 0)],
        rule=[(0.9, 0)],
        true_sd=(1, 50),
    )
    arms = (
        Prior.of_settings(Settings.parse(**arm)).after(n, 0.0)
        for arm, n in [({"variance": 1}, 10), (prior, 0)]
    )
    needed = Contrast(*arms).interval(0.8)[1]
    assert table.success.item() == pytest.approx(stats.norm.sf(needed, 1.5, 10**-0.5), abs=0.003)
