"""Makes fault.csv and repair.csv: synthetic sodium that carries on from laboratory.csv."""

import random
from datetime import datetime, timedelta
from pathlib import Path

PARTS = {"fault.csv": (range(30), 7), "repair.csv": (range(30, 90), 0)}  # Results, and their bias.

if __name__ == "__main__":
    chance = random.Random(2024)
    for name, (numbers, bias) in PARTS.items():
        lines = ["time,patient,id,analyte,value,unit"]
        for number in numbers:
            time = datetime(2024, 4, 1, 8) + timedelta(minutes=10 * number)
            sample = f"P{chance.randrange(400, 4000):04d},S{number:03d}"
            value = chance.gauss(139.5 + bias, 3.2)
            lines.append(f"{time:%Y-%m-%d %H:%M},{sample},Sodium,{value:.0f},mmol/L")
        Path(__file__).with_name(name).write_text("\n".join(lines) + "\n", newline="\n")
