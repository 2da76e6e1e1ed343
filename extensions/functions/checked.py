"""A user's function, checked, with its values and derivatives along whole trajectories.

It is recorded for `batching` if that gives the same values and slopes as calling it does.
Otherwise it takes finite differences.
"""

import inspect
import math
import warnings
from annotationlib import Format
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import grad, jacobian
from autograd.extend import defvjp, primitive
from autograd.numpy.numpy_boxes import ArrayBox
from autograd.tracer import getval, isbox

from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.arguments import as_vector
from ocrl.extensions.functions.batching import WithJacobian, batched, with_jacobian
from ocrl.extensions.functions.differences import opaque
from ocrl.extensions.functions.schedule import Schedule
from ocrl.extensions.functions.snapshots import snapshot
from ocrl.extensions.functions.task import MAX_ENTRIES
from ocrl.extensions.functions.unrolling import unrolled

HOW_TO_WRITE = (
    "use `import autograd.numpy as np`; np.array([...]), not numpy.array or assignment into zeros;"
    " A @ x, not A.dot(x); np.sin, not math.sin; np.where, np.minimum and np.maximum, not if, min"
    " and max"
)
PROBES = np.array([[1.013], [0.979]])  # two points near the example: one may sit on a kink

Steps = int | Array | None


def takes_step(fun: Function, others: int) -> bool:
    """Whether a parameter without a default follows the `others`. It gets the step k."""
    try:
        # An annotation may name a type that was never imported.
        parameters = inspect.signature(fun, annotation_format=Format.FORWARDREF).parameters.values()
    except TypeError, ValueError:  # compiled code has no signature
        return False
    needed = [p for p in parameters if p.kind < p.VAR_POSITIONAL and p.default is p.empty]
    if len(needed) == others + 1 and (needed[-1].name == "dt" or needed[0].name == "t"):
        names = ", ".join(p.name for p in needed)
        raise ValueError(
            f"a function of ({names}) would get the step k last; bind t or dt with a lambda"
        )
    return len(needed) == others + 1


