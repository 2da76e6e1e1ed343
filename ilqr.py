"""iLQR, and the hand-over to an LQR that holds the goal: Pritzkoleit et al., section 4.

Around a trajectory, the dynamics become linear (19) and the costs quadratic (21). Dynamic
programming solves that problem backwards (24)-(31), a rollout applies its law (33), and this
repeats (Algorithm 2). The bounds, the regularisation and the line search follow Tassa et al. 2014.

There are n states, m controls and N steps. With z = (x, u), the blocks of (27) are slices of
Q = C + F' V_xx F, where F = [A B].
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import solve_discrete_are

from ocrl.support import Array, storage
from ocrl.support.arguments import vector, whole
from ocrl.support.box_qp import box_qp, solve
from ocrl.support.least_squares import adapt
from ocrl.support.problem import Problem
from ocrl.support.task import Task, wrap

STEP_SIZES = 0.5 ** np.arange(11)  # of the line search
SUFFICIENT = 0.1  # a step must bring this share of the reduction that was expected of it
LEAST_MU, MOST_MU = 1e-2, 1e4  # the regularisation after a failed line search
MARGINAL = 1e-7  # a mode that changes by less than this a step neither grows nor fades


@dataclass(frozen=True, eq=False)
class Plan:
    """Call it as `plan(k, x)` for the control at step k >= 0 in the measured state x."""

    x: Array  # (N + 1, n): x* of (18)
    u: Array  # (N, m): u*
    K: Array  # (N, m, n): the gains of (18)
    K_hold: Array  # (m, n): K_N = K_LQR of (34)-(36); zero where no gain can hold the goal
    goal: Any  # x_e; None if the task has none
    u_goal: Array  # u_e
    u_bounds: Array  # (2, m): low and high
    angles: Array
    dt: float
    cost: float  # J of (3), on the dynamics that it was planned on
    converged: bool
    reason: str  # why the planner stopped, and what is wrong with the plan
    iterations: int
    history: Array = field(default_factory=lambda: np.empty(0))  # the cost after each iteration

    def __call__(self, k: int, x: Any) -> Array:
        k, x = whole("k", k, 0), vector("x", x, self.x.shape[1])
        if k < len(self.u):
            u = self.K[k] @ wrap(x - self.x[k], self.angles) + self.u[k]  # (18)
        elif self.goal is None:
            raise ValueError(f"k is {k}, but the plan has {len(self.u)} steps and no goal to hold")
        else:
            u = self.K_hold @ wrap(x - self.goal, self.angles) + self.u_goal  # (36)
        return u.clip(*self.u_bounds)

    def __repr__(self) -> str:
        return f"<Plan of {len(self.u)} steps, cost {self.cost:.6g}: {self.reason}>"

    def save(self, path: str | Path) -> None:
        """Write the plan for `ocrl.load_controller`."""
        storage.save(path, "controller", {k: v for k, v in vars(self).items() if v is not None})


def load_controller(path: str | Path) -> Plan:
    """Read what `Plan.save` or a command wrote."""
    arrays: dict[str, Any] = {"goal": None} | storage.load(path, "controller")
    with storage.reading(path, "controller"):
        plan = Plan(**arrays)
        plan(len(plan.u) - 1, plan.x[-1])  # the arrays must fit together
    return plan


# ---- Section 4.1


def ilqr(problem: Problem, x: Array | None, u: Array, iterations: int, tolerance: float) -> Plan:
    """Algorithm 2, from the controls u (N, m). If states x come with them, those are tracked.

    `ocrl.ilqr` checks the user's input, calls this, and judges the result.
    """
    x, u = first_rollout(problem, x, u)
    J, mu, longest = problem.costs.total(x, u), 0.0, 1.0
    history: list[float] = []
    for _ in range(iterations):
        # 1) Approximate (4) around the trajectory: (19), (21).
        F = problem.linearize(x[:-1], u)
        c, C, c_N, C_N = problem.costs.expand(x, u)
        # 2) Solve the resulting time-varying LQR problem, regularised by mu.
        k, K, expected = backward_pass(F, c, C, c_N, C_N, u, problem.task, mu)
        epsilon_J = tolerance * problem.costs.size(J)
        if expected <= epsilon_J and mu < 1:  # no need to try
            return hand_over(problem, x, u, history)
        # 3) Roll its law out, with a share alpha of the feedforward: halved until the cost falls.
        J_before = J
        for alpha in STEP_SIZES[longest >= STEP_SIZES]:
            x_new, u_new = rollout(problem, x, u + alpha * k, K)
            J_new = problem.costs.total(x_new, u_new)
            if J - J_new > SUFFICIENT * alpha * expected:
                x, u, J, longest = x_new, u_new, J_new, 2 * alpha
                break
        history.append(J)
        # The paper's test. It also holds where a step merely failed, so little must be expected.
        if J_before - J <= epsilon_J and expected <= epsilon_J / np.sqrt(tolerance) and mu < 1:
            return hand_over(problem, x, u, history)
        if J_before > J:
            mu = adapt(mu, improved=True)
        else:
            mu, longest = max(adapt(mu, improved=False), LEAST_MU), 1.0
            if mu > MOST_MU:
                return hand_over(problem, x, u, history, "no step lowers the cost (a kink?)")
    return hand_over(problem, x, u, history, "stopped at the limit of iterations")


def backward_pass(
    F: Array, c: Array, C: Array, v_x: Array, V_xx: Array, u: Array, task: Task, mu: float = 0.0
) -> tuple[Array, Array, float]:
    """(24)-(31) from the end (25) to the start: feedforward k, gains K, the expected reduction."""
    (N, m), n = u.shape, len(v_x)
    room = np.stack([task.u_bounds[0] - u, task.u_bounds[1] - u], axis=1)
    damping = 1 + (mu + 1e-12) * np.eye(m)  # scales the diagonal, so that units do not matter
    k, K, expected = np.empty((N, m)), np.empty((N, m, n)), 0.0
    for i in reversed(range(N)):
        k[i], K[i], v_x, V_xx, saving = riccati_step(F[i], c[i], C[i], v_x, V_xx, room[i], damping)
        expected += saving
    return k, K, expected


def riccati_step(
    F: Array, c: Array, C: Array, v_x: Array, V_xx: Array, room: Array, damping: Any = 1.0
) -> tuple[Array, Array, Array, Array, float]:
    """(24b): from the next step's cost-to-go to this step's k, K, cost-to-go and saving.

    room (2, m): how far each control may fall and rise.
    """
    n = len(v_x)
    Q, q = C + F.T.dot(V_xx).dot(F), c + v_x.dot(F)  # (27)
    Q_xx, Q_ux, Q_uu, q_x, q_u = Q[:n, :n], Q[n:, :n], Q[n:, n:], q[:n], q[n:]
    k, K = control_law(Q_uu * damping, Q_ux, q_u, room[0], room[1])  # (29)
    slope = q_u + Q_uu.dot(k)
    V_xx = Q_xx + K.T.dot(Q_ux + Q_uu.dot(K)) + Q_ux.T.dot(K)  # (31a)
    v_x = q_x + slope.dot(K) + k.dot(Q_ux)  # (31b)
    return k, K, v_x, (V_xx + V_xx.T) * 0.5, -k.dot(q_u + slope) / 2


def control_law(Q_uu: Array, Q_ux: Array, q_u: Array, low: Array, high: Array) -> Any:
    """(29) within low <= k <= high. A control that sits on its bound gets no feedback."""
    k = -solve(Q_uu, q_u)
    if ((low < k) & (k < high)).all():
        return k, -solve(Q_uu, Q_ux)
    k, free = box_qp(Q_uu, q_u, low, high, k)
    K = np.zeros_like(Q_ux)
    if free.any():
        K[free] = -solve(Q_uu[free][:, free], Q_ux[free])
    return k, K


def rollout(problem: Problem, x_bar: Array, u_bar: Array, K: Array) -> tuple[Array, Array]:
    """(33): follow the trajectory (x_bar, u_bar) with the gains K, on the model."""
    low, high = problem.task.u_bounds
    x, u = np.empty_like(x_bar), np.empty_like(u_bar)
    x[0] = x_k = problem.task.x0
    for k in range(len(u)):
        u[k] = u_k = np.minimum(np.maximum(K[k].dot(x_k - x_bar[k]) + u_bar[k], low), high)  # (33a)
        x[k + 1] = x_k = problem.step(x_k, u_k, k)  # (33b)
    return x, u


def first_rollout(problem: Problem, x: Array | None, u: Array) -> tuple[Array, Array]:
    """Apply the controls u: as they are, or with feedback that tracks the states x."""
    if x is not None:
        return rollout(problem, x, u, tracking_gains(problem, x, u))
    n = len(problem.task.x0)
    return rollout(problem, np.zeros((len(u) + 1, n)), u, np.zeros((*u.shape, n)))


# ---- Section 4.2: the final control law


def hand_over(
    problem: Problem, x: Array, u: Array, history: list[float], trouble: str | None = None
) -> Plan:
    """Turn a trajectory into a controller for every k: gains (18) that end in the LQR's (36)."""
    task = problem.task
    u_e, P, K_hold = task.u_rest, None, np.zeros((u.shape[1], x.shape[1]))
    if task.goal is not None:
        u_e = problem.holding_control(x)  # (5)
        P, K_hold = holding_law(problem, u_e)  # (34)
    return Plan(
        x=x,
        u=u,
        K=tracking_gains(problem, x, u, P),  # (35)
        K_hold=K_hold,
        goal=task.goal,
        u_goal=u_e,
        u_bounds=np.array(task.u_bounds),
        angles=np.array(task.angles, dtype=int),
        dt=task.dt,
        cost=problem.costs.total(x, u),
        converged=trouble is None,
        reason=trouble or "converged",
        iterations=len(history),
        history=np.array(history),
    )


