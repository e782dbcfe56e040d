import numpy as np
import pyarrow as pa
import pytest

from nextpatient import ConjugateNormalUpdater, check
from nextpatient.analysis.summary import Summary


def summarise(columns, **settings):
    batch = pa.record_batch(columns)
    summary = Summary(ConjugateNormalUpdater(**settings))
    summary.add(*summary.updater.emit(batch, summary.columns(batch["value"])), str)
    return summary


@pytest.mark.parametrize("limit", [-9, -0.5, 1.8])
def test_a_true_model_draws_no_warning_in_any_of_many_keys_even_if_censored(limit):
    results = np.random.default_rng(0).normal(size=100_000)
    values = np.where(results < limit, f"<{limit}", results.astype(str))
    columns = {"key": np.arange(len(results)) % 200, "value": values}
    summary = summarise(columns, key="key", threshold=1.5, variance=1, prior_mean=0, prior_n=100)
    assert [stream.warnings for stream in summary.by_key()] == [[]] * 200


def test_of_many_keys_those_in_trouble_are_shown():
    random = np.random.default_rng(0)
    keys = np.arange(20_000) % 100
    values = random.normal(0, np.where(keys == 42, 3, 1))
    values[7] = np.inf
    shown = list(summarise({"key": keys, "value": values}, key="key", variance=1).by_key(2))
    assert [stream.key for stream in shown] == [("42",), ("7",)]
    assert "model's 95% intervals held 5" in shown[0].warnings[-1]
    assert shown[1].examples == {"invalid": ["7"]}


@pytest.mark.parametrize(("threshold", "warned"), [(145, True), (145.5, False)])
def test_the_summary_warns_in_the_words_of_check(threshold, warned):
    values = np.random.default_rng(0).normal(140, 2.3, 50_000).round()
    assert not summarise({"value": values}, threshold=threshold).by_key()[0].warnings
    settings = {"threshold": threshold, "variance": 2.3**2}
    [stream] = summarise({"value": values}, **settings).by_key()
    failed = [row for row in check(values, **settings).to_pylist() if not row["passed"]]
    assert [f"{each} The gap is real." for each in stream.warnings] == [
        row["sentence"] for row in failed
    ]
    assert any(f"{(values > 145).sum()} came" in each for each in stream.warnings) == warned


def test_converting_a_result_does_not_carry_it_over_the_threshold(engine):
    columns = {"value": [40, 45, 50, 53, 53, 53, 53, 54], "unit": ["dg"] * 8}
    units = {"unit": "unit", "expected_unit": "g", "unit_factors": {"dg": 0.1}}
    (stream,) = summarise(columns, threshold=5.3, **units).by_key()
    assert 53 * 0.1 > 5.3
    assert "above 5.3 g, and 1 came" in stream.crossings[0]
