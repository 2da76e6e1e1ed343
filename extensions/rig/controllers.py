"""From a fitted model to a controller for a real rig, with no cost for the user to design."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import autograd.numpy as np

from ocrl.dynamics import Array, Model, deviation, nonzero, pseudo_state
from ocrl.extensions.functions.arguments import positive, vector
from ocrl.extensions.functions.equilibria import least_drift
from ocrl.extensions.functions.problem import checked_dynamics
from ocrl.extensions.functions.task import Task
from ocrl.extensions.learning.caution import with_reserve
from ocrl.extensions.planning.planners import collocation
from ocrl.extensions.rig.logs import write_table
from ocrl.ilqr import Plan

RESERVE = 0.1  # of the control's range is left to the feedback


def plan_transition(
    model: Model,
    start: Sequence[float],
    goal: Sequence[float],
    duration: float,
    u_max: Sequence[float],
    u_min: Sequence[float] | None = None,
    x_min: Sequence[float] | None = None,
    x_max: Sequence[float] | None = None,
) -> Plan:
    """Plan from `start` to `goal`. These and the limits on x are whole states, or positions alone.

    Each state is weighed by its spread in the data (an angle by one radian at most), and each
    control by its limit.
    """
    n, p = model.n, len(model.blend)

    def state(name: str, x: Sequence[float] | None, rest: float) -> Array:
        x = [rest] * n if x is None else [*x, *[rest] * p] if len(x) == p else x
        return vector(name, x, n, finite=rest == 0)

    def control(name: str, u: Sequence[float]) -> Array:
        return vector(name, u[0] if len(u) == 1 else u, len(model.names) - n)

    x0, x_e = state("--start", start, 0), state("--goal", goal, 0)
    x_low, x_high = state("--x-min", x_min, -np.inf), state("--x-max", x_max, np.inf)
    if np.any(np.abs([x0, x_e])[:, model.angles] > 4 * np.pi):
        raise ValueError("an angle of the start or goal is past two turns: give angles in radians")
    if np.any(([x0, x_e] < x_low) | ([x0, x_e] > x_high)):
        raise ValueError("the start and the goal must lie between --x-min and --x-max")
    high = control("--u-max", u_max)
    low = -high if u_min is None else control("--u-min", u_min)
    positive("--u-max less --u-min", np.min(high - low))
    bounds, limit, idle = np.array([low, high]), (high - low) / 2, np.clip(0.0, low, high)
    scale = nonzero(deviation(model.seen))[:n]
    scale[model.angles] = np.minimum(scale[model.angles], 1.0)

    def task_for(u_e: Array) -> Task:
        return Task(
            x0=x0,
            goal=x_e,
            dt=model.dt,
            steps=max(round(positive("duration", duration) / model.dt), 1),
            cost=lambda x, u: (
                model.dt * (np.sum(((x - x_e) / scale) ** 2) + np.sum(((u - u_e) / limit) ** 2))
            ),
            final_cost=lambda x: 20 * np.sum(((x - x_e) / scale) ** 2),
            u_bounds=bounds + RESERVE * (idle - bounds),
            x_bounds=(x_low, x_high),
            u_goal=u_e,
            angles=model.angles,
        )

    change = np.append(np.full(p, np.inf), nonzero(model.outputs.spread))
    task = task_for(idle)
    task = task_for(least_drift(checked_dynamics(model, task), task, change)[0])  # (5)
    return replace(collocation(model, with_reserve(task, []), tolerance=1e-5), u_bounds=bounds)


def uncovered(model: Model, plan: Plan) -> list[tuple[float, float]]:
    """The times (from, to) in which the plan is over a standard deviation from every sample."""
    from scipy.spatial import KDTree  # slow to import

    def inputs(x: Array, u: Array) -> Array:
        return model.inputs.standardize(pseudo_state(x, u, model.angles))

    samples = KDTree(inputs(*np.hsplit(model.seen, [model.n])))
    far = samples.query(inputs(plan.x[:-1], plan.u))[0] > 1.0
    edges = np.flatnonzero(np.diff(far, prepend=False, append=False)) * plan.dt
    return [(a, b) for a, b in edges.round(9).reshape(-1, 2).tolist()]


def write_controller(path: str | Path, plan: Plan, names: Sequence[str], trusted: bool) -> None:
    """One row for each step of the plan, and a last one that holds the goal from then on."""
    (N, m, n), (low, high) = plan.K.shape, plan.u_bounds
    states, controls = names[:n], names[n:]
    x, u = np.vstack([plan.x[:N], plan.goal]), np.vstack([plan.u, plan.u_goal])
    K = np.vstack([plan.K, plan.K_hold[None]])
    comments = [  # no names and no commas here, so each comment stays one cell of text
        "ocrl controller format 1",
        "law: u = clip(u* + K wrap(x - x*)) between u_low and u_high",
        "rows: each applies from its time (s) to the next; the last holds the goal from then on",
        "wrap: maps the differences in the angles (state indices from 0) to -pi..pi",
        "units: seconds and radians (never degrees); the header names each unit that was stated",
        *([] if trusted else ["warning: the model or the plan was judged not good enough"]),
        f"dt: {float(plan.dt)}",
        "angles: " + " ".join(str(int(i)) for i in plan.angles),
        "u_low: " + " ".join(map(str, low.tolist())),
        "u_high: " + " ".join(map(str, high.tolist())),
    ]
    header = ["time", *(f"x*[{s}]" for s in states), *(f"u*[{c}]" for c in controls)]
    header += [f"K[{c}][{s}]" for c in controls for s in states]
    time = np.round(plan.dt * np.arange(N + 1), 12)
    write_table(path, comments, header, np.column_stack([time, x, u, K.reshape(N + 1, m * n)]))
