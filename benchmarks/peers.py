"""The built-in tasks, written again for CasADi and Crocoddyl as their users would write them."""

import time

import casadi as ca
import crocoddyl
import numpy as np

from ocrl import dynamics
from ocrl.commands import machines
from ocrl.commands.machines import CARTS, POLES
from ocrl.dynamics import G, cart_pole
from ocrl.extensions import poles


def weights(name):
    """q, r and w of the task's quadratic costs."""
    if name == "pendulum":
        return np.array([1, 0.1]), 0.05, np.array([5, 0.5])
    n, *_, q, r = CARTS[name]
    return np.array(q), r, np.full(4, 2) if name == "cartpole" else np.repeat([100, 10], n + 1)


def casadi_ode(name, x, u):
    """Our own scalar equations, evaluated on CasADi's symbols."""
    if name == "pendulum":
        ode, home = machines.pendulum, machines
    elif name == "cartpole":
        ((m, J, a, _, d),) = POLES[1]
        ode, home = cart_pole(m, J, a, d), dynamics
    else:
        ode, home = poles.cart_with_poles(POLES[CARTS[name][0]]), poles
    numpy, home.np = home.np, ca
    try:
        return ca.vertcat(*ode(ca.vertsplit(x), [u]))
    finally:
        home.np = numpy


def casadi_plan(name, task, guess, solver, jit=False):
    """Multiple shooting. Returns the cost (inf on failure), set-up seconds and solve seconds."""
    start = time.process_time()
    n, N, dt = len(task.x0), task.steps, task.dt
    q, r, w = weights(name)
    x, u = ca.SX.sym("x", n), ca.SX.sym("u")
    k1 = casadi_ode(name, x, u)
    k2 = casadi_ode(name, x + dt / 2 * k1, u)
    k3 = casadi_ode(name, x + dt / 2 * k2, u)
    k4 = casadi_ode(name, x + dt * k3, u)
    step = ca.Function("f", [x, u], [x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)], {"cse": True})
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
