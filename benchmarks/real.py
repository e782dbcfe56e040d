"""Real results in time order. The files are other people's, and are not part of this project.

NEXTPATIENT_DATA names a folder with them. `docs/figures.md` gives their names and sources. Without
it, the figures that need them are left out.
"""

import functools
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

FOLDER = Path(folder) if (folder := os.environ.get("NEXTPATIENT_DATA")) else None
DAY = np.timedelta64(1, "D")

# The model's constants were chosen on twelve other analytes of the same demo.
_HELD_OUT = [
    "chloride",
    "BUN",
    "calcium",
    "bicarbonate",
    "WBC x 1000",
    "MCV",
    "RDW",
    "-lymphs",
    "magnesium",
    "AST (SGOT)",
    "total bilirubin",
    "alkaline phos.",
    "PTT",
    "pH",
    "paO2",
    "CPK",
]


class Series(NamedTuple):
    """One stream's results, and their patients and times where those are known."""

    value: np.ndarray
    patient: np.ndarray | None = None
    time: np.ndarray | None = None

    def columns(self, part: slice = slice(None)) -> dict[str, np.ndarray]:
        return {name: each[part] for name, each in self._asdict().items() if each is not None}


def _by_analyte(frame: pd.DataFrame) -> dict[str, Series]:
    groups = frame.sort_values("time", kind="stable").groupby("analyte")
    return {
        name: Series(*(rows[each].to_numpy() for each in Series._fields)) for name, rows in groups
    }


def _overlapped(frame: pd.DataFrame, days: int, seed: int) -> pd.DataFrame:
    """Start each patient's stay on a random one of so many days."""
    codes, patients = pd.factorize(frame["patient"])
    starts = np.random.default_rng(seed).integers(days, size=len(patients)) * DAY
    began = frame.groupby("patient")["time"].transform("min").dt.floor("D")
    return frame.assign(time=pd.Timestamp("2020") + (frame["time"] - began) + starts[codes])


@functools.cache
def export(overlap: int | None = None, least: int = 0) -> dict[str, Series]:
    """The export's analytes, without results that are not numbers. `overlap` is a seed."""
    frame = pd.read_csv(FOLDER / "mimic3_demo_labevents.csv", dtype={"value": str})
    frame = frame[frame["value"].fillna("").str.fullmatch(r"\d*\.?\d+")].astype({"value": float})
    frame = frame.assign(
        analyte=frame["label"], patient=frame["subject_id"], time=pd.to_datetime(frame["charttime"])
    )
    series = _by_analyte(frame if overlap is None else _overlapped(frame, 30, overlap))
    return {name: each for name, each in series.items() if len(each.value) >= least}


@functools.cache
def eicu(patients: int = 2_500, most: int = 1_000) -> dict[str, Series]:
    """The held-out analytes of so many stays, eight beginning a day, with `most` results each."""
    frame = pd.read_csv(FOLDER / "eicu_demo_lab.csv").dropna()
    frame.columns = ["patient", "minutes", "analyte", "value"]
    chosen = np.random.default_rng(0).permutation(frame["patient"].unique())[:patients]
    frame = frame[frame["patient"].isin(chosen) & frame["analyte"].isin(_HELD_OUT)]
    frame = frame.assign(time=pd.to_datetime(frame["minutes"], unit="m")).sort_values("time")
    frame = frame[frame.groupby(["analyte", "patient"]).cumcount() < most]
    return _by_analyte(_overlapped(frame, patients // 8, 0))


@functools.cache
def nhanes() -> pd.DataFrame:
    """A column for each analyte, by survey cycle."""
    return pd.read_csv(FOLDER / "nhanes_chemistry.csv", index_col="cycle")


def surveys() -> dict[str, Series]:
    return {name: Series(column.dropna().to_numpy()) for name, column in nhanes().items()}


@functools.cache
def controls(skip: int = 0) -> dict[str, Series]:
    """Ten of Biovarase's streams, longest first, without their zeros."""
    frame = pd.read_csv(FOLDER / "biovarase_qc.csv").query("result != 0")
    groups = frame.sort_values("received", kind="stable").groupby(["test", "level"])
    longest = sorted(groups, key=lambda each: -len(each[1]))[skip : skip + 10]
    return {str(name): Series(rows["result"].to_numpy()) for name, rows in longest}
