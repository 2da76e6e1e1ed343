"""Run a function that was written for one state on many states at once.

This is machinery, not part of either paper: read it last. Autograd has no `vmap`, and a Python
loop over time steps or samples would cost a hundred times more than the arithmetic. So autograd's
tracer records the NumPy calls that a function makes on one example, and we replay that list on
whole batches. A derivative is recorded the same way, so autograd derives it only once.

During a replay every value carries two extra axes at its end: (directions, samples).
"""

import itertools
import operator
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import make_vjp
from autograd.core import SparseObject, VSpace, sparse_add
from autograd.differential_operators import make_jvp_reversemode
from autograd.extend import defvjp_argnum, primitive
from autograd.numpy import numpy_vjps, numpy_wrapper
from autograd.numpy.numpy_boxes import ArrayBox
from autograd.tracer import (
    Box,
    Node,
    isbox,
    new_box,
    register_notrace,
    trace_primitives_map,
    trace_stack,
)
from autograd.util import toposort

from ocrl.dynamics import Array, Function

# Once it has freed a block this large, glibc keeps the memory that a replay frees. Otherwise it
# returns those pages and faults them in again at every call, which takes a fifth of the time.
np.empty(4_000_000)

NDIM = operator.attrgetter("ndim")
PART = 4000  # directions times samples
SPLITS = {name: vars(anp)[name] for name in ("split", "array_split", "hsplit", "vsplit", "dsplit")}

Rule = tuple[Function, Sequence[Any]]  # what to call in a replay, and with which arguments


def batched(fun: Function, *example: Array) -> Function:
    """Return `fun` for arguments that are shaped like `example`, or are rows of such.

    Arguments without a leading axis are shared by all rows. `fun` returns an array or a tuple.
    """
    return _replayed(*record(fun, example))


def _replayed(inputs: list[Call], outputs: list[Any], several: bool) -> Function:
    ranks = [len(call.shape) for call in inputs]
    replays: dict[bool, Function] = {}

    def run(*args: Array) -> Any:
        depth = max(map(operator.sub, map(NDIM, args), ranks, strict=True))
        many = depth > 0
        if many and not args[0].size and not several:
            return np.empty((0, *np.shape(_example(outputs[0]))))
        if many not in replays:
            replays[many] = _program(inputs, outputs, many)
        if not many:
            values = replays[many](args)
        else:
            moved = list(map(_rows_last, args, ranks, strict=True))
            shape = _batch_shape(moved)
            rows = shape[-depth:]
            values = [_rows_first(a, rows) for a in _in_parts(replays[many], moved, shape)]
        return tuple(values) if several else values[0]

    return run


class WithJacobian:
    """A function of N rows that gives `fun` (N, out) and d fun / d first (N, out, in).

    values, pull_back: `fun` alone, and with its slope along directions of the output.
    """

    def __init__(self, fun: Function, size: int, *example: Array) -> None:
        def pull_back(direction: Array, first: Array, *rest: Array) -> tuple[Array, Array]:
            vjp, value = make_vjp(lambda z: fun(z, *rest))(first)
            return value, vjp(direction)

        def push_forward(direction: Array, first: Array, *rest: Array) -> Array:
            return make_jvp_reversemode(lambda z: fun(z, *rest))(first)(direction)

        inputs, outputs, _ = record(pull_back, (np.ones(size), *example))
        self.values = _replayed(inputs[1:], outputs[:1], False)
        self.pull_back = _replayed(inputs, outputs, True)
        # A Jacobian takes a pass for each output or one for each input, whichever are far fewer.
        many = size > 4 * len(example[0])
        self.push_forward = batched(push_forward, example[0], *example) if many else None
        self.directions = np.eye(len(example[0]) if many else size)[:, None]

    def __call__(self, *args: Array) -> tuple[Array, Array]:
        if self.push_forward:
            return self.values(*args), self.push_forward(self.directions, *args).transpose(1, 2, 0)
        value, jacobian = self.pull_back(self.directions, *args)
        return value[0], jacobian.transpose(1, 0, 2)


def with_jacobian(fun: Function, *example: Array) -> WithJacobian:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return WithJacobian(fun, len(fun(*example)), *example)