class Checked:
    """fun(*arguments), or fun(*arguments, k), as a function of z, the arguments joined.

    size: how many numbers it must return; None for any.
    example: a generic point. scale: the usual size of each entry of z.
    steps: those it may be given. A method's k counts among them, and is one number or one for each
        row of z. Without it, the rows belong to one step after another.
    """

    def __init__(
        self,
        name: str,
        fun: Function,
        size: int | None,
        example: tuple[Array, ...],
        scale: Any = None,
        steps: range | None = None,
    ) -> None:
        self.name, self.user, self.steps = name, fun, steps or range(1)
        self.timed = steps is not None and takes_step(fun, len(example))
        self.z = np.concatenate(example)
        ends = np.cumsum([0, *map(len, example)]).tolist()
        self.parts = [slice(a, b) for a, b in pairwise(ends)]
        self.scale = np.abs(self.z) if scale is None else scale
        self.wanted, self.start = size, 0
        self.snapshot: list[Any] | None = None
        with np.errstate(all="ignore"):
            self._set_up()

    def _set_up(self) -> None:
        self.schedule: Schedule | None = None
        self.table: Any = None  # what `self.fun` needs besides z: a row for each distinct step
        self._first_call(self.wanted)
        self.slow = self._record()  # why it takes finite differences; None if it does not
        if self.slow:
            self.use_differences(self.slow)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The finite differences of a deep copy must call the copy, and not the original."""
        vars(self).update(state)
        vars(self).pop("_differences", None)
        if self.slow:
            self._adopt(self._differences)

    def __call__(self, *arguments: Any) -> Array:
        """The adapter: the function as the root wants it, for rows and for plain autograd."""
        count = len(self.parts)
        k = arguments[count] if len(arguments) > count else 0
        if ArrayBox in map(type, arguments):
            return self._with_derivatives(anp.concatenate(arguments[:count], axis=-1), k)
        z = np.concatenate(arguments[:count], axis=-1)
        if z.size == len(self.z) and type(k) is int:  # a step of one rollout
            return self._unrolled(z.ravel(), *self._context(z, k)).reshape(*z.shape[:-1], -1)
        return self.values(z, k)

    def _with_derivatives(self, z: Array, k: Steps) -> Array:
        return _known(z, *self.jacobians(getval(z), k))

    def own(self, z: Array, k: int = 0) -> Array:
        """The user's function itself."""
        value = as_vector(self._call(z, self.steps[k] if self.timed else 0))
        if len(value) != self.size:
            raise IndexError(
                f"{self.name} returns {len(value)} entries here, and {self.size} at first"
            )
        return value

    def _call(self, z: Array, step: int) -> Any:
        return self._apply(self._split(z if isbox(z) else z.copy()), step)  # it may change them

    def _apply(self, arguments: Sequence[Array], step: int) -> Any:
        return self.user(*arguments, step) if self.timed else self.user(*arguments)

    def _split(self, z: Array) -> list[Array]:
        return [z[part] for part in self.parts] if len(self.parts) > 1 else [z]

    def _schedule(self) -> Schedule:
        return Schedule(self._apply, self._split(self.z), self.steps[0])

    def _first_call(self, size: int | None) -> None:
        try:
            result = self._call(self.z, self.steps[0])
            self.first = as_vector(result)
        except Exception as error:
            shapes = " and ".join(str(self.z[part].shape) for part in self.parts)
            raise ValueError(
                f"{self.name} fails on shapes {shapes}: {error!r}. Each argument is a vector, so"
                " one control is u[0]. For several controls, give the task controls=m"
            ) from error
        self.size = len(self.first)
        self._require_last_step()
        if result is None or self.size != (size or self.size):
            wanted = "one number" if size == 1 else f"shape ({size or 'entries'},)"
            got = "None" if result is None else f"shape {self.first.shape}"
            raise ValueError(f"{self.name} returns {got}, but must return {wanted}")
        if self.size * len(self.z) * len(self.steps) > MAX_ENTRIES:
            raise ValueError(
                f"{self.name} has {self.size} entries, which is past the limit: entries * steps *"
                f" (n + m) <= {MAX_ENTRIES}"
            )
        if ode := getattr(self.user, "ode", None):  # RK4's sums hide the ode's own precision
            result = ode(*self._split(self.z.copy()), *[self.steps[0]] * self.timed)
        single = getattr(result, "dtype", None) == np.float32
        self.precision = float(np.finfo(np.float32 if single else float).eps)

    def _require_last_step(self) -> None:
        try:
            if self.timed:
                self.own(self.z, -1)
        except LookupError as error:
            raise ValueError(
                f"{self.name} fails at the step k = {self.steps[-1]}: {error!r}. It must"
                " work alike at every step, with a row in each table; MPC plans task.steps ahead"
            ) from error

    def _record(self) -> str | None:
        """Record the function, or say why that does not work."""
        points = self.z * PROBES
        steps = 1e-5 * self.z * np.random.default_rng(0).uniform(0.5, 1.5, points.shape)
        try:
            if self.timed or self.schedule:
                self.schedule = self.schedule or self._schedule()
                self.table = self.schedule.table(self._distinct_steps)
            self._adopt(self._replay if self.schedule else self.own)
            arguments = points, *self._example[1:]
            if isinstance(self, CheckedCost):  # its second derivatives must be recordable too
                values, jacobians = self._values(*arguments), self._hessians(*arguments)[0][:, None]
            else:
                values, jacobians = self._jacobians(*arguments)
            own = [[self.own(z) for z in points + side * steps] for side in (-1, 1)]
        except Exception as error:
            return str(error.__cause__ or error).rstrip(".") or repr(error)
        behind, ahead = np.array(own)
        change = np.einsum("pij,pj->pi", jacobians, steps)
        size = np.einsum("pij,pj->pi", np.abs(jacobians), np.abs(steps))
        miss = np.abs(ahead - values - change) + np.abs(behind - values + change)
        wrong = miss > 1e-2 * size + 1e-9 * np.abs(values) + 1e-15
        return "its recording differs from it" if wrong.any(axis=1).all() else None

    def _replay(self, z: Array, *row: Array) -> Array:
        assert self.schedule
        return self.schedule.replay(self._split(z), *row)

    def use_differences(self, why: str) -> None:
        self.slow, self.schedule = why, None
        for _ in range(0 if self.start else self.steps.stop + 1):
            self._require_repeatable(self.z, 0, self.first)
        self.table = np.arange(len(self.steps), dtype=float)[:, None] if self.timed else None
        self._adopt(self._differences)

    def watch(self) -> None:
        """Note what the function is now, so that `update` can tell what has changed."""
        self.snapshot = snapshot(self.user)
        if not (self.slow or self.schedule):
            self.schedule = self._schedule()

    def update(self, start: int) -> None:
        """Take the function as it is now, for a horizon from the step `start`, as MPC must."""
        now = snapshot(self.user)
        edited = now is None or now != self.snapshot
        shift = start - self.start if self.timed else 0
        if not (edited or shift):
            return
        self.start, self.snapshot = start, None  # until it has been recorded without an error
        self.steps = range(self.steps.start + shift, self.steps.stop + shift)
        if not self._takes_new_constants(edited):
            self._set_up()
            self.watch()
        self.snapshot = now

    def _takes_new_constants(self, edited: bool) -> bool:
        """Whether the function still makes the same calls, so that only the table is new."""
        with suppress(Exception):  # setting up meets the same error again, and names it
            if self.slow:  # then it is called itself, and need only keep its size
                self.own(self.z, -1)
                return True
            if schedule := self.schedule:
                varying = schedule.varying
                self.table = schedule.table(self._distinct_steps, afresh=edited)
                return varying == schedule.varying or not self._record()
        return False

    @property
    def _distinct_steps(self) -> range:
        return self.steps if self.timed else self.steps[:1]

    @cached_property
    def _differences(self) -> Function:
        def own(z: Array, *k: Array) -> Array:
            return self.own(z, int(k[0][0]) if k else 0)

        return opaque(own, self.size, self.scale, self.precision)

    def _adopt(self, fun: Function) -> None:
        """`self.fun` is what autograd can follow. Its derivatives are recorded when first used."""
        self.fun, self._example = fun, (self.z, *self._context(self.z, 0))
        for name in ("_values", "_unrolled", "_jacobians", "_hessians"):
            vars(self).pop(name, None)

    def _context(self, z: Array, k: Steps) -> tuple[Array, ...]:
        """What `self.fun` needs besides z."""
        if self.table is None:
            return ()
        if not self.timed:
            return (self.table[0],)
        if k is None:
            return (self.table[0] if z.ndim == 1 else self.table[: len(z)],)
        return (self.table[k],)

    @cached_property
    def _values(self) -> Function:
        return (
            batched(self.fun, *self._example)
            if isinstance(self, CheckedCost)
            else self._jacobians.values
        )

    @cached_property
    def _unrolled(self) -> Function:
        return self._values if self.slow else unrolled(self._values, *self._example)

    @cached_property
    def _jacobians(self) -> WithJacobian:
        return WithJacobian(self.fun, self.size, *self._example)

    @cached_property
    def _hessians(self) -> Function:
        return hessian(lambda *args: self.fun(*args)[0], *self._example)

    def values(self, z: Array, k: Steps = None) -> Array:
        return self._values(z, *self._context(z, k))

    def jacobians(self, z: Array, k: Steps = None) -> tuple[Array, Array]:
        """The values (rows, size), and the Jacobians (rows, size, len(z))."""
        return self._finite("jacobians", z, k, self._jacobians(z, *self._context(z, k)))

    def hessians(self, z: Array, k: Steps = None) -> tuple[Array, Array]:
        """The gradients and the Hessians of a function that returns one number."""
        return self._finite("hessians", z, k, self._hessians(z, *self._context(z, k)))

    def curvature(self, z: Array, weights: Array) -> Array:
        """The Hessians of weights' fun, with a row of weights for each z; 0 where undefined.

        They only speed a planner up, so differences of the gradient will do.
        """
        h = self.precision ** (1 / 4 if self.slow else 1 / 2) * self.scale
        moved = z + np.vstack([np.diag(h), 0 * h])[:, None]
        slopes = self._jacobians.pull_back(weights, moved, *self._context(z, None))[1]
        H = ((slopes[:-1] - slopes[-1]) / h[:, None, None]).transpose(1, 0, 2)
        H = (H + H.mT) / 2
        return np.where(np.isfinite(H), H, 0.0)

    def _finite(
        self, kind: str, z: Array, k: Steps, pair: tuple[Array, Array]
    ) -> tuple[Array, Array]:
        """Autograd's slope of norm(u)**2 at 0 is NaN. Such rows take finite differences."""
        if math.isfinite(pair[0].sum() + pair[1].sum()):
            return pair
        a, b = np.array(pair[0]), np.array(pair[1])
        steps = np.arange(len(z)) if k is None else np.broadcast_to(k, len(z))
        for i in np.flatnonzero(~np.isfinite(a.sum(axis=1) + b.sum(axis=(1, 2)))):
            step = [np.array([steps[i]], float)] if self.timed else []
            fun = self._differences
            if np.isfinite(fun(z[i], *step)).all():
                of = fun if kind == "jacobians" else grad(lambda *args, f=fun: f(*args)[0])
                a[i], b[i] = of(z[i], *step), jacobian(of)(z[i], *step)
            if not np.isfinite(a[i].sum() + b[i].sum()):
                raise FloatingPointError(f"{self.name} is not finite at {z[i]}")
        return a, b

    def confirm(self, z: Array, own: Array) -> bool:
        """Whether the recording gives the values `own` that the function gave for the rows z."""
        recorded = own if self.slow else self.values(z)
        size = np.abs(np.nan_to_num(own, posinf=0, neginf=0)).max(axis=0)
        same = np.isclose(recorded, own, 1e-6, 1e-9 * size + 1e-12, equal_nan=True).all(axis=1)
        self._require_repeatable(self.z, 0, self.first)
        if not same.all():
            i = int(same.argmin())
            self._require_repeatable(z[i], i, own[i])
            self.use_differences(f"its recording differs from it at {z[i]}")
        return bool(same.all())

    def _require_repeatable(self, z: Array, k: int, before: Array) -> None:
        if not np.allclose(self.own(z, k), before, 1e3 * self.precision, 1e-12, equal_nan=True):
            raise ValueError(
                f"{self.name} gives different results for the same arguments. A planner calls it in"
                " any order, so it cannot count its calls, keep a state or draw random numbers. For"
                " what changes with time, add a last argument k, which gets the step"
            )


