"""Settings and emitted columns: the names that the library, configs and flags share."""

from nextpatient.settings.columns import ALARMS, COLUMNS, STATUSES
from nextpatient.settings.keywords import Keywords
from nextpatient.settings.reading import ReadingSettings
from nextpatient.settings.stream import StreamSettings
from nextpatient.settings.whole import ROLES, Settings

__all__ = [
    "ALARMS",
    "COLUMNS",
    "ROLES",
    "STATUSES",
    "Keywords",
    "ReadingSettings",
    "Settings",
    "StreamSettings",
]
