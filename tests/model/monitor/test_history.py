import numpy as np
import pytest

from nextpatient.model.conjugate import Moments
from nextpatient.model.monitor import history as kernel
from nextpatient.model.types import EXACT, blank

NONE = Moments(0.0, 0.0, 0.0)


def filled(values, levels):
    history = blank(kernel.History)
    for index, (value, level) in enumerate(zip(values, levels, strict=True)):
        result = kernel.Result(value, EXACT, 10 * index, False)
        kernel.remember(history, result, kernel.Reading(level, index % 3, 0.0, 1.0, 0), NONE)
    return history


def borders_of(history):
    pieces = np.array([kernel.piece(history, age) for age in range(kernel.RECENT + kernel.SPANS)])
    sums = pieces[pieces[:, 0] > 0].cumsum(axis=0)
    return int(history["count"]) - sums[:, 0].astype(int), sums


@pytest.mark.parametrize("count", [2, 32, 33, 49, 200, 5003])
def test_every_border_splits_the_results_exactly(count):
    generator = np.random.default_rng(count)
    values, levels = generator.normal(1e7, 0.1, count), generator.integers(-46, 47, count)
    history = filled(values, levels)

    borders, sums = borders_of(history)
    assert borders[-1] == 0
    assert sums[:, 1].tolist() == [levels[at:].sum() / 16 for at in borders]
    assert sums[:, 2].tolist() == [(levels[at:] ** 2).sum() / 256 for at in borders]
    assert kernel.recent_result(history, count - 1) == (values[-1], EXACT)
    for border in borders[:-1]:
        assert kernel.time_at(history, border) == 10 * border
        for start, stop in ((0, border), (border, count)):
            (weight, mean, squares), centres = kernel.summary(history, start, stop, NONE)
            part = values[start:stop] - 1e7
            assert (weight, centres) == (len(part), (np.arange(start, stop) % 3).sum())
            assert mean - 1e7 == pytest.approx(part.mean(), abs=1e-7)
            assert squares == pytest.approx(part.var() * len(part), rel=1e-6)
    for index in range(0, count, 7):
        assert kernel.border_from(history, index) == borders[borders >= index].min()
    if count > 2000:
        ages = count - borders[borders < kernel.first_recent(history)][:-1]
        assert ages[-1] > 500
        assert (ages[1:] / ages[:-1]).max() < 2.2


@pytest.mark.parametrize("place", [3, 30])
def test_what_is_before_a_border_can_be_forgotten(place):
    values = np.random.default_rng(0).normal(size=600)
    history = filled(values, np.zeros(600, int))
    border = borders_of(history)[0][place]
    kernel.forget_before(history, border)
    assert borders_of(history)[0][-1] == border
    moments, _ = kernel.summary(history, 0, 600, NONE)
    assert moments[:2] == pytest.approx((600 - border, values[border:].mean()))
