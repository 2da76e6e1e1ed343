"""Run a recorded function fast on one state, as a rollout must.

A NumPy call takes as long as thirty operations on plain floats, however small its arrays. So the
recording is replayed once on arrays of symbols, each of whose operations writes a line of Python.
"""

import math
from functools import partialmethod
from typing import Any

import numpy as np

from ocrl.dynamics import Array, Function

MOST = 5000  # lines; longer functions have arrays that are large enough for NumPy
OPERATIONS = {"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "truediv": "{} / {}"}
OPERATIONS["pow"] = "pow({}, {})"
FUNCTIONS = ["sin", "cos", "tan", "tanh", "exp", "log", "sqrt"]  # the same in NumPy and `math`


class Symbol:
    """A variable of the program `lines`, which gives each expression its name."""

    def __init__(self, lines: dict[str, str], expression: str) -> None:
        self.lines, self.name = lines, lines.setdefault(expression, f"v{len(lines)}")
        if len(lines) > MOST:
            raise TypeError("too long to unroll")

    def write(self, form: str, *others: Any) -> Any:
        if any(np.ndim(other) for other in others):
            return NotImplemented  # the array takes over, entry by entry
        return Symbol(self.lines, form.format(self.name, *map(_text, others)))

    def __getitem__(self, index: Any) -> Any:
        return np.array(self)[index]

    def __eq__(self, other: object) -> bool:
        raise TypeError("a symbol has no value")

    __bool__ = partialmethod(__eq__, 0)
    __neg__ = partialmethod(write, "-{}")


for _name, _form in OPERATIONS.items():
    setattr(Symbol, f"__{_name}__", partialmethod(Symbol.write, _form))
    setattr(Symbol, f"__r{_name}__", partialmethod(Symbol.write, _form.format("{1}", "{0}")))
for _name in FUNCTIONS:  # NumPy calls these methods of what it finds in an array
    setattr(Symbol, _name, partialmethod(Symbol.write, _name + "({})"))


def _text(value: Any) -> str:
    value = np.asarray(value)[()]
    return value.name if isinstance(value, Symbol) else repr(float(value))


def unrolled(fun: Function, *example: Array) -> Function:
    """The same function of vectors; `fun` itself if it needs more than arithmetic."""
    lines: dict[str, str] = {}
    symbols = [[Symbol(lines, f"a{i}[{j}]") for j in range(len(a))] for i, a in enumerate(example)]
    try:
        results = ", ".join(map(_text, fun(*map(np.array, symbols))))
    except Exception:  # such as np.where, or a matrix's inverse
        return fun
    source = [f"def program({', '.join(f'a{i}' for i in range(len(example)))}):"]
    source += [f"    {name} = {expression}" for expression, name in lines.items()]
    names = dict(vars(math))
    exec("\n".join([*source, f"    return [{results}]"]), names)

    def run(*arguments: Array) -> Array:
        try:
            return np.array(names["program"](*[a.tolist() for a in arguments]))
        except ArithmeticError, ValueError:  # where NumPy gives NaN or infinity
            return fun(*arguments)

    return run
