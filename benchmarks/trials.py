"""Trials: the time of each answer and of a large `compare`, and the coverage of paired ones."""

import logging
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import nextpatient
from benchmarks.timing import race, table, verdict
from tests.trials.synthetic import BIAS, hospital

MOST_REPLAYS = 3
COVARIATES = ("baseline", "age", "sex", "stage", "site")
MOST_MILLISECONDS = 50
STUDIES = {"n": [74, 166, 328, 20, 25, 58], "mean": [-51, -49, -36, -47, -90, -54], "sd": 88}
RULE = [(0.95, 0), (0.5, 50)]
SCENARIOS = [(-50, -50 - gap) for gap in (0, 40, 50, 60, 70)]

run = partial(subprocess.run, check=True, capture_output=True)


def interim(placebo: dict, active: dict) -> nextpatient.ConjugateNormalUpdater:
    arms = {"placebo": placebo, "active": active}
    trial = nextpatient.ConjugateNormalUpdater(key="arm", overrides=arms)
    trial.update_summary(10, -45, 88, key="placebo")
    trial.update_summary(20, -100, 88, key="active")
    return trial


def answers() -> Iterator[str]:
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
        "The example is Crohn's disease, from RBesT's manual. The placebo arm has a robust prior "
        "of six components, and the rule has two criteria. The last row "
        "has no priors, and is a simulation."
    )


def large_trial(rows: int) -> pa.Table:
    """A synthetic trial at 60 sites, whose arms differ by 0.5."""
    random = np.random.default_rng(0)
    sizes = {"arm": 2, "sex": 2, "stage": 5, "site": 60}
    codes = {name: random.integers(size, size=rows) for name, size in sizes.items()}
    baseline, age = random.normal(5, 1, rows).round(2), random.integers(20, 90, rows)
    value = random.normal(baseline + age / 50 + codes["site"] / 60 + codes["arm"] / 2, 1).round(2)
    labels = {
        name: pa.array([f"{name} {code}" for code in range(size)]).take(codes[name])
        for name, size in sizes.items()
    }
    return pa.table(labels | {"baseline": baseline, "age": age, "value": value})


def megabytes(command: list[object]) -> float:
    """The most that a command holds. A child inherits its parent's peak, so a small one runs it."""
    program = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:]);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(run([sys.executable, "-c", program, *command]).stdout) / 1e3


def commands() -> Iterator[str]:
    rows, command = [], [sys.executable, "-m", "nextpatient"]
    flags = ["--key", "arm", "arm 1", "arm 0", *(f"--adjust-for={name}" for name in COVARIATES)]
    writers = {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table}
    with tempfile.TemporaryDirectory() as folder:
        for kind, millions in (("csv", 1), ("csv", 4), ("parquet", 1)):
            source, out = Path(folder, f"trial.{kind}"), Path(folder, f"out.{kind}")
            writers[kind](large_trial(millions * 10**6), source)
            contrast = nextpatient.compare(
                nextpatient.read(source, key="arm"), "arm 1", "arm 0", adjust_for=COVARIATES
            )
            assert abs(contrast.mean - 0.5) < 0.01
            jobs = {
                "replay": [*command, "replay", source, "--out", out],
                "compare": [*command, "compare", source, *flags, "--out", out],
            }
            replay, compare = race({n: partial(run, job) for n, job in jobs.items()}).values()
            ratio, met = compare / replay, verdict(compare <= MOST_REPLAYS * replay)
            rows.append(
                [
                    f"{millions}M rows of {kind}",
                    replay,
                    compare,
                    ratio,
                    met,
                    megabytes(jobs["compare"]),
                ]
            )
    header = ["File", "`replay`, s", "`compare`, s", "Ratio", f"At most {MOST_REPLAYS}", "Peak MB"]
    yield table(header, rows)
    yield "`compare` adjusts a synthetic trial for two slopes, and for 2, 5 and 60 groups."


def coverage() -> Iterator[str]:
    logging.getLogger("nextpatient").setLevel(logging.ERROR)
    rows = []
    for on_admission, routing in ((False, "70% of inpatients' samples"), (True, "Admissions")):
        for patients in (100, 1000):
            hospitals = (hospital(seed, patients, on_admission) for seed in range(10_000, 12_000))
            roles = {"key": "analyser", "patient": "mrn", "time": "time"}
            ends = np.array(
                [nextpatient.compare(h, "A", "B", **roles).interval() for h in hospitals]
            )
            held = float(100 * np.mean((ends[:, 0] < BIAS) & (ends[:, 1] > BIAS)))
            rows.append([routing, patients, float(ends.mean()), held, verdict(93 <= held <= 97)])
    yield table(["Analyser A gets", "Patients", "Mean estimate", "Held, %", "93 to 97%"], rows)
    yield "Each row is 2,000 synthetic hospitals, in which A reads 2 g/L high and inpatients fall."


def sections() -> Iterator[str]:
    yield from answers()
    yield from commands()
    yield from coverage()
