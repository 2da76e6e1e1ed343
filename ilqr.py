"""iLQR, and the hand-over to an LQR that holds the goal: Pritzkoleit et al., sections 2 and 4.

    Minimise  J = sum_k c(x_k, u_k, k) + c_N(x_N)   with   x_(k+1) = f(x_k, u_k, k).     (3), (4)

Around a trajectory, the dynamics become linear (19) and the costs quadratic (21). Dynamic
programming solves that problem backwards (24)-(31), a rollout applies its law (33), and this
repeats (Algorithm 2). The bounds, the regularisation and the line search follow Tassa et al. 2014.

There are n states, m controls and N steps, so a trajectory is x (N + 1, n) and u (N, m). The
functions f, c and c_N take rows. With z = (x, u), the blocks of (27) are slices of
Q = C + Fᵀ V_xx F, where F = [A B]. As in the paper, k names both the step and the feedforward.
"""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from autograd import elementwise_grad, make_vjp
from numpy.typing import ArrayLike
from scipy.linalg import lapack, solve_discrete_are

from ocrl.dynamics import Array, Function, adapt, nonzero

NEAR = 0.05  # the default tolerance, as a share of the furthest that a state was from the goal
ROUGHLY = 3  # times the tolerance: near enough to the goal for a first guess
HEAVY_END = 6  # the share of `shortened` for a first guess that must get to the goal above all
STEP_SIZES = 0.5 ** np.arange(11)  # of the line search
SUFFICIENT = 0.1  # a step must bring this share of the reduction that was expected of it
CLOSE = 0.01  # once a step promises less than this share of J, whole steps tend to go to and fro
LEAST_MU = 1e-2  # the regularisation after a failed line search
STALLED = 10  # iLQR gives up once so many iterations together gain less than its tolerance
MARGINAL = 1e-7  # a mode that changes by less than this a step neither grows nor fades


# ---- Section 2: the problem


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    """(4), but for its dynamics f: a learner has only a model of those."""

    x0: Array
    goal: Any  # x_e (n,) of (5); None if there is none
    u_goal: Array  # (m,): u_e
    dt: float
    steps: int  # N
    cost: Function  # c_k of (2)
    final_cost: Function  # c_N
    u_bounds: tuple[Array, Array]  # low and high
    x_bounds: tuple[Array, Array]
    angles: tuple[int, ...] = ()  # the states for which a whole turn gives the same pose
    tolerance: Array | None = None  # how near to the goal each state must end

    @cached_property
    def u_rest(self) -> Array:
        """`u_goal` within the bounds."""
        return self.u_goal.clip(*self.u_bounds)

    @cached_property
    def _x_limits(self) -> tuple[Array, Array]:
        low, high = self.x_bounds
        below, above = 1e-7 * np.maximum(1, [self.x0 - low, high - self.x0])
        return low - below, high + above

    @property
    def target(self) -> Array:
        """The goal or, for want of one, the start."""
        return self.x0 if self.goal is None else self.goal

    def holding_control(self, f: Function, x: Array) -> Array:
        """u_e of (5). The paper takes it as given, whatever the dynamics and the trajectory."""
        return self.u_rest

    def away(self, x: Array) -> Array:
        """How far each entry of x is from the goal; 0 without one."""
        return np.zeros_like(x) if self.goal is None else np.abs(wrap(x - self.goal, self.angles))

    def allowed(self, x: Array) -> Array:
        """How near each state must be to count as at the goal, in a run through the rows x."""
        return NEAR * self.away(x).max(axis=0) + 1e-7 if self.tolerance is None else self.tolerance

    def at_goal(self, x: Array, times: float = 1.0) -> bool:
        """Whether the trajectory x ends at the goal, within so many times the tolerance."""
        return bool(np.all(self.away(x[-1]) <= times * self.allowed(x)))

    def inside(self, x: Array) -> bool:
        """Whether x is finite and within `x_bounds`. It may touch them, up to rounding."""
        low, high = self._x_limits
        return bool(np.all(np.isfinite(x) & (low <= x) & (x <= high)))


def wrap(difference: Array, angles: Iterable[int]) -> Array:
    """Bring the angles in a difference of states within half a turn."""
    difference = np.array(difference, dtype=float)
    for i in angles:
        difference[..., i] = (difference[..., i] + np.pi) % (2 * np.pi) - np.pi
    return difference