def tracking_gains(problem: Problem, x: Array, u: Array, P: Array | None = None) -> Array:
    """The gains of (18) along a trajectory, starting from V_xx = P (35) or from the final cost."""
    F = problem.linearize(x[:-1], u)
    c, C, c_N, C_N = problem.costs.expand(x, u)
    return backward_pass(F, 0 * c, C, 0 * c_N, C_N if P is None else P, u, problem.task)[1]


def holding_law(problem: Problem, u_e: Array) -> tuple[Array | None, Array]:
    """P and K_LQR of (34) at the goal. P is None unless the gain brings every state back."""
    A, B, C, C_N = problem.about_the_goal(u_e)
    K = np.zeros(B.T.shape)
    for share in (0, 1 / problem.task.steps):  # where c_k lets a state drift, c_N helps to hold it
        if lqr := dare(A, B, C + share * np.pad(C_N, (0, len(u_e)))):
            P, K = lqr
            if is_stable(A + B @ K):
                return P, K
    return None, K


def dare(A: Array, B: Array, C: Array) -> tuple[Array, Array] | None:
    """P and K_LQR for the cost Hessian C over (x, u); None if no gain keeps the state bounded."""
    n, C = len(A), (C + C.T) / 2
    Q, S, R = C[:n, :n], C[:n, n:], C[n:, n:]
    R = R + np.diag((np.diag(R) == 0) & ~B.any(axis=0))  # a control with neither cost nor effect
    # A state that rests and cannot be moved leaves the DARE without a solution, unless it fades.
    for fading in (1, 1 - MARGINAL):
        try:
            P = solve_discrete_are(fading * A, B, Q, R, s=S)
            K = -np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A + S.T)
        except (np.linalg.LinAlgError, ValueError):
            continue
        if is_stable(A + B @ K, margin=-MARGINAL):
            return P, K
    return None


def is_stable(A: Array, margin: float = MARGINAL) -> bool:
    return bool(np.abs(np.linalg.eigvals(A)).max() < 1 - margin)
