"""From a fitted model to a controller for a real rig, with no cost for the user to design."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import autograd.numpy as np
from scipy.optimize import least_squares
from scipy.spatial import KDTree

from ocrl.dynamics import Model
from ocrl.extensions import logs
from ocrl.extensions.collocation import collocation
from ocrl.support.arguments import positive, vector
from ocrl.support.batching import batched
from ocrl.support.controller import Plan
from ocrl.support.task import Task

RESERVE = 0.1  # of the control's range is left to the feedback


def plan_transition(
    model: Model,
    start: Sequence[float],
    goal: Sequence[float],
    duration: float,
    u_max: Sequence[float],
) -> Plan:
    """Plan from `start` to `goal`: whole states, or positions at rest.

    Each state is weighed by its spread in the data (an angle by one radian at most), and each
    control by its limit.
    """
    n, p = model.turns.shape[1], len(model.blend)
    x0, x_e = (
        vector(name, [*x, *[0] * p] if len(x) == p else x, n)
        for name, x in (("start", start), ("goal", goal))
    )
    if np.any(np.abs([x0, x_e])[:, model.angles] > 4 * np.pi):
        raise ValueError("an angle of the start or goal is past two turns: give angles in radians")
    limit = vector("u_max", u_max[0] if len(u_max) == 1 else u_max, len(model.mean) - n)
    positive("u_max", limit.min())
    scale = model.spread[:n].copy()
    scale[model.angles] = np.minimum(scale[model.angles], 1.0)
    drift = lambda u: (model(x_e, u * limit) - x_e)[p:] / np.maximum(model.change_spread, 1e-300)  # noqa: E731
    # (5); the second term picks a small control where several, or none, hold the goal.
    u_e = (
        limit * least_squares(lambda u: np.append(drift(u), 1e-3 * u), 0 * limit, bounds=(-1, 1)).x
    )
    task = Task(
        x0=x0,
        goal=x_e,
        dt=model.dt,
        steps=max(round(positive("duration", duration) / model.dt), 1),
        cost=lambda x, u: (
            model.dt * (np.sum(((x - x_e) / scale) ** 2) + np.sum(((u - u_e) / limit) ** 2))
        ),
        final_cost=lambda x: 20 * np.sum(((x - x_e) / scale) ** 2),
        u_bounds=(-(1 - RESERVE) * limit, (1 - RESERVE) * limit),
        u_goal=u_e,
        angles=model.angles,
    )
    return replace(collocation(model, task, tolerance=1e-5), u_bounds=np.array([-limit, limit]))


def uncovered(model: Model, plan: Plan) -> list[tuple[float, float]]:
    """The times (from, to) in which the plan is over a standard deviation from every sample."""
    n = len(plan.goal)
    inputs = batched(model.inputs, plan.x[0], plan.u[0])
    samples = KDTree(inputs(model.seen[:, :n], model.seen[:, n:]))
    far = samples.query(inputs(plan.x[:-1], plan.u))[0] > 1.0
    edges = np.flatnonzero(np.diff(far, prepend=False, append=False)) * plan.dt
    return [(a, b) for a, b in edges.round(9).reshape(-1, 2).tolist()]


def export(path: Path, plan: Plan, names: Sequence[str]) -> None:
    """Write the plan as the CSV that a rig can run."""
    n, (low, high) = len(plan.goal), plan.u_bounds
    logs.write_controller(
        path, dt=plan.dt, x=plan.x, u=plan.u, K=plan.K, goal=plan.goal, u_goal=plan.u_goal,
        K_hold=plan.K_hold, u_low=low, u_high=high, states=names[:n], controls=names[n:],
        angles=plan.angles.tolist(),
    )  # fmt: skip
