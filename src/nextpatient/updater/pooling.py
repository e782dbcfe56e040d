"""Learning from what others have learned: published summaries, other sites and other arms."""

import math
import numbers
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nextpatient.engine.keys import parts_of
from nextpatient.engine.streams import Streams
from nextpatient.engine.units import same_unit
from nextpatient.errors import InputError, SettingsError
from nextpatient.model.conjugate import LARGEST, Moments
from nextpatient.model.scale import to_reported
from nextpatient.settings import Settings, StreamSettings


def add_summary(streams: Streams, slot: int, n: Any, mean: Any, sd: Any, se: Any) -> None:
    """Teach a stream `n` results with this mean and sample sd, on the model's scale."""
    _, settings, model, _ = streams.model_of(slot)
    if streams.settings.id:
        raise SettingsError("a summary has no ids to correct it by: give it as a prior instead")
    n, sd = _size_and_sd(settings, n, sd, se)
    if not (isinstance(mean, numbers.Real) and abs(float(mean)) <= LARGEST):
        raise InputError(f"a summary's mean cannot be {mean!r}")

    with np.errstate(all="ignore"):
        centre = to_reported(np.float64(float(mean) - model["offset"]), np.float64(model["power"]))
    reachable = settings.power is None or 1e-30 < centre < 1e30
    if not (reachable and model["lowest"] <= centre <= model["highest"]):
        raise InputError(
            f"a summary's mean is on the model's scale, and {mean!r} there is {centre:.3g} in "
            "reported units, which no result can be: check it against transform and valid_range"
        )

    # Under forgetting, the results weigh what any n results in a row would.
    decay = float(model["decay"])
    weight = n if decay == 1.0 else (1.0 - decay**n) / (1.0 - decay)
    squares = sd * sd * max(n - 1, 0) * (weight / n)
    moments = Moments(weight, float(mean) - model["offset"], squares)
    streams.absorb_summary(slot, n, moments, sd or math.sqrt(model["variance"]), decay**n)


def _size_and_sd(settings: StreamSettings, n: Any, sd: Any, se: Any) -> tuple[float, float]:
    """A summary's n and sd, of which a standard error may stand for one: se = sd/√n."""
    if se is not None:
        if not (isinstance(se, numbers.Real) and 1 / LARGEST <= float(se) <= LARGEST):
            raise InputError(f"a summary's se cannot be {se!r}")
        if settings.variance and (n is not None or sd is not None):
            raise InputError("the variance is known, so se says what n is: give n or se, not both")
        if not settings.variance and (n is None or sd is not None):
            raise InputError("the variance is learned, so give n with either sd or se")
        n = settings.variance / float(se) ** 2 if settings.variance else n
    if not (isinstance(n, numbers.Real) and 1e-6 <= float(n) <= 2**53):
        raise InputError(f"n is a number of results, so it cannot be {n!r}")
    size = float(n)
    if size <= 1:  # One result has no sd, which pandas writes as NaN.
        return size, 0.0
    sd = sd if se is None else se * math.sqrt(size)
    if sd is None and settings.variance is None:
        raise InputError("the variance is learned, so a summary needs its sd or se")
    if sd is not None and not (isinstance(sd, numbers.Real) and 0 <= float(sd) <= LARGEST):
        raise InputError(f"a summary's sd cannot be {sd!r}")
    return size, float(sd or 0.0)


def check_comparable(streams: Streams, first: bytes, second: bytes) -> None:
    """Refuse to compare two names unless they are different streams in the same unit."""
    if first == second:
        raise InputError("compare takes two different keys, such as the arms of a trial")
    units = []
    for name in (first, second):
        parts, slot = parts_of(name), streams.slot_of(name)
        # A misspelt key would get the default prior, and so a plausible answer.
        if not slot and parts[0] not in streams.settings.overrides:
            raise InputError(
                f"there are no results for {' / '.join(parts)!r}: check its spelling or, to "
                "compare it by its prior alone, give it overrides"
            )
        units.append(
            streams.unit_of(slot) if slot else streams.settings.stream(parts[0]).expected_unit
        )
    if all(units) and not same_unit(*map(streams.units.code, units)):
        raise InputError(
            f"cannot compare results in {units[0]} with results in {units[1]}: convert them with "
            "expected_unit and unit_factors"
        )


def check_overrides_used(streams: Streams, first: bytes, second: bytes) -> None:
    """Refuse an override that has no stream, if it may have been meant for one of two arms."""
    overridden, arms = streams.settings.overrides.keys(), {parts_of(n)[0] for n in (first, second)}
    if overridden and arms - overridden:
        present = {streams.key_of(slot)[0] for slot in streams.in_order().tolist()}
        for name in sorted(overridden - present - arms):
            raise InputError(
                f"the overrides of {name!r} would be lost, since no result has that key: check its "
                "spelling, or take them out"
            )


def add_sites(pooled: Streams, sites: Sequence[Streams]) -> None:
    """Teach empty streams all that some sites have learned. Priors are settings: not added."""
    if len(set(map(id, sites))) < len(sites):
        raise SettingsError("an updater is given twice, so its results would count twice")
    for site in sites:
        _check_mergeable(pooled.settings, site.settings)
        site.transaction.run(partial(_add_site, pooled, site))


def _add_site(pooled: Streams, site: Streams) -> None:
    theirs = site.in_order()
    ours = pooled.open_names(site.names(theirs))
    new, used = pooled.is_blank(ours), ~site.is_blank(theirs)
    pooled.restore(site.export(theirs[new]))
    ours, theirs = ours[used & ~new], theirs[used & ~new]
    for name in ("half_life", "monitor"):
        for slot in ours.tolist() if pooled.settings.anywhere(name) else ():
            if getattr(pooled.model_of(slot).settings, name):
                raise SettingsError(
                    f"cannot merge with {name}, since the order of results matters to it, and "
                    f"more than one has {' / '.join(pooled.key_of(slot)) or 'results'}: replay all "
                    "sites' results in time order through one updater"
                )
    their_units = pooled.units.codes(site.units.spellings(site.units_of(theirs)))
    our_units = np.where(pooled.units_of(ours), pooled.units_of(ours), their_units)
    for row in np.flatnonzero(~same_unit(their_units, our_units) & (their_units > 0)):
        first, second = (pooled.units.spelling(units[row]) for units in (our_units, their_units))
        raise InputError(
            f"cannot merge {', '.join(pooled.key_of(ours[row])) or 'results'} in {first} and in "
            f"{second}: replay both sites with expected_unit and unit_factors"
        )
    pooled.set_units(ours, our_units)
    pooled.absorb(ours, site, theirs)


def _check_mergeable(ours: Settings, theirs: Settings) -> None:
    if theirs.id:
        raise SettingsError(
            "cannot merge with id, since one site may repeat or correct another's results: "
            "replay all sites' results through one updater"
        )
    if len(ours.key) != len(theirs.key):
        raise SettingsError("cannot merge updaters with different numbers of key columns")
    for name in (*StreamSettings.model_fields, "overrides"):
        if getattr(ours, name) != getattr(theirs, name):
            raise SettingsError(
                f"cannot merge updaters whose {name} differs ({getattr(ours, name)!r} and "
                f"{getattr(theirs, name)!r}): give every site the same settings"
            )
