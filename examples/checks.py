"""The lessons' self-checks. Each takes your function and returns a sentence about it.

The right answer comes from the library. So does most of what a typical mistake would give: leaving
out R, for example, is the library's answer for R = 0. Your result is compared with each in turn.
"""

import re
import traceback
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from types import SimpleNamespace

import autograd.numpy as anp
import numpy as np
from autograd import grad
from scipy.linalg import block_diag

import ocrl
from ocrl import dynamics
from ocrl.deep_oc import residual as equation_10
from ocrl.extensions.planning.warm_start import shift
from ocrl.extensions.policies.continuation import viscous_residual
from ocrl.ilqr import riccati_step as equations_27_to_31

RIGHT = "Right: your function agrees with the library."
ERRORS = {  # what Python's and NumPy's messages usually mean here
    "matmul|not aligned": "The sizes in a product of matrices do not fit: is a transpose missing?",
    "broadcast": "Two arrays differ in shape: * and / act entry by entry, so use @ and solve.",
    "IndexError": "An index is past the end: a plan has N controls and gains, and N + 1 states.",
    "inhomogeneous|concatenat|scalar index": "Join vectors with np.concatenate([a, b]).",
    "scalar": "A vector stands where one number is needed; for a vector's slope, use jacobian.",
    "ArrayBox|sequence": "Autograd cannot follow this: use autograd.numpy, and do not assign.",
    "truth value": "`if`, `min` and `max` take one number: use np.clip or np.where on arrays.",
    "NameError": "A name is not defined: is an import missing?",
    "AttributeError": "That attribute does not exist: the lesson lists the ones that you need.",
    "argument": "A function got too many arguments, or too few.",
    "square": "Only a square matrix has an inverse, and here that is Q_uu.",
}


def _judge(
    yours: Callable, args: tuple, right: dict, mistakes: dict, hint: str, rtol: float = 1e-6
) -> str:
    """Call yours(*args), and name what is wrong with the result.

    right: each returned value by its name.  mistakes: a diagnosis, and the values that earn it.
    """
    try:
        result = yours(*deepcopy(args))
    except NotImplementedError:
        return "Not done yet: replace `raise NotImplementedError` with your code."
    except Exception as error:
        shapes = ", ".join(str(a.shape) for a in args if isinstance(a, np.ndarray))
        said = f"{type(error).__name__}: {error}"
        cause = next((cause for sign, cause in ERRORS.items() if re.search(sign, said)), hint)
        line = traceback.extract_tb(error.__traceback__)[1:2]
        where = f" in `{line[0].line}`" if line and line[0].line else ""
        return f"It raised {type(error).__name__}{where}. {cause} Its arrays had shapes {shapes}."
    if result is None:
        return "Not done yet: it returns nothing. Is the `return` missing?"
    got = result if len(right) > 1 else [result]
    if not isinstance(got, tuple | list) or len(got) != len(right):
        return f"Wrong shape: return {len(right)} values, {' and '.join(right)}."
    sizes = map(np.shape, right.values())
    if len(got) == 2 and not any(map(_malformed, right, got[::-1], sizes, strict=True)):
        return f"Wrong order: return {' first, then '.join(right)}."
    for value, (name, wanted) in zip(got, right.items(), strict=True):
        if fault := _malformed(name, value, wanted.shape):
            return fault

    def same(a, b) -> bool:
        return b is None or np.allclose(
            np.array(a, float), np.array(b, float), rtol=rtol, atol=rtol
        )

    wrong = [name for name, value in zip(right, got, strict=True) if not same(value, right[name])]
    if not wrong:
        return RIGHT
    for diagnosis, values in mistakes.items():
        if all(map(same, got, values if len(right) > 1 else [values], strict=True)):
            return diagnosis
    for name, value in zip(right, got, strict=True):
        if name in wrong and same(value, -1.0 * right[name]):
            return f"Wrong sign: your {name} is the negative of the right one."
        ratio = np.vdot(value, right[name]) / np.vdot(*[1.0 * right[name]] * 2)
        if name in wrong and ratio and same(value, ratio * right[name]):
            return f"A wrong factor: your {name} is {ratio:.4g} times the right one."
    return f"Wrong values in {' and '.join(wrong)}, and by none of the usual mistakes. {hint}"


def _malformed(name: str, value, shape: tuple) -> str | None:
    try:
        array = np.array(value, dtype=float)
    except TypeError, ValueError:
        return f"Wrong shape: {name} must be one array of numbers, not {value!r}."
    if array.shape != shape:
        transposed = " Is it transposed?" if array.shape == shape[::-1] else ""
        if array.ndim > len(shape):
            transposed = " Did * take the place of @, or np.array that of np.concatenate?"
        return f"Wrong shape: {name} has shape {array.shape}, but needs {shape}.{transposed}"
    return None if np.isfinite(array).all() else f"Not finite: {name} is {array}."


