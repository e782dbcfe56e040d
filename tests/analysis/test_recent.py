"""Verdicts on the forecast that now stands, against the true chance of synthetic results."""

import numpy as np
import pytest
from scipy import signal

from benchmarks.checks import CHANGES, VAGUE, late_verdicts
from nextpatient.analysis.checks.recent import latest_change
from tests.analysis.test_advice import verdict


@pytest.mark.parametrize("settings", [{}, VAGUE])
def test_a_chance_that_is_out_by_2x_is_seldom_trusted_and_a_stable_file_seldom_fails(settings):
    shares = {name: late_verdicts(name, 1_500, 40, **settings) for name in CHANGES}
    assert shares.pop("Stable").failed <= 0.05
    assert np.mean([each.wrong for each in shares.values()]) > 0.1
    assert np.mean([each.wrong_and_trusted for each in shares.values()]) <= 0.05


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_results_that_only_depend_on_one_another_seldom_show_a_change(correlation):
    random = np.random.default_rng(0)
    series = signal.lfilter([1], [1, -correlation], random.normal(size=(400, 1_000))).round()
    assert np.mean([bool(latest_change(values, random)) for values in series]) <= 0.04


def test_a_change_is_placed_and_its_chance_is_trusted_once_enough_results_bear_it_out():
    random = np.random.default_rng(0)
    values = np.r_[random.normal(140, 3, 5_000), random.normal(140, 6, 1_500)].round()
    assert verdict(values, threshold=149).passed
    early = verdict(values[:5_040], threshold=149)
    reason = early.keys[0].answers["chance"].reason
    since = int(reason.removeprefix("The spread widened about ").split()[0])
    assert abs(since - 40) < 10
    assert f"{(values[5_040 - since : 5_040] > 149).sum()} lay above 149" in reason
    assert early.next_step.startswith("Find out why results have lately changed")


def test_a_limit_far_from_the_results_is_not_doubted_for_good():
    random = np.random.default_rng(0)
    values = np.r_[random.normal(140, 3, 1_000), random.normal(143, 3, 1_000)]
    assert verdict(values, threshold=170).keys[0].trusts("chance")
