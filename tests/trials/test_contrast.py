import math

import mpmath
import numpy as np
import pytest
from scipy import stats

from nextpatient import InputError, Settings, SettingsError
from nextpatient.model.predictive import Predictive
from nextpatient.trials.contrast import Contrast
from nextpatient.trials.prior import Prior
from tests.trials.published import ACTIVE, KNOWN, ROBUST


def after(settings, n, mean, squares=0.0):
    return Prior.of_settings(Settings.parse(**settings)).after(n, np.array(mean), squares)


def t_density(t, df):
    if df == math.inf:
        return mpmath.npdf(t)
    return (1 + t * t / df) ** (-(df + 1) / 2) / (mpmath.sqrt(df) * mpmath.beta(df / 2, 0.5))


@pytest.mark.parametrize(
    "dfs",
    [
        (1, 1),
        (1, 40),
        (7, 2.5),
        (math.inf, 3),
        (9, math.inf),
        (1e6, 80),
        (5000, 5000),
        (5000, math.inf),
    ],
)
@pytest.mark.parametrize("sd", [0.05, 1.5])
def test_the_difference_of_students_ts_matches_their_convolution(dfs, sd):
    contrast = Contrast(Predictive(1, 1, 1, 1, dfs[0]), Predictive(1, 0, sd, 1, dfs[1]))
    for margin in (-1, 6):
        expected = mpmath.quad(
            lambda t, q=margin: t_density(t, dfs[1]) * stats.t.sf(float(q - 1 + sd * t), dfs[0]),
            [-mpmath.inf, *sorted([0, (1 - margin) / sd]), mpmath.inf],
            maxdegree=5,
        )
        assert contrast.p_exceeds(margin) == pytest.approx(float(expected), abs=2e-8)
    assert [contrast.p_exceeds(end) for end in contrast.interval(0.9)] == pytest.approx(
        [0.95, 0.05]
    )
    assert (contrast.sd is None) == (min(dfs) <= 2)


def test_mixtures_of_ts_match_draws():
    first = Predictive([0.6, 0.4], [0, 1], [1, 2], [20, 3], 9)
    second = Predictive([0.9, 0.1], [0.2, -2], 1.5, [8, 2], math.inf)
    contrast, shape = Contrast(first, second), (200_000,)
    means = first.posterior_draws(shape, 0)[0] - second.posterior_draws(shape, 1)[0]
    results = first.predictive_draws(shape, 1, 0) - second.predictive_draws(shape, 1, 1)
    assert (contrast.mean, contrast.sd) == pytest.approx((means.mean(), means.std()), abs=0.01)
    assert contrast.interval(0.8) == pytest.approx(np.quantile(means, [0.1, 0.9]), abs=0.02)
    assert contrast.p_next_exceeds(1) == pytest.approx(np.mean(results > 1), abs=0.003)


def simulated_success(settings, seen, further, rule):
    """Draw each arm's truth and its further patients, and judge all its results from the start."""
    finals = []
    for seed, (own, (n, mean, squares), more) in enumerate(
        zip(settings, seen, further, strict=True)
    ):
        results = after(own, n, mean, squares).predictive_draws((20_000,), more + 1, seed)[:, :more]
        final = (n * mean + results.sum(axis=1)) / (n + more)
        squares += n * (mean - final) ** 2 + ((results - final[:, None]) ** 2).sum(axis=1)
        finals.append(after(own, n + more, final, squares))
    return np.all([Contrast(*finals).p_exceeds(q) > p for p, q in rule], axis=0).mean()


LEARNED = {"prior_mean": -50, "prior_n": 20, "robust_weight": 0.3}


@pytest.mark.parametrize(
    ("settings", "further"),
    [
        ((KNOWN | {"prior_mixture": ROBUST}, ACTIVE), (10, 20)),
        ((KNOWN | {"prior_mixture": ROBUST}, KNOWN | LEARNED), (0, 30)),
        ((KNOWN, KNOWN | LEARNED), (30, 0)),
        ((LEARNED, {}), (6, 12)),
        (({}, KNOWN), (1, 12)),
    ],
)
def test_the_chance_of_success_matches_simulated_patients(settings, further):
    seen, rule = [(12, -45, 90_000), (15, -105, 70_000)], [(0.95, 0), (0.5, 50)]
    contrast = Contrast(*(after(own, *each) for own, each in zip(settings, seen, strict=True)))
    expected = simulated_success(settings, seen, further, rule)
    assert 0.05 < expected < 0.95
    assert contrast.chance_of_success(further, rule) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("further", [(7, 9), (1, 5000), (5000, 1), (0, 3)])
def test_the_chance_of_success_matches_the_closed_form_for_normals(further):
    contrast = Contrast(Predictive(1, 1, 2, 30, math.inf), Predictive(1, 0, 3, 4, math.inf))
    final = math.sqrt(4 / (30 + further[0]) + 9 / (4 + further[1]))
    needed = max(stats.norm.ppf(0.9) * final, 0.7)
    expected = stats.norm.sf(needed, 1, math.sqrt(contrast.sd**2 - final**2))
    found = contrast.chance_of_success(further, [(0.9, 0), (0.5, 0.7)])
    assert found == pytest.approx(expected, abs=1e-7)


def test_with_no_further_patients_the_present_decision_stands():
    contrast = Contrast(after(KNOWN | LEARNED, 9, 0.0), after(KNOWN, 9, -80.0))
    now = contrast.p_exceeds(0)
    chances = [contrast.chance_of_success((0, 0), [(now + gap, 0)]) for gap in (-0.01, 0.01)]
    assert chances == pytest.approx([1, 0], abs=1e-8)


def test_questions_without_an_answer_are_refused():
    arm = Predictive(1, 0, 1, 5, math.inf)
    with pytest.raises(SettingsError, match="differ in transform"):
        Contrast(arm, Predictive(1, 0, 1, 5, math.inf, 0))
    with pytest.raises(SettingsError, match="half_life"):
        Contrast(arm, arm, (Settings.parse(half_life=9),)).chance_of_success((1, 1), [(0.9, 0)])
    for further, rule, words in [
        (10, [(0.9, 0)], "come in pairs"),
        ((-1, 2), [(0.9, 0)], "whole"),
        ((1, 2), (0.9, 0), "list of"),
        ((1, 2), [(0, 0.9)], "between 0 and 1"),
        ((1, 2), [], "list of"),
    ]:
        with pytest.raises(InputError, match=words):
            Contrast(arm, arm).chance_of_success(further, rule)
    with pytest.raises(InputError, match="level"):
        Contrast(arm, arm).interval(95)
