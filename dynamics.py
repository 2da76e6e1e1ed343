"""Models x' = f(x, u): the simulated plants (38) and the learned difference model (8)-(17).

Equation numbers are those of Pritzkoleit et al. `fitting.py` finds a learned model's weights.

A cart with n poles has the state (s, theta_1..theta_n, ds, dtheta_1..dtheta_n) in m, rad and
seconds. Angles are absolute: 0 is upright and pi is hanging. The input is the cart's acceleration.
"""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import autograd.numpy as np

from ocrl.support import Array, Function, storage
from ocrl.support.arguments import positive
from ocrl.support.functions import as_vector
from ocrl.support.layers import Layers, unpack

G = 9.81
ACTIVATIONS: dict[str, Function] = {"relu": lambda a: np.maximum(a, 0.0), "tanh": np.tanh}


def rk4(ode: Function, dt: float) -> Function:
    """Turn ode(x, u) -> dx/dt into f(x, u) -> the state dt seconds later, with u held: (1)."""
    dt = positive("dt", dt)

    def f(x: Any, u: Any) -> Array:
        x, u = as_vector(x), as_vector(u)
        k1 = as_vector(ode(x, u))
        if k1.shape != x.shape:
            raise ValueError(f"ode(x, u) returns shape {k1.shape}, but x has shape {x.shape}")
        k2 = as_vector(ode(x + dt / 2 * k1, u))
        k3 = as_vector(ode(x + dt / 2 * k2, u))
        k4 = as_vector(ode(x + dt * k3, u))
        return x + dt / 6 * (k1 + 2.0 * (k2 + k3) + k4)

    f.dt = dt  # type: ignore[attr-defined]
    return f


# ---- The simulated plants


def pendulum(x: Array, u: Array) -> Array:
    """dx/dt of a pendulum with a motor too weak to lift it directly."""
    theta, omega = x
    return np.array([omega, u[0] + G * np.sin(theta) - 0.02 * omega])


def cart_with_poles(poles: Any, dry_friction: float = 0.0) -> Function:
    """Return dx/dt of a cart with any number of poles; one pole gives (38).

    `poles` has a row each: mass m, moment of inertia J, centre of mass a, length, friction d.

    sum_j c_ij [cos(th_i - th_j) ddth_j + sin(th_i - th_j) dth_j^2]
        = h_i (g sin th_i + u cos th_i) - tau_i + tau_(i+1)
    """
    m, J, a, length, d = zip(*poles, strict=True)
    n = len(m)
    beyond = [sum(m[i + 1 :]) for i in range(n)]
    h = [m[i] * a[i] + length[i] * beyond[i] for i in range(n)]
    own = [J[i] + m[i] * a[i] ** 2 + length[i] ** 2 * beyond[i] for i in range(n)]

    def ode(x: Array, u: Array) -> Array:
        th, dth = [x[1 + i] for i in range(n)], [x[n + 2 + i] for i in range(n)]
        push = u[0]
        mass = [[own[i]] * n for i in range(n)]
        torque = [h[i] * (G * np.sin(th[i]) + push * np.cos(th[i])) for i in range(n)]
        for j in range(n):
            slip = dth[j] - dth[j - 1] if j else dth[0]
            tau = d[j] * slip + dry_friction * np.tanh(2 * slip) if dry_friction else d[j] * slip
            torque[j] = torque[j] - tau
            if j:
                torque[j - 1] = torque[j - 1] + tau
            for i in range(j):
                c, between = length[i] * h[j], th[i] - th[j]
                mass[i][j] = mass[j][i] = c * np.cos(between)
                whirl = c * np.sin(between)
                torque[i] = torque[i] - whirl * dth[j] ** 2
                torque[j] = torque[j] + whirl * dth[i] ** 2
        return np.array([x[n + 1], *dth, push, *_solve(mass, torque)])

    return ode


