"""Control-limited iLQR and the hand-over to an LQR: Pritzkoleit et al., section 4.

Around a trajectory, the dynamics become linear (19) and the costs quadratic (21). Dynamic
programming solves that problem backwards (24)-(31), a rollout applies its law (33), and this
repeats (Algorithm 2). The box QP, the regularisation and the line search follow Tassa et al. 2014.

With z = (x, u), the blocks of (27) are slices of Q = C + F' V_xx F, where F = [A B].
"""

from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_discrete_are

from ocrl.extensions.verdict import holding_control, judge
from ocrl.support import Array, Function
from ocrl.support.arguments import positive, whole
from ocrl.support.controller import Plan
from ocrl.support.task import Problem, Task, random_controls


def ilqr(
    f: Function, task: Task, guess: Any = None, *, iterations: int = 500, tolerance: float = 1e-7
) -> Plan:
    """Algorithm 2: plan `task` on the dynamics f(x, u) -> next state.

    guess: controls (N, m), a pair (states, controls) or an earlier plan; `u_goal` by default.
    tolerance: stop when a step promises less than this share of the cost.
    iLQR does not steer around `x_bounds`, but reports a plan that leaves them.
    """
    return best_of_guesses(_iterate, Problem(f, task), guess, iterations, tolerance)


def _iterate(problem: Problem, x: Any, u: Array, iterations: int, tolerance: float) -> Plan:
    x, u = _first_rollout(problem, x, u)
    J, mu = problem.costs.total(x, u), 0.0
    first = 0  # the line search starts just above the step size that last worked
    for j in range(iterations):
        _, F = problem.linearize(x[:-1], u)  # step 1
        k, K, promise = backward_pass(F, *problem.costs.expand(x, u), u, problem.task, mu)  # step 2
        if promise <= tolerance * abs(J) and mu < 1:
            return hand_over(problem, x, u, j, None)
        for halvings in range(first, 11):  # step 3, with a line search
            alpha = 0.5**halvings
            x_new, u_new = rollout(problem, x, u + alpha * k, K)
            J_new = problem.costs.total(x_new, u_new)
            if J - J_new > 0.1 * alpha * promise:
                x, u, J = x_new, u_new, J_new
                mu, first = mu / 10 * (mu > 1e-3), max(halvings - 1, 0)
                break
        else:
            mu, first = max(10 * mu, 1e-2), 0
            if mu > 1e4:
                return hand_over(problem, x, u, j, "no step lowers the cost (a kink?)")
    return hand_over(problem, x, u, iterations, f"stopped at the limit of {iterations} iterations")


def rollout(problem: Problem, x_bar: Array, u_bar: Array, K: Array) -> tuple[Array, Array]:
    """(33): follow the trajectory (x_bar, u_bar) with the gains K, on the model."""
    low, high = problem.task.u_bounds
    x, u = np.empty_like(x_bar), np.empty_like(u_bar)
    x[0] = x_k = problem.task.x0
    for k in range(len(u)):
        u[k] = u_k = np.minimum(np.maximum(K[k].dot(x_k - x_bar[k]) + u_bar[k], low), high)  # (33a)
        x[k + 1] = x_k = problem.step(x_k, u_k)  # (33b)
    return x, u


def backward_pass(
    F: Array, c: Array, C: Array, v_x: Array, V_xx: Array, u: Array, task: Task, mu: float = 0.0
) -> tuple[Array, Array, float]:
    """(24)-(31) from the end (25) to the start: feedforward k, gains K, and the promised saving."""
    (N, m), n = u.shape, len(v_x)
    room = np.stack([task.u_bounds[0] - u, task.u_bounds[1] - u], axis=1)
    damping = 1 + (mu + 1e-12) * np.eye(m)  # scales the diagonal, so that units do not matter
    k, K, promise = np.empty((N, m)), np.empty((N, m, n)), 0.0
    for i in reversed(range(N)):
        k[i], K[i], v_x, V_xx, saving = riccati_step(F[i], c[i], C[i], v_x, V_xx, room[i], damping)
        promise += saving
    return k, K, promise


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
    k = -_solve(Q_uu, q_u)
    if ((low < k) & (k < high)).all():
        return k, -_solve(Q_uu, Q_ux)
    k, free = box_qp(Q_uu, q_u, low, high, k)
    K = np.zeros_like(Q_ux)
    if free.any():
        K[free] = -_solve(Q_uu[free][:, free], Q_ux[free])
    return k, K


