"""Synthetic histories with resends, corrections and withdrawals, whose true results are known."""

import random

import pyarrow as pa

from nextpatient import ConjugateNormalUpdater

ROLES = {"key": "key", "unit": "unit", "patient": "patient"}
VERSIONED = ROLES | {"id": "id", "result_status": "state"}
SCHEMA = pa.schema((name, pa.string()) for name in ("id", "state", "value", *ROLES))
MODELS = [
    {"threshold": 11},
    {"half_life": 30, "transform": "log", "valid_range": (0, 100)},
    {"monitor": True, "false_alarm_every": 50, "restart_on_alarm": True},
    {"monitor": True, "expected_unit": "mg/L", "unit_factors": {"g/L": 1000}},
]


def history(seed, count, keys="ABC", revised=0.15):
    """The rows as they were sent, and those that a faultless laboratory would have sent."""
    draw, sent, true = random.Random(seed), [], {}

    def result(number):
        value = f"{draw.gauss(10 + 3 * (number > count / 2), 1):.6f}"
        return {
            "value": draw.choice([value] * 20 + [f"<{value}", f"-{value}"]),
            "key": draw.choice(keys),
            "unit": draw.choice(["mg/L"] * 30 + ["g/L"]),
            "patient": str(draw.randrange(40)),
        }

    for number in range(count):
        name, new = f"r{number}", result(number)
        if draw.random() < 0.05:
            sent.append({"id": name, "state": "P"} | new)
            sent.append({"id": name, "state": "U"})
        else:
            sent.append({"id": name, "state": draw.choice(["final", None])} | new)
        true[name] = new
        if draw.random() < revised:
            name = f"r{number - int(draw.random() ** 3 * number)}"
            if name in true and draw.random() < 0.7:
                true[name] = result(number)
                sent.append({"id": name, "state": "corrected"} | true[name])
            else:
                true.pop(name, None)
                sent.append({"id": name, "state": "cancelled"})
        if draw.random() < 0.1:
            sent.append(draw.choice(sent))
    return pa.Table.from_pylist(sent, SCHEMA), pa.Table.from_pylist([*true.values()], SCHEMA)


def pieces(table, seed, most=200):
    draw, start = random.Random(seed), 0
    while start < len(table):
        size = draw.choice([1, 2, draw.randint(1, most)])
        yield table.slice(start, size)
        start += size


def state_of(updater):
    """All that every stream has learned, its monitor and alarms included, to the last bit."""
    rows = updater.streams.export(updater.streams.in_order()).to_pylist()
    return repr([row for row in rows if any(row["moments"]) or row.get("alarms")])


def faultless(true, **model):
    updater = ConjugateNormalUpdater(**ROLES, **model)
    updater.update_batch(true)
    return state_of(updater)
