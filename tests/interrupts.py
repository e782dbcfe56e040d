"""Raises KeyboardInterrupt at each line that a call executes, as Ctrl-C might."""

import os
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import nextpatient
from nextpatient.model.marks import INLINED

_SOURCE = f"{Path(nextpatient.__file__).parent}{os.sep}"


class Point(NamedTuple):
    """One visit, counted from 1, to a line of a file of the package."""

    file: str
    line: int
    visit: int


def traced(call, on_line):
    """Make a call, and tell `on_line` of each line of the package, apart from those of formulas."""
    formulas = {function.__code__ for function in INLINED}

    def line(frame, event, _):
        if event == "line":
            on_line((frame.f_code.co_filename.removeprefix(_SOURCE), frame.f_lineno))
        return line

    def enter(frame, *_):
        code = frame.f_code
        return line if code.co_filename.startswith(_SOURCE) and code not in formulas else None

    previous = sys.gettrace()
    sys.settrace(enter)
    try:
        return call()
    finally:
        sys.settrace(previous)


def points_of(call):
    """Make a call, and list the first and the last visit to each line that it executes."""
    visits = Counter()
    traced(call, lambda place: visits.update([place]))
    return [Point(*place, visit) for place, count in visits.items() for visit in sorted({1, count})]


def interrupted(call, point):
    """Make a call with an interrupt at one of `points_of` it. Returns whether it was raised."""
    place, left = point[:2], point.visit

    def on_line(here):
        nonlocal left
        left -= here == place
        if left == 0:
            raise KeyboardInterrupt

    try:
        traced(call, on_line)
    except KeyboardInterrupt:
        return True
    return False
