"""Simulated rigs that hide a part of their state, a plain ARX model, and ways to score a fit.

The ARX model shares no code with ocrl, and a fit is scored through its public calls alone.
"""

import re
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import ocrl
from ocrl.commands import machines

ROOT = Path(__file__).parent.parent
LOGS = ROOT.parent / "shared" / "logs"
ORDERS = range(1, 17)


@dataclass(frozen=True)
class Rig:
    """One control, which comes `delay` steps late, and one noisy sensor, on the last state."""

    ode: Any
    x0: tuple
    dt: float
    noise: float
    delay: int
    levels: tuple  # the range of the control in a recording
    holds: tuple  # and of the seconds for which a level lasts
    u0: float = 0.0  # the control that holds x0

    def run(self, control, seconds, rng, gain=1.0):
        """Rows of time, the measurement, the control, and the true output."""
        f, x, rows = ocrl.rk4(self.ode, self.dt), np.array(self.x0, float), []
        queue = deque([self.u0 / gain] * self.delay)
        for time in self.dt * np.arange(round(seconds / self.dt)):
            y = rng.normal(x[-1], self.noise)
            queue.append(np.ravel(control(time, [y]))[0])
            rows.append([time, y, queue[-1], x[-1]])
            x = f(x, np.array([gain * queue.popleft()]))
        return np.array(rows)

    def record(self, seconds, rng):
        """Time, outputs and controls under random levels."""
        ends = np.cumsum(rng.uniform(*self.holds, round(seconds / self.holds[0]) + 1))
        levels = rng.uniform(*self.levels, len(ends))
        rows = self.run(lambda time, y: levels[np.searchsorted(ends, time)], seconds, rng)
        return rows[:, 0], rows[:, 1:2], rows[:, 2:3]


def heater(x, u):
    """A block, and a sensor that lags it."""
    return [(22 + 0.6 * u[0] - x[0]) / 120, (x[0] - x[1]) / 20]


def tanks(x, u):
    outflow = 0.24 * np.sqrt(np.maximum(x, 0))
    return [0.2 * u[0] - outflow[0], outflow[0] - outflow[1]]


def pendulum(x, u):
    """The rate comes first, so that the angle is what is measured. Its 0 is upright."""
    return [u[0] + 9.81 * np.sin(x[1]) - 0.05 * x[0], x[0]]


HEATER = Rig(heater, (22, 22), 1.0, 0.1, 10, (0, 100), (30, 150))
TANKS = Rig(tanks, (4, 4), 2.0, 0.05, 0, (0.5, 6), (30, 150), u0=2.4)
LATE_PENDULUM = Rig(pendulum, (0, np.pi), 0.02, 1e-3, 6, (-4, 4), (0.2, 0.6))


def delayed_pendulum(delay):
    """The built-in pendulum and its task, with a torque that comes so many steps late."""
    (f, task), queue = machines.builtin("pendulum"), deque()

    def plant(x, u, k):
        if k == 0:
            queue.clear()
            queue.extend([0 * u] * delay)
        queue.append(u)
        return f(x, queue.popleft())

    return plant, task


def encoders():
    """The cart-pole of section 6.1, which shows only the cart's place and the pole's angle."""
    (f, problem), state = ocrl.swing_up(), None

    def plant(y, u, k):
        nonlocal state
        state = f(state if k else problem.x0, u)
        return state[:2]

    return plant, ocrl.Task(
        x0=problem.x0[:2],
        goal=[0, 0],
        dt=problem.dt,
        steps=problem.steps,
        cost=lambda y, u: problem.dt * (2 * y[0] ** 2 + 5 * y[1] ** 2 + 0.1 * u @ u),
        final_cost=lambda y: 2 * y @ y,
        u_bounds=problem.u_bounds,
        x_bounds=([-1.5, None], [1.5, None]),
        angles=[1],
        tolerance=0.15,
    )


def reader(page="docs/files.md"):
    """The function that a manual gives to run a controller file."""
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)[1], names)
    return names["load_controller"]


def real(name, outputs, controls, header=1):
    """Time, outputs and controls of a file in ../shared/logs, by their columns from 0."""
    table = np.loadtxt(LOGS / name, delimiter=",", skiprows=header)
    return table[:, 0], table[:, outputs], table[:, controls]


