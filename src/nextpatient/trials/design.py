"""How often a rule would stop a trial, and rightly or wrongly, before any patient is seen."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nextpatient.errors import InputError
from nextpatient.settings import Settings, StreamSettings
from nextpatient.trials import quadrature
from nextpatient.trials.contrast import check_one_scale
from nextpatient.trials.linear import Joint
from nextpatient.trials.prior import Prior
from nextpatient.trials.rules import Plan, Rules, check_no_forgetting, pairs

if TYPE_CHECKING:
    import pandas as pd


def operating_characteristics(
    first: Mapping[str, Any] | StreamSettings,
    second: Mapping[str, Any] | StreamSettings,
    *,
    looks: Sequence[tuple[int, int]],
    true_means: Sequence[tuple[float, float]],
    rule: Rules,
    futility: Rules = (),
    true_sd: float | tuple[float, float] | None = None,
    shared_variance: bool = False,
) -> "pd.DataFrame":
    """How often a two-arm trial would succeed or stop for futility, and how large it would be.

    Parameters
    ----------
    first, second : dict or StreamSettings
        Each arm's settings: its prior, and its `variance` if that is known.
    looks : list of (int, int)
        The number of patients that each arm will have had at each look. The last is the end.
    true_means : list of (float, float)
        The two arms' true means, on the model's scale, in each scenario.
    rule : list of (probability, margin)
        A look succeeds if P(first − second > margin) > probability, for every pair. For a rule
        that differs by look, give such a list for each. An empty one never stops the trial.
    futility : list of (probability, margin), optional
        A look that does not succeed stops the trial if P(first − second < margin) > probability,
        for every pair. It too can be a list for each look.
    true_sd : float or (float, float), optional
        The true sd of results. It is that of `variance` if not given.
    shared_variance : bool
        Whether the analysis learns one variance from both arms. For an adjusted analysis, set it
        and give as `true_sd` the sd that the covariates leave.

    Returns
    -------
    pandas.DataFrame
        A row for each scenario and look. `success` and `futility` are the chances of having
        stopped so by that look, and `expected_n` is the mean number of patients by then.

    Notes
    -----
    With known variances this is a quadrature, right to about 1e-4. With a learned variance, or if
    an arm gains patients before some looks and almost none before others, it is a simulation with
    fixed numbers, whose standard error is about 0.002.

    Examples
    --------
    Five looks raise a type I error of 2.5% to 7.1%.

    >>> arm, looks = {"variance": 1}, [(10, 10), (20, 20), (30, 30), (40, 40), (50, 50)]
    >>> table = operating_characteristics(
    ...     arm, arm, looks=looks, true_means=[(0, 0)], rule=[(0.975, 0)]
    ... )
    >>> table.success.round(3).tolist()
    [0.025, 0.042, 0.054, 0.063, 0.071]

    O'Brien and Fleming's boundary for two looks keeps it at 2.5%.

    >>> table = operating_characteristics(
    ...     arm, arm, looks=looks[1:4:2], true_means=[(0, 0)], rule=[[(0.9974, 0)], [(0.976, 0)]]
    ... )
    >>> table.success.round(4).tolist()
    [0.0026, 0.025]
    """
    import pandas as pd

    arms = _arm(first), _arm(second)
    check_one_scale(arms[0].power, arms[1].power)
    priors = Prior.of_settings(arms[0]), Prior.of_settings(arms[1])
    joint = Joint.of_settings(*arms) if shared_variance else None
    if arms[0].variance:  # Arms that share a known variance are still independent.
        joint = None
    plan = Plan.checked(priors, looks, rule, futility, joint)
    means = pairs(true_means, "true_means is a list of pairs, such as [(0, 0), (5, 0)]")
    sds = np.broadcast_to(_true_sds(arms, true_sd), means.shape)
    if quadrature.suits(plan):
        chances = quadrature.stopping_chances(plan, means, sds)
    else:
        from nextpatient.trials import simulation

        chances = simulation.stopping_chances(plan, means, sds)

    success, futile = np.cumsum(chances, axis=-1).clip(0, 1)
    reached = 1 - (success + futile) + chances.sum(axis=0)
    totals = np.array(looks, np.int64)
    columns = {
        "first_mean": means[:, :1],
        "second_mean": means[:, 1:],
        "look": np.arange(1, len(totals) + 1),
        "first_n": totals[:, 0],
        "second_n": totals[:, 1],
        "success": success,
        "futility": futile,
        "expected_n": np.cumsum(reached * np.diff(totals.sum(axis=1), prepend=0), axis=-1),
    }
    return pd.DataFrame(
        {name: np.broadcast_to(column, success.shape).ravel() for name, column in columns.items()}
    )


def _arm(given: Mapping[str, Any] | StreamSettings) -> StreamSettings:
    stream = given if isinstance(given, StreamSettings) else Settings.parse(**given)
    check_no_forgetting(stream)
    return stream


def _true_sds(arms: Sequence[StreamSettings], given: object) -> Any:
    if given is None:
        if not all(arm.variance for arm in arms):
            raise InputError("an arm learns its variance, so give true_sd, the sd of its results")
        return [math.sqrt(arm.variance or 0.0) for arm in arms]
    expected = "true_sd is a positive number, or one for each arm"
    sds = pairs([(given, given) if np.isscalar(given) else given], expected)
    if sds.min() <= 0:
        raise InputError(f"{expected}, not {given!r}")
    return sds
