"""Puts the functions that some columns need together into one kernel.

For `p_exceed` alone, the heart of the program that it writes is:

    for i in range(rows):
        block["centre"][i], ... = _forecast(trace["effective_n"][i], ..., block["prior_n"][i], ...)
    for i in range(rows):
        block["predictive_scale"][i] = predictive_scale(block["next_variance"][i])
    for i in range(rows):
        block["p_exceed"][i] = p_exceed(block["threshold"][i], block["centre"][i], ...)

Only names from this package go into that text, and never anything from a user.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nextpatient.model.marks import formula

F = TypeVar("F", bound=Callable[..., Any])

MEMO_SIZE = 4096
"""The rows of `memo`, an array that a function may ask for to remember three numbers in each."""


class Recipe(NamedTuple):
    """A function of one row, and the names of the numbers that it gives."""

    function: Callable[..., Any]
    gives: tuple[str, ...]

    @property
    def needs(self) -> tuple[str, ...]:
        """The names of its parameters."""
        code = self.function.__code__
        return code.co_varnames[: code.co_argcount]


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


class Program:
    """The work for some columns, done in a *block*: a record with an array for each number."""

    def __init__(
        self,
        columns: Iterable[str],
        recipes: Mapping[str, Recipe],
        traced: Collection[str],
        parameters: Collection[str],
        constants: Mapping[str, str],
    ) -> None:
        self._recipes, self._parameters = recipes, parameters
        self._sources = {name: f'trace["{name}"][i]' for name in traced}
        self._sources |= constants
        self._sources |= {"memo": 'block["memo"]', "own": 'models[int(trace["model"][i])]'}
        self._loads, self._loops = ["pass"], ["pass"]
        self._functions: dict[str, Any] = {}
        self._fields: list[str] = []
        for name in columns:
            if (source := self._source(name)) != f'block["{name}"][i]':
                self._loops.append(f"for i in range(rows): {self._field(name)} = {source}")

    def bind(self, kernel: Any) -> Callable[..., Any]:
        """A copy of a kernel in which two more functions are defined.

        ``load(block, i, model)`` puts the numbers of a row's model into the block, and
        ``run(models, trace, block, rows)`` works out the columns of the block's first rows.
        """
        names = dict(kernel.__globals__)
        names["load"] = _define("load(block, i, model)", self._loads, {})
        names["run"] = _define("run(models, trace, block, rows)", self._loops, self._functions)
        return FunctionType(kernel.__code__, names)

    def block(self, first: list[tuple[Any, ...]], rows: int) -> np.dtype[np.void]:
        """The type of a block of so many rows, which starts with some fields."""
        rest = [
            name for name in dict.fromkeys(self._fields) if name not in dict(f[:2] for f in first)
        ]
        fields = [(name, "<f8", (rows,)) for name in rest]
        return np.dtype([*first, *fields, ("memo", "<f8", (MEMO_SIZE, 3))], align=True)

    def _source(self, name: str) -> str:
        """The expression for a number of row i, after the work for it has been added."""
        if name in self._sources:
            return self._sources[name]
        if name in self._parameters:
            self._sources[name] = self._field(name)
            self._loads.append(f'{self._sources[name]} = model["{name}"]')
            return self._sources[name]
        prefix, plain = ("since_", name[6:]) if name.startswith("since_") else ("", name)
        if prefix and not ("since_mean" in self._sources and plain in self._recipes):
            return self._source(plain)
        if plain not in self._recipes:
            raise LookupError(f"nothing gives {name}: add its function to engine/columns.py")
        recipe = self._recipes[plain]
        arguments = ", ".join(self._source(prefix + need) for need in recipe.needs)
        fields = {prefix + given: self._field(prefix + given) for given in recipe.gives}
        self._sources |= fields
        self._functions[plain] = recipe.function
        targets = ", ".join(fields.values())
        self._loops.append(f"for i in range(rows): {targets} = {plain}({arguments})")
        return self._sources[name]

    def _field(self, name: str) -> str:
        self._fields.append(name)
        return f'block["{name}"][i]'


def _define(signature: str, lines: Iterable[str], names: Mapping[str, Any]) -> Callable[..., Any]:
    """A formula made from lines of Python, which may use some names."""
    namespace = {"__name__": __name__, "nan": np.nan, **names}
    exec(compile("\n    ".join([f"def {signature}:", *lines]), __file__, "exec"), namespace)
    return formula(namespace[signature.partition("(")[0]])  # type: ignore[no-any-return]
