"""Synthetic trials, and hospitals in which analyser A reads albumin 2 g/L high."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

BIAS = 2.0


def trial(seed=0, n=80):
    """A synthetic trial whose arms differ in their covariates."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"arm": random.choice(["a", "b"], n), "age": random.integers(20, 90, n)})
    rows["before"] = random.normal(1e6 + (rows.arm == "a"), 1).round(3)
    rows["site"] = random.choice([f"S{at}" for at in range(random.integers(2, 12))], n)
    rows["stage"] = random.choice(["I", "II", "III"], n, p=[0.6, 0.3, 0.1])
    level = rows.before + rows.age / 30 + (rows.site == "S1") + (rows.arm == "a")
    return rows.assign(value=random.normal(level, 1).round(3))


def least_squares(rows, covariates):
    """statsmodels has no guard against large offsets, so they are taken off for it."""
    rows = rows.assign(value=rows.value - 1e6, before=rows.before - 1e6, a=1.0 * (rows.arm == "a"))
    return smf.ols(" + ".join(["value ~ a", *covariates]), rows).fit()


def hospital(seed, patients=300, on_admission=False):
    """Inpatients are low and fall further, and A gets 70% of their samples and 30% of the others'.

    If `on_admission`, A gets each inpatient's first sample instead, and B nearly all the rest.
    """
    random = np.random.default_rng(seed)
    admitted = random.random(patients) < 0.5
    counts = np.where(
        admitted, 1 + random.geometric(0.2, patients), random.geometric(0.6, patients)
    )
    patient = np.repeat(np.arange(patients), counts)
    starts, size = np.repeat(np.cumsum(counts) - counts, counts), len(patient)
    inpatient, first = admitted[patient], np.arange(size) == starts
    gaps = np.where(inpatient, random.gamma(6, 4, size), random.exponential(700, size)) * ~first

    def since_first(steps):
        return np.cumsum(steps) - np.cumsum(steps)[starts]

    hours = since_first(gaps)
    falls = random.normal(-0.03, 0.02, patients)[patient] * np.minimum(hours, 400)
    walks = since_first(random.normal(0, 0.2, size) * np.sqrt(np.minimum(gaps, 48)))
    level = random.normal(np.where(admitted, 34, 43), 4)[patient] + walks + falls * inpatient
    chance = np.where(inpatient, np.where(first, 1, 0.05) if on_admission else 0.7, 0.3)
    on_a = random.random(size) < chance
    minutes = 60 * (random.uniform(0, 2000, patients)[patient] + hours)
    rows = {
        "time": np.datetime64("2024-01-01T00:00:00") + 60 * minutes.astype(int),
        "mrn": patient,
        "ward": np.where(inpatient, "inpatient", "outpatient"),
        "analyser": np.where(on_a, "A", "B"),
        "value": (level + BIAS * on_a + random.normal(0, 0.8, size)).round(),
    }
    order = np.argsort(minutes)
    return {name: column[order] for name, column in rows.items()}
