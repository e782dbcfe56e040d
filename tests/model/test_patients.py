import math

import numpy as np
import pytest
from scipy import stats

from nextpatient.model.patients import PATIENT, POPULATION, chance, forecast, learn, pit, quantile
from nextpatient.model.types import BELOW, EXACT

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def hospital(report):
    """A population that has learned 250 patients, whose sd is 1 between them and 0.5 within."""
    generator = np.random.default_rng(0)
    who = generator.permutation(np.arange(250).repeat(10))
    values = report(generator.normal(size=250)[who] + generator.normal(0, 0.5, len(who)))
    [population], patients = np.zeros(1, POPULATION), np.zeros(250, PATIENT)
    levels = [
        learn(population, patients[patient], value, EXACT, False, 1.0)
        for patient, value in zip(who, values, strict=True)
    ]
    return population, np.array(levels) / 16


@pytest.fixture(scope="module")
def signed():
    return hospital(lambda score: score)


@pytest.fixture(scope="module")
def rounded():
    return hospital(lambda score: (4 * np.exp(0.1 * score)).round(1))


def after(population, values, kind=EXACT, implausible=()):
    """A copy of the population, and a patient with these results."""
    population, [patient] = population.copy(), np.zeros(1, PATIENT)
    for value in np.array(values, float):
        learn(population, patient, value, kind, value in implausible, 1.0)
    return population, patient


def interval(population, patient):
    return [quantile(population, *forecast(population, patient), share) for share in (0.025, 0.975)]


def test_one_result_gives_the_conjugate_forecast(signed):
    exact = stats.norm(0.8 * 1.5, math.sqrt(0.25 + 0.2))
    population, patient = after(signed[0], [1.5])
    assert interval(population, patient) == pytest.approx(exact.interval(0.95), abs=0.25)
    assert pit(population, patient, 2.0) == pytest.approx(exact.cdf(2), abs=0.06)


@pytest.mark.parametrize("name", ["signed", "rounded"])
def test_the_monitors_levels_are_like_independent_normal_scores(request, name):
    scores = request.getfixturevalue(name)[1]
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.06)
    assert abs(np.corrcoef(scores[1:], scores[:-1])[0, 1]) < 0.06


def test_a_patient_is_followed_far_beyond_the_population(rounded):
    values = (4 * 1.1 ** np.arange(16)).round(1)
    lower, upper = interval(*after(rounded[0], values[:-1]))
    assert 8 < lower < values[-1] < upper < 25


def test_a_result_equal_to_the_limit_is_on_neither_side(rounded):
    population, patient = after(rounded[0], [4.1, 3.9, 4.0, 4.0])
    normal = forecast(population, patient)
    above, below = (chance(population, *normal, side, 4.0) for side in (1, -1))
    assert 1 - above - below == pytest.approx(2 * stats.norm.cdf(0.05 / 0.2) - 1, abs=0.06)
    assert chance(population, *normal, 1, 4.09) == above
    assert chance(population, *normal, -1, 0.0) == pytest.approx(0)


def test_a_first_result_is_set_among_first_results(signed):
    population, patient = after(signed[0], [])
    assert np.isnan(interval(population, patient)).all()
    assert pit(population, patient, 1.0) == pytest.approx(stats.norm.cdf(1 / 1.25**0.5), abs=0.06)


def test_a_censored_result_lies_beyond_its_limit(rounded):
    _, patient = after(rounded[0], [3.0] * 8, BELOW)
    assert math.exp(patient["mean"]) == pytest.approx(2.95)


def test_an_implausible_result_is_learned_only_when_repeated(rounded):
    usual = interval(*after(rounded[0], [4, 4]))
    once, twice = (after(rounded[0], [4, 4, *[40] * times], implausible=[40]) for times in (1, 2))
    assert interval(*once) == pytest.approx(usual, rel=0.01)
    assert once[1]["previous"] == 40
    assert interval(*twice)[1] > 1.5 * usual[1]


@pytest.mark.parametrize("values", [[0] * 30, [5] * 30, [-2] * 30, [1, 0, -1, 1e140, 1e-140, 3]])
@pytest.mark.parametrize("decay", [1.0, 1e-3])
def test_awkward_results_still_give_a_chance(values, decay):
    [population], [patient] = np.zeros(1, POPULATION), np.zeros(1, PATIENT)
    for value in np.array(values * 5, float):
        learn(population, patient, value, EXACT, False, decay)
        assert 0 <= chance(population, *forecast(population, patient), 1, 2.0) <= 1
