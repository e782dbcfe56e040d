"""What `compare` says at the end: which rows counted, how, and what they show."""

from collections.abc import Iterator

from nextpatient.analysis.sentences import on_scale
from nextpatient.jobs.comparison import LOST, Comparison
from nextpatient.updater.numerals import count, figure, percent, stated_percent


def account(comparison: Comparison, names: tuple[str, str]) -> Iterator[str]:
    """Each arm's rows by status, and the first of each kind that did not count."""
    rows = comparison.rows
    for name, statuses in zip((*names, "Other keys"), rows.statuses, strict=True):
        if statuses:
            each = ", ".join(f"{number:,} {status}" for status, number in statuses.items())
            yield f"{name}: {count(statuses.total(), 'row')} ({each})"
    for name, lacking in (+rows.missing).items():
        yield f"  {name} is missing in {count(lacking, 'row')}."
    for status, place in rows.examples.items():
        if status in LOST and status != "missing":
            yield f"  The first that is {status}: {place}"


def method(comparison: Comparison) -> str:
    """How the arms were compared, unless it was by their results alone."""
    layout, contrast, said = comparison.rows.layout, comparison.contrast, []
    first_n, second_n = contrast.n or (0, 0)
    if layout and layout.paired:
        close = "" if layout.hours is None else f" within {layout.hours:g} hours"
        said.append(
            f"Paired: {first_n:,} of {count(comparison.rows.patients, 'patient')} had results on "
            f"both sides{close}."
        )
    elif layout and layout.patients:
        said.append(f"Each patient counts once: {first_n:,} and {second_n:,}.")
    if layout and layout.covariates:
        each = (
            f"{name} ({count(len(groups), 'group') if groups else 'a slope'})"
            for name, groups, _ in layout.covariates
        )
        said.append(f"Adjusted for {', '.join(each)}.")
    elif contrast.joint and not contrast.paired:
        said.append("The arms share one variance.")
    return " ".join(said)


def conclusion(comparison: Comparison, names: tuple[str, str], margin: float) -> Iterator[str]:
    """The method, the final contrast, and each arm's next patient."""
    contrast, settings = comparison.contrast, comparison.settings[0]
    if how := method(comparison):
        yield how
    unit = f" {comparison.rows.arms.unit}".rstrip()
    lower, upper = contrast.interval(settings.level)
    mean, low, high = (figure(each, (upper - lower) / 4) for each in (contrast.mean, lower, upper))
    text = (
        f"{' less '.join(names)}: the true means{on_scale(settings.power)} differ by "
        f"{mean}{unit * (settings.power is None)} ({stated_percent(settings.level)} interval {low} "
        f"to {high}). The chance that the difference exceeds {margin:.15g} is "
        f"{percent(contrast.p_exceeds(margin))}."
    )
    if settings.power == 0:
        text += " The exp of a difference is the ratio of the true medians."
    yield text
    if contrast.paired:
        return
    whose = "a patient with average covariates" if contrast.patient else "the next patient"
    arms = contrast.first, contrast.second
    for name, arm, stream in zip(names, arms, comparison.settings, strict=True):
        for side, limit, chance in (
            ("above", stream.threshold, arm.next_result.above),
            ("below", stream.lower_threshold, arm.next_result.below),
        ):
            if limit is not None:
                yield (
                    f"{name}: by the Normal model, {whose} has a chance of "
                    f"{percent(chance(limit))} of being {side} {limit:.15g}{unit}."
                )