def total_cost(problem: Problem, x: Array, u: Array) -> Any:
    """J of (3), or infinity after a blow-up. S trajectories x (N + 1, S, n) give S costs."""
    k = np.arange(len(u)).reshape(-1, *[1] * (u.ndim - 2))
    J = problem.cost(x[:-1], u, k).sum(axis=0) + problem.final_cost(x[-1])  # (3)
    return np.where(np.isfinite(J) & np.isfinite(x).all(axis=(0, -1)), J, np.inf)[()]


def resting_cost(problem: Problem, x: Array) -> float:
    """What one step at rest in the state x costs, with its share of c_N."""
    N = problem.steps
    return float(problem.cost(x, problem.u_rest, N - 1) + problem.final_cost(x) / N)


def excess_cost(problem: Problem, x: Array) -> float:
    """What resting in x costs beyond resting at the goal, where (6) has no cost."""
    at_goal = 0 if problem.goal is None else resting_cost(problem, problem.goal)
    return abs(resting_cost(problem, x) - at_goal)


def cost_scale(problem: Problem) -> float:
    """The size of J: what staying at the start would cost."""
    return problem.steps * excess_cost(problem, problem.x0) or 1.0


def magnitude(J: float, scale: float) -> float:
    """What a tolerance on J is a share of: |J|, unless it is nearly 0 or mostly a constant."""
    return max(min(abs(J), scale), 1e-6 * abs(J), 1e-7 * scale)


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
    costates: Array = field(default_factory=lambda: np.empty(0))  # (N + 1, n): v_x of (31b)

    def __call__(self, k: int, x: ArrayLike) -> Array:
        state = np.array(x, dtype=float, ndmin=1)
        if state.shape != self.x[0].shape or not np.isfinite(state).all():
            raise ValueError(f"x must be finite and have shape {self.x[0].shape}, but is {state}")
        if not (k >= 0 and k == int(k)):
            raise ValueError(f"k must be a whole number of at least 0, not {k!r}")
        k = int(k)
        if k < len(self.u):
            u = self.K[k] @ wrap(state - self.x[k], self.angles) + self.u[k]  # (18)
        elif self.goal is None:
            raise ValueError(f"k is {k}, but the plan has {len(self.u)} steps and no goal to hold")
        else:
            u = self.K_hold @ wrap(state - self.goal, self.angles) + self.u_goal  # (36)
        return u.clip(*self.u_bounds)

    def __repr__(self) -> str:
        return f"<Plan of {len(self.u)} steps, cost {self.cost:.6g}: {self.reason}>"

    def save(self, path: str | Path) -> None:
        """Write the plan for `ocrl.load_controller`."""
        from ocrl.extensions import storage

        storage.save(path, "controller", {k: v for k, v in vars(self).items() if v is not None})


# ---- Section 4.1: Algorithm 2


