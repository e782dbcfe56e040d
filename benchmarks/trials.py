"""Trial answers: how long each takes, on the Crohn's disease example of RBesT's manual."""

from collections.abc import Iterator

import numpy as np

import nextpatient
from benchmarks.timing import race, table, verdict

MOST_MILLISECONDS = 50
STUDIES = {"n": [74, 166, 328, 20, 25, 58], "mean": [-51, -49, -36, -47, -90, -54], "sd": 88}
RULE = [(0.95, 0), (0.5, 50)]
SCENARIOS = [(-50, -50 - gap) for gap in (0, 40, 50, 60, 70)]


def interim(placebo: dict, active: dict) -> nextpatient.ConjugateNormalUpdater:
    arms = {"placebo": placebo, "active": active}
    trial = nextpatient.ConjugateNormalUpdater(key="arm", overrides=arms)
    trial.update_summary(10, -45, 88, key="placebo")
    trial.update_summary(20, -100, 88, key="active")
    return trial


def sections() -> Iterator[str]:
    def studies() -> list[dict[str, float]]:
        return nextpatient.prior_from_studies(**STUDIES, tau_scale=44, overall_mean=(0, 88))

    def design(looks: list[tuple[int, int]], **more: object) -> np.ndarray:
        return nextpatient.operating_characteristics(
            placebo, active, looks=looks, true_means=SCENARIOS, rule=RULE, **more
        ).success.to_numpy()

    def success(trial: nextpatient.ConjugateNormalUpdater) -> float:
        return trial.compare("placebo", "active").chance_of_success((10, 20), RULE)

    placebo = {"variance": 88**2, "prior_mixture": studies(), "robust_weight": 0.2}
    active = {"variance": 88**2, "prior_mean": -50, "prior_n": 1}
    known, learned = interim(placebo, active), interim({}, {})
    assert abs(sum(part["weight"] * part["mean"] for part in studies()) + 49.8) < 0.05
    assert abs(design([(20, 40)])[2] - 0.5) < 0.02  # The true difference is the rule's margin.
    assert 0.4 < success(known) < 0.7
    four_looks = [(5 * look, 10 * look) for look in range(1, 5)]
    seconds = race(
        {
            "A prior from six studies": studies,
            "Its effective sample size": lambda: known.forecast("placebo").prior_effective_n,
            "A contrast, with its interval": lambda: known.compare("placebo", "active").interval(),
            "Chance of success": lambda: success(known),
            "Operating characteristics: five scenarios": lambda: design([(20, 40)]),
            "The same with four looks and futility": lambda: design(
                four_looks, futility=[(0.9, 40)]
            ),
            "Chance of success, learning both variances": lambda: success(learned),
        }
    )
    rows = [(name, 1e3 * s, verdict(1e3 * s < MOST_MILLISECONDS)) for name, s in seconds.items()]
    yield table(["Answer", "ms", f"Under {MOST_MILLISECONDS} ms"], rows)
    yield (
        "The placebo arm has a robust prior of five components, and the rule has two criteria. "
        "The last row has no priors, and is a simulation."
    )
