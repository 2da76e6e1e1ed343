"""The built-in tasks, written again for CasADi and Crocoddyl as their users would write them."""

import sys
import time

import casadi as ca
import crocoddyl
import numpy as np

from ocrl.commands import machines
from ocrl.commands.machines import CARTS, POLES, TASKS
from ocrl.dynamics import G
from ocrl.extensions.learning import poles


def weights(name):
    """q, r and w of the task's quadratic costs."""
    if name == "pendulum":
        return np.array([1, 0.1]), 0.05, np.array([5, 0.5])
    if name == "cartpole":
        return np.array([2, 5, 0.01, 0.01]), 0.1, np.full(4, 2)
    *_, q, r = TASKS[name]
    return np.array(q), r, np.repeat([100, 10], len(CARTS[name]) + 1)


def casadi_ode(name, x, u):
    """Our own scalar equations, evaluated on CasADi's symbols."""
    if name == "pendulum":
        return on_symbols(machines.pendulum, machines)(x, u)
    if name == "cartpole":
        ((m, J, a, _, d),) = POLES[1]
        torque = a * m * (G * ca.sin(x[1]) + u * ca.cos(x[1])) - d * x[3]
        return ca.vertcat(x[2], x[3], u, torque / (J + a**2 * m))
    return on_symbols(poles.cart_with_poles(CARTS[name]), poles)(x, u)


def on_symbols(ode, home):
    """`ode`, with CasADi's sine and cosine in the place of NumPy's in its module `home`."""

    def symbolic(*symbols):
        numpy, home.np = home.np, ca
        try:
            return ca.vertcat(*ode(*map(ca.vertsplit, symbols)))
        finally:
            home.np = numpy

    return symbolic


def casadi_rk4(ode, x, u, dt):
    k1 = ode(x, u)
    k2 = ode(x + dt / 2 * k1, u)
    k3 = ode(x + dt / 2 * k2, u)
    k4 = ode(x + dt * k3, u)
    return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def casadi_step(ode, x, u, dt):
    return ca.Function("f", [x, u], [casadi_rk4(ode, x, u, dt)], {"cse": True})


def casadi_mpc(ode, task, q, r, w, constraint=None, real_time=False):
    """control(k, x) by IPOPT: built once, expanded, and warm-started in primals and duals.

    real_time: after the first call, one Gauss-Newton step of `sqpmethod` on `qrqp` instead.
    """
    n, m, N = len(task.x0), task.controls, task.steps
    step = casadi_step(ode, ca.SX.sym("x", n), ca.SX.sym("u", m), task.dt)
    z = ca.SX.sym("z", n + m, N + 1)
    cost, rows = ca.dot(w, (z[:n, N] - task.goal) ** 2), []
    for k in range(N):
        x, u, after = z[:n, k], z[n:, k], z[:n, k + 1]
        cost += ca.dot(q, (x - task.goal) ** 2) + r * ca.sumsqr(u - task.u_goal)
        rows += [after - step(x, u), *([constraint(after, u)] if constraint else [])]
    warm = {"warm_start_init_point": "yes", "mu_init": 1e-4, "tol": 1e-4}
    warm |= {f"warm_start_{name}": 1e-6 for name in ("bound_push", "mult_bound_push")}
    options = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes", **warm}}
    problem = {"x": ca.vec(z), "f": cost, "g": ca.vertcat(*rows)}
    first = ca.nlpsol("mpc", "ipopt", problem, options)
    later = one_gauss_newton_step(problem, m) if real_time else first
    low, high = (np.tile(side, N + 1) for side in np.hstack([task.x_bounds, task.u_bounds]))
    least = np.tile([0] * n + ([-np.inf] if constraint else []), N)
    line = np.linspace(np.append(task.x0, task.u_goal), np.append(task.goal, task.u_goal), N + 1)
    start = {"x0": line.ravel()}

    def control(k, x):
        low[:n] = high[:n] = x
        result = (later if k else first)(**start, lbx=low, ubx=high, lbg=least, ubg=0)
        for name, steps in ("x", N + 1), ("lam_x", N + 1), ("lam_g", N):
            table = result[name].full().reshape(steps, -1)
            start[f"{name}0"] = np.vstack([table[1:], table[-1:]]).ravel()
        return result["x"].full().ravel()[n : n + m]

    return control


