"""A change of thresholds, for an updater and a store alike."""

from collections.abc import Iterable, Mapping

from nextpatient.engine.keys import parts_of
from nextpatient.engine.models import Models
from nextpatient.errors import SettingsError
from nextpatient.settings import Settings

THRESHOLDS = ("threshold", "lower_threshold")


def with_thresholds(
    settings: Settings,
    first_key: str | None,
    limits: Mapping[str, float | None],
    names: Iterable[bytes] = (),
) -> Settings:
    """Some settings with other `THRESHOLDS` for a value of the first key, or for all streams.

    `names` are those of the streams that there are. One whose key differs from the new override's
    only in case would be refused from now on, so it is given an override too.
    """
    if not limits or limits.keys() - {*THRESHOLDS}:
        raise SettingsError("give threshold, lower_threshold or both, and no other setting")
    if first_key is None:
        return settings.replace(**limits)
    settings = settings.replace(overrides={first_key: dict(limits)})
    firsts = sorted({parts_of(name)[0] for name in names})
    missed = {first: dict[str, object]() for first in filter(Models(settings).just_missed, firsts)}
    return settings.replace(overrides=missed) if missed else settings
