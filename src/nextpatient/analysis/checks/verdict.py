"""What a whole check comes to: a headline, and a table of every finding."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import pyarrow as pa

from nextpatient.analysis.checks.counts import FEWEST_FORECASTS
from nextpatient.analysis.checks.keys import FEWEST_RESULTS, KeyChecks
from nextpatient.analysis.statuses import refused, too_many
from nextpatient.updater.display import Display
from nextpatient.updater.numerals import count

SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("key", "check")),
        *((name, pa.float64()) for name in ("observed", "expected", "p_value")),
        *((name, pa.float64()) for name in ("misfit", "tolerance")),
        ("passed", pa.bool_()),
        ("sentence", pa.string()),
        *((name, pa.float64()) for name in ("brier_score", "log_score")),
        ("question", pa.string()),
    ]
)
TOO_FEW = (
    f"Not checked: that takes {FEWEST_RESULTS} results, of which {FEWEST_FORECASTS} came after "
    "a first forecast. There is none until two exact results differ."
)
_REPEATED = "{:,} of {:,} results{} repeat the one before, as if exported twice."
_MOST_NAMED = 3
_MOST_DISPLAYED = 60


@dataclass
class Checks:
    """What `check_results` found.

    Attributes
    ----------
    keys : list of KeyChecks
        Those that were checked, by name, and then any pools.
    unchecked : pyarrow.Table
        The rows of `table` for keys with too few results. Their `observed` is the count.
    lost : dict of str to dict
        For each key that lost too many rows, by its label, its rows by status. The label is empty
        if there are no keys, if the rows had none, or if only all keys together lost too many.
    alarms : dict of str to str
        For each key with an alarm that still stands, by its label, what changed and when.
    repeats : dict of str to pair of int
        Like `lost`, for results that were exported again: how many, and among how many results.
    next_step : str
        The one thing to do next. Commands and settings are between backticks.
    """

    keys: list[KeyChecks]
    unchecked: pa.Table
    lost: dict[str, dict[str, int]]
    alarms: dict[str, str]
    repeats: dict[str, tuple[int, int]]
    next_step: str = ""

    @property
    def outcome(self) -> Literal["lost", "alarm", "failed", "unknown", "passed"]:
        """The worst thing that was found. Faulty rows and standing alarms outrank the fit."""
        if self.lost or self.repeats:
            return "lost"
        if self.alarms:
            return "alarm"
        if any(key.distrusted for key in self.keys):
            return "failed"
        return "passed" if self.keys else "unknown"

    @property
    def passed(self) -> bool:
        """Whether something was checked, and the chances and intervals can be acted on."""
        return self.outcome == "passed"

    @property
    def headline(self) -> str:
        """The `outcome` in a sentence or two."""
        said = []
        if self.repeats:
            copies, results = map(sum, zip(*self.repeats.values(), strict=True))
            said.append(_REPEATED.format(copies, results, for_keys([*self.repeats])))
        if self.lost:
            lost = sum(map(refused, self.lost.values()))
            rows = sum(sum(statuses.values()) for statuses in self.lost.values())
            said.append(
                f"{lost:,} of {rows:,} rows{for_keys([*self.lost])} could not be used, so the "
                "forecasts may not describe them."
            )
        if self.alarms:
            said.append(f"An alarm still stands{for_keys([*self.alarms])}.")
        return " ".join(said) or self._fit()

    def _fit(self) -> str:
        if not self.keys:
            return "The results are too few, or too alike, to check the forecasts."
        failed, total = [key for key in self.keys if key.distrusted], len(self.keys)
        keys = f"{count(total, 'key')}{' checked' if len(self.unchecked) else ''}"
        if not failed:
            which = f" for all {keys}" if total > 1 else for_keys([self.keys[0].label])
            return f"The forecasts can be trusted{which}."
        what = " and the ".join(sorted({name for key in failed for name in key.distrusted}))
        if total == 1:
            return f"The {what} cannot be trusted{for_keys([failed[0].label])}."
        return (
            f"The forecasts can be trusted for {total - len(failed):,} of {keys}, but not"
            f"{for_keys([key.label for key in failed])}."
        )

    @cached_property
    def table(self) -> pa.Table:
        """A row for each check of each key. Its metadata has the `headline` and `next_step`."""
        _display_in_notebooks()
        table = pa.concat_tables([pa.Table.from_pylist([*self._rows()], SCHEMA), self.unchecked])
        return table.replace_schema_metadata(
            {"headline": self.headline, "next_step": self.next_step}
        )

    def _rows(self) -> Iterator[dict[str, Any]]:
        for label, (copies, results) in self.repeats.items():
            failed = {"key": label, "passed": False, "question": "rows", "observed": copies}
            yield failed | {
                "check": "repeated rows",
                "sentence": _REPEATED.format(copies, results, ""),
            }
        for label, statuses in self.lost.items():
            lost, rows = refused(statuses), sum(statuses.values())
            failed = {"key": label, "passed": False, "question": "rows"}
            sentence = f"{lost:,} of {rows:,} rows could not be used."
            yield failed | {"check": "lost rows", "observed": lost, "sentence": sentence}
        for label, sentence in self.alarms.items():
            failed = {"key": label, "passed": False, "question": "alarm"}
            yield failed | {"check": "standing alarm", "sentence": sentence}
        for key in self.keys:
            for found in key.findings.values():
                row = {name: getattr(found, name) for name in SCHEMA.names[1:-1]}
                yield row | {"key": key.label, "question": ", ".join(found.questions) or "remark"}


def lost_rows(by_key: dict[str, dict[str, int]], totals: dict[str, int]) -> dict[str, Any]:
    """`Checks.lost`, given the keys that lost too many. Many short keys may each lose a few."""
    return by_key or ({"": totals} if too_many(refused(totals), sum(totals.values())) else {})


def for_keys(labels: Sequence[str]) -> str:
    """Words that name some keys after a space, or nothing where there are no keys.

    Examples
    --------
    >>> for_keys(["Na", "K"]), for_keys([*"abcde"]), for_keys([""])
    (' for Na and K', ' for a, b, c and 2 more', '')
    """
    if not any(labels):
        return ""
    names = [label or "rows with no key" for label in labels[: _MOST_NAMED + 1]]
    if len(labels) > len(names):
        names[-1] = f"{len(labels) - _MOST_NAMED:,} more"
    between = "; " if any("," in label for label in labels[:_MOST_NAMED]) else ", "
    return f" for {between.join(names[:-1])}{' and ' * (len(names) > 1)}{names[-1]}"


def displayed(table: pa.Table) -> Display | None:
    """A table from `check` as people read it, or None for any other table."""
    metadata = table.schema.metadata or {}
    if b"next_step" not in metadata or table.schema.names != SCHEMA.names:
        return None
    columns = ["key", "question", "check", "passed", "sentence"]
    title = f"{metadata[b'headline'].decode()} {metadata[b'next_step'].decode()}"
    hidden = max(len(table) - _MOST_DISPLAYED, 0)
    note = f"{hidden:,} more rows are not shown. " * bool(hidden) + "to_pandas() has every figure."
    rows = table[:_MOST_DISPLAYED].select(columns).to_pylist()
    cells = [["" if cell is None else str(cell) for cell in row.values()] for row in rows]
    return Display(title, [columns, *cells], range(0), note, headed=True)


def _display_in_notebooks() -> None:
    """Arrow's tables cannot be subclassed, so IPython is told how to show those that are ours."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is not None:
        formatter = shell.display_formatter.formatters["text/html"]
        if pa.Table not in formatter:
            formatter.for_type(pa.Table, lambda table: (d := displayed(table)) and d.html())