def _task(n: int, **more) -> ocrl.Task:
    """A small task with two controls, so that no product of matrices commutes by luck."""
    return ocrl.Task(
        x0=np.ones(n),
        dt=1.0,
        steps=4,
        controls=2,
        cost=lambda x, u: x @ x + u @ u,
        final_cost=lambda x: x @ x,
        **({"goal": np.zeros(n)} | more),
    )


def riccati_step(yours: Callable) -> str:
    """Lesson 1, against `ilqr.riccati_step`."""
    rng = np.random.default_rng(0)
    A, B = rng.normal(size=(3, 3)), rng.normal(size=(3, 2))
    Q, R, P = (M @ M.T + np.eye(len(M)) for M in (rng.normal(size=(n, n)) for n in (3, 2, 3)))

    def library(A=A, B=B, Q=Q, R=R):
        F, C, room = np.hstack([A, B]), block_diag(Q, R), np.outer([-np.inf, np.inf], np.ones(2))
        _, K, _, V, _ = equations_27_to_31(F, np.zeros(5), C, np.zeros(3), P, room)
        return K, V

    K, V = library()
    untouched = library(B=0 * B)[1]  # Q_xx
    mistakes = {
        "Wrong sign: K is minus Q_uu^-1 Q_ux in (29), because the law is u = +K x.": (-K, V),
        "Wrong sign: K lacks the minus of (29), and P inherits that.": (-K, 4 * untouched - 3 * V),
        "Wrong sign: K lacks the minus of (29), which raises P.": (-K, 2 * untouched - V),
        "Wrong sign: the best control lowers the cost, but yours raises P.": (K, 2 * untouched - V),
        "A transpose: you have A' where (27) has A, and A where it has A'.": library(A=A.T),
        "A transpose: Q_xx has A' P A, not A P A'.": (K, V - untouched + library(A.T, 0 * B)[1]),
        "A missing term: Q_uu of (27c) includes R.": library(R=0 * R),
        "A missing term: Q_xx of (27a) includes Q.": library(Q=0 * Q),
        "A missing term: your P is Q_xx alone; (31a) has both K' Q_ux and Q_ux' K.": (K, untouched),
        "A missing term: Q_uu of (27c) includes B' P B.": (-np.linalg.solve(R, B.T @ P @ A), None),
        "A missing factor: Q_ux is B' P A, not B' P.": (K @ np.linalg.inv(A), None),
        "A missing term: P includes K' R K, the cost of the control.": (K, V - K.T @ R @ K),
        "A missing term: (31a) includes K' Q_uu K.": (K, 2 * V - untouched),
        "Wrong product: A' P A needs @, not *.": (K, V - untouched + Q + A.T * P * A),
        "Not updated: P must be this step's, from (31a).": (K, P),
    }
    hint = "Use @ for products of matrices, and np.linalg.solve for Q_uu^-1."
    return _judge(yours, (A, B, Q, R, P), {"K": K, "P": V}, mistakes, hint)


