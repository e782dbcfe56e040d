"""The monitor on results that depend on one another, as real ones do. Part of `monitor`."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

import nextpatient
from benchmarks import real
from benchmarks.monitor_baselines import autoregression, mixed_hospital
from benchmarks.real import Series
from benchmarks.timing import table, verdict

PROMISE, _LENGTH = 10_000, 20_000  # The second is of each synthetic run.


def alarms_of(data: Any, **settings: Any) -> pd.DataFrame:
    updater = nextpatient.ConjugateNormalUpdater(monitor=True, columns="alarm", **settings)
    updater.update_batch(data)
    return updater.alarms().to_pandas()


def _over_promised(columns: dict[str, np.ndarray], **settings: Any) -> float:
    count = len(columns["value"])
    runs = columns | {"run": np.arange(count) // _LENGTH}
    return len(alarms_of(runs, key="run", false_alarm_every=PROMISE, **settings)) * PROMISE / count


def untouched(generator: np.random.Generator) -> str:
    rows: list[list[Any]] = []
    for correlation in (0.3, 0.7, 0.9):
        ratio = _over_promised({"value": autoregression(3_000_000, correlation, generator)})
        rows.append(
            [f"AR(1) at {correlation}, synthetic", f"{ratio:.2f}x", f"2x: {verdict(ratio <= 2)}"]
        )
    ward = mixed_hospital(3_000_000, generator)
    ratio = _over_promised(ward, patient="patient", adjust_for="source")
    name = (
        "Emergency, ward, clinic and dialysis patients, synthetic, with `patient` and `adjust_for`"
    )
    rows.append([name, f"{ratio:.2f}x", f"0.5x to 1.5x: {verdict(0.5 <= ratio <= 1.5)}"])
    cases = real.FOLDER and (
        ("The export", real.export(), None, 25),
        ("The same with `patient`", real.export(), "patient", 4),
        ("The same with its stays overlapped", real.export(0), "patient", None),
        ("Biovarase", real.controls(), None, 18),
        ("Its next ten streams, held out", real.controls(10), None, None),
        ("eICU with `patient`, held out", real.eicu(), "patient", None),
    )
    for name, series, patient, most in cases or ():
        count = sum(len(alarms_of(each.columns(), patient=patient)) for each in series.values())
        results = sum(len(each.value) for each in series.values())
        target = "" if most is None else f"{most}: {verdict(count <= most)}"
        rows.append([name, f"{count} in {results:,} results", target])
    return table(["With no fault added", "Alarms", "At most"], rows)


def _trials(series: Iterable[Series], sds: float, patient: str | None) -> pd.DataFrame:
    """A row for each series and side. A median beyond the horizon counts as just beyond it."""
    tables = (
        nextpatient.simulate(each.columns(), sds=[-sds, sds], horizon=100, patient=patient)
        for each in series
        if len(each.value) > 400
    )
    rows = pd.concat(each.to_pandas()[1:] for each in tables)
    return rows.fillna({"median": 101, "ewma_median": 101})


def against_ewma(generator: np.random.Generator) -> str:
    wandering = [Series(autoregression(3_000, each, generator)) for each in (0.3, 0.7, 0.9) * 4]
    cases = {"AR(1), synthetic": (wandering, None)}
    if real.FOLDER:
        overlapped = [each for seed in range(3) for each in real.export(seed).values()]
        cases |= {
            "The export": (real.export().values(), None),
            "The same with `patient`": (real.export().values(), "patient"),
            "The same with its stays overlapped": (overlapped, "patient"),
            "Biovarase": (real.controls().values(), None),
            "eICU with `patient`, held out": (real.eicu().values(), "patient"),
        }
    rows = []
    for name, (series, patient) in cases.items():
        small, large = (_trials(series, sds, patient) for sds in (1, 3))
        pairs = [each[["median", "ewma_median"]].median().tolist() for each in (small, large)]
        cells = [" : ".join("over 100" if x > 100 else f"{x:g}" for x in pair) for pair in pairs]
        met = all(ours <= theirs for ours, theirs in pairs)
        missed = (f"{large[name].mean():.1%}" for name in ("missed", "ewma_missed"))
        rows.append([name, *cells, verdict(met), " : ".join(missed)])
    return table(["nextpatient : EWMA", "1 sd", "3 sd", "No longer", "3 sd missed for 100"], rows)


def documented_changes() -> str:
    """The changes of method that NHANES's own notes describe."""
    caught = []
    for analyte, year in (("creatinine", 2001), ("albumin", 2017), ("ast", 2017)):
        results = real.nhanes()[analyte].dropna()
        start = np.searchsorted(results.index, year)
        after = alarms_of(results.to_numpy()).query(f"n > {start}")["n"].min() - start
        caught.append(f"{after:,.0f} results into {year} ({analyte.replace('ast', 'AST')})")
    return f"NHANES's documented changes raise alarms {', '.join(caught)}."


def sections(generator: np.random.Generator) -> Iterator[str]:
    yield "### Results that depend on one another"
    yield (
        f"All are at the default of 1 in {PROMISE:,}. "
        "Synthetic rates are over those promised, in runs "
        f"of {_LENGTH:,}. Some alarms of the real series may be true changes."
    )
    yield untouched(generator)
    yield (
        "Median results to an alarm, from `simulate`. The EWMA is tuned for each series and size, "
        "and raises as many alarms as we do with no fault."
    )
    yield against_ewma(generator)
    if real.FOLDER:
        yield documented_changes()


if __name__ == "__main__":
    print(*sections(np.random.default_rng(0)), sep="\n\n")
