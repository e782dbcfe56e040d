import io

import matplotlib.style
import numpy as np
import pytest
from matplotlib import dates
from matplotlib.figure import Figure

from nextpatient import ConjugateNormalUpdater, InputError, Settings, read, review
from nextpatient.report import pictures, plots


@pytest.fixture
def axis():
    return Figure().subplots()


def labelled(axis):
    handles, labels = axis.get_legend_handles_labels()
    return dict(zip(labels, handles, strict=True))


def test_every_outlier_and_alarm_is_drawn_and_in_view(axis):
    values = np.random.default_rng(0).normal(size=50_000)
    values[30_000:] += 2
    values[12_345] = 9
    settings = {"monitor": True, "columns": ["outlier", "alarm"]}
    emitted = ConjugateNormalUpdater(**settings).update_batch(values).to_pydict()
    (key,) = review(values, monitor=True)
    plots.plot_results(axis, key)
    outliers = np.flatnonzero(emitted["outlier"])
    assert np.array_equal(labelled(axis)["Outlier"].get_data(), [outliers + 1, values[outliers]])
    assert np.array_equal(labelled(axis)["Alarm"].get_xdata(), np.flatnonzero(emitted["alarm"]) + 1)
    assert axis.get_ylim()[1] > 9


def test_an_implausible_result_is_marked_at_the_edge_and_a_corrected_one_is_gone(axis):
    values = [*np.random.default_rng(0).normal(140, 3, 100), 1400.0]
    plots.plot_results(axis, *review(values))
    assert labelled(axis)["Off scale: 1,400"].get_xydata().tolist() == [[101, axis.get_ylim()[1]]]
    assert axis.get_ylim()[1] < 160
    rows = {"id": [*range(101), 100], "stage": ["F"] * 101 + ["C"], "value": [*values, 140.0]}
    plots.plot_results(axis := Figure().subplots(), *review(rows, id="id", result_status="stage"))
    assert labelled(axis)["Result"].get_xydata()[-1].tolist() == [101, 140]
    assert not any(label.startswith("Off scale") for label in labelled(axis))


@pytest.mark.parametrize(("count", "place"), [(12, 0), (25, 9), (2_000, 700), (20_000, 3)])
def test_a_wild_result_that_was_learned_does_not_flatten_the_plots(axis, count, place):
    values = np.random.default_rng(0).lognormal(0.2, 0.5, count).round(1)
    highest, values[place] = values.max(), 138
    (key,) = review(values, learn_implausible=True)
    plots.plot_results(axis, key)
    assert axis.get_ylim()[1] < 2.5 * highest
    (stars,) = (line for label, line in labelled(axis).items() if label.startswith("Off scale"))
    assert [place + 1, axis.get_ylim()[1]] in stars.get_xydata().tolist()
    if count >= 2_000:  # With few results, the model's own replicates reach that far.
        plots.plot_replicated(axis := Figure().subplots(), key)
        assert axis.get_xlim()[1] < 40


def sample(root, name):
    settings = Settings.from_config(root / f"configs/{name}.toml")
    return next(iter(review(read(root / f"streams/{name}.csv", settings))))


def test_cd4_starts_from_its_prior_and_has_both_tails_shaded(axis, root):
    plots.plot_chances(axis, key := sample(root, "cd4"))
    assert labelled(axis)["Before the data: 36.9%"].get_xydata()[0] == pytest.approx(
        [0, 36.866], 1e-4
    )
    assert labelled(axis)["Next above 0.3"].get_ydata()[-1] == pytest.approx(63.599, 1e-4)
    assert labelled(axis)["Calibrated"].get_ydata()[-1] == 100 * key.forecast.calibrated_p_exceed
    plots.plot_predictive(axis := Figure().subplots(), key.forecast)
    for label, area in (("Above: 63.6%", 0.636), ("Above, prior: 36.9%", 0.369)):
        across, up = labelled(axis)[label].get_paths()[0].vertices.T
        assert abs(np.trapezoid(up, across)) == pytest.approx(area, abs=0.002)