def ilqr(
    f: Function,
    problem: Problem,
    x: Array | None,
    u: Array,
    iterations: int,
    tolerance: float,
    at_once: int = 8,
) -> Plan:
    """Algorithm 2, from the controls u (N, m). If states x come with them, those are tracked.

    at_once: how many step sizes go through one rollout. For a network, eight cost what one does.
    """
    x, u = first_rollout(f, problem, x, u)
    J, scale = total_cost(problem, x, u), cost_scale(problem)
    mu, longest = 0.0, 1.0
    stand_in = np.zeros(u.shape[1])  # for the curvature of a cost that has none in some control
    history: list[float] = []
    for _ in range(iterations):
        # 1) Approximate (4) around the trajectory: (19), (21).
        F = linearize(f, x[:-1], u)
        c, C, c_N, C_N = expand(problem, x, u)
        # 2) Solve the resulting time-varying LQR problem, regularised by mu.
        C = C + np.diag(np.append(0 * x[0], stand_in) * ~C.any(axis=(0, 1)))
        k, K, expected = backward_pass(F, c, C, c_N, C_N, u, problem, mu)
        epsilon_J = tolerance * magnitude(J, scale)
        if expected <= epsilon_J and mu < 1:  # no need to try
            return hand_over(f, problem, x, u, history)
        # 3) Roll its law out, with a share alpha of the feedforward that lowers the cost enough.
        J_before = J
        alphas = min(longest, 1) * STEP_SIZES
        alphas = alphas[alphas >= min(longest, STEP_SIZES[-1])]
        for alpha in np.split(alphas, range(at_once, len(alphas), at_once)):
            x_new, u_new = rollout(f, problem, x, u[:, None] + alpha[:, None] * k[:, None], K)
            J_new = total_cost(problem, x_new, u_new)
            enough = J - J_new > SUFFICIENT * alpha * expected
            if enough.any():
                i = np.where(enough, J_new, np.inf).argmin()
                x, u, J = x_new[:, i], u_new[:, i], J_new[i]
                longest = alpha[i] * 2**at_once
                if at_once == 1 and expected < CLOSE * abs(J):  # the minimum of a parabola
                    # through J_before and J, whose slope at alpha = 0 is -2 expected
                    longest = alpha[i] / max(2 - (J_before - J) / (alpha[i] * expected), 0.5)
                break
        history.append(J)
        # The paper's test. It also holds where a step merely failed, so little must be expected.
        if J_before - J <= epsilon_J and expected <= epsilon_J / np.sqrt(tolerance) and mu < 1:
            return hand_over(f, problem, x, u, history)
        # mu scales the curvature, so it cannot help where there is none. The stand-in starts when
        # a step is first cut short, at a size that would have shortened it, and adapts like mu.
        if J_before > J and longest > 1:
            stand_in /= 4
        elif stand_in.any():
            stand_in *= 4
        else:
            stand_in = expected * max(expected / scale, 1) / nonzero((k**2).sum(axis=0))
        if J_before > J:
            mu = adapt(mu, improved=True)
        else:
            mu, longest = max(adapt(mu, improved=False), LEAST_MU), 1.0
        if len(history) > STALLED and history[-1 - STALLED] - J <= epsilon_J:
            return hand_over(f, problem, x, u, history, "the cost has stopped falling (a kink?)")
    return hand_over(f, problem, x, u, history, "stopped at the limit of iterations")


def jacobians(fun: Function, z: Array) -> tuple[Array, Array]:
    """A function's values at the rows z, and its Jacobians there: (rows, outputs, inputs)."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Output seems independent")  # a slope may be constant
        vjp, y = make_vjp(fun)(z)
    return y, np.stack([vjp(np.broadcast_to(e, y.shape)) for e in np.eye(y.shape[1])], axis=1)


def linearize(f: Function, x: Array, u: Array, first: int = 0) -> Array:
    """(19): F = [A B] (rows, n, n + m) at the rows of x and u, from the step `first` on."""
    n, k = x.shape[1], first + np.arange(len(u))
    return jacobians(lambda z: f(z[:, :n], z[:, n:], k), np.hstack([x, u]))[1]


def expand(problem: Problem, x: Array, u: Array, first: int = 0) -> tuple[Array, ...]:
    """(21): the gradients c (N, n + m) and Hessians C of each step's cost, then those of c_N."""
    n, k = x.shape[1], first + np.arange(len(u))
    gradient = elementwise_grad(lambda z: problem.cost(z[:, :n], z[:, n:], k))
    c, C = jacobians(gradient, np.hstack([x[:-1], u]))  # (21a)
    c_N, C_N = jacobians(elementwise_grad(problem.final_cost), x[-1:])  # (21b)
    return c, convex(C), c_N[0], convex(C_N)[0]


def convex(C: Array) -> Array:
    """Drop negative curvature from each Hessian, so that every step leads downhill."""
    distinct = C[:1] if (C[0] == C).all() else C  # a quadratic cost has one Hessian
    diagonal = distinct.diagonal(0, 1, 2)
    if (2 * diagonal >= np.abs(distinct).sum(axis=2)).all():
        return C  # diagonally dominant, as most are
    size = nonzero(np.sqrt(np.abs(diagonal)))
    scale = size[:, :, None] * size[:, None, :]  # so that the units do not matter
    values, vectors = np.linalg.eigh(distinct / scale)
    negative = (vectors * np.minimum(values, 0)[:, None]) @ vectors.mT
    return np.broadcast_to(distinct - negative * scale, C.shape)


