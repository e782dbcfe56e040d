"""The one home of which column has which role, for tables, files, lines, bodies and Spark.

`find_roles` gives the whole answer for some column names. A name is found whatever its case and
spacing. A column that is plainly named for a role is given it where that can do no harm. An `id`
may be a patient's, and a `status` may be a visit's, so those are refused if to pass over them could
change the results. A setting of "" says that no column has the role.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, wraps
from typing import NamedTuple, TypeVar

from nextpatient.errors import InputError
from nextpatient.ledger.entries import stage_of
from nextpatient.ledger.rules import FINAL, UNKNOWN
from nextpatient.settings import ROLES, Settings

_ROLE_OF_NAME = {
    **dict.fromkeys(("unit", "units", "uom"), "unit"),
    **dict.fromkeys(("comparator", "operatorconceptid"), "comparator"),
    **dict.fromkeys(("resultid", "id"), "id"),
    **dict.fromkeys(("resultstatus", "status"), "result_status"),
    "version": "version",
}
_UNIT_NAMES = ("unit", "units", "uom")
_MOST_IDS = 2**20
_LISTED = 40
_MOST_REMEMBERED = 64

T = TypeVar("T")


class Roles(NamedTuple):
    """What `find_roles` has found among an input's columns."""

    settings: Settings
    """The settings, with the column of results and the `implied` columns named."""
    columns: dict[str, str | None]
    """For each name in those settings, the input's own column, or None if it lacks one."""
    implied: dict[str, str]
    """The roles that went to a plainly named column, and that column."""
    unread: dict[str, str]
    """The roles that a column is plainly named for but was not given, for `PassedOver`."""
    limits: str | None
    """Any `limits_column`."""


def remembered(
    work: Callable[[Settings, Sequence[str]], T],
) -> Callable[[Settings, Sequence[str]], T]:
    """Keep what a function gives, as a feed has the same settings and columns in each batch."""
    known: dict[tuple[object, ...], tuple[Settings, T]] = {}

    @wraps(work)
    def recall(settings: Settings, names: Sequence[str]) -> T:
        if (found := known.get(key := (id(settings), *names))) is None:
            if len(known) >= _MOST_REMEMBERED:
                known.clear()
            found = known[key] = settings, work(settings, names)  # While it is held, so is its id.
        return found[1]

    return recall


def find_roles(
    settings: Settings,
    names: Sequence[str],
    source: str | None = None,
    required: Iterable[str] | None = None,
) -> Roles:
    """The roles that some columns have. Messages call a file or a body by `source`.

    A name that fits several columns is refused, and so is one that fits none, unless `required`
    lists the only names that must be there.

    Examples
    --------
    >>> roles = find_roles(Settings.parse(key="test"), ["Test", "Value", "Units", "ID"])
    >>> roles.columns, roles.unread
    ({'test': 'Test', 'Units': 'Units', 'value': 'Value'}, {'id': 'ID'})
    """
    implied, plain = implied_roles(settings, names), plain_columns(settings, names)
    named = implied | ({} if settings.value else {"value": value_column(settings, names)})
    settings = settings.model_copy(update=named) if named else settings
    unread = {role: name for role, name in plain.items() if role not in implied}
    columns = columns_for(settings, names, source, required)
    return Roles(settings, columns, implied, unread, limits_column(settings.value or "", names))


def columns_for(
    settings: Settings,
    names: Sequence[str],
    source: str | None = None,
    required: Iterable[str] | None = None,
) -> dict[str, str | None]:
    """`Roles.columns`, for settings that already name every column."""
    roles = role_columns(settings)
    needed = {*(roles if required is None else required)}
    return {
        name: find_column(name, role, names, source)
        if name in needed or matches(name, names)
        else None
        for name, role in roles.items()
    }


def value_column(settings: Settings, names: Sequence[str]) -> str:
    """The name of the column of results: as set, or 'value', or that of the only column."""
    if settings.value:
        return settings.value
    alone = len(names) == 1 and folded(names[0]) != "value" and not role_columns(settings)
    return names[0] if alone else "value"


def limits_column(value: str, names: Sequence[str]) -> str | None:
    """The column that has the censored results which a column of numbers leaves blank.

    CDISC's SDTM and SEND require that of ``--STRESN``: such a result is only in ``--STRESC``.
    """
    name = folded(value)
    found = matches(f"{name[:-1]}c", names) if name.endswith("stresn") else []
    return found[0] if found else None


def matches(wanted: str, names: Sequence[str]) -> list[str]:
    """The names that could be the wanted one. An exact match beats those that are only like it."""
    if wanted in names:  # A reader of files adds the position to a name that comes again.
        return [name for name in names if name == wanted or name.startswith(f"{wanted} (column ")]
    target = folded(wanted)
    return [name for name in names if folded(re.sub(r" \(column \d+\)$", "", name)) == target]