def control(yours: Callable) -> str:
    """Lesson 2, against `ilqr.Plan.__call__`."""
    rng = np.random.default_rng(0)
    B = rng.normal(size=(3, 2))
    plan = ocrl.ilqr(lambda x, u: 0.9 * x + B @ u, _task(3, u_bounds=(-5, 5)))
    plan = replace(plan, goal=np.array([0.3, -0.2, 0.1]), u_goal=np.array([0.2, -0.4]))
    plan = replace(plan, K_hold=0.8 * plan.K_hold)
    later = {name: np.roll(getattr(plan, name), -1, axis=0) for name in ("x", "u", "K")}
    changes = {
        "Wrong sign: the feedback of (18) is +K (x - x*).": {"K": -plan.K},
        "A missing term: (18) adds the planned control u*.": {"u": 0 * plan.u},
        "A missing term: this is open loop, without K (x - x*).": {"K": 0 * plan.K},
        "A missing term: K acts on x - x*, not on x.": {"x": 0 * plan.x},
        "Off by one: step k compares x with plan.x[k].": {"x": later["x"]},
        "Off by one: step k uses row k of plan.x, plan.u and plan.K.": later,
        "Wrong sign: the feedback of (36) is +K_hold (x - goal).": {"K_hold": -plan.K_hold},
        "A missing term: (36) adds u_goal.": {"u_goal": 0 * plan.u_goal},
        "A missing term: K_hold acts on x - goal, not on x.": {"goal": 0 * plan.goal},
        "Wrong gain: (36) uses K_hold, not the plan's last.": {"K_hold": plan.K[-1]},
        "Wrong reference: (36) holds plan.goal, not the last state.": {"goal": plan.x[-1]},
        "Wrong control: (36) adds u_goal, not the last control.": {"u_goal": plan.u[-1]},
        "Wrong reference: (18) follows plan.x[k], not the goal.": {"x": 0 * plan.x + plan.goal},
        "A missing step: clip u to plan.u_bounds.": {"u_bounds": plan.u_bounds * np.inf},
    }
    near, far, N = rng.normal(size=3), 100 * rng.normal(size=3), len(plan.u)
    cases = [
        ("during the plan", 1, near),
        ("in the plan's last step", N - 1, near),
        ("at k = N, where (36) takes over", N, near),
        ("long after the plan", 3 * N, near),
        ("far from the plan", 1, far),
        ("far from the goal, after the plan", N, far),
    ]
    for where, k, x in cases:
        mistakes = {text: replace(plan, **change)(k, x) for text, change in changes.items()}
        hint = "Use (18) for k < N = len(plan.u), and (36) from then on."
        if (verdict := _judge(yours, (plan, k, x), {"u": plan(k, x)}, mistakes, hint)) != RIGHT:
            return verdict if verdict.startswith("Not done") else f"{verdict} (Tried {where}.)"
    return RIGHT


def difference(yours: Callable) -> str:
    """Lesson 3, against `dynamics.Model.difference`."""
    x, dv, dt = np.array([0.3, -1.2, 2.0, 0.7]), np.array([0.5, -0.9]), 0.1

    def library(x=x, dt=dt, blend=0.5):
        return dynamics.Model.difference(SimpleNamespace(dt=dt, blend=np.full(2, blend)), x, dv)

    mistakes = {
        "A missing term: this is Euler's rule, (17) as printed. Add dv / 2.": library(blend=0),
        "A missing factor: you move with the new velocity, not the mean.": library(blend=1),
        "Wrong sign: the mean velocity is v + dv / 2.": library(blend=-0.5),
        "A missing term: the old velocity v moves the positions too.": library(x=0 * x),
        "A missing factor: a velocity times dt is a change of position.": library(dt=1),
        "An extra factor: dv is a change already, and needs no dt.": library() * [1, 1, dt, dt],
        "An extra term: return the change of (8), not the next state.": x + library(),
        "Wrong order: the positions come first, then the velocities.": np.roll(library(), 2),
    }
    hint = "Here x has two positions, and then their two velocities."
    return _judge(yours, (x, dv, dt), {"the change": library()}, mistakes, hint)


@dataclass(frozen=True)
class _Drift:
    """What (15) needs of a `dynamics.Model`, for two positions and two velocities."""

    outputs: dynamics.Scale
    blend = (0.5, 0.5)

    def __call__(self, x, u):
        return x + np.concatenate([0.1 * x[..., 2:], u], axis=-1)


def surprising(yours: Callable) -> str:
    """Lesson 4, against `dynamics.surprising`."""
    rng, epsilon = np.random.default_rng(0), 0.1
    model, u, x = (
        _Drift(dynamics.Scale(0, np.array([0.2, 3.0]))),
        rng.normal(size=(200, 2)),
        [np.zeros(4)],
    )
    for u_k in u:  # errors of all sizes around epsilon
        x.append(model(x[-1], u_k) + rng.normal(size=4) * 10 ** rng.uniform(-2, 0.5))
    x = np.array(x)

    def library(model=model, epsilon=epsilon):
        return dynamics.surprising(model, x, u, epsilon)

    predicted, spread = np.array(list(map(model, x[:-1], u, strict=True))), model.outputs.spread
    errors = (x[1:] - predicted) / np.tile(spread, 2)
    still = np.sum(((x[:-1] - predicted)[:, 2:] / spread) ** 2, axis=1)
    whole, largest = np.sum(errors**2, axis=1), np.max(errors[:, 2:] ** 2, axis=1)
    raw, doubled, squared = _Drift(dynamics.Scale(0, np.ones(2))), 2 * epsilon, epsilon**2
    mistakes = {
        "Wrong way round: keep the steps that the model gets wrong.": ~library(),
        "A missing step: divide the error by model.outputs.spread.": library(raw),
        "A missing square: (15) has the squared norm.": library(epsilon=squared),
        "An extra factor: sum the squares; you take their mean.": library(epsilon=doubled),
        "Off by one: compare the prediction from x[k] with x[k + 1].": still > epsilon,
        "A missing step: count the velocities alone, not the positions.": whole > epsilon,
        "A missing step: sum the squares; you compare each on its own.": largest > epsilon,
    }
    hint = "Return True or False for each step k, from x[k + 1] - model(x[k], u[k])."
    return _judge(yours, (model, x, u, epsilon), {"the result": library()}, mistakes, hint)


