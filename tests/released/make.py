"""``python -m tests.released.make`` adds a state, a store and their answers in today's format."""

import json
from pathlib import Path

import pyarrow as pa

from nextpatient import ConjugateNormalUpdater, Store
from nextpatient.updater.serial import VERSION

HERE = Path(__file__).parent
SETTINGS = {
    "key": "analyte",
    "unit": "unit",
    "id": "id",
    "result_status": "state",
    "patient": "patient",
    "monitor": True,
    "false_alarm_every": 500,
    "threshold": 12,
    "overrides": {"CRP": {"transform": "log", "half_life": 50}},
}


def history(start, stop):
    """Synthetic rows with limits, a shift and corrections. They are arithmetic, so never change."""
    rows = []
    for at in range(start, stop):
        value = 1 + at * 7919 % 101 / 10 + 9 * (at >= 500)
        corrects = at % 97 == 96
        number = at - 90 if corrects else at
        rows.append(
            {
                "analyte": "CRP" if number % 4 == 0 else "K",
                "value": "<2" if value < 2 else f"{value:.1f}",
                "unit": "mg/L",
                "patient": f"P{at * 31 % 53}",
                "id": f"R{number}",
                "state": "corrected" if corrects else "final",
            }
        )
    return pa.Table.from_pylist(rows)


if __name__ == "__main__":
    state, store = HERE / f"{VERSION}.state", HERE / f"{VERSION}.db"
    if state.exists() or store.exists():
        raise SystemExit(f"Version {VERSION} has its files, and they must not change.")
    updater = ConjugateNormalUpdater(**SETTINGS)
    updater.update_batch(history(0, 600))
    updater.save(state)
    answers = {"forecasts": updater.forecasts().to_pylist(), "alarms": updater.alarms().to_pylist()}
    with Store(store, **SETTINGS) as opened:
        opened.update_batch(history(0, 600))
        answers["recorded"] = opened.alarms().to_pylist()
    state.with_suffix(".json").write_text(json.dumps(answers, indent=1) + "\n")
    Path(f"{store}-lock").unlink(missing_ok=True)