def one_gauss_newton_step(problem, m):
    """The real-time iteration of Diehl et al. (2002): the cost's Hessian, and no line search."""
    z, weight = problem["x"], ca.SX.sym("weight")
    H = weight * ca.hessian(problem["f"] + ca.sumsqr(z[-m:]), z)[0]  # the last u has no cost
    arguments = [z, ca.SX.sym("p", 0), weight, ca.SX.sym("lam", problem["g"].numel())]
    quiet = {"print_header": False, "error_on_fail": False}
    options = quiet | {"print_iteration": False, "print_status": False, "print_time": False}
    options |= {"max_iter": 1, "max_iter_ls": 0, "hess_lag": ca.Function("H", arguments, [H])}
    options |= {"calc_lam_p": False, "no_nlp_grad": True}
    options |= {
        "qpsol": "qrqp",
        "qpsol_options": quiet | {"print_iter": False, "print_info": False},
    }
    return ca.nlpsol("mpc", "sqpmethod", problem, options)


def fatrop_mpc(ode, task, q, r, w, constraint=None):
    """The same by fatrop, which wants its rows stage by stage, and starts from the last primals."""
    n, m, N = len(task.x0), task.controls, task.steps
    step = casadi_step(ode, ca.SX.sym("x", n), ca.SX.sym("u", m), task.dt)
    z = ca.SX.sym("z", n + m, N + 1)
    cost, rows, equality = ca.dot(w, (z[:n, N] - task.goal) ** 2), [], []
    for k in range(N + 1):
        x, u = z[:n, k], z[n:, k]
        if k < N:
            cost += ca.dot(q, (x - task.goal) ** 2) + r * ca.sumsqr(u - task.u_goal)
            rows.append(z[:n, k + 1] - step(x, u))
            equality += [True] * n
        if constraint and k:
            rows.append(constraint(x, u))
            equality.append(False)
    options = {"print_time": False, "structure_detection": "auto", "equality": equality}
    options["fatrop"] = {"print_level": 0, "tol": 1e-4, "mu_init": 1e-4}
    problem = {"x": ca.vec(z)[:-m], "f": cost, "g": ca.vertcat(*rows)}
    nlp = ca.nlpsol("mpc", "fatrop", problem, options)
    low, high = (np.tile(side, N + 1)[:-m] for side in np.hstack([task.x_bounds, task.u_bounds]))
    least = np.where(equality, 0, -np.inf)
    line = np.linspace(np.append(task.x0, task.u_goal), np.append(task.goal, task.u_goal), N + 1)
    guess = line.ravel()[:-m]

    def control(k, x):
        low[:n] = high[:n] = x
        found = nlp(x0=guess, lbx=low, ubx=high, lbg=least, ubg=0)["x"].full().ravel()
        guess[:] = np.append(found[n + m :], found[-n - m :])
        return found[n : n + m]

    return control


def casadi_plan(name, task, guess, solver, jit=False):
    """Multiple shooting. Returns the cost (inf on failure), set-up seconds and solve seconds."""
    start = time.process_time()
    n, N, dt = len(task.x0), task.steps, task.dt
    q, r, w = weights(name)
    x, u = ca.SX.sym("x", n), ca.SX.sym("u")
    step = casadi_step(lambda x, u: casadi_ode(name, x, u), x, u, dt)
    stage = ca.Function("c", [x, u], [dt * (ca.dot(q, (x - task.goal) ** 2) + r * u**2)])
    z = ca.MX.sym("z", N * (n + 1) + n)
    stages = ca.reshape(z[:-n], n + 1, N)
    X, U = ca.horzcat(stages[:n, :], z[-n:]), stages[n, :]
    cost = ca.sum2(stage.map(N)(X[:, :-1], U)) + ca.dot(w, (X[:, -1] - task.goal) ** 2)
    gaps = ca.vec(X[:, 1:] - step.map(N)(X[:, :-1], U))
    options = {"print_time": False, solver: {"print_level": 0, "max_iter": 1000}}
    if jit:
        options |= {"jit": True, "compiler": "shell", "jit_options": {"flags": ["-O1"]}}
    if solver == "ipopt":
        options["ipopt"]["sb"] = "yes"
    else:
        options |= {"structure_detection": "manual", "N": N, "nx": [n] * (N + 1)}
        options |= {"nu": [1] * N + [0], "ng": [0] * (N + 1), "equality": [True] * (N * n)}
    nlp = ca.nlpsol("plan", solver, {"x": z, "f": cost, "g": gaps}, options)
    low, high = (
        np.tile(np.append(task.x_bounds[side], task.u_bounds[side]), N + 1)[:-1] for side in (0, 1)
    )
    low[:n] = high[:n] = task.x0
    first = np.append(np.hstack([guess[0][:-1], guess[1]]), guess[0][-1])
    ready = time.process_time()
    result = nlp(x0=first, lbx=low, ubx=high, lbg=0, ubg=0)
    done = time.process_time()
    return float(result["f"]) if nlp.stats()["success"] else np.inf, ready - start, done - ready


