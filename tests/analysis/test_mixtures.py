import numpy as np
import pytest

from nextpatient import ConjugateNormalUpdater, check, fit, review

FAR_APART = [{"weight": 0.5, "mean": mean, "variance": 0.05} for mean in (-3, 3)]
SETTINGS = {"variance": 1, "prior_mixture": FAR_APART, "threshold": 1}


def test_the_reports_band_is_the_mixtures_interval():
    values = np.random.default_rng(0).normal(size=12)
    updater = ConjugateNormalUpdater(**SETTINGS)
    after = [*map(updater.update, values)]
    (key,) = review(values, **SETTINGS)
    for end in ("lower", "upper"):
        assert key.trace.spans[end] == pytest.approx([each[end] for each in after])


def test_short_streams_from_a_prior_with_two_peaks_pass_only_with_that_prior():
    random = np.random.default_rng(0)
    means = random.choice([-3, 3], 2_000) + 0.05**0.5 * random.normal(size=2_000)
    data = {"id": np.arange(2_000), "value": random.normal(means)}

    def calibrated(**settings):
        rows = check(data, key="id", **settings).to_pylist()
        return next(row["passed"] for row in rows if row["check"] == "calibration")

    assert calibrated(**SETTINGS)
    assert not calibrated(variance=1, prior_mean=0, prior_variance=9.05)


def test_a_fit_replaces_a_mixture_or_keeps_it_where_results_are_few():
    data = {"arm": ["a"] * 60 + ["b"], "value": np.random.default_rng(0).normal(size=61)}
    settings = fit(data, key="arm", robust_weight=0.1, **SETTINGS).settings
    assert [len(settings.stream(arm).prior_components) for arm in "ab"] == [1, 3]
