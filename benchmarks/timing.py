"""How every benchmark times and prints."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence


def race(entrants: Mapping[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """Best wall time in seconds of each entrant, taking turns so that all meet the same noise."""
    best = dict.fromkeys(entrants, float("inf"))
    for _ in range(rounds):
        for name, run in entrants.items():
            start = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def against(job: str, ours: float, name: str, theirs: float, least: float) -> list[object]:
    """A row for our speed over another's, given the seconds of each."""
    ratio, beside = theirs / ours, f"{name} {figure(theirs * 1e9)}"
    target = f"{least}x: {verdict(ratio >= least)}"
    return [job, ours * 1e9, beside, f"{figure(ratio)}x the speed", target]


def within(job: str, ours: float, name: str, theirs: float, most: float) -> list[object]:
    """A row for our time over another's."""
    ratio, beside = ours / theirs, f"{name} {figure(theirs * 1e9)}"
    target = f"{most}x: {verdict(ratio <= most)}"
    return [job, ours * 1e9, beside, f"{figure(ratio)}x the time", target]


def figure(number: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{float(f'{number:.3g}'):,.10g}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Iterable[object]) -> str:
        texts = (figure(cell) if isinstance(cell, float) else str(cell) for cell in cells)
        return f"| {' | '.join(texts)} |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])