class CheckedCost(Checked):
    """A cost gives the root a number for each row, and has second derivatives."""

    def __call__(self, *arguments: Any) -> Array:
        values = super().__call__(*arguments)
        return values if isbox(values) else values[..., 0]

    def _with_derivatives(self, z: Array, k: Steps) -> Array:
        rows = getval(z)
        return _known(z, self.values(rows, k)[:, 0], _known(z, *self.hessians(rows, k)))


@primitive
def _known(z: Array, values: Array, slopes: Array) -> Array:
    """Tell autograd the values and slopes of a function at the rows z."""
    return values


def _pull_back(_: Array, z: Array, values: Array, slopes: Array) -> Function:
    return lambda g: g[:, None] * slopes if g.ndim == 1 else (g[:, None] @ slopes)[:, 0]


defvjp(_known, _pull_back, None, None)


def recorded(name: str, fun: Function, size: int, example: tuple[Array, ...], why: str) -> Checked:
    """For a method that cannot do with finite differences, for this reason."""
    checked = Checked(name, fun, size, example)
    if checked.slow:
        raise ValueError(f"{why}, but {name} cannot be recorded: {checked.slow}. So {HOW_TO_WRITE}")
    return checked


def uses_each_control(fun: Function, x: Array, u: Array, size: int) -> bool:
    """Whether fun(x, u) takes so many controls, returns `size` numbers, and depends on each."""
    step = [0] if takes_step(fun, 2) else []

    def value(u: Array) -> Array:
        return as_vector(fun(x.copy(), u.copy(), *step))

    try:
        here = value(u)
        return len(here) == size and all(np.any(value(u + du) != here) for du in np.diag(u)[::-1])
    except Exception:  # it does not take that many
        return False


def warn_if_slow(functions: Iterable[Checked], depth: int = 4) -> None:
    if slow := [f"{fun.name} ({fun.slow})" for fun in functions if fun.slow]:
        warnings.warn(
            f"Using finite differences, since ocrl cannot record {' and '.join(slow)}. That"
            f" works, but is slower. To make it fast, {HOW_TO_WRITE}.",
            stacklevel=depth,  # the user's own call
        )


def hessian(fun: Function, *example: Array) -> Function:
    """Return a function of rows that gives the gradients and Hessians in the first argument."""
    return with_jacobian(grad(fun), *example)