def backward_pass(
    F: Array, c: Array, C: Array, v_x: Array, V_xx: Array, u: Array, task: Problem, mu: float = 0.0
) -> tuple[Array, Array, float]:
    """(24)-(31) from the end (25) to the start: feedforward k, gains K, the expected reduction."""
    (N, m), n = u.shape, len(v_x)
    limits = np.array(task.u_bounds) - u[:, None]
    damping = 1 + (mu + 1e-12) * np.eye(m)  # scales the diagonal, so that units do not matter
    F, c, C = map(np.ascontiguousarray, (F, c, C))  # small products are twice as fast on these
    k, K, expected = np.empty((N, m)), np.empty((N, m, n)), 0.0
    for i in reversed(range(N)):
        k[i], K[i], v_x, V_xx, gain = riccati_step(F[i], c[i], C[i], v_x, V_xx, limits[i], damping)
        expected += gain
    return k, K, expected


def riccati_step(
    F: Array, c: Array, C: Array, v_x: Array, V_xx: Array, limits: Array, damping: Any = 1.0
) -> tuple[Array, Array, Array, Array, float]:
    """(24b): from the next step's cost-to-go to this step's k, K, cost-to-go and reduction.

    limits (2, m): how far each control may fall and rise.
    """
    n = len(v_x)
    Q, q = C + F.T.dot(V_xx).dot(F), c + v_x.dot(F)  # (27)
    Q_xx, Q_ux, Q_uu, q_x, q_u = Q[:n, :n], Q[n:, :n], Q[n:, n:], q[:n], q[n:]
    k, K = control_law(Q_uu * damping, Q_ux, q_u, limits[0], limits[1])  # (29)
    slope = q_u + Q_uu.dot(k)
    V_xx = Q_xx + K.T.dot(Q_ux + Q_uu.dot(K)) + Q_ux.T.dot(K)  # (31a)
    v_x = q_x + slope.dot(K) + k.dot(Q_ux)  # (31b)
    return k, K, v_x, (V_xx + V_xx.T) * 0.5, -k.dot(q_u + slope) / 2


def control_law(
    Q_uu: Array, Q_ux: Array, q_u: Array, low: Array, high: Array
) -> tuple[Array, Array]:
    """(29) within low <= k <= high. A control that sits on its bound gets no feedback."""
    k = -solve(Q_uu, q_u)
    if all((low < k) & (k < high)):
        return k, -solve(Q_uu, Q_ux)
    k, free = box_qp(Q_uu, q_u, low, high, k)
    K = np.zeros(Q_ux.shape)
    if any(free):
        K[free] = -solve(Q_uu[free][:, free], Q_ux[free])
    return k, K


def box_qp(H: Array, g: Array, low: Array, high: Array, k: Array) -> tuple[Array, Array]:
    """Minimise kᵀHk/2 + gᵀk within a box, from k. Also returns which entries are off the bounds."""
    k = np.minimum(np.maximum(k, low), high)
    free = (low < k) & (k < high)
    for _ in range(20 * len(k)):
        if any(free):  # go to the minimum over the free entries, or to the first bound on the way
            step = np.zeros_like(k)
            step[free] = -solve(H[free][:, free], (g + H.dot(k))[free])
            bound = np.where(step > 0, high, low)
            share = np.divide(bound - k, step, out=np.full_like(k, np.inf), where=step != 0)
            i = share.argmin()
            k = k + min(share[i], 1) * step
            if share[i] < 1:
                k[i], free[i] = bound[i], False
                continue
        slope = g + H.dot(k)
        pulled_inside = ~free & np.where(slope > 0, k > low, k < high) & (slope != 0)
        if not any(pulled_inside):
            break
        free[np.argmax(np.abs(slope) * pulled_inside)] = True
    return k, free


def solve(H: Array, b: Array) -> Array:
    """H^-1 b for a symmetric H >= 0. It is singular where the cost is linear in a control."""
    _, solution, failed = lapack.dposv(H, b)
    if failed:  # then a slope, however small, leads all the way to a bound
        return lapack.dposv(H + np.diag(1e-10 * np.abs(H.diagonal()) + 1e-30), b)[1]
    return solution