def box_qp(H: Array, g: Array, low: Array, high: Array, k: Array) -> tuple[Array, Array]:
    """Minimise k'Hk/2 + g'k within a box, from k. Also returns which entries are off the bounds."""
    k = np.minimum(np.maximum(k, low), high)
    free = (low < k) & (k < high)
    for _ in range(20 * len(k)):
        if free.any():  # go to the minimum over the free entries, or to the first bound on the way
            step = np.zeros_like(k)
            step[free] = -_solve(H[free][:, free], (g + H.dot(k))[free])
            bound = np.where(step > 0, high, low)
            room = np.divide(bound - k, step, out=np.full_like(k, np.inf), where=step != 0)
            i = room.argmin()
            k = k + min(room[i], 1) * step
            if room[i] < 1:
                k[i], free[i] = bound[i], False
                continue
        slope = g + H.dot(k)
        pulled_inside = ~free & np.where(slope > 0, k > low, k < high) & (slope != 0)
        if not pulled_inside.any():
            break
        free[np.argmax(np.abs(slope) * pulled_inside)] = True
    return k, free


def _solve(H: Array, b: Array) -> Array:
    """H^-1 b for a symmetric H >= 0. It is singular where a control has neither cost nor effect."""
    _, solution, failed = lapack.dposv(H, b)
    if failed and np.isfinite(H).all():
        return np.linalg.lstsq(H, b)[0]
    return solution


# ---- The first guess


def best_of_guesses(
    iterate: Function, problem: Problem, guess: Any, iterations: int, tolerance: float
) -> Plan:
    """Run a planner from the guess. The default guess is shaken if it may have met a saddle.

    Symmetry makes those: a parked car gains nothing by steering or by driving alone, and a path
    through the middle of an obstacle is pushed to neither side.
    """
    task, rng = problem.task, np.random.default_rng(0)
    iterations, tolerance = whole("iterations", iterations, 0), positive("tolerance", tolerance)
    x, u = read_guess(task, guess)
    with np.errstate(all="ignore"):
        plans = [plan := iterate(problem, x, u, iterations, tolerance)]
        sound = plan.converged and problem.costs.is_convex(plan.x, plan.u)
        for x in [np.tile(task.x0, (len(u) + 1, 1)), None] if guess is None else []:
            if sound or plan.iterations == iterations:
                break
            pushes = random_controls(problem.costs, len(u), rng).clip(*task.u_bounds)
            plans.append(plan := iterate(problem, x, u + 0.3 * (pushes - u), iterations, tolerance))
            sound = plan.converged
    return min(plans, key=lambda plan: (not plan.converged, plan.cost))


def read_guess(task: Task, guess: Any) -> tuple[Array | None, Array]:
    """The states (N + 1, n), if the guess has any, and the controls (N, m) within their bounds."""
    N, n, m = task.steps, len(task.x0), task.controls
    x, u = None, np.tile(task.u_goal, (N, 1)) if guess is None else guess
    if isinstance(guess, Plan):
        x, u = guess.x, guess.u
    elif isinstance(guess, tuple) and len(guess) == 2 and np.ndim(guess[0]) == 2:
        x, u = np.array(guess[0], dtype=float), guess[1]
    u = np.array(u, dtype=float)
    u = np.full((N, m), u) if u.ndim == 0 else u[:, None] if u.ndim == m == 1 else u
    for name, given, shape in (("controls", u, (N, m)), ("states", x, (N + 1, n))):
        if given is not None and given.shape != shape:
            raise ValueError(f"the guess has {name} of shape {given.shape}; the task needs {shape}")
        if given is not None and not np.isfinite(given).all():
            raise ValueError(f"the guess has {name} that are not finite")
    return x, u.clip(*task.u_bounds)