def resting(task):
    """A guess: every state is x0, and every control the middle of its range, or else nearest 0."""
    controls = [
        (low + high) / 2 if np.isfinite(high - low) else np.clip(0, low, high)
        for low, high in zip(*task.u_bounds, strict=True)
    ]
    return np.tile(task.x0, (task.steps + 1, 1)), np.tile(controls, (task.steps, 1))


def casadi_solve(problem, guess, solver):
    """A problem like those of `textbook.py`, by multiple shooting with "ipopt" or "fatrop".

    Returns the cost (inf on failure), set-up seconds and solve seconds. The stages are mapped SX
    functions: one flat SX solves a little faster, but mostly loses more than that in its set-up.
    Fatrop may never return from a guess whose cost is not finite, such as `resting` on `savings`.
    """
    f, task = problem()
    start = time.process_time()
    n, m, N, free = len(task.x0), task.controls, task.steps, task.duration is not None

    def column(function, *symbols):
        def listed(*entries):
            value = function(*entries) if function else []
            return value if isinstance(value, list | tuple) else [value]

        return ca.SX(on_symbols(listed, sys.modules[problem.__module__])(*symbols))

    # A free step h is a constant last state for fatrop, and one unknown after the rest for IPOPT.
    carried, shared = int(free and solver == "fatrop"), int(free and solver == "ipopt")
    s = n + carried
    state, u, after = ca.SX.sym("x", s), ca.SX.sym("u", m), ca.SX.sym("after", s)
    x, common = state[:n], ca.SX.sym("h", shared)
    h = ca.vertcat(state, common)[n] if free else task.dt
    ode = ca.Function("ode", [x, u], [column(f.ode, x, u)])
    gap = after - ca.vertcat(casadi_rk4(ode, x, u, h), *[h] * carried)
    limits = column(task.constraints, x, u).elements()
    mixed = ca.vertcat(*[row for row in limits if ca.depends_on(row, u)])
    pure = ca.vertcat(*[row for row in limits if not ca.depends_on(row, u)])
    end = column(task.final_equality, x)
    a, b, e = mixed.numel(), pure.numel(), end.numel()
    cse = {"cse": True}
    rows = ca.Function("g", [state, u, after, common], [ca.vertcat(gap, mixed, pure)], cse)
    stage = ca.Function("c", [state, u, common], [h / task.dt * column(task.cost, x, u)], cse)
    last_cost = ca.Function("c_N", [state], [ca.sum1(column(task.final_cost, x))])
    last_rows = ca.Function("g_N", [state], [ca.vertcat(pure, end)])

    size = N * (s + m)
    z = ca.MX.sym("z", size + s + shared)
    stages, last, H = ca.vertsplit(z, [0, size, size + s, size + s + shared])
    X, U = ca.vertsplit(ca.reshape(stages, s + m, N), [0, s, s + m])
    cost = ca.densify(ca.sum2(stage.map(N)(X, U, H)) + last_cost(last))
    table = rows.map(N)(X, U, ca.horzcat(X[:, 1:], last), H)
    g = ca.vertcat(table[: s + a, 0], ca.vec(table[:, 1:]), last_rows(last))
    equality = [True] * s + [False] * a + ([True] * s + [False] * (a + b)) * (N - 1)
    equality += [False] * b + [True] * e
    options = {"print_time": False, "show_eval_warnings": False}
    options[solver] = {"print_level": 0, "max_iter": 1000}
    if solver == "ipopt":
        options["ipopt"]["sb"] = "yes"
        options |= {"no_nlp_grad": True, "calc_lam_p": False}
    else:
        options |= {"structure_detection": "manual", "N": N, "equality": equality}
        options |= {"nx": [s] * (N + 1), "nu": [m] * N + [0], "ng": [a, *[a + b] * (N - 1), b + e]}
    nlp = ca.nlpsol("plan", solver, {"x": z, "f": cost, "g": g}, options)

    def packed(states, controls, first_step, later_steps):
        values = np.full((N + 1, s + m), later_steps)
        values[:, :n], values[0, n:s], values[:N, s:] = states, first_step, controls
        return np.append(values.ravel()[:-m], [first_step] * shared)

    def bound(side, none):
        states = np.tile(task.x_bounds[side], (N + 1, 1))
        states[0] = task.x0
        return packed(states, task.u_bounds[side], task.duration[side] / N if free else 0, none)

    low, high, least = bound(0, -np.inf), bound(1, np.inf), np.where(equality, 0, -np.inf)
    first = packed(*guess, task.dt, task.dt)
    ready = time.process_time()
    result = nlp(x0=first, lbx=low, ubx=high, lbg=least, ubg=0)
    done = time.process_time()
    return float(result["f"]) if nlp.stats()["success"] else np.inf, ready - start, done - ready


