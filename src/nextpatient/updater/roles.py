"""Which column has which role, and what becomes of one that is plainly named for a role.

Such a column is given its role where that can do no harm. An `id` may be a patient's, and a
`status` may be a visit's, so those are refused if to pass over them could change the results.
A setting of "" says that no column has the role.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache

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
_MOST_IDS = 2**20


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


def with_implied_roles(settings: Settings, names: Sequence[str]) -> Settings:
    """The settings by which a table with these columns is read."""
    implied = implied_roles(settings, names)
    return settings.model_copy(update=implied) if implied else settings


class PassedOver:
    """Watches the plainly named columns that have no role. It remembers about a million ids."""

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def fault(
        self, columns: dict[str, str], key: Sequence[str], cells: Callable[[str], list[str | None]]
    ) -> tuple[int, str] | None:
        """The first of some rows that shows why a column needs its role, and the reason.

        `columns` is from `plain_columns`, and `cells` gives any column as text.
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
