"""From a fitted model to a controller for a real rig, with no cost for the user to design."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import autograd.numpy as np
from numpy.random import Generator

from ocrl.dynamics import Array, deviation, nonzero, pseudo_state
from ocrl.extensions.functions.arguments import positive, vector
from ocrl.extensions.functions.task import Task
from ocrl.extensions.history.feedback import OutputFeedback
from ocrl.extensions.history.model import HistoryModel
from ocrl.extensions.learning.caution import with_reserve
from ocrl.extensions.planning.planners import collocation, ilqr
from ocrl.extensions.rig.feedback import Rehearsal, for_the_rig
from ocrl.extensions.rig.logs import write_table
from ocrl.ilqr import Plan

RESERVE = 0.1  # of the control's range is left to the feedback
SMOOTH = 10  # the cost of a control's change: a long history predicts chatter only by chance


def plan_transition(
    model: HistoryModel,
    rng: Generator,
    start: Sequence[float],
    goal: Sequence[float],
    duration: float,
    u_max: Sequence[float],
    u_min: Sequence[float] | None = None,
    x_min: Sequence[float] | None = None,
    x_max: Sequence[float] | None = None,
) -> Rehearsal:
    """Plan from `start` to `goal`. These and the limits on x are outputs, or positions alone.

    Each output is weighed by its spread in the data, and each control by its limit.
    """
    history, p = model.history, model.history.p

    def state(name: str, x: Sequence[float] | None, rest: float) -> Array:
        x = [rest] * p if x is None else [*x, *[rest] * len(x)] if len(x) == model.positions else x
        return vector(name, x, p, finite=rest == 0)

    def control(name: str, u: Sequence[float]) -> Array:
        return vector(name, u[0] if len(u) == 1 else u, history.m)

    y0, y_e = state("--start", start, 0), state("--goal", goal, 0)
    x_low, x_high = state("--x-min", x_min, -np.inf), state("--x-max", x_max, np.inf)
    if np.any(np.abs([y0, y_e])[:, model.angles] > 4 * np.pi):
        raise ValueError("an angle of the start or goal is past two turns: give angles in radians")
    if np.any(([y0, y_e] < x_low) | ([y0, y_e] > x_high)):
        raise ValueError("the start and the goal must lie between --x-min and --x-max")
    high = control("--u-max", u_max)
    low = -high if u_min is None else control("--u-min", u_min)
    positive("--u-max less --u-min", np.min(high - low))
    bounds, limit, idle = np.array([low, high]), (high - low) / 2, np.clip(0.0, low, high)
    u_0, u_e = (model.holding_control(y, bounds) for y in (y0, y_e))  # (5)
    x_e, scale = history.rest(y_e, u_e), model.spread
    past = (0, model.n - p)  # it has no bounds, and no cost until the end, when all must be at rest
    weights = np.pad(np.ones(p), past) / scale**2

    last_control = slice(history.first_control, history.first_control + history.m)

    def effort_of(x: Array, u: Array) -> Array:
        size = np.sum(((u - u_e) / limit) ** 2)
        if not history.rates:
            return size
        return size + SMOOTH * np.sum(((u - x[last_control]) / limit) ** 2)

    def task(effort: float) -> Task:
        return Task(
            x0=history.rest(y0, u_0),
            goal=x_e,
            dt=model.dt,
            steps=max(round(positive("duration", duration) / model.dt), 1),
            cost=lambda x, u: model.dt * (weights @ (x - x_e) ** 2 + effort * effort_of(x, u)),
            final_cost=lambda x: 20 * np.sum(((x - x_e) / scale) ** 2),
            u_bounds=bounds + RESERVE * (idle - bounds),
            x_bounds=(np.append(x_low, [-np.inf] * past[1]), np.append(x_high, [np.inf] * past[1])),
            u_goal=u_e,
            angles=model.angles,
        )

    return for_the_rig(model, task, replace(_plan(model, task(1)), u_bounds=bounds), rng)


def _plan(model: HistoryModel, task: Task) -> Plan:
    """Collocation can fail on a ReLU network's kinks. iLQR may stall there, but with a plan."""
    task = with_reserve(task, [])
    plan = collocation(model, task, tolerance=1e-5)
    if plan.converged:
        return plan
    other = ilqr(model, task, iterations=100, tolerance=1e-4)
    at_goal = task.away(other.x[-1]) <= task.allowed(other.x)
    if np.all(at_goal[: model.history.p]) and task.inside(other.x):
        return replace(other, converged=True, reason="by iLQR, where collocation failed")
    return plan


def uncovered(model: HistoryModel, plan: Plan) -> list[tuple[float, float]]:
    """The times (from, to) in which the plan is over a standard deviation from every sample."""
    from scipy.spatial import KDTree  # slow to import

    def place(x: Array, u: Array) -> Array:
        return pseudo_state(x[:, : model.history.p], u, model.angles)

    seen = place(*np.hsplit(model.seen, [model.n]))
    scale = nonzero(deviation(seen))
    scale[len(scale) - 2 * len(model.angles) :] = 1  # of the sines and cosines
    far = KDTree(seen / scale).query(place(plan.x[:-1], plan.u) / scale)[0] > 1.0
    edges = np.flatnonzero(np.diff(far, prepend=False, append=False)) * plan.dt
    return [(a, b) for a, b in edges.round(9).reshape(-1, 2).tolist()]


def write_controller(
    path: str | Path, plan: OutputFeedback, names: Sequence[str], trusted: bool
) -> None:
    """One row for each step of the plan, and a last one that holds the goal from then on."""
    (N, m, n), (low, high) = plan.K.shape, plan.u_bounds
    layout = plan.layout
    states, controls = names[:n], names[n:]
    x, u = np.vstack([plan.x[:N], plan.goal]), np.vstack([plan.u, plan.u_goal])
    K = np.vstack([plan.K, plan.K_hold[None]])
    comments = [  # no names and no commas here, so each comment stays one cell of text
        "ocrl controller format 2",
        "law: u = clip(u* + K wrap(x - x*) + integral) between u_low and u_high",
        "state: x has the outputs; then so many of their rates and past controls (newest first)",
        "rows: each applies from its time (s) to the next; the last holds the goal from then on",
        "wrap: maps the differences in the angles (state indices from 0) to -pi..pi",
        "units: seconds and radians (never degrees); the header names each unit that was stated",
        *([] if trusted else ["warning: the model or the plan was judged not good enough"]),
        f"dt: {float(plan.dt)}",
        "angles: " + " ".join(str(int(i)) for i in plan.angles),
        "u_low: " + " ".join(map(str, low.tolist())),
        "u_high: " + " ".join(map(str, high.tolist())),
        f"outputs: {layout.p}",
        f"rates: {layout.rates}",
        f"past_controls: {layout.controls}",
        f"velocity_filter: {plan.velocity_filter}",
        "K_integral: " + " ".join(map(str, plan.K_integral.ravel().tolist())),
        f"integral_from: {plan.integral_from}",
        # A reader of format 1 stops at a comment without a colon, where it would get x wrong.
        *(["this controller needs a reader of format 2"] if layout.past else []),
    ]
    header = ["time", *(f"x*[{s}]" for s in states), *(f"u*[{c}]" for c in controls)]
    header += [f"K[{c}][{s}]" for c in controls for s in states]
    time = np.round(plan.dt * np.arange(N + 1), 12)
    write_table(path, comments, header, np.column_stack([time, x, u, K.reshape(N + 1, m * n)]))