def rollout(
    f: Function, problem: Problem, x_bar: Array, u_bar: Array, K: Array
) -> tuple[Array, Array]:
    """(33): follow (x_bar, u_bar) with the gains K. S feedforwards (N, S, m) give S rollouts."""
    low, high = problem.u_bounds
    x = np.empty((len(x_bar), *u_bar.shape[1:-1], len(problem.x0)))
    u = np.empty(u_bar.shape)
    x[0] = problem.x0
    for k in range(len(u)):
        u[k] = np.minimum(np.maximum((x[k] - x_bar[k]).dot(K[k].T) + u_bar[k], low), high)  # (33a)
        x[k + 1] = f(x[k], u[k], k)  # (33b)
    return x, u


def first_rollout(f: Function, problem: Problem, x: Array | None, u: Array) -> tuple[Array, Array]:
    """Apply the controls u: as they are, or with feedback that tracks the states x.

    If an unstable plant runs away under them, feedback holds it at the start or at the goal.
    """
    at_start, at_goal = (np.tile(a, (len(u) + 1, 1)) for a in (problem.x0, problem.target))

    def tracking(x: Array) -> tuple[Array, Array]:
        return rollout(f, problem, x, u, tracking_gains(f, problem, x, u))

    no_gains = np.zeros((*u.shape, len(problem.x0)))
    first = rollout(f, problem, at_start, u, no_gains) if x is None else tracking(x)
    usual = max(abs(total_cost(problem, at_start, u)), cost_scale(problem))
    if not total_cost(problem, *first) < 100 * usual:
        tried = first, tracking(at_start), tracking(at_goal)
        first = min(tried, key=lambda trajectory: total_cost(problem, *trajectory))
    if total_cost(problem, *first) == np.inf:
        raise FloatingPointError(
            "the dynamics f(x, u) or the cost are not finite along the first guess, even with"
            " feedback. f must return the next state: for dx/dt, pass ocrl.rk4(ode, dt)"
        )
    return first


# ---- Section 4.2: the final control law


def hand_over(
    f: Function,
    problem: Problem,
    x: Array,
    u: Array,
    history: list[float],
    trouble: str | None = None,
    gains: Function | None = None,
) -> Plan:
    """Turn a trajectory into a controller for every k: gains (18) that end in the LQR's (36).

    gains(P): another planner's way to those of (35).
    """
    u_e, P, K_hold = problem.u_rest, None, np.zeros((u.shape[1], x.shape[1]))
    if problem.goal is not None:
        u_e = problem.holding_control(f, x)
        P, K_hold = holding_law(f, problem, u_e)  # (34)
    return Plan(
        x=x,
        u=u,
        K=gains(P) if gains else tracking_gains(f, problem, x, u, P),  # (35)
        K_hold=K_hold,
        goal=problem.goal,
        u_goal=u_e,
        u_bounds=np.array(problem.u_bounds),
        angles=np.array(problem.angles, dtype=int),
        dt=problem.dt,
        cost=float(total_cost(problem, x, u)),
        converged=trouble is None,
        reason=trouble or "converged",
        iterations=len(history),
        history=np.array(history),
    )


def tracking_gains(
    f: Function, problem: Problem, x: Array, u: Array, P: Array | None = None
) -> Array:
    """The gains of (18) along a trajectory, starting from V_xx = P (35) or from the final cost."""
    F = linearize(f, x[:-1], u)
    c, C, c_N, C_N = expand(problem, x, u)
    return backward_pass(F, 0 * c, C, 0 * c_N, C_N if P is None else P, u, problem)[1]


def at_the_goal(f: Function, problem: Problem, u: Array) -> list[Array]:
    """A_e and B_e of section 4.2."""
    F = linearize(f, problem.goal[None], u[None], problem.steps - 1)
    return np.hsplit(F[0], [len(problem.goal)])


def holding_law(f: Function, problem: Problem, u_e: Array) -> tuple[Array | None, Array]:
    """P and K_LQR of (34) at the goal. P is None unless the gain brings every state back."""
    A, B = at_the_goal(f, problem, u_e)
    _, (C,), _, C_N = expand(problem, np.array([problem.goal] * 2), u_e[None], problem.steps - 1)
    K = np.zeros(B.T.shape)
    for share in (0, 1 / problem.steps):  # where c_k lets a state drift, c_N helps to hold it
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
        except np.linalg.LinAlgError, ValueError:
            continue
        if is_stable(A + B @ K, margin=-MARGINAL):
            return P, K
    return None


