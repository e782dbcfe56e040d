"""What holds for any results, settings, batching and save point."""

import math
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from nextpatient import ConjugateNormalUpdater
from nextpatient.engine import compiler
from tests import reference

LIMITS = {"threshold": 6.0, "lower_threshold": 2.0}
PRIORS = [
    {},
    {"variance": 2.0},
    {"variance": 2.0, "prior_mean": 1.0, "prior_variance": 0.5},
    {"prior_mean": 1.5, "prior_n": 0.3},
    {"variance_guess": 0.4, "variance_df": 2.5},
    {"prior_mean": 1.5, "prior_n": 4, "variance_guess": 0.4, "variance_df": 2.5},
]
models = st.builds(
    lambda prior, half_life, transform: prior | half_life | {"transform": transform},
    st.sampled_from(PRIORS),
    st.sampled_from([{}, {"half_life": 1.5}, {"half_life": 30}]),
    st.sampled_from(["none", "log", 0.5, -1]),
)
results = st.integers(1, 1000).map(lambda hundredths: hundredths / 100)
reports = results | st.sampled_from([None, "x", math.inf, -1.0, "<1", "<2", "<3", ">8", ">9"])
rows = st.lists(
    st.fixed_dictionaries(
        {
            "value": reports,
            "key": st.sampled_from(["a", "b", "a much longer key, of several words", None]),
            "unit": st.sampled_from(["mg/dL", "MG/DL", "mg/dl", "g/L", None]),
        }
    ),
    min_size=1,
    max_size=30,
)


def everything(**settings):
    updater = ConjugateNormalUpdater(**LIMITS, **settings)
    return ConjugateNormalUpdater(updater.settings, columns=updater.settings.available)


def keyed(model, other):
    unset = dict.fromkeys(name for prior in [*PRIORS, {"half_life": 1}] for name in prior)
    return everything(key="key", unit="unit", overrides={"b": unset | other}, **model)


@settings(max_examples=120)
@given(models, st.lists(results, min_size=1, max_size=12))
def test_every_column_against_the_closed_form(model, values):
    last = everything(**model).update_batch(values).to_pylist()[-1]
    expected = reference.row(values, **LIMITS, **model)
    for name, value in expected.items():
        close = pytest.approx(value, rel=1e-9, abs=1e-12) if isinstance(value, float) else value
        assert last[name] == close, name
    assert (last["p_exceed"] is None) == ("p_exceed" not in expected)
    assert (last["pit"] is None) == ("pit" not in expected)
    for end, mass in (("lower", 0.975), ("upper", 0.025)):
        if last[end] is not None and 1e-6 < abs(last[end]) < 1e6:
            y = reference.on_scale(last[end], model["transform"])
            t = (y - expected["predictive_mean"]) / expected["predictive_scale"]
            assert reference.upper_tail(t, expected["df"]) == pytest.approx(mass)


@given(models, models, rows, st.data())
def test_any_chunking_and_save_point(model, other, rows, data):
    whole, pieces = keyed(model, other), keyed(model, other)
    expected, emitted = whole.update_batch(rows).to_pylist(), []
    while len(emitted) < len(rows):
        chunk = rows[len(emitted) :][: data.draw(st.integers(1, 8))]
        if data.draw(st.booleans()):
            emitted += pieces.update_batch(chunk).to_pylist()
        else:
            emitted += [pieces.update(**row).to_dict() for row in chunk]
        if data.draw(st.booleans()):
            pieces = ConjugateNormalUpdater.from_bytes(pieces.to_bytes())
    assert emitted == expected
    assert pieces.to_bytes() == whole.to_bytes()


@given(models, models, rows)
def test_any_interleaving_of_keys(model, other, rows):
    order = sorted(range(len(rows)), key=lambda at: rows[at]["key"] or "", reverse=True)
    mixed, grouped = keyed(model, other), keyed(model, other)
    expected = mixed.update_batch(rows).take(order)
    assert grouped.update_batch([rows[at] for at in order]).to_pylist() == expected.to_pylist()
    assert grouped.to_bytes() == mixed.to_bytes()


@settings(max_examples=40)
@given(models, models, rows)
def test_interpreted_and_compiled_give_the_same_bits(model, other, rows):
    outcomes = []
    for mode in ("interpreted", "compiled"):
        with mock.patch.object(compiler, "mode", mode):
            updater = keyed(model, other)
            outcomes.append((updater.update_batch(rows).to_pylist(), updater.to_bytes()))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("key", [None, "key"])
def test_a_batch_large_enough_for_two_threads(key):
    random = np.random.default_rng(0)
    values = random.lognormal(1, 0.5, 300_001)
    values[random.integers(0, len(values), 1000)] = np.nan
    table = pa.table({"value": values, "key": random.integers(0, 50, len(values))})
    whole, pieces = everything(key=key, half_life=900), everything(key=key, half_life=900)
    emitted = whole.update_batch(table)
    emitted.validate(full=True)
    assert emitted.equals(pa.Table.from_batches(pieces.replay(table.to_batches(7001))))
    assert whole.to_bytes() == pieces.to_bytes()


@pytest.mark.parametrize("known", [True, False])
def test_pit_is_uniform_under_the_model_from_the_first_result(known):
    random, streams = np.random.default_rng(3), 5000
    variances = np.full(streams, 2.0) if known else 5 * 2.0 / random.chisquare(5, streams)
    means = random.normal(7, np.sqrt(variances / 3))
    values = random.normal(means, np.sqrt(variances), (8, streams))
    spread = {"variance": 2.0} if known else {"variance_guess": 2.0, "variance_df": 5}
    updater = ConjugateNormalUpdater(key="key", prior_mean=7, prior_n=3, **spread)
    emitted = updater.update_batch({"value": values.ravel(), "key": np.tile(range(streams), 8)})
    for pit in (np.array(emitted["pit"]), np.array(emitted["pit"])[:streams]):
        assert stats.kstest(pit, "uniform").pvalue > 0.01
