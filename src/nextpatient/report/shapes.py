"""Plots of a forecast's shape, and of how well the results fit it."""

from matplotlib.axes import Axes

from nextpatient.analysis.checks import KeyChecks
from nextpatient.analysis.review import KeyReview, curves
from nextpatient.errors import InputError
from nextpatient.report import look
from nextpatient.updater.forecast import Forecast
from nextpatient.updater.numerals import percent


def plot_predictive(axis: Axes, forecast: Forecast, unit: str = "") -> None:
    """Draw the model's density of the next result, now and before the data, with tails shaded.

    Parameters
    ----------
    axis : matplotlib.axes.Axes
    forecast : Forecast
        From `update` or `forecast`, or that of one key of a `nextpatient.review`.
    unit : str
        For the label.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nextpatient import ConjugateNormalUpdater
    >>> forecast = ConjugateNormalUpdater(variance=4, threshold=8).update(4)
    >>> plot_predictive(axis := Figure().subplots(), forecast, "mg/L")
    >>> axis.get_legend_handles_labels()[1]
    ['Forecast', 'Above: 7.9%']
    """
    densities = curves.predictive_densities(forecast)
    points, now, prior = densities
    _densities(axis, densities, "Forecast")
    for side, limit, name in look.thresholds(forecast.settings):
        tail = points >= limit if side == "above" else points <= limit
        label = f"{side.capitalize()}: {percent(getattr(forecast, name))}"
        colour = look.PALE_ORANGE if side == "above" else look.MID_BLUE
        axis.fill_between(points[tail], now[tail], color=colour, lw=0, label=label)
        if prior is not None and (before := curves.prior_chance(forecast, side, limit)) is not None:
            axis.fill_between(
                points[tail], prior[tail], facecolor="none", edgecolor=look.GREY, lw=0,
                hatch="////" if side == "above" else "\\" * 4,
                label=f"{side.capitalize()}, prior: {percent(before)}",
            )  # fmt: skip
        if points[0] <= limit <= points[-1]:
            axis.axvline(limit, **look.THRESHOLD)
    look.name_axis(axis.xaxis, "Next result", unit)
    look.legend(axis)


def plot_posterior(axis: Axes, forecast: Forecast, unit: str = "") -> None:
    """Draw the prior and posterior of the true mean, or under a transform the true median.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nextpatient import ConjugateNormalUpdater
    >>> forecast = ConjugateNormalUpdater(variance=0.1, transform="log").update(4)
    >>> plot_posterior(axis := Figure().subplots(), forecast, "mg/L")
    >>> axis.get_xlabel()
    'True median (mg/L)'
    """
    _densities(axis, curves.posterior_densities(forecast), "Posterior")
    centre = "mean" if forecast.settings.power is None else "median"
    look.name_axis(axis.xaxis, f"True {centre}", unit)
    look.legend(axis)


def plot_replicated(axis: Axes, key: KeyReview) -> None:
    """Draw a histogram of the latest results, over the range of replicated histograms.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nextpatient import review
    >>> (key,) = review([number * 7 % 11 for number in range(50)])
    >>> plot_replicated(axis := Figure().subplots(), key)
    >>> axis.get_legend_handles_labels()[1]
    ['Observed', 'Replicated']
    """
    edges, observed, fewest, most, logarithmic = curves.replicated_histogram(_checks(key))
    axis.stairs(observed, edges, color=look.INK, linewidth=1.3, label="Observed", zorder=3)
    axis.stairs(most, edges, baseline=fewest, fill=True, color=look.MID_BLUE, label="Replicated")
    axis.set(xscale="log" if logarithmic else "linear", xlim=edges[[0, -1]], ylabel="Results")
    axis.set_ylim(0, max(1.05 * observed.max(), 1.05 * most.max(), 5))
    look.plain_ticks(axis.xaxis)
    look.plain_ticks(axis.yaxis)
    look.name_axis(axis.xaxis, "Result", key.unit, logarithmic)
    look.tidy(axis)
    look.legend(axis)


def plot_calibration(axis: Axes, key: KeyReview | KeyChecks) -> None:
    """Draw the share of results that lay under each quantile of the forecast made before them.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nextpatient import review
    >>> (key,) = review([number * 7 % 11 for number in range(50)])
    >>> plot_calibration(axis := Figure().subplots(), key)
    >>> axis.get_xlabel()
    'Forecast share under a level'
    """
    checks = _checks(key) if isinstance(key, KeyReview) else key
    (chances, shares), margin = checks.calibration, curves.calibration_margin(checks)
    axis.plot(chances, shares, color=look.INK, linewidth=1.4, label="Observed", zorder=3)
    axis.fill_between(
        chances, chances - margin, chances + margin, color=look.MID_BLUE, lw=0, label="Close enough"
    )
    axis.plot([0, 1], [0, 1], color=look.BLUE, linewidth=0.5)
    axis.set(xlim=(0, 1), ylim=(0, 1))
    axis.set(xlabel="Forecast share under a level", ylabel="Observed share")
    for along in (axis.xaxis, axis.yaxis):
        along.set_ticks([0, 0.5, 1], ["0", "50%", "100%"])
    look.tidy(axis)
    look.legend(axis)


def _checks(key: KeyReview) -> KeyChecks:
    if key.checks is None:
        raise InputError("this key has too few results to have been checked: choose another")
    return key.checks


def _densities(axis: Axes, densities: curves.Densities, name: str) -> None:
    points, now, prior = densities
    axis.plot(points, now, color=look.BLUE, linewidth=1.6, label=name, zorder=3)
    axis.fill_between(points, now, color=look.PALE_BLUE, linewidth=0)
    peak = now.max()
    if prior is not None:
        axis.plot(points, prior, color=look.GREY, linestyle=":", linewidth=1.6, label="Prior")
        peak = max(peak, min(prior.max(), 3 * peak))
    axis.set(xlim=points[[0, -1]], ylim=(0, 1.06 * peak or 1), yticks=[], ylabel="Density")
    look.plain_ticks(axis.xaxis)
    look.tidy(axis)
