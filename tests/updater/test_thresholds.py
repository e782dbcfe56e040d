import numpy as np
import pytest

from nextpatient import ConjugateNormalUpdater, InputError, SettingsError

SETTINGS = {"key": "key", "unit": "unit", "patient": "patient", "id": "id", "monitor": True}
SETTINGS |= {"overrides": {"Na": {"expected_unit": "g", "unit_factors": {"mg": 0.001}}}}


def results(start):
    """Synthetic results of three keys, which shift near their end."""
    numbers = np.arange(start, start + 300)
    values = np.random.default_rng(start).normal(4, 0.5, 300) + 3 * (numbers > 270)
    columns = {"key": ["K", "Na", "k"] * 100, "value": values.round(1), "unit": ["g"] * 300}
    return columns | {"patient": numbers % 170, "id": numbers}


@pytest.mark.parametrize(
    "limits", [{"threshold": 5.0}, {"lower_threshold": 3.0, "threshold": None}]
)
def test_a_new_threshold_gives_what_it_would_have_from_the_start(limits):
    early = ConjugateNormalUpdater(**SETTINGS, threshold=6)
    early.update_batch(results(0))
    changed = ConjugateNormalUpdater.from_bytes(early.to_bytes())
    changed.forecast("K")
    changed.set_thresholds("K", **limits)

    overrides = SETTINGS["overrides"] | {"K": limits, "k": {}}
    always = ConjugateNormalUpdater(**SETTINGS | {"overrides": overrides}, threshold=6)
    always.update_batch(results(0))
    assert changed.to_bytes() == always.to_bytes()
    assert changed.alarms() == always.alarms()
    for updater in (changed, always):
        assert updater.update(4100, "Na", "mg", id="A").result == pytest.approx(4.1)
    assert changed.update(4.1, "K", id="B") == always.update(4.1, "K", id="B")
    assert changed.update_batch(results(300)) == always.update_batch(results(300))


def test_a_first_threshold_brings_its_columns():
    updater = ConjugateNormalUpdater(variance=1)
    assert "p_exceed" not in updater.update(3)
    updater.set_thresholds(threshold=3)
    assert updater.forecast()["p_exceed"] == updater.update_batch([3])["p_exceed"][0].as_py() == 0.5


def test_what_a_store_refuses_is_refused():
    updater = ConjugateNormalUpdater(key="key", threshold=5, columns=["p_exceed"])
    updater.update(4, "K")
    with pytest.raises(InputError, match="no stream 'Na'"):
        updater.set_thresholds("Na", threshold=145)
    with pytest.raises(SettingsError, match="no other setting"):
        updater.set_thresholds("K", half_life=10)
    assert updater.settings.overrides == {}
