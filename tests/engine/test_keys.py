import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpatient import ConjugateNormalUpdater, InputError
from nextpatient.engine import streams
from nextpatient.engine.keys import KeyIndex

names = st.builds(
    bytes.__add__, st.sampled_from([b"", b"x" * 7, b"x" * 15, b"x" * 40]), st.binary(max_size=2)
)


@given(st.lists(st.tuples(st.lists(names, max_size=60), st.booleans()), max_size=6))
def test_numbers_names_as_a_dict_does_even_after_taking_some_back(batches):
    index, numbers = KeyIndex(1000), {b"": 0}
    for batch, undone in batches:
        before = dict(numbers)
        slots = index.add(pa.array(batch, pa.large_binary()))
        assert slots.tolist() == [numbers.setdefault(name, len(numbers)) for name in batch]
        if undone:
            numbers = before
            index.truncate(len(before))
    assert index.names().to_pylist() == list(numbers)


def test_many_keys():
    keys = np.random.default_rng(0).permutation(np.tile(np.arange(100_000), 2))
    updater = ConjugateNormalUpdater(key="key")
    updater.update_batch({"key": pa.array(keys).cast(pa.string()), "value": keys})
    forecasts = updater.forecasts()
    assert set(forecasts["n"].to_pylist()) == {2}
    assert forecasts["key"].cast(pa.float64()) == forecasts["sample_mean"]


def test_too_many_keys_are_refused_and_none_is_kept(monkeypatch):
    monkeypatch.setattr(streams, "MOST_KEYS", 100)
    updater = ConjugateNormalUpdater(key="key")
    updater.update_batch({"key": range(90), "value": range(90)})
    before = updater.to_bytes()
    with pytest.raises(InputError, match="more than 100 keys"):
        updater.update_batch({"key": range(101), "value": range(101)})
    assert updater.to_bytes() == before
    assert len(updater.update_batch({"key": range(100), "value": range(100)})) == 100


def test_a_batch_looked_up_by_two_threads_still_adds_its_late_names_in_order():
    numbers = np.random.default_rng(0).integers(1, 50, 300_000)
    numbers[[100_000, 200_000, 250_000, 299_999]] = 900, 800, 900, 700
    names = pa.array(numbers, mask=np.arange(len(numbers)) == 150_000).cast(pa.string())
    names, index, expected = names.cast(pa.large_binary()), KeyIndex(1000), {None: 0}
    slots = index.add(names).tolist()
    assert slots == [expected.setdefault(name, len(expected)) for name in names.to_pylist()]
