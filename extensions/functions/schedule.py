"""Record a function that takes the step k, such as a cost that looks its target up in a table.

It is recorded once for each k, with a plain integer. If the recordings differ only in their
constants, they are one function of z and a row of constants, which `batching` can replay.
"""

from typing import Any

import autograd.numpy as anp
import numpy as np

from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.batching import Call, in_order, record

Slot = tuple[int, int]  # which call, and which of its arguments


class Schedule:
    def __init__(self, fun: Function, z: Array, k: int) -> None:
        self.fun, self.z = fun, z
        self.calls, self.form, self.constants = self._record(k)
        self.changes: dict[int, dict[Slot, Array]] = {}  # by step: the constants that differ
        self.varying: list[Slot] = []

    def _record(self, k: int) -> tuple[list[Call], list[Any], dict[Slot, Any]]:
        inputs, (output,), _ = record(lambda z: self.fun(z, k), [self.z])
        if not isinstance(output, Call):
            raise TypeError(f"it is a constant at step {k}")
        calls = [*inputs, *in_order([output])]
        place, form, constants = {call: i for i, call in enumerate(calls)}, [], {}
        for i, call in enumerate(calls[1:], 1):
            form.append([call.fun, repr(call.kwargs)])
            for j, arg in enumerate(call.args):
                if isinstance(arg, int | float | np.number | np.bool_ | np.ndarray):
                    constants[i, j] = arg
                    form[-1].append(getattr(arg, "shape", ()))
                else:
                    form[-1].append(place[arg] if isinstance(arg, Call) else repr(arg))
        return calls, form, constants

    def table(self, steps: range) -> Array:
        """A row of the `varying` constants for each step. More of them may turn out to vary."""
        self.changes = {k: self.changes[k] if k in self.changes else self._at(k) for k in steps}
        self.varying = sorted(set(self.varying).union(*self.changes.values()))
        table = [np.ones((len(steps), 1))]  # never empty
        for slot in self.varying:
            column = [found.get(slot, self.constants[slot]) for found in self.changes.values()]
            table.append(np.reshape(column, (len(steps), -1)))
        return np.hstack(table)

    def _at(self, k: int) -> dict[Slot, Array]:
        _, form, constants = self._record(k)
        if form != self.form:
            raise TypeError(f"it does other operations at step {k}")
        return {slot: a for slot, a in constants.items() if np.any(a != self.constants[slot])}

    def replay(self, z: Array, row: Array) -> Array:
        """The function at the step whose row of the table this is."""
        given, start = {}, 1
        for slot in self.varying:
            shape, size = np.shape(self.constants[slot]), np.size(self.constants[slot])
            given[slot], start = anp.reshape(row[start : start + size], shape), start + size
        values = {self.calls[0]: z}
        for i, call in enumerate(self.calls[1:], 1):
            args = [
                values[arg] if isinstance(arg, Call) else given.get((i, j), arg)
                for j, arg in enumerate(call.args)
            ]
            values[call] = call.fun(*args, **call.kwargs)
        return values[self.calls[-1]]