def find_column(wanted: str, role: str, names: Sequence[str], source: str | None = None) -> str:
    """The one name that is the wanted one."""
    found = matches(wanted, names)
    if len(found) == 1:
        return found[0]
    if source is None:
        raise no_such_column(wanted, role, names, several=bool(found))
    flag = f"--{role.replace('_', '-')}"
    if found:
        raise InputError(
            f"{source} has {len(found)} columns that could be {wanted!r} ({_listed(found)}): "
            f"rename all but the one for {flag}"
        )
    spaced = len(names) == 1 and matches(wanted, names[0].replace('"', "").split())
    remedy = "give --delimiter space if spaces part them" if spaced else f"name one with {flag}"
    raise InputError(
        f"{source} has no column {wanted!r}. Its columns are {_listed(names)}: {remedy}"
    )


def no_such_column(wanted: str, role: str, names: Sequence[str], *, several: bool) -> InputError:
    """The refusal of a table or a frame, whose settings are keyword arguments and not flags."""
    return InputError(
        f"there is {'more than one' if several else 'no'} column named {wanted!r}. The columns "
        f"are: {_listed(names)}. Name the one to use as {role}"
    )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(repr(name[:60]) for name in names[:_LISTED]) + more


@lru_cache(maxsize=2**13)
def folded(name: str) -> str:
    """A column name without what people vary: case, spaces and the way words are joined."""
    return re.sub(r"[\s_\ufeff-]+", "", unicodedata.normalize("NFKC", name).casefold())


def role_columns(settings: Settings) -> dict[str, str]:
    """The role of each column that the settings name."""
    named = {getattr(settings, role): role for role in reversed(ROLES)}
    roles = dict.fromkeys(settings.key, "key") | named
    roles |= {name: "adjust_for" for name in settings.adjust_for if name not in roles}
    return {name: role for name, role in roles.items() if name}


@remembered
def plain_columns(settings: Settings, names: Sequence[str]) -> dict[str, str]:
    """For each role that none of these columns has yet, the one that is plainly named for it."""
    present = {folded(name): name for name in names}
    if len(names) == 1 or present.keys().isdisjoint(_ROLE_OF_NAME):
        return {}
    taken = {*map(folded, role_columns(settings))}
    found: dict[str, str] = {}
    for name, role in _ROLE_OF_NAME.items():
        given = getattr(settings, role)
        free = given is None or (given and folded(given) not in present)
        if free and name in present and name not in taken:
            found.setdefault(role, present[name])
    return found


def implied_roles(settings: Settings, names: Sequence[str]) -> dict[str, str]:
    """Those of `plain_columns` that are given their roles.

    Examples
    --------
    >>> implied_roles(Settings.parse(), ["ID", "Value", "Units", "Status"])
    {'unit': 'Units'}
    """
    roles = ["unit", "comparator", *(["result_status", "version"] if settings.id else [])]
    found = plain_columns(settings, names).items()
    return {role: name for role, name in found if role in roles and folded(name) != "status"}


@remembered
def with_implied_roles(settings: Settings, names: Sequence[str]) -> Settings:
    """The settings by which a table with these columns is read."""
    implied = implied_roles(settings, names)
    return settings.model_copy(update=implied) if implied else settings


def unit_column(settings: Settings, names: Sequence[str]) -> str | None:
    """A column that seems to hold units but has no role. It is refused where units are set."""
    if settings.unit is None:
        for name in names:
            if name.strip().lower().endswith(_UNIT_NAMES) and name not in role_columns(settings):
                if settings.anywhere("expected_unit"):
                    raise InputError(
                        f"expected_unit is set, but no column of units: set unit to {name!r}, or "
                        "results in every unit would be taken alike"
                    )
                return name
    return None


class PassedOver:
    """Watches the plainly named columns that have no role. It remembers about a million ids."""

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def fault(
        self, columns: dict[str, str], key: Sequence[str], cells: Callable[[str], list[str | None]]
    ) -> tuple[int, str] | None:
        """The first of some rows that shows why a column needs its role, and the reason.

        `columns` is `Roles.unread`, and `cells` gives any column as text.
        """
        if name := columns.get("result_status"):
            statuses = cells(name)
            # Among other letters, A and D may as well be alive and dead.
            shortest = 1 if folded(name) != "status" or "F" in statuses else 2
            for status in dict.fromkeys(filter(None, statuses)):
                if len(status) >= shortest and stage_of(status) not in (FINAL, UNKNOWN):
                    return statuses.index(status), (
                        f"{name!r} is {status!r}, but that column is not read: set result_status "
                        f"to {name!r} (with id), or to '' if it is not the status of a result"
                    )
        if name := columns.get("id"):
            if len(self._seen) > _MOST_IDS:
                self._seen.clear()
            ids = cells(name)
            for row, mark in enumerate(map(hash, zip(ids, *map(cells, key), strict=True))):
                if mark in self._seen and ids[row]:
                    return row, (
                        f"its {name!r} has come before, but that column is not read: set id to "
                        f"{name!r} so that each result counts once, or to '' if it is not the id "
                        "of a result"
                    )
                self._seen.add(mark)
        return None
