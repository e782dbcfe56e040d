"""What will the next result be, and how likely is it to cross the threshold?

Names are imported when they are first used, so that the command starts quickly.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nextpatient.errors import InputError as InputError
    from nextpatient.errors import NextpatientError as NextpatientError
    from nextpatient.errors import SettingsError as SettingsError
    from nextpatient.errors import StateError as StateError
    from nextpatient.formats import read as read
    from nextpatient.jobs.assessment import check as check
    from nextpatient.jobs.assessment import fit as fit
    from nextpatient.jobs.assessment import review as review
    from nextpatient.jobs.assessment import simulate as simulate
    from nextpatient.jobs.comparison import compare as compare
    from nextpatient.jobs.replaying import Replay as Replay
    from nextpatient.report.page import write_report as write_report
    from nextpatient.service import serve as serve
    from nextpatient.settings import Settings as Settings
    from nextpatient.store import Store as Store
    from nextpatient.trials.contrast import Contrast as Contrast
    from nextpatient.trials.design import operating_characteristics as operating_characteristics
    from nextpatient.trials.studies import prior_from_studies as prior_from_studies
    from nextpatient.updater.forecast import Forecast as Forecast
    from nextpatient.updater.updater import ConjugateNormalUpdater as ConjugateNormalUpdater

    __version__: str

_HOMES = {
    "ConjugateNormalUpdater": "updater.updater",
    "Contrast": "trials.contrast",
    "Forecast": "updater.forecast",
    "InputError": "errors",
    "NextpatientError": "errors",
    "Replay": "jobs.replaying",
    "Settings": "settings",
    "SettingsError": "errors",
    "StateError": "errors",
    "Store": "store",
    "check": "jobs.assessment",
    "compare": "jobs.comparison",
    "fit": "jobs.assessment",
    "operating_characteristics": "trials.design",
    "prior_from_studies": "trials.studies",
    "read": "formats",
    "review": "jobs.assessment",
    "serve": "service",
    "simulate": "jobs.assessment",
    "write_report": "report.page",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:  # A type checker that saw this function would accept any name.

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
