"""Compiles all that live results will need before the first of them comes."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from nextpatient.engine.compiler import LARGE_BATCH, job_of
from nextpatient.settings import Settings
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
        target.emit(pa.table(rows), columns)