def test_a_drift_is_drawn_from_its_start_with_the_calibrated_forecast(axis, root):
    plots.plot_results(axis, key := sample(root, "shift"))
    assert [text.get_text() for text in axis.texts] == ["From 9 May 2024, 02:06"]
    (bar,) = labelled(axis)["Drift"].get_segments()
    times = np.array(["2024-05-09T02:06", "2024-05-10T22:47"], "datetime64[us]")
    assert bar[:, 0] == pytest.approx(dates.date2num(times), abs=1e-6)
    plots.plot_chances(axis := Figure().subplots(), key)
    chances = {name: line.get_ydata()[-1] for name, line in labelled(axis).items()}
    assert chances == {"Next above 145": pytest.approx(100 * key.forecast.calibrated_p_exceed)}


def test_nothing_is_cut_from_a_picture(monkeypatch):
    values = np.random.default_rng(0).lognormal(15, 1, 400) * np.repeat([1, 9], 200)
    rows = {
        "value": [*map(str, values), "<10000", ">9e8", "1e300"],
        "at": np.arange(403).astype("datetime64[D]"),
    }
    limits = {"threshold": 123456789.125, "lower_threshold": 123456.125, "monitor": True}
    prior = {"prior_mean": 15, "prior_n": 1, "variance": 1, "transform": "log"}
    (key,) = review(rows, time="at", timezone="America/Argentina/Buenos_Aires", **limits, **prior)
    figures, make = [], pictures._figure
    monkeypatch.setattr(
        pictures, "_figure", lambda *size: figures.append(make(*size)) or figures[-1]
    )
    with matplotlib.style.context(pictures.STYLE):
        pictures.course(key, False), pictures.course(key, True), pictures.shapes(key)
        assert len(figures) == 6
        for figure in figures:
            drawn, whole = figure.get_tightbbox(), figure.bbox_inches.padded(0.01)
            assert all(whole.contains(*corner) for corner in drawn.corners())
            assert all(axis.bbox.width > figure.bbox.width / 2 for axis in figure.axes)


def test_censored_results_are_not_drawn_as_exact(axis):
    (key,) = review([4.0, "<3", 5.0, ">6", 4.5], transform="log")
    plots.plot_results(axis, key)
    drawn = {name: labelled(axis)[name].get_xydata().tolist() for name in ("Result", "Below limit")}
    assert drawn == {"Result": [[1, 4], [3, 5], [5, 4.5]], "Below limit": [[2, 3]]}
    assert labelled(axis)["Above limit"].get_marker() == "^"


def test_chances_follow_time_in_its_zone(axis):
    times = np.datetime64("2024-01-01T00:00:00") + 3600 * np.arange(5)
    rows, settings = {"at": times, "value": [1.0, 3, 2, 5, 4]}, {"threshold": 4, "variance": 1}
    settings["calibrate"] = False
    (key,) = review(rows, time="at", timezone="Asia/Tokyo", **settings)
    plots.plot_chances(axis, key)
    places, chances = labelled(axis)["Next above 4"].get_data()
    expected = ConjugateNormalUpdater(**settings).update_batch(rows["value"])["p_exceed"]
    assert places == pytest.approx(dates.date2num(times - np.timedelta64(9, "h")), abs=1e-9)
    assert chances == pytest.approx(100 * expected.to_numpy())
    assert "01:00" in [label.get_text() for label in axis.get_xticklabels()]


def test_times_out_of_order_are_not_an_axis(axis):
    times = np.array(["2024-01-02", "2024-01-01", "2024-01-03"], "datetime64[s]")
    (key,) = review({"at": times, "value": [1.0, 3, 2]}, time="at")
    plots.plot_results(axis, key)
    assert axis.get_xlabel() == "Result number"


def test_a_unit_is_not_mathematics(axis):
    plots.plot_predictive(axis, ConjugateNormalUpdater(variance=1).update(1), r"$\frac{$")
    axis.figure.savefig(io.BytesIO())
    assert axis.get_xlabel() == r"Next result ($\frac{$)"


def test_what_cannot_be_drawn_is_explained(axis):
    (key,) = review([1.0])
    for plot, subject, reason in [
        (plots.plot_chances, key, "threshold"),
        (plots.plot_predictive, key.forecast, "no forecast yet"),
        (plots.plot_replicated, key, "too few"),
        (plots.plot_calibration, key, "too few"),
    ]:
        with pytest.raises(InputError, match=reason):
            plot(axis, subject)
