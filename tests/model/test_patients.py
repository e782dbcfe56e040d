import math

import numpy as np
import pytest
from scipy import stats

from nextpatient.model import patients
from nextpatient.model.patients import Patient, Population
from nextpatient.model.types import BELOW, EXACT, NO_TIME, blank, dtype_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def learn(population, patient, value, kind=EXACT, implausible=False, decay=1.0):
    result = value, kind, NO_TIME, implausible
    patients.learn(population, population["everyone"], patient, result, decay)


def asked(function, population, patient, side, number):
    everyone = population["everyone"]
    expected = patients.forecast(population, patient, patients.mean_of(population, everyone))
    return function(population, everyone, expected, side, np.float64(number))


def chance(*arguments):
    return asked(patients.chance, *arguments)


def interval(population, patient):
    return [asked(patients.quantile, population, patient, side, 0.025) for side in (-1.0, 1.0)]


def hospital(report):
    """A population that has learned 250 patients, whose sd is 1 between them and 0.5 within."""
    generator = np.random.default_rng(0)
    who = generator.permutation(np.arange(250).repeat(10))
    values = report(generator.normal(size=250)[who] + generator.normal(0, 0.5, len(who)))
    population, records = blank(Population), np.zeros(250, dtype_of(Patient))
    with np.errstate(all="ignore"):
        for patient, value in zip(who, values, strict=True):
            learn(population, records[patient], value)
    return population


@pytest.fixture(scope="module")
def signed():
    return hospital(lambda score: score)


@pytest.fixture(scope="module")
def rounded():
    return hospital(lambda score: (4 * np.exp(0.1 * score)).round(1))


def after(population, values, kind=EXACT, implausible=()):
    """A copy of the population, and a patient with these results."""
    population, patient = population.copy(), blank(Patient)
    for value in np.array(values, float):
        learn(population, patient, value, kind, value in implausible)
    return population, patient


def test_one_result_gives_the_conjugate_forecast(signed):
    exact = stats.norm(0.8 * 1.5, math.sqrt(0.25 + 0.2))
    population, patient = after(signed, [1.5])
    assert interval(population, patient) == pytest.approx(exact.interval(0.95), abs=0.25)
    assert chance(population, patient, -1.0, 2.0) == pytest.approx(exact.cdf(2), abs=0.06)


def test_a_patient_is_followed_far_beyond_the_population(rounded):
    values = (4 * 1.1 ** np.arange(16)).round(1)
    lower, upper = interval(*after(rounded, values[:-1]))
    assert 8 < lower < values[-1] < upper < 25


def test_a_result_equal_to_the_limit_is_on_neither_side(rounded):
    population, patient = after(rounded, [4.1, 3.9, 4.0, 4.0])
    above, below = (chance(population, patient, side, 4.0) for side in (1, -1))
    assert 1 - above - below == pytest.approx(2 * stats.norm.cdf(0.05 / 0.2) - 1, abs=0.06)
    assert chance(population, patient, 1, 4.09) == above
    assert chance(population, patient, -1, 0.0) == pytest.approx(0)


def test_a_first_result_is_set_among_first_results(signed):
    population, patient = after(signed, [])
    assert interval(population, patient) == pytest.approx([-2.19, 2.19], abs=0.3)
    assert chance(population, patient, -1.0, 1.0) == pytest.approx(
        stats.norm.cdf(1 / 1.25**0.5), abs=0.06
    )


def test_a_censored_result_lies_beyond_its_limit(rounded):
    _, patient = after(rounded, [3.0] * 8, BELOW)
    assert math.exp(patient["mean"]) == pytest.approx(2.95)


def test_an_implausible_result_is_learned_only_when_repeated(rounded):
    usual = interval(*after(rounded, [4, 4]))
    once, twice = (after(rounded, [4, 4, *[40] * times], implausible=[40]) for times in (1, 2))
    assert interval(*once) == pytest.approx(usual, rel=0.01)
    assert once[1]["previous"] == 40
    assert interval(*twice)[1] > 1.5 * usual[1]


@pytest.mark.parametrize("values", [[0] * 30, [5] * 30, [-2] * 30, [1, 0, -1, 1e140, 1e-140, 3]])
@pytest.mark.parametrize("decay", [1.0, 1e-3])
def test_awkward_results_still_give_a_chance(values, decay):
    population, patient = blank(Population), blank(Patient)
    for value in np.array(values * 5, float):
        learn(population, patient, value, EXACT, False, decay)
        assert population["count"] <= patients.FEW or 0 <= chance(population, patient, 1, 2.0) <= 1