def _first_rollout(problem: Problem, x: Array | None, u: Array) -> tuple[Array, Array]:
    """Roll the guess out: with feedback if it has states, or if the plant would run away."""
    task, costs = problem.task, problem.costs
    if x is not None:
        return rollout(problem, x, u, tracking_gains(problem, x, u))
    still = np.tile(task.x0, (len(u) + 1, 1))
    tried = [rollout(problem, still, u, np.zeros((*u.shape, len(task.x0))))]
    if not costs.total(*tried[0]) <= 100 * abs(costs.total(still, u)):
        for x in (still, np.tile(task.goal, (len(still), 1))):
            tried.append(rollout(problem, x, u, tracking_gains(problem, x, u)))
    x, u = min(tried, key=lambda trajectory: costs.total(*trajectory))
    if costs.total(x, u) == np.inf:
        raise FloatingPointError(
            "the dynamics f(x, u) or the cost are not finite along the first guess, even with"
            " feedback. f must return the next state: for dx/dt, pass ocrl.rk4(ode, dt)"
        )
    return x, u


# ---- The final control law, section 4.2


def dare(A: Array, B: Array, C: Array) -> tuple[Array, Array] | None:
    """P and K_LQR of (34) for the cost Hessian C over (x, u); None if no gain keeps it bounded."""
    n, C = len(A), (C + C.T) / 2
    Q, S, R = C[:n, :n], C[:n, n:], C[n:, n:]
    R = R + np.diag((np.diag(R) == 0) & ~B.any(axis=0))  # a control with neither cost nor effect
    # A state that rests and cannot be moved leaves the DARE without a solution, unless it fades.
    for fading in (1, 1 - 1e-7):
        try:
            P = solve_discrete_are(fading * A, B, Q, R, s=S)
            K = -np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A + S.T)
        except (np.linalg.LinAlgError, ValueError):
            continue
        if _growth(A + B @ K) < 1 + 1e-7:
            return P, K
    return None


def _growth(A: Array) -> float:
    return float(np.abs(np.linalg.eigvals(A)).max())


def tracking_gains(problem: Problem, x: Array, u: Array, P: Array | None = None) -> Array:
    """The gains of (18) along a trajectory, starting from V_xx = P (35) or from the final cost."""
    _, F = problem.linearize(x[:-1], u)
    c, C, c_N, C_N = problem.costs.expand(x, u)
    return backward_pass(F, 0 * c, C, 0 * c_N, C_N if P is None else P, u, problem.task)[1]


def hand_over(problem: Problem, x: Array, u: Array, iterations: int, trouble: str | None) -> Plan:
    """Turn a planner's trajectory into a controller for every k, and have it judged."""
    task, n = problem.task, x.shape[1]
    u_e = holding_control(problem, x)
    (F,) = problem.linearize(task.goal[None], u_e[None])[1]
    _, (C,), _, C_N = problem.costs.expand(np.array([task.goal] * 2), u_e[None])
    A, B, P, K_hold = F[:, :n], F[:, n:], None, np.zeros((len(u_e), n))
    for share in (0, 1 / task.steps):  # where c_k alone lets a state drift, c_N helps to hold it
        if lqr := dare(A, B, C + share * np.pad(C_N, (0, len(u_e)))):
            K_hold = lqr[1]
            if _growth(A + B @ K_hold) < 1 - 1e-7:
                P = lqr[0]
                break
    K = tracking_gains(problem, x, u, P)  # (35)
    stepped = rollout(problem, x, u, K)  # so that stepping f with the plan gives plan.x
    J = problem.costs.total(*stepped)
    x, u = stepped if np.isfinite(J) else (x, u)
    plan = Plan(
        x=x, u=u, K=K, K_hold=K_hold, goal=task.goal, u_goal=u_e, u_bounds=np.array(task.u_bounds),
        angles=np.array(task.angles, dtype=int), dt=task.dt, cost=J, iterations=iterations,
        converged=trouble is None, reason=trouble or "converged",
    )  # fmt: skip
    return judge(problem, plan, holds=P is not None)