def every(recording, dt):
    """The outputs every dt, the mean controls between them, and how many rows that takes."""
    time, y, u = recording
    stride = max(round(dt / np.median(np.diff(time))), 1)
    steps = (len(time) - 1) // stride
    return y[::stride][: steps + 1], u[: steps * stride].reshape(steps, stride, -1).mean(1), stride


def _arx_misses(train, order, y, u, starts, steps):
    def regressors(past, u, k):
        return np.hstack([*past, *(u[k - i] for i in range(order)), np.ones((len(k), 1))])

    inputs, targets = [], []
    for outputs, controls in train:
        k = np.arange(order - 1, len(controls))
        inputs.append(regressors([outputs[k - i] for i in range(order)], controls, k))
        targets.append(outputs[k + 1])
    W = np.linalg.lstsq(np.vstack(inputs), np.vstack(targets))[0]
    past = [y[starts - i] for i in range(order)]
    for j in range(steps):
        past = [regressors(past, u, starts + j) @ W, *past[:-1]]
    return past[0] - y[starts + steps]


def _scored(test, dt, ahead, first):
    y, u, stride = every(test, dt)
    steps = round(ahead / dt)
    return y, u, np.arange(max(first // stride, ORDERS[-1]), len(u) - steps + 1), steps


def arx_error(train, test, dt, ahead, first=0):
    """The RMS error from the row `first` on. The last 30% of `train` choose the order."""
    data, steps = [every(recording, dt)[:2] for recording in train], round(ahead / dt)
    cuts = [int(0.7 * len(u)) for _, u in data]
    early = [(y[: cut + 1], u[:cut]) for (y, u), cut in zip(data, cuts, strict=True)]

    def validated(order):
        return sum(
            np.mean(_arx_misses(early, order, y, u, np.arange(cut, len(u) - steps + 1), steps) ** 2)
            for (y, u), cut in zip(data, cuts, strict=True)
        )

    misses = _arx_misses(data, min(ORDERS, key=validated), *_scored(test, dt, ahead, first))
    return np.sqrt(np.mean(misses**2))


def model_error(model, test, ahead, first=0):
    """The same for a model of `fit`, which sees only the rows up to each start."""
    y, u, starts, steps = _scored(test, model.dt, ahead, first)
    x = np.array([model.state(y[: k + 1], u[:k]) for k in starts])
    for j in range(steps):
        x = model(x, u[starts + j])
    return np.sqrt(np.mean((x[:, : y.shape[1]] - y[starts + steps]) ** 2))


def fitted(train, kind="outputs", **options):
    return ocrl.fit([ocrl.Recording(t, controls=u, **{kind: y}) for t, y, u in train], **options)


def real_cases():
    """By name: the recordings to fit and to test on, seconds ahead, the first row, and angles."""
    two = real("two_heaters.txt", [3, 4], [1, 2])
    one = real("heater_no_header.csv", [2], [1], header=0)
    arm = real("propeller_arm_steps.csv", [2], [3])
    arm = arm[0], np.radians(arm[1]), arm[2]
    qube = real("qube_balancing.csv", [3, 4], [7])
    cases = {
        "two_heaters": ([[a[:140] for a in two]], two, 30, 140, []),
        "heater_no_header": ([[a[:400] for a in one]], one, 30, 400, []),
        "buck_valid": (
            [real("buck_id.csv", [2], [1])],
            real("buck_valid.csv", [2], [1]),
            31e-5,
            0,
            [],
        ),
        "propeller_arm_steps": ([[a[:6000] for a in arm]], arm, 0.32, 6000, []),
        "qube_balancing": ([[a[:7000] for a in qube]], qube, 0.08, 7000, [0, 1]),
    }
    for names, outputs, controls in [
        (["pendulum_ilqr", "pendulum_sac", "pendulum_energy_shaping"], [1], [3]),
        ([f"double_pendulum_{c}" for c in "abc"], [1, 2], [5, 6]),
    ]:
        runs = {name: real(f"{name}.csv", outputs, controls) for name in names}
        for name, test in runs.items():
            train = [run for run in runs.values() if run is not test]
            cases[name] = train, test, 0.2, 0, list(range(len(outputs)))
    return cases


def planned(model, folder, start, goal, duration, low, high):
    """Run the command `plan` on a model, and return its exit code."""
    model.save(path := Path(folder, "fitted.npz"))
    words = ["plan", path, "--start", start, "--goal", goal, "--duration", duration]
    words += ["--u-min", low, "--u-max", high, "--no-plots", "--out", folder]
    return ocrl.main([str(word) for word in words])
