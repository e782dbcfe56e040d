import numpy as np
import pyarrow as pa
import pytest

from nextpatient import ConjugateNormalUpdater, InputError, review
from nextpatient.analysis.review import trace

SETTINGS = {"key": "key", "threshold": 2.5, "transform": "log", "monitor": True}


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    values = np.exp(random.standard_t(4, 6000) / 2 + (np.arange(6000) > 4000))
    values[random.random(6000) < 0.05] = np.nan
    return pa.table({"key": random.choice(list("abc"), 6000, p=[0.9, 0.09, 0.01]), "value": values})


@pytest.mark.parametrize("size", [97, 6000])
def test_spans_summarise_the_emitted_rows_however_they_were_batched(rows, size, monkeypatch):
    monkeypatch.setattr(trace, "_ALL_SPANS", 512)
    columns = ["result", "lower", "calibrated_upper", "p_exceed", "outlier", "alarm", "status"]
    emitted = ConjugateNormalUpdater(columns=columns, **SETTINGS).update_batch(rows).to_pandas()
    for key in review(rows.to_batches(size), **SETTINGS):
        own = emitted[rows["key"].to_numpy() == key.label].dropna(subset="result").reset_index()
        spans, stride = key.trace.spans, key.trace.stride
        runs = own.groupby(own.index // stride)
        plausible = own.result.where(own.status != "implausible")
        assert len(spans["result"]) <= 128
        assert stride == 1 or len(spans["result"]) > 64
        assert np.array_equal(spans["result"], own.result[::stride])
        assert np.array_equal(spans["lowest_result"], plausible.groupby(own.index // stride).min())
        np.testing.assert_allclose(spans["highest_p_exceed"], runs.p_exceed.max(), 1e-9)
        for end in ("lower", "calibrated_upper"):
            np.testing.assert_array_equal(spans[end], own[end][::stride])
        assert np.array_equal(key.trace.outliers["number"] - 1, own.index[own.outlier.eq(True)])
        assert [each["n"] - 1 for each in key.alarms] == own.alarm.dropna().index.tolist()
        assert key.alarm_count == len(key.alarms)


def test_keys_come_worst_first_and_can_be_looked_up(rows):
    reviewed = review(rows, **SETTINGS | {"calibrate": False})
    failures = [len(key.failed) for key in reviewed]
    assert failures == sorted(failures, reverse=True)
    assert failures[0] > failures[-1]
    assert sum(sum(key.statuses.values()) for key in reviewed) == len(rows)
    assert reviewed["b"].key == ("b",)
    with pytest.raises(InputError, match="no row has the key 'd'"):
        reviewed["d"]
