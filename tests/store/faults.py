"""Synthetic sodium of 140 with an sd of 2, an hour apart, and faults that are known."""

import random
from datetime import UTC, datetime, timedelta

SETTINGS = {"key": "key", "id": "id", "result_status": "state", "time": "time", "monitor": True}
START = datetime(2024, 4, 1, tzinfo=UTC)


def results(first, stop, bias=0.0, key="Na", state="F"):
    return [
        {"key": key, "id": f"{key}{at}", "state": state, "time": START + timedelta(hours=at)}
        | {"value": round(random.Random(at).gauss(140, 2) + bias, 1), "who": f"P{at // 2}"}
        | {"unit": None}
        for at in range(first, stop)
    ]


def last_alarm(store):
    return store.alarms("Na").to_pylist()[-1]


def record_of(store, key="Na"):
    """Each alarm's id and outcome, and the results on its list as they were reported."""
    return [
        (each["alarm_id"], each["outcome"], listed(store, each["alarm_id"]))
        for each in store.alarms(key).to_pylist()
    ]


def listed(store, alarm_id):
    return [(row["id"], row["value"]) for row in store.affected(alarm_id).to_pylist()]