def _solve(A: list[list[Any]], b: list[Any]) -> list[Any]:
    """Gaussian elimination on a symmetric A: for a few poles it is faster than calling LAPACK."""
    n = len(b)
    for i in range(n):
        for j in range(i + 1, n):
            factor = A[i][j] / A[i][i]
            A[j][j:] = [A[j][k] - factor * A[i][k] for k in range(j, n)]
            b[j] = b[j] - factor * b[i]
    for i in reversed(range(n)):
        for j in range(i + 1, n):
            b[i] = b[i] - A[i][j] * b[j]
        b[i] = b[i] / A[i][i]
    return b


@dataclass(frozen=True)
class CartPrior:
    """The cart's equations as a prior(x, u, p), with p the rows of `poles` one after another."""

    dt: float

    def __call__(self, x: Array, u: Array, p: Array) -> Array:
        poles = [[p[i + j] for j in range(5)] for i in range(0, len(p), 5)]
        return rk4(cart_with_poles(poles), self.dt)(x, u)


# ---- The learned model


def network(layers: Layers, h: Array, activation: str) -> Array:
    """Pritzkoleit et al. (10), for one input vector h."""
    for W, b in layers[:-1]:
        h = ACTIVATIONS[activation](W @ h + b)  # (10a), (10b)
    W, b = layers[-1]
    return W @ h + b  # (10c)


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """A learned f(x, u) -> next state: the network (10), added to a first estimate.

    That estimate is the user's `prior` if there is one, else `shortcut`, else nothing, as in the
    paper. The outputs are the changes of the velocities (17), or of all states (8).
    """

    dt: float
    # The paper's model
    angles: Array  # these states enter as sine and cosine, section 3.3
    blend: Array  # per position, the share of the new velocity that moves it; empty if general
    mean: Array  # (12), of (x, u)
    spread: Array
    change_mean: Array  # (12), of the outputs
    change_spread: Array
    sizes: Array  # of the network's layers
    activation: str
    # The first estimate: a departure, which a first reading can skip
    network_spread: Array  # the size of what it leaves for the network
    links: Array  # (outputs, outputs): turns joint rates into the links' own; empty if no shortcut
    turns: Array  # (rows, n): the angles whose sines and cosines the shortcut sees
    slips: Array  # (rows, n): rates whose soft sign is an input, since dry friction follows it
    pushed: bool  # whether a control's effect depends on the angles, beyond the mass matrix
    prior_params: Array  # as first guessed; the weights hold their relative change
    prior: Function | None = None
    # What was fitted, and to what
    weights: Array  # (members, P): the first estimate's, then the network's
    seen: Array  # rows (x, u) that show where the data lay
    names: Array  # of the states, then the controls

    def __call__(self, x: Any, u: Any) -> Array:
        """The next state; for an ensemble, the mean of its members."""
        first, *others = self.members(x, u)
        return sum(others, first) / len(self.weights) if others else first

    def __repr__(self) -> str:
        return f"<Model of {', '.join(self.names)}: dt {self.dt:g} s, {self.weights.size} weights>"

    @property
    def fitted_params(self) -> Array:
        """The prior's constants p, as the data corrected them."""
        return self._params(self.weights.mean(axis=0))

    def _params(self, w: Array) -> Array:
        guess = self.prior_params
        return guess + w[: len(guess)] * np.where(guess, guess, 1.0)

    def members(self, x: Any, u: Any) -> list[Array]:
        """The next state according to each member of the ensemble."""
        x, u, n = as_vector(x), as_vector(u), self.turns.shape[1]
        if x.shape != (n,) or u.shape != (len(self.mean) - n,):
            wanted = f"({n},) and ({len(self.mean) - n},)"
            raise ValueError(
                f"the model takes x and u of shapes {wanted}, not {x.shape}, {u.shape}"
            )
        return [self.step(w, x, u) for w in self.weights]

    def step(self, w: Array, x: Array, u: Array) -> Array:
        """The next state under the weights w. Without the network's, the first estimate alone."""
        k, change = self.first_weights(), np.zeros(len(self.change_mean))
        if len(w) > k:
            layers = unpack(w[k:], self.sizes.tolist())
            change = self.network_spread * network(layers, self.inputs(x, u), self.activation)
        if self.prior is not None:
            return as_vector(self.prior(x, u, self._params(w))) + self.difference(0 * x, change)
        estimate = self.shortcut(w[:k], x, u) if k else self.change_mean
        if k and len(self.blend) and len(self.turns):  # fast links need the midpoint rule
            estimate = self.shortcut(w[:k], x + self.difference(x, estimate) / 2, u)
        return x + self.difference(x, estimate + change)  # (8), (14)

    def inputs(self, x: Array, u: Array) -> Array:
        """The pseudo-state o of section 3.3 and u, standardized (12)."""
        z = np.concatenate([x, u])
        plain = np.delete(np.arange(len(z)), self.angles)
        trig = [np.sin(x[self.angles]), np.cos(x[self.angles])] if len(self.angles) else []
        signs = [np.tanh(self.slips @ x)] if len(self.slips) else []
        return np.concatenate([((z - self.mean) / self.spread)[plain], *trig, *signs])

    def difference(self, x: Array, change: Array) -> Array:
        """f_d of (8). In a mechanical system the positions follow from the velocities (17)."""
        if not len(self.blend):
            return change
        return np.concatenate([self.dt * (x[len(self.blend) :] + self.blend * change), change])

    def terms(self, x: Array, u: Array) -> Array:
        """What the shortcut is linear in: the inputs, and the forces found in rigid bodies.

        Those are each sine and cosine times 1 (gravity), a squared rate of turn
        (whirl) or a control (a push from outside). Without (17), other states replace the rates.
        """
        terms = [np.ones(1), self.inputs(x, u)]
        n, p, size = len(x), len(self.blend), np.hypot(self.mean, self.spread)
        if len(self.turns):
            if p:
                states = (self.links @ x[p:] / size[p:n])[self.angles] ** 2
            else:
                states = (x / size[:n])[np.delete(np.arange(n), self.angles)]
            factors = np.concatenate([np.ones(1), states, *([u / size[n:]] if self.pushed else [])])
            turns = self.turns @ x
            terms.append(
                np.ravel(np.concatenate([np.sin(turns), np.cos(turns)])[:, None] * factors)
            )
        return np.concatenate(terms)

    def shortcut(self, w: Array, x: Array, u: Array) -> Array:
        """Solve M(angles) change = W terms, the form of a rigid body's equations of motion."""
        terms, outputs = self.terms(x, u), len(self.links)
        k = outputs * len(terms)
        change = np.reshape(w[:k], (outputs, -1)) @ terms
        if len(w) > k:
            coupling = np.reshape(w[k:], (outputs**2, -1)) @ np.cos(self.turns @ x)
            identity = np.eye(outputs)
            mass = identity + (1 - identity) * np.reshape(coupling, (outputs, outputs))
            change = np.linalg.solve(mass, change)
        return self.change_mean + np.linalg.inv(self.links) * self.change_spread @ change

    def first_weights(self) -> int:
        """How many weights the first estimate has."""
        outputs, n = len(self.links), self.turns.shape[1]
        if not outputs:
            return len(self.prior_params)
        masses = outputs * len(self.turns) * (len(self.blend) > 1)
        return outputs * (len(self.terms(self.mean[:n], self.mean[n:])) + masses)

    def save(self, path: str | Path) -> None:
        """Write the model for `load_model`. A prior is code, so only its kind is noted."""
        kind = "cart" if isinstance(self.prior, CartPrior) else "own" if self.prior else "none"
        arrays = {f.name: getattr(self, f.name) for f in fields(self)}
        storage.save(path, "model", arrays | {"prior": kind})


def load_model(path: str | Path, prior: Function | None = None) -> Model:
    """Read a saved model. One that was learned on a prior of your own needs that `prior` again."""
    arrays = storage.load(path, "model", [f.name for f in fields(Model)])
    if arrays["prior"] == "own" and prior is None:
        raise ValueError(f"{path} was learned on a prior: call load_model(path, prior=...) with it")
    arrays["prior"] = {"none": None, "own": prior, "cart": CartPrior(arrays["dt"])}[arrays["prior"]]
    return Model(**arrays)
