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
from ocrl.extensions.functions.arguments import as_vector
from ocrl.extensions.functions.batching import Call, in_order, record, recordable

Slot = tuple[int, int]  # which call, and which of its arguments
NUMBERS = (int, float, np.number, np.bool_, np.ndarray)


class Schedule:
    """Of fun(arguments, k), at an `example` of those."""

    def __init__(self, fun: Function, example: list[Array], k: int) -> None:
        self.fun, self.example = fun, example
        self.calls, self.form, self.constants = self._record(k)
        self.changes: dict[int, dict[Slot, Array]] = {k: {}}  # by step: the constants that differ
        self.varying: list[Slot] = []

    def _record(self, k: int) -> tuple[list[Call], list[Any], dict[Slot, Array]]:
        def at_the_step(*arguments: Array) -> Array:
            value = self.fun(arguments, k)
            value = value if isbox(value) else as_vector(value)
            return value if isbox(value) else value + 0 * arguments[0][0]  # a constant is no call

        inputs, (output,), _ = record(at_the_step, self.example)
        calls = in_order([output])
        place = {call: i for i, call in enumerate(inputs + calls)}
        form: list[Any] = [place[output]]
        constants = {}
        for i, call in enumerate(calls):
            form += call.fun, call.kwargs and _exactly(call.kwargs)
            for j, arg in enumerate(call.args):
                if isinstance(arg, Call):
                    form.append(place[arg])
                elif isinstance(arg, NUMBERS) or _is_a_point(arg):
                    constants[i, j] = np.asarray(arg, dtype=float)
                    form.append(constants[i, j].shape)
                else:
                    form.append(_exactly(arg))
        return inputs + calls, form, constants

    def table(self, steps: range, afresh: bool = False) -> Array | None:
        """A row of the `varying` constants for each step, if any vary. More may turn out to."""
        known = {} if afresh else self.changes
        with recordable():  # once for all steps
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

    def replay(self, arguments: list[Array], row: Any = None) -> Array:
        """The function at the step whose row of the table this is."""
        given, start = {}, 0
        for slot in self.varying:
            shape, size = self.constants[slot].shape, self.constants[slot].size
            given[slot], start = anp.reshape(row[start : start + size], shape), start + size
        values = dict(zip(self.calls, arguments, strict=False))  # the inputs come first
        for i, call in enumerate(self.calls[len(arguments) :]):
            args = [
                values[arg] if isinstance(arg, Call) else given.get((i, j), arg)
                for j, arg in enumerate(call.args)
            ]
            values[call] = call.fun(*args, **call.kwargs)
        return as_vector(values[self.calls[self.form[0]]])


def _is_a_point(arg: Any) -> bool:
    """Whether it is a list or a tuple of coordinates, and not an index or a shape."""
    return type(arg) in (list, tuple) and any(isinstance(entry, float) for entry in arg)


def _exactly(arg: Any) -> str:
    """Its text, with every digit of the arrays in it."""
    if type(arg) is slice:
        return repr(arg)
    with np.printoptions(floatmode="unique", threshold=2**62):
        return repr(arg)
