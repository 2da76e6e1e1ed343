"""Record a function whose constants vary: with the step k, or between two calls of an MPC.

A recorded function has no branches, so its calls and their constants define it. It is recorded once
for each k, with a plain integer. If the recordings differ only in their constants, they are one
function of z and a row of constants, which `batching` can replay.
"""

from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import isbox

from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.batching import Call, in_order, record

Slot = tuple[int, int]  # which call, and which of its arguments
NUMBERS = (int, float, np.number, np.bool_, np.ndarray)


class Schedule:
    def __init__(self, fun: Function, z: Array, k: int) -> None:
        self.fun, self.z = fun, z
        self.calls, self.form, self.constants = self._record(k)
        self.changes: dict[int, dict[Slot, Array]] = {k: {}}  # by step: the constants that differ
        self.varying: list[Slot] = []

    def _record(self, k: int) -> tuple[list[Call], list[Any], dict[Slot, Array]]:
        def at_the_step(z: Array) -> Array:
            value = self.fun(z, k)
            return value if isbox(value) else value + 0 * z[0]  # a constant makes no call

        inputs, (output,), _ = record(at_the_step, [self.z])
        calls = [*inputs, *in_order([output])]
        place, form, constants = {call: i for i, call in enumerate(calls)}, [], {}
        for i, call in enumerate(calls[1:], 1):
            form += call.fun, call.kwargs and _exactly(call.kwargs)
            for j, arg in enumerate(call.args):
                if isinstance(arg, Call):
                    form.append(place[arg])
                elif isinstance(arg, NUMBERS) or _is_a_point(arg):
                    constants[i, j] = np.asarray(arg, dtype=float)
                    form.append(constants[i, j].shape)
                else:
                    form.append(_exactly(arg))
        return calls, form, constants

    def table(self, steps: range, afresh: bool = False) -> Array | None:
        """A row of the `varying` constants for each step, if any vary. More may turn out to."""
        known = {} if afresh else self.changes
        self.changes = {k: known[k] if k in known else self._at(k) for k in steps}
        self.varying = sorted(set(self.varying).union(*self.changes.values()))
        columns = []
        for slot in self.varying:
            column = [found.get(slot, self.constants[slot]) for found in self.changes.values()]
            columns.append(np.array(column).reshape(len(steps), -1))
        return np.concatenate(columns, axis=1) if columns else None

    def _at(self, k: int) -> dict[Slot, Array]:
        _, form, constants = self._record(k)
        if form != self.form:
            raise TypeError(f"it does other operations at step {k}")
        return {s: a for s, a in constants.items() if a.tobytes() != self.constants[s].tobytes()}

    def replay(self, z: Array, row: Any = None) -> Array:
        """The function at the step whose row of the table this is."""
        given, start = {}, 0
        for slot in self.varying:
            shape, size = self.constants[slot].shape, self.constants[slot].size
            given[slot], start = anp.reshape(row[start : start + size], shape), start + size
        values = {self.calls[0]: z}
        for i, call in enumerate(self.calls[1:], 1):
            args = [
                values[arg] if isinstance(arg, Call) else given.get((i, j), arg)
                for j, arg in enumerate(call.args)
            ]
            values[call] = call.fun(*args, **call.kwargs)
        return values[self.calls[-1]]


def _is_a_point(arg: Any) -> bool:
    """Whether it is a list or a tuple of coordinates, and not an index or a shape."""
    return type(arg) in (list, tuple) and any(isinstance(entry, float) for entry in arg)


def _exactly(arg: Any) -> str:
    """Its text, with every digit of the arrays in it."""
    if type(arg) is slice:
        return repr(arg)
    with np.printoptions(floatmode="unique", threshold=2**62):
        return repr(arg)
