"""Puts the functions that some columns need in order, and writes the code that calls them.

For `p_exceed` alone, the program is:

    centre, mean_variance, next_variance, df = _forecast(effective_n, mean, squares, prior_n, ...)
    predictive_scale = predictive_scale(next_variance)
    p_exceed = p_exceed(threshold, centre, predictive_scale, df, learned)

Each line becomes a loop, which is compiled once and serves every program that has that line.

Only names from this package go into that code, and never anything from a user.
"""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from nextpatient.model.marks import formula

F = TypeVar("F", bound=Callable[..., Any])

MEMO_SIZE = 4096
"""The rows of `memo`, an array that a function may ask for to remember three numbers in each."""


class Recipe(NamedTuple):
    """A function of one row, and the names of the numbers that it gives."""

    function: Callable[..., Any]
    gives: tuple[str, ...]


class Recipes(dict[str, Recipe]):
    """The recipe for each name, with the decorators that add one."""

    def gives(self, *names: str) -> Callable[[F], F]:
        """Add a function that returns several numbers."""

        def add(function: F) -> F:
            self.update(dict.fromkeys(names, Recipe(formula(function), names)))
            return function

        return add

    def column(self, function: F) -> F:
        """Add a function that returns the number of its own name."""
        return self.gives(function.__name__)(function)


class Line(NamedTuple):
    """A call in a program, with the names of its arguments and of its results."""

    function: Callable[..., Any]
    needs: tuple[str, ...]
    gives: tuple[str, ...]

    def code(self, function: str, sources: Mapping[str, str]) -> str:
        """The call as Python, given the expression for each name."""
        needs, gives = (", ".join(sources[name] for name in names) for names in self[1:])
        return f"{gives} = {function}({needs})"


class Program:
    """The `lines` that work out some columns, and the `inputs` that they start from.

    `given` has the numbers that need no recipe, each with the input that stands for it.
    """

    def __init__(
        self, columns: Iterable[str], recipes: Mapping[str, Recipe], given: Mapping[str, str]
    ) -> None:
        self._recipes, self._given = recipes, given
        self.lines: list[Line] = []
        self.inputs: set[str] = set()
        self.outputs = {column: self._add(column) for column in columns}

    def _add(self, name: str) -> str:
        """Add the work for a number, and return the name that it goes by."""
        if name in self._given:
            self.inputs.add(self._given[name])
            return self._given[name]
        if name not in self._recipes:
            raise LookupError(f"nothing gives {name}: add its function to engine/columns.py")
        if not any(name in line.gives for line in self.lines):
            function, gives = self._recipes[name]
            parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
            self.lines.append(Line(function, tuple(map(self._add, parameters)), gives))
        return name


@functools.cache
def define(signature: str, *lines: str, **functions: Callable[..., Any]) -> Callable[..., Any]:
    """A function made from lines of Python, which may call some others."""
    namespace: dict[str, Any] = {"__name__": __name__, **functions}
    exec(compile("\n    ".join([f"def {signature}:", *lines]), __file__, "exec"), namespace)
    return formula(namespace[signature.partition("(")[0]])  # type: ignore[no-any-return]
