"""Make a plan fit for a rig: calm under its sensors' noise, and without a steady offset."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ocrl import Plant
from ocrl.dynamics import Array, Function
from ocrl.extensions.functions.problem import checked_dynamics, checked_problem
from ocrl.extensions.history.feedback import OutputFeedback, output_feedback
from ocrl.extensions.history.model import HistoryModel
from ocrl.ilqr import MARGINAL, NEAR, Plan, Problem, at_the_goal, hand_over, is_stable

EFFORTS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 100, 1000)  # multiples of the controls' cost
FILTERS = (1.0, 0.7, 0.4, 0.2)  # for `OutputFeedback.velocity_filter`
CALM = 0.03  # of a control's range: how much the noise may move it while it holds the goal
STRONGER = 2.0  # gains stiffer than the plan's must cope with so strong a plant, a step late
PEAK = 1.25  # the most that integral action may amplify a disturbance of any frequency


class Rehearsal(NamedTuple):
    """A controller's run on the model, with the recorded noise on what it measures."""

    controller: OutputFeedback
    holds: bool
    jitter: float  # the deviation of the control at the goal, as a share of its range


def for_the_rig(model: HistoryModel, task_for: Function, plan: Plan, rng: Generator) -> Rehearsal:
    """The stiffest gains that stay calm, with the least filtering. Failing that, the calmest.

    task_for(effort) is the plan's task, if its controls cost so many times more.
    """
    task = replace(checked_problem(task_for(1)), u_bounds=tuple(plan.u_bounds))
    f, tried = checked_dynamics(model, task), []
    mechanical = bool(model.positions or len(model.angles))  # stiff gains would shake a linkage
    for effort in EFFORTS[EFFORTS.index(1) * mechanical :]:
        problem = checked_problem(task_for(effort))
        gains = plan if effort == 1 else hand_over(f, problem, plan.x, plan.u, [])
        controller = replace(
            output_feedback(plan, model.history),
            K=gains.K,
            K_hold=gains.K_hold,
            K_integral=integral_gain(f, task, gains, model.spread[: model.history.p]),
            integral_from=len(plan.u) * mechanical,  # in a swing, a control's effect changes sign
        )
        for share in FILTERS if model.positions else [0.0]:
            run = rehearse(model, task, replace(controller, velocity_filter=share), rng)
            worst = rehearse(model, task, run.controller, rng, STRONGER) if effort < 1 else run
            if run.holds and worst.holds and max(run.jitter, worst.jitter / STRONGER) <= CALM:
                return run
            tried += [run] if effort >= 1 else []
    return min((run for run in tried if run.holds), key=lambda run: run.jitter, default=tried[0])


def rehearse(
    model: HistoryModel, task: Problem, controller: OutputFeedback, rng: Generator, gain: float = 1
) -> Rehearsal:
    """Follow the plan, from the positions alone if there are any, and then hold the goal.

    With a `gain` above 1, the feedback acts so many times more strongly, and one step late.
    """
    measured, hold = model.positions or model.history.p, max(task.steps, 100)
    noise = np.resize(model.noise, model.history.p)[:measured]
    earlier = np.zeros(model.history.m)  # the feedback of the last step

    def f(x: Array, u: Array, k: int) -> Array:
        nonlocal earlier
        if gain > 1:
            planned = controller.u[k] if k < task.steps else controller.u_goal
            u, earlier = planned + gain * earlier, u - planned
        return model.on_rows(x, u)

    def control(k: int, x: Array) -> Array:
        return controller(k, rng.normal(x[:measured], noise))

    anywhere = np.full(model.n, -np.inf), np.full(model.n, np.inf)
    with np.errstate(all="ignore"):
        run = Plant(f, replace(task, x_bounds=anywhere)).run(control, task.steps + hold)
    if run.fault:
        raise run.fault
    x, u = run.x[-hold // 2 :], run.u[-hold // 2 :]
    allowed = np.maximum(task.allowed(controller.x), NEAR * model.spread)[:measured] + 3 * noise
    holds = not run.ending and np.all(task.away(x).mean(axis=0)[:measured] <= allowed)
    jitter = np.max(u.std(axis=0) / np.ptp(controller.u_bounds, axis=0))
    return Rehearsal(replace(controller), bool(holds), float(jitter))


def integral_gain(f: Function, task: Problem, plan: Plan, scale: Array) -> Array:
    """Integral action around the holding law (Davison 1976), as fast as `PEAK` allows.

    It undoes the steady effect of the controls on the outputs. With fewer controls than outputs,
    it leaves the least offset, counted in this `scale` (p,).
    """
    A, B = at_the_goal(f, task, plan.u_goal)
    closed = A + B @ plan.K_hold
    if not is_stable(closed, margin=-MARGINAL):  # a constant column neither grows nor fades
        return np.zeros((B.shape[1], len(scale)))
    z = np.exp(1j * np.append(1e-9, np.geomspace(1e-5, np.pi, 200)))[:, None, None]
    response = np.linalg.solve(z * np.eye(len(A)) - closed, B)[:, : len(scale)]  # of y to u
    undo = np.linalg.pinv(response[0].real / scale[:, None], rtol=1e-3) / scale
    loop = np.linalg.eigvals(undo @ response[1:] / (z[1:] - 1))
    speed = 1e-5
    while np.abs(1 + 1.1 * speed * loop).min() > 1 / PEAK and speed < 0.5:
        speed *= 1.1
    return -speed * undo
