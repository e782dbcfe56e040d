"""Emitted rows as a table for a person: the first and last rows, and the columns that fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
import pyarrow as pa

from nextpatient.cli.terminal import table
from nextpatient.formats.texts import as_text
from nextpatient.settings import Settings

_EACH_END = 25
_LEAST_NEEDED_FIRST = (
    *("sample_mean", "posterior_mean", "pit", "posterior_sd", "drift_score", "patient_pit"),
    *("lower", "upper", "predictive_sd", "predictive_mean", "calibrated_lower", "calibrated_upper"),
    *("patient_lower", "patient_upper", "n"),
)


class Preview:
    """Keeps the rows at both ends of the batches that it is given."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.rows: list[dict[str, Any]] = []
        self.count = 0

    def write(self, batch: pa.RecordBatch) -> None:
        """Add rows."""
        self.names = batch.schema.names
        self.count += len(batch)
        head = batch[:_EACH_END]
        rows = self.rows + _rows_of(head) + _rows_of(batch[len(head) :][-_EACH_END:])
        self.rows = rows[:_EACH_END] + rows[_EACH_END:][-_EACH_END:]


def _rows_of(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """Python's own times cannot hold nanoseconds, so Arrow writes any that may have them."""
    columns = [as_text(c) if "[ns" in str(c.type) else c for c in batch.columns]
    return list(pa.record_batch(columns, batch.schema.names).to_pylist())


@contextmanager
def preview(settings: Settings) -> Iterator[Preview]:
    """Like `nextpatient.formats.write`, but prints a table at the end."""
    kept = Preview()
    yield kept
    rows = kept.rows
    if kept.count > len(rows):
        rows.insert(_EACH_END, dict.fromkeys(kept.names, "…"))
    needed = {str(name).lower() for name in (*settings.key, settings.value)}
    inputs = [name for name in kept.names if name not in settings.emitted]
    others = [name for name in reversed(inputs) if name.strip().lower() not in needed]
    columns = {name: [row[name] for row in rows] for name in kept.names}
    text = table(columns, [*_LEAST_NEEDED_FIRST[:3], *others, *_LEAST_NEEDED_FIRST[3:]])
    click.echo(text)
    if any(stream.power is not None for stream in settings.streams.values()):
        click.echo("Under a transform, means and sds are on its scale; intervals are not.")
    if kept.count > len(rows) or len(text.split("\n")[1].split()) < len(columns):
        click.echo("For every row and column at full precision, use --out FILE or a pipe.")
    click.echo()