def is_stable(A: Array, margin: float = MARGINAL) -> bool:
    return bool(np.abs(np.linalg.eigvals(A)).max() < 1 - margin)


# ---- What Algorithm 2 leaves open: the limits on the state, and the first guess


def with_walls(problem: Problem, share: float) -> Problem:
    """iLQR knows no `x_bounds`, so the last `share` of the way to each bound gets a steep cost."""
    bounds = np.array(problem.x_bounds)
    depth = share * (bounds - np.sort([problem.x0, problem.target], axis=0))
    sides, states = np.nonzero(np.isfinite(depth) & (depth != 0))
    slopes = np.eye(len(problem.x0))[:, states] / depth[sides, states]
    offsets = 1 - bounds[sides, states] / depth[sides, states]
    weights = np.full(len(states), 3 * excess_cost(problem, problem.x0))

    def cost(x: Array, u: Array, k: Array) -> Array:
        way = x @ slopes + offsets  # 0 where a wall begins, and 1 at its bound
        return problem.cost(x, u, k) + (way * way * (way > 0)) @ weights

    return replace(problem, cost=cost) if len(states) else problem


def shortened(problem: Problem, share: float) -> Problem:
    """The problem over its first steps. The rest are charged as if the plant stayed put.

    From rest, iLQR finds a swing-up at the very end of the horizon, and then moves it forward by a
    few steps an iteration. A short horizon puts it in the right place at once. A `share` above 1
    keeps all steps and charges for more, so that getting to the goal outweighs the way there.
    """
    N, wanted = problem.steps, max(round(share * problem.steps), 1)
    if wanted == N or problem.goal is None:
        return problem

    def final_cost(x: Array) -> Array:
        u = np.broadcast_to(problem.u_rest, (*x.shape[:-1], len(problem.u_rest)))
        return problem.final_cost(x) + abs(N - wanted) * problem.cost(x, u, N - 1)

    return replace(problem, steps=min(wanted, N), final_cost=final_cost)


def extended(plan: Plan, steps: int) -> Plan:
    """The same controller as a plan of so many steps, of which the LQR takes the last."""
    if not (more := steps - len(plan.u)):
        return plan
    return replace(
        plan,
        x=np.vstack([plan.x, np.tile(plan.goal, (more, 1))]),
        u=np.vstack([plan.u, np.tile(plan.u_goal, (more, 1))]),
        K=np.vstack([plan.K, np.tile(plan.K_hold, (more, 1, 1))]),
    )


def from_scratch(
    f: Function,
    problem: Problem,
    u: Array,
    horizons: Iterable[float],
    tolerance: float = 3e-3,
    at_once: int = 8,
    iterations: int = 25,
) -> Plan:
    """A rough plan from the controls u, over the first of these `horizons` that gets to the goal.

    They are shares of the problem's own. The plan is `converged` if one of them does.
    """
    u, history = u.copy(), np.empty(0)
    for share in horizons:
        short = shortened(problem, share)
        plan = ilqr(f, short, None, u[: short.steps], iterations, tolerance, at_once)
        u[: short.steps] = plan.u
        history = np.append(history, plan.history)
        if arrives := problem.at_goal(plan.x, ROUGHLY):
            break
    plan = extended(plan, problem.steps)
    return replace(plan, converged=arrives, history=history, iterations=len(history))


def followed(f: Function, problem: Problem, plan: Plan, times: float = ROUGHLY) -> Plan:
    """How a plan turns out on f. It is `converged` if it ends near the goal, as in `at_goal`."""
    x, u = rollout(f, problem, plan.x, plan.u, plan.K)
    cost = float(total_cost(problem, x, u))
    if cost == np.inf:
        return replace(plan, cost=cost, converged=False)
    return replace(plan, x=x, u=u, cost=cost, converged=problem.at_goal(x, times))


def best_of(plans: Iterable[Plan]) -> Plan:
    """The cheapest of the plans that converged, or of all if none did."""
    return min(plans, key=lambda plan: (not plan.converged, plan.cost))
