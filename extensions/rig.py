"""From a fitted model to a controller for a real rig, with no cost for the user to design."""

from collections.abc import Sequence
from dataclasses import replace

import autograd.numpy as np

from ocrl.dynamics import Model, pseudo_state
from ocrl.extensions.planning import collocation
from ocrl.ilqr import Plan
from ocrl.support import Array
from ocrl.support.arguments import positive, vector
from ocrl.support.batching import batched
from ocrl.support.data import deviation, nonzero
from ocrl.support.problem import Problem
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
    n, p = len(model.blend) + model.sizes[-1], len(model.blend)
    x0, x_e = (
        vector(name, [*x, *[0] * p] if len(x) == p else x, n)
        for name, x in (("start", start), ("goal", goal))
    )
    if np.any(np.abs([x0, x_e])[:, model.angles] > 4 * np.pi):
        raise ValueError("an angle of the start or goal is past two turns: give angles in radians")
    limit = vector("u_max", u_max[0] if len(u_max) == 1 else u_max, len(model.names) - n)
    positive("u_max", limit.min())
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
            u_bounds=(-(1 - RESERVE) * limit, (1 - RESERVE) * limit),
            u_goal=u_e,
            angles=model.angles,
        )

    change = np.append(np.full(p, np.inf), nonzero(model.outputs.spread))
    task = task_for(Problem(model, task_for(0 * limit)).least_drift(change))  # (5)
    return replace(collocation(model, task, tolerance=1e-5), u_bounds=np.array([-limit, limit]))


def uncovered(model: Model, plan: Plan) -> list[tuple[float, float]]:
    """The times (from, to) in which the plan is over a standard deviation from every sample."""
    from scipy.spatial import KDTree  # slow to import

    n = len(plan.goal)
    inputs = batched(
        lambda x, u: model.inputs.standardize(pseudo_state(x, u, model.angles)),
        plan.x[0],
        plan.u[0],
    )
    samples = KDTree(inputs(model.seen[:, :n], model.seen[:, n:]))
    far = samples.query(inputs(plan.x[:-1], plan.u))[0] > 1.0
    edges = np.flatnonzero(np.diff(far, prepend=False, append=False)) * plan.dt
    return [(a, b) for a, b in edges.round(9).reshape(-1, 2).tolist()]
