import numpy as np
import pytest

from nextpatient.engine.models import MODEL
from nextpatient.model.conjugate import MOMENTS as STREAM
from nextpatient.model.monitor import history as kernel
from nextpatient.model.types import EXACT


@pytest.mark.parametrize("count", [2, 32, 33, 49, 200, 5003])
def test_every_border_splits_the_results_exactly(count):
    generator = np.random.default_rng(count)
    values, levels = generator.normal(1e7, 0.1, count), generator.integers(-46, 47, count)
    [history], [stream], [model] = (np.zeros(1, kind) for kind in (kernel.HISTORY, STREAM, MODEL))
    for value, level in zip(values, levels, strict=True):
        kernel.remember(history, stream, model, value, EXACT, level)

    spans, recent = history["spans"], kernel.first_recent(history)
    borders = np.cumsum(spans[:, kernel.COUNT]).astype(int)
    assert borders[-1] == recent
    assert spans[:, kernel.LEVELS].cumsum().tolist() == [levels[:at].sum() for at in borders]
    assert spans[:, kernel.LEVEL_SQUARES].sum() == (levels[:recent] ** 2).sum()
    for border in {*borders, *range(recent, count)} - {0}:
        for start, stop in ((0, border), (border, count)):
            weight, mean, squares = kernel.moments_between(history, stream, model, start, stop)
            part = values[start:stop] - 1e7
            assert weight == len(part)
            assert mean - 1e7 == pytest.approx(part.mean(), abs=1e-7)
            assert squares == pytest.approx(part.var() * len(part), rel=1e-6)
    if count > 2000:
        ages = count - borders
        assert ages[0] > 500
        assert (ages[:-1] / ages[1:]).max() < 2.2