def _field(q):
    """A smooth function of two coordinates, whose Jacobian is not symmetric."""
    return anp.array([anp.sin(q[0] + 2 * q[1]), q[0] ** 3 - q[0] * q[1] ** 2])


def residual(yours: Callable) -> str:
    """Lesson 5, against `deep_oc.residual`."""

    def cost(q, v):
        return q @ q + (1 + q[0] ** 2) * (v @ v) + q[1] * v[0]

    q, discount = np.array([0.7, -0.9]), 0.3
    v = _field(q)

    def library(policy=_field, discount=discount):
        return equation_10(cost, policy, q, discount)

    dp_dt = grad(cost)(q, v) - library(discount=0.0)
    total = grad(lambda q: cost(q, _field(q)))(q)
    transposed = grad(lambda q: grad(cost, 1)(q, _field(q)) @ v)(q)
    mistakes = {
        "A missing term: the discount adds lambda p.": library(discount=0.0),
        "Wrong sign: lambda p is added.": library(discount=-discount),
        "A missing term: subtract dp/dt.": library() + dp_dt,
        "Wrong sign: dp/dt is subtracted.": library() + 2 * dp_dt,
        "A missing term: dr/dq.": library() - grad(cost)(q, v),
        "A missing term: p also changes with q through the policy.": library(lambda q: v),
        "A transpose: dp/dt is jacobian(p)(q) @ v.": library() + dp_dt - transposed,
        "An extra term: dr/dq is partial, at a fixed v.": library() + total - grad(cost)(q, v),
        "A missing factor: the discount multiplies p, not v.": library(discount=0.0) + discount * v,
    }
    hint = "dr/dq is a partial derivative, at a fixed v; dp/dq also goes through the policy."
    return _judge(yours, (cost, _field, q, discount), {"residual": library()}, mistakes, hint)


def noise_term(yours: Callable) -> str:
    """Lesson 6, against what `viscous_residual` adds to `deep_oc.residual`."""
    q, sigma = np.array([0.7, -0.9]), 0.6

    def library(*nu):  # under this cost the momentum is the policy
        args = (lambda q, v: q @ q + v @ v / 2), _field, q, 0.5
        return viscous_residual(*args, np.array(nu)) - equation_10(*args)

    nu = sigma**2 / 2
    mistakes = {
        "A missing factor: nu is sigma^2 / 2, and you lack the half.": 2 * library(nu, nu),
        "A missing square: nu is sigma^2 / 2.": library(sigma / 2, sigma / 2),
        "A wrong factor: nu is sigma^2 / 2, not sigma.": library(sigma, sigma),
        "A missing factor: multiply the Laplacian by nu.": library(1, 1),
        "A missing term: you have the first coordinate only; sum over all.": library(nu, 0),
        "A missing term: you have the last coordinate only; sum over all.": library(0, nu),
    }
    hint = "A second difference is divided by h^2; h = 1e-3 is accurate enough."
    return _judge(yours, (_field, q, sigma), {"term": library(nu, nu)}, mistakes, hint, 1e-3)


def shifted(yours: Callable) -> str:
    """Lesson 7, against `extensions.planning.warm_start.shift`."""
    rng = np.random.default_rng(0)
    x, u, measured = rng.normal(size=(6, 3)), rng.normal(size=(5, 2)), rng.normal(size=3)

    def library(move=shift):
        return np.vstack([measured, move(x)[1:]]), move(u)

    mistakes = {
        "A missing step: the guess starts at the measured state.": (shift(x), shift(u)),
        "A missing step: shift the controls too.": (library()[0], u),
        "A missing step: shift the states too.": (library(lambda a: a)[0], None),
        "Wrong end: np.roll brings the first row back.": (None, np.roll(u, -1, axis=0)),
        "Wrong end: repeat the last row, not zeros.": (None, np.vstack([u[1:], 0 * u[0]])),
        "Wrong way: drop the first row, not the last.": (None, shift(u[::-1])[::-1]),
    }
    hint = "Row k of the guess is row k + 1 of the plan."
    return _judge(yours, (x, u, measured), dict(zip("xu", library(), strict=True)), mistakes, hint)