class CartPole(crocoddyl.ActionModelAbstract):
    """One RK4 step of (38) and its cost, with Jacobians written by hand."""

    def __init__(self, task, final=False):
        super().__init__(crocoddyl.StateVector(4), 1)
        q, r, w = weights("cartpole")
        m, J, a, _, d = POLES[1][0]
        self.gain, self.damping = m * a / (J + m * a * a), d / (J + m * a * a)
        self.dt, self.q, self.r = task.dt, w if final else task.dt * q, task.dt * r
        self.u_lb, self.u_ub = task.u_bounds

    def ode(self, x, u):
        swing = self.gain * (G * np.sin(x[1]) + u * np.cos(x[1]))
        return np.array([x[2], x[3], u, swing - self.damping * x[3]])

    def calc(self, data, x, u=None):
        data.cost = float(self.q @ x**2)
        if u is not None:
            k1 = self.ode(x, u[0])
            k2 = self.ode(x + self.dt / 2 * k1, u[0])
            k3 = self.ode(x + self.dt / 2 * k2, u[0])
            k4 = self.ode(x + self.dt * k3, u[0])
            data.xnext[:] = x + self.dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            data.cost += self.r * u[0] ** 2

    def calcDiff(self, data, x, u=None):
        data.Lx[:], data.Lxx[:] = 2 * self.q * x, np.diag(2 * self.q)
        if u is None:
            return
        data.Lu[:], data.Luu[:] = 2 * self.r * u, 2 * self.r
        identity, jacobian = np.eye(5), np.zeros((5, 5))
        jacobian[0, 2] = jacobian[1, 3] = jacobian[2, 4] = 1
        jacobian[3, 3] = -self.damping
        k, dk, F = np.zeros(4), np.zeros((5, 5)), np.eye(5)
        for ahead, share in ((0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1, 1 / 6)):
            point = x + ahead * self.dt * k
            sin, cos = np.sin(point[1]), np.cos(point[1])
            jacobian[3, 1], jacobian[3, 4] = self.gain * (G * cos - u[0] * sin), self.gain * cos
            k, dk = self.ode(point, u[0]), jacobian @ (identity + ahead * self.dt * dk)
            F += share * self.dt * dk
        data.Fx[:], data.Fu[:] = F[:4, :4], F[:4, 4]


def crocoddyl_plan(task):
    """BoxFDDP on `cartpole` from zero controls. Returns the cost and the seconds."""
    start = time.process_time()
    stages = [CartPole(task)] * task.steps
    solver = crocoddyl.SolverBoxFDDP(
        crocoddyl.ShootingProblem(task.x0, stages, CartPole(task, True))
    )
    solver.solve([task.x0] * (task.steps + 1), [np.zeros(1)] * task.steps, 500)
    return solver.cost, time.process_time() - start