def on_rows(fun: Function, *example: Array) -> Function:
    """Like `batched`, for arguments that are all rows, but autograd can follow it to any order."""
    rows = primitive(batched(fun, *example))

    @cache
    def pull_back(i: int) -> Function:
        def vjp(g: Array, *args: Array) -> Array:
            return make_vjp(fun, i)(*args)[0](g)

        return on_rows(vjp, np.array(fun(*example), dtype=float), *example)

    defvjp_argnum(rows, lambda i, _, args, __: lambda g: pull_back(i)(g, *args))
    return rows


# ---- Recording


def record(fun: Function, example: Sequence[Array]) -> tuple[list[Call], list[Any], bool]:
    """Run `fun` on the example: the calls for its inputs and outputs, and if those are a tuple."""
    with (
        trace_stack.new_trace() as trace,
        recordable(),
        np.errstate(all="ignore"),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Output seems independent")  # a constant's derivative
        inputs = [Call.new_root(a) for a in example]
        result = fun(*(new_box(a, trace, call) for a, call in zip(example, inputs, strict=True)))
    results = result if isinstance(result, tuple) else (result,)
    return inputs, [r._node if isbox(r) else _constant(r) for r in results], results is result


def in_order(outputs: list[Any]) -> list[Call]:
    """The calls that the outputs need, each after those that it needs."""
    end = Call.new_root(np.empty(0))
    end.parents = [out for out in outputs if isinstance(out, Call)]
    return [call for call in reversed(list(toposort(end))) if call.fun is not None]


class Call(Node):
    """One recorded NumPy call. Each of its `args` is an earlier call or a constant."""

    __slots__ = ("args", "fun", "kwargs", "parents", "results", "same", "shape")

    def __init__(self, value: Any, fun: Any, args: Any, kwargs: Any, at: Any, parents: Any):
        if fun in ACCUMULATE and at == (2,) and args[1] is not None:
            args = (args[0], value - _constant(args[2]), args[2])  # undo autograd's +=
        if fun in INDEXING and type(args[1]) is tuple and len(args[1]) == 2 and args[1][0] is ...:
            whole = args[0] if fun is ArrayBox.__getitem__ else args[2]
            if whole.ndim == 1:  # x[..., i] of a vector is x[i], which replays far faster
                args = (args[0], args[1][1], *args[2:])
        if fun in INDEXING and type(args[1]) is tuple and len(args[1]) == 1:
            args = (args[0], args[1][0], *args[2:])  # likewise, x[(i,)]
        self.fun, self.kwargs, self.args, self.parents = fun, kwargs, list(args), []
        for i, parent in zip(at, parents, strict=True):
            self.args[i] = parent.same
            self.parents.append(self.args[i])
        if len(at) < len(args):
            self.args = list(map(_constant, self.args))
        self.shape = getattr(value, "shape", ())
        self.results: dict[Any, Call] = {}  # of the costly functions, applied to this one
        self.same = self._earlier()

    def initialize_root(self, value: Array) -> None:
        self.fun, self.parents, self.shape = None, [], value.shape
        self.results, self.same = {}, self

    def _earlier(self) -> Call:
        """A call with the same result, for a replay to use instead; or this one.

        Autograd computes sin(x) again for the slope of cos(x), and x**1 for that of x**2. A
        vector's transpose is no work, and neither are the copies that np.array([a, b]) makes.
        """
        fun, first = self.fun, self.parents[0]
        if (
            fun in COPIES
            and self.shape == first.shape
            and (fun is not anp.transpose or len(first.shape) < 2)
        ):
            return first
        if fun is anp.power and type(self.args[1]) is int and self.args[1] == 1:
            return first
        return first.results.setdefault(fun, self) if fun in COSTLY else self


def _truth(box: ArrayBox) -> bool:
    """A branch on a value would be recorded for one side only."""
    if isinstance(box._node, Call):
        raise TypeError("it branches on a value, with if, min or max")
    return bool(box._value)


def _by_index(split: Function) -> Function:
    """A recorded call has one result. So find the pieces by splitting the entries' own numbers."""

    def pieces(a: Array, *args: Any, **kwargs: Any) -> list[Array]:
        if not isbox(a):
            return split(a, *args, **kwargs)
        numbers = np.arange(a.size).reshape(a.shape)
        return [anp.ravel(a)[index] for index in split(numbers, *args, **kwargs)]

    return pieces


SPLITS_BY_INDEX = {name: _by_index(split) for name, split in SPLITS.items()}
METHODS = {"__bool__": _truth, "__invert__": anp.logical_not}
METHODS |= {"__and__": anp.logical_and, "__or__": anp.logical_or}


@contextmanager
def recordable() -> Iterator[None]:
    """Autograd ignores comparisons, but a recording needs them. All that changes is put back."""
    if np.bool_ in Box.type_mappings:  # a recording is under way already
        yield
        return
    ArrayBox.register(np.bool_)
    for name, method in METHODS.items():
        setattr(ArrayBox, name, method)
    for module in (anp, numpy_wrapper):  # the slope of np.tile takes a split too
        vars(module).update(SPLITS_BY_INDEX)
    try:
        yield
    finally:
        del Box.type_mappings[np.bool_]
        for name in METHODS:
            delattr(ArrayBox, name)
        for module in (anp, numpy_wrapper):
            vars(module).update(SPLITS)


for _shape_only in (anp.size, anp.isscalar, anp.zeros_like, anp.ones_like):
    register_notrace(Call, _shape_only)


def _constant(value: Any) -> Any:
    if isinstance(value, SparseObject):
        return value.mut_add(value.vs.zeros())
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype == object:
        raise TypeError("it hides its argument in a plain NumPy array (numpy.array or A.dot(x))")
    return value.copy()[()]


# ---- Replay


def _program(inputs: list[Call], outputs: list[Any], many: bool) -> Function:
    """Lay the calls out as a list of (function, where its arguments are, where its result goes)."""
    calls = in_order(outputs)
    last_use: dict[Call, Any] = {parent: call for call in calls for parent in call.parents}
    last_use |= {out: None for out in outputs if isinstance(out, Call)}
    place = {call: i for i, call in enumerate(inputs)}
    memory: list[Any] = [None] * len(inputs)
    free: list[int] = []  # reusing places frees each intermediate batch as early as possible

    def locate(arg: Any) -> int:
        if isinstance(arg, Call):
            return place[arg]
        memory.append(arg)
        return len(memory) - 1

    program = []
    for call in calls:
        fun, args = _batch_rule(call) if many else _single_rule(call)
        at = [locate(arg) for arg in args]
        fetch = operator.itemgetter(*at if len(at) > 1 else [slice(at[0], at[0] + 1)])
        free += [place[p] for p in dict.fromkeys(call.parents) if last_use[p] is call]
        place[call] = free.pop() if free else locate(None)
        program.append((fun, fetch, place[call]))
    results = [locate(_lift(out) if many else out) for out in outputs]

    def replay(args: Sequence[Array]) -> list[Any]:
        values = [*args, *memory[len(args) :]]
        for fun, fetch, target in program:
            values[target] = fun(*fetch(values))
        return [values[i] for i in results]

    return replay


def _in_parts(replay: Function, args: list[Array], shape: tuple[int, int]) -> list[Array]:
    """Replay a large batch part by part, so that its intermediate values stay in the cache."""
    rows, size = shape[1], max(PART // shape[0], 1)
    if rows < 2 * size:
        return replay(args)
    results: list[Array] = []
    for start in range(0, rows, size):
        part = np.s_[..., start : start + size]
        values = replay([a[part] if a.shape[-1] > 1 else a for a in args])
        results = results or [np.empty((*a.shape[:-1], rows)) for a in values]
        for result, a in zip(results, values, strict=True):
            result[part] = a
    return results


def _rows_last(a: Array, ndim: int) -> Array:
    return np.ascontiguousarray(a[(None,) * (ndim + 2 - a.ndim)].transpose(_rotation(ndim + 2, 2)))


def _rows_first(a: Array, rows: tuple[int, ...]) -> Array:
    a = a.transpose(_rotation(a.ndim, -2))[(0,) * (2 - len(rows))]
    if a.shape[: len(rows)] == rows:
        return a
    each = np.empty(rows + a.shape[len(rows) :], a.dtype)  # quicker than np.broadcast_to
    each[...] = a
    return each


@cache
def _rotation(ndim: int, first: int) -> tuple[int, ...]:
    """The order of the axes, if it begins with this one."""
    return tuple((first + i) % ndim for i in range(ndim))


def _lift(arg: Any) -> Any:
    """Give a constant the two batch axes."""
    return arg if isinstance(arg, Call) else np.asarray(arg)[..., None, None]


# ---- Rules: how each NumPy call acts on a batch


def _named(names: str) -> set[Any]:
    modules = (numpy_wrapper, numpy_vjps, anp.linalg)
    return {getattr(m, name) for name in names.split() for m in modules if hasattr(m, name)}


ARRAYS = (np.ndarray, list, tuple)
PLAIN_INDEX = (int, slice, type(None))
INDEXING = {ArrayBox.__getitem__, numpy_vjps.untake}
ACCUMULATE = {sparse_add, VSpace.mut_add, VSpace.add}
COSTLY = _named("sin cos")
COPIES = _named("_array_from_scalar_or_array transpose")
ELEMENTWISE = _named("clip sinc nan_to_num round") | {trace_primitives_map[np.where]}
REDUCE = _named("sum _primitive_mean prod max min amax amin _primitive_norm")
MATRIX = _named("solve inv det")
REARRANGE = {ArrayBox.__getitem__} | _named(
    "reshape ravel squeeze expand_dims transpose swapaxes atleast_1d atleast_2d roll tile repeat"
    " _array_from_scalar_or_array"
)
LINEAR = _named(  # in each argument
    "dot dot_adjoint_0 dot_adjoint_1 matmul inner outer cross einsum sum cumsum diff diag trace"
)
OPERATORS = {  # on single numbers these are ten times faster than their ufuncs
    anp.add: operator.add,
    anp.subtract: operator.sub,
    anp.multiply: operator.mul,
    anp.divide: operator.truediv,
    anp.negative: operator.neg,
    anp.power: operator.pow,
    ArrayBox.__getitem__: operator.getitem,
}


def _single_rule(call: Call) -> Rule:
    if call.fun in ACCUMULATE and not all(isinstance(a, Call) for a in call.args[1:]):
        return (lambda _, a, b: _constant(b) + (0.0 if a is None else a)), call.args
    fun: Any = OPERATORS.get(call.fun, call.fun.fun)
    return partial(fun, **call.kwargs) if call.kwargs else fun, call.args


def _batch_rule(call: Call) -> Rule:
    fun, args, parents = call.fun, call.args, call.parents
    if fun is ArrayBox.__getitem__ and isinstance(args[1], PLAIN_INDEX):
        return operator.getitem, args
    if fun is anp.matmul and all(len(np.shape(_example(a))) <= 2 for a in args):
        return _matmul, [_lift(a) for a in args]
    if fun in ELEMENTWISE or (isinstance(fun.fun, np.ufunc) and not fun.fun.signature):
        return _single_rule(call)[0], [_lift(a) if type(a) in ARRAYS else a for a in args]
    if fun is sparse_add and isinstance(args[2], Call):
        if args[1] is None and isinstance(args[2].args[1], PLAIN_INDEX):
            return partial(_put_at, call.shape), [args[2]]
        old = np.zeros(call.shape) if args[1] is None else args[1]
        return partial(_add_at, isinstance(old, Call)), [_lift(old), args[2]]
    if fun in ACCUMULATE:
        return operator.add, [0.0 if args[1] is None else _lift(args[1]), _lift(args[2])]
    if fun is numpy_vjps.untake and len(parents) == 1:
        return (lambda g: (args[1], g)), parents
    if fun is numpy_wrapper.array_from_args:
        return (lambda *parts: np.array(_align(parts))), [_lift(a) for a in args[2:]]
    if fun is numpy_wrapper.concatenate_args and args[0] is not None:
        axis = args[0] % len(call.shape)
        return (lambda *parts: np.concatenate(_align(parts), axis)), [_lift(a) for a in args[1:]]
    if fun in REDUCE and len(args) == 1 and set(call.kwargs) <= {"axis", "keepdims"}:
        axes, axis = np.arange(len(parents[0].shape)), call.kwargs.get("axis")
        axis = tuple((axes if axis is None else axes[np.ravel(axis)]).tolist())
        return partial(fun.fun, **call.kwargs | {"axis": axis}), parents
    if fun in MATRIX and len(np.shape(_example(args[0]))) == 2:
        return partial(_matrix_function, fun.fun, call.shape), [_lift(a) for a in args]
    if fun in REARRANGE and len(parents) == 1 and not any(a is parents[0] for a in args[1:2]):
        return _rearrangement(call), parents
    if fun in LINEAR and np.prod([np.prod(p.shape) for p in parents]) <= 4096:
        return _linear_map(call), parents
    return partial(_one_by_one, call), parents


def _example(arg: Any) -> Any:
    return np.empty(arg.shape) if isinstance(arg, Call) else arg


def _evaluate(call: Call, *values: Any) -> Any:
    traced = iter(values)
    args = [next(traced) if isinstance(a, Call) else a for a in call.args]
    return call.fun.fun(*args, **call.kwargs)


def _batch_shape(parts: Sequence[Array]) -> tuple[int, int]:
    directions, samples = parts[0].shape[-2:]
    for part in parts[1:]:
        a, b = part.shape[-2:]
        directions, samples = max(a, directions), max(b, samples)
    return directions, samples


def _align(parts: Sequence[Array]) -> list[Array]:
    batch = _batch_shape(parts)
    return [p if p.shape[-2:] == batch else np.broadcast_to(p, p.shape[:-2] + batch) for p in parts]


def _put_at(shape: tuple[int, ...], part: tuple[Any, Array]) -> Array:
    """Begin a gradient with (index, values)."""
    index, term = part
    total = np.zeros(shape + term.shape[-2:])
    total[index] = term
    return total


def _add_at(owned: bool, total: Array, part: tuple[Any, Array]) -> Array:
    """Add (index, values) to a gradient: in place, unless it is a constant or a smaller batch."""
    index, term = part
    if not owned or total.shape[-2:] != term.shape[-2:]:
        total = total + np.zeros(term.shape[-2:])
    if isinstance(index, PLAIN_INDEX):
        entries = total[index]  # a view
        entries += term
    else:  # such an index may name an entry twice
        parts = index if isinstance(index, tuple) else (index,)
        where: Any = (*parts, slice(None), slice(None))
        np.add.at(total, where, term)
    return total


def _matmul(a: Array, b: Array) -> Array:
    shape = a.shape[:-3] + b.shape[1:-2] + _batch_shape([a, b])
    if not len(b):  # a sum of no terms
        return np.zeros(shape)
    a, b = a.reshape(-1, *a.shape[-3:]), b.reshape(len(b), -1, *b.shape[-2:])
    if len(b) == 1:
        return (a * b).reshape(shape)
    if a.shape[-2:] == (1, 1):  # one matrix for the whole batch: a single BLAS call
        return (a[:, :, 0, 0] @ b.reshape(len(b), -1)).reshape(shape)
    if b.shape[-2:] == (1, 1):
        return (b[:, :, 0, 0].T @ a.reshape(len(a), len(b), -1)).reshape(shape)
    return np.einsum("ij...,jk...->ik...", a, b).reshape(shape)


def _matrix_function(fun: Function, shape: tuple[int, ...], *args: Array) -> Array:
    result = fun(*(a.reshape(len(a), -1, *a.shape[-2:]).transpose(2, 3, 0, 1) for a in args))
    return _rows_last(result.reshape(result.shape[:2] + shape), len(shape))


def _rearrangement(call: Call) -> Function:
    """Find where each entry goes by rearranging the entries' own numbers."""
    shape = call.parents[0].shape
    numbers = np.arange(np.prod(shape, dtype=int))
    index = np.asarray(_evaluate(call, numbers.reshape(shape)), dtype=int)
    if np.array_equal(index.ravel(), numbers):
        return lambda a: a.reshape(call.shape + a.shape[-2:])
    return lambda a: a.reshape(-1, *a.shape[-2:])[index]


def _linear_map(call: Call) -> Function:
    """Find the matrix of a linear function by applying it to unit vectors."""
    units = [np.eye(np.prod(p.shape, dtype=int)).reshape(-1, *p.shape) for p in call.parents]
    matrix = np.array([np.ravel(_evaluate(call, *e)) for e in itertools.product(*units)]).T

    def apply(product: Array, *factors: Array) -> Array:
        for factor in factors:
            product = product.reshape(-1, 1, *product.shape[-2:])
            product = product * factor.reshape(-1, *factor.shape[-2:])
        result = matrix @ product.reshape(matrix.shape[1], -1)
        return result.reshape(call.shape + product.shape[-2:])

    return apply


def _one_by_one(call: Call, *args: Array) -> Array:
    """Any other function: slow, but right."""
    batch = _batch_shape(args)
    args = tuple(_align(args))
    values = [_evaluate(call, *(a[..., i, j] for a in args)) for i, j in np.ndindex(batch)]
    return _rows_last(np.reshape(values, batch + call.shape), len(call.shape))
