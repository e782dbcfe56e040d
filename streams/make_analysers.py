"""Makes analysers.csv: synthetic routine albumin, of which analyser A reads 2 g/L high.

Inpatients are lower than outpatients, and A gets 70% of their samples but 30% of the others'. No
row comes from a real patient.
"""

import csv
import random
from datetime import datetime, timedelta
from pathlib import Path

PATIENTS, BIAS = 400, 2.0


def rows() -> list[tuple[str, ...]]:
    chance, table = random.Random(1), []
    for patient in range(PATIENTS):
        admitted = chance.random() < 0.5
        time = datetime(2024, 3, 4) + timedelta(days=chance.uniform(0, 60))
        level = chance.gauss(32 if admitted else 43, 4)
        for _ in range(chance.randint(2, 8) if admitted else chance.randint(1, 3)):
            analyser = "A" if chance.random() < (0.7 if admitted else 0.3) else "B"
            value = level + BIAS * (analyser == "A") + chance.gauss(0, 0.8)
            table.append((f"{time:%Y-%m-%d %H:%M}", f"P{patient:04d}", analyser, f"{value:.0f}"))
            time += timedelta(hours=chance.uniform(8, 40) if admitted else chance.uniform(200, 900))
            level += chance.gauss(-0.4 * admitted, 1)
    return [("time", "patient", "analyser", "value", "unit"), *((*r, "g/L") for r in sorted(table))]


if __name__ == "__main__":
    with Path(__file__).with_name("analysers.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows())
