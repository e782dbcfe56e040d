"""Compiles ahead of need: all that some live results will use, or all that there is."""

import tempfile
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa

from nextpatient.engine.compiler import LARGE_BATCH, job_of
from nextpatient.engine.rows import only
from nextpatient.settings import COLUMNS, Settings
from nextpatient.store import Store
from nextpatient.updater.updater import ConjugateNormalUpdater

_ROWS = 40  # Enough for an index of keys or ids to grow.


def warm_up(settings: Settings, columns: tuple[str, ...], *, stored: bool) -> None:
    """Emit some columns for made-up results and a correction, in an updater or store of no use."""
    numbers = [str(row % (_ROWS - 1)) for row in range(_ROWS)]
    rows = dict.fromkeys((*settings.key, *settings.adjust_for), numbers)
    rows |= {name: numbers for name in (settings.id, settings.patient) if name}
    rows[settings.value or "value"] = [str(row + 1) for row in range(_ROWS)]
    if settings.result_status:
        rows[settings.result_status] = ["final"] * (_ROWS - 1) + ["corrected"]
    if settings.time:
        rows[settings.time] = ["2000-01-01"] * _ROWS
    blank = settings.unit, settings.comparator, settings.version, settings.result_origin
    for name in filter(None, blank):
        rows[name] = [""] * _ROWS
    own = settings.replace(strict=False)
    with job_of(LARGE_BATCH), ExitStack() as stack:
        target: ConjugateNormalUpdater | Store = ConjugateNormalUpdater(own)
        if stored:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            target = stack.enter_context(Store(folder / "scratch.db", own))
        for _ in range(2):  # The second time, they are resends.
            target.emit(pa.table(rows), columns)


def compile_all() -> None:
    """Run a small job of every kind on synthetic results, so that all machine code is cached."""
    from nextpatient.jobs.assessment import fit, review, simulate

    watched = Settings.parse(threshold=3, lower_threshold=1, monitor=True)
    everything = watched.replace(key="key", patient="patient")
    # A column's loop depends on whether any variance is learned, on transforms and on mixtures.
    models = product(
        [{}, {"variance": 1}],
        [{}, {"transform": "log"}],
        [{}, {"prior_mean": 1, "prior_n": 2, "robust_weight": 0.1, "monitor": False}],
    )
    values = np.random.default_rng(0).normal(5, 0.5, 1500)
    with job_of(LARGE_BATCH):
        for variance, transform, prior in models:
            settings = everything.replace(**variance, **transform, **prior)
            warm_up(settings, (*COLUMNS,), stored=False)
        with_ids = everything.replace(id="id", result_status="state", restart_on_alarm=True)
        for stored in (False, True):
            warm_up(with_ids, with_ids.emitted, stored=stored)

        updater = ConjugateNormalUpdater(watched, patient="patient")
        updater.update_summary(5, 5.0, 0.5)
        updater.update(5.0)
        updater.streams.mark(only(0), 0)
        updater.update_batch({"value": np.append(values, values + 3), "patient": [1] * 3000})
        updater.alarms()
        review(values, watched)
        fit(values)
        for restart in (False, True):
            simulate(values, watched, restart_on_alarm=restart, sds=[2])
