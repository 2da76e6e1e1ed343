from functools import partial

import autograd.numpy as np
from autograd.misc import flatten
from course import Data, Model
from scipy.linalg import solve_discrete_are

from grading.judging import graded
from grading.problems import Smooth, damped_steps, next_state, simulate, surprises, within_bounds
from grading.results import expect, require
from ocrl import dynamics

part = partial(graded, "Assignment 4")


def random_data(draw, rows):
    x, u = 1 + 2 * draw.normal(rows, 2 * draw.n), draw.normal(rows, draw.m)
    return Data(x, u, x + 0.3 + draw.normal(*x.shape) / 5)


def episode(draw, model, epsilon):
    """States and controls of which the model foresees some steps, and the other steps as Data."""
    errors, kept = surprises(draw, 12, epsilon)
    x, u = [draw.normal(2 * draw.n)], draw.normal(12, draw.m)
    for u_i, error in zip(u, errors, strict=True):
        x.append(next_state(model, x[-1], u_i) + error)
    x = np.array(x)
    return x, u, Data(x[:-1][kept], u[kept], x[1:][kept])


def joined(*parts):
    return Data(*map(np.vstack, zip(*parts, strict=True)))


def expect_data(result, right):
    require(hasattr(result, "x_next"), "The data set must be a Data(x, u, x_next).")
    expect(result, **{f"data.{name}": rows for name, rows in right._asdict().items()})


@part(2, "Plant.run ilqr.rollout")
def test_run_episode(yours, draw):
    f, _, _, x0, low, high = Smooth(draw).problem
    K, pushes, calls = draw.normal(draw.m, draw.n) / 3, draw.normal(draw.N + 1, draw.m) / 2, []

    def plant(x, u):
        calls.append(u)
        return f(x, u)

    x, u = simulate(f, lambda i, x: np.clip(K @ x + pushes[i], low, high), x0, draw.N)
    expect(yours(plant, lambda i, x: K @ x + pushes[i], x0, draw.N, low, high), x=x, u=u)
    require(len(calls) == draw.N, f"It steps the plant {len(calls)} times, for {draw.N} steps.")


@part(3, "dynamics.samples", examples=10)
def test_add_episode(yours, draw):
    data, model, epsilon = random_data(draw, draw.N), draw.model(), draw.positive() / 10
    x, u, new = episode(draw, model, epsilon)
    expect_data(yours(data, model, x, u, epsilon), joined(data, new))
    expect_data(yours(data, model, x, u, 100 * epsilon), data)  # nothing is kept


@part(3, "dynamics.fit dynamics.untrained", examples=6)
def test_fit_model(yours, draw):
    data, steps = random_data(draw, 20), 2 + draw.N // 2
    layers, *_, angles, dt = draw.model()
    o = dynamics.pseudo_state(data.x, data.u, np.array(angles, dtype=int))
    dv = data.x_next[:, draw.n :] - data.x[:, draw.n :]
    inputs, changes = ((a - a.mean(axis=0)) / a.std(axis=0) for a in (o, dv))
    first, unflatten = flatten(layers)
    theta = damped_steps(
        lambda w: np.ravel(dynamics.network(unflatten(w), inputs, "relu") - changes),
        lambda w: dynamics.network_jacobian(unflatten(w), inputs, "relu").reshape(dv.size, -1),
        first,
        steps,
    )
    model = yours(data, layers, angles, dt, steps)
    require(hasattr(model, "change_std"), "It must return a Model.")
    right = Model(theta, o.mean(axis=0), o.std(axis=0), dv.mean(axis=0), dv.std(axis=0), angles, dt)
    for name in Model._fields[1:]:
        expect(getattr(model, name), **{f"model.{name}": getattr(right, name)})
    expect(flatten(model.layers)[0], **{"model.layers": theta})


@part(4, "ilqr.hand_over ilqr.holding_law ilqr.tracking_gains", examples=6)
def test_hand_over(yours, draw):
    smooth, n = Smooth(draw), draw.n
    problem, x_e, u_e = smooth.problem, draw.normal(n), draw.normal(draw.m) / 5
    pushes = np.clip(1.5 * smooth.u, problem.low, problem.high)  # some are on their bounds
    x, u = simulate(problem.f, lambda i, x: pushes[i], problem.x0, draw.N)
    at_rest = np.array([x_e, x_e]), u_e[None]
    (A,), (B,) = smooth.linearized(*at_rest)
    (C,) = smooth.expanded(*at_rest)[1]
    P = solve_discrete_are(A, B, C[:n, :n], C[n:, n:], s=C[:n, n:])
    K_LQR = -np.linalg.solve(C[n:, n:] + B.T @ P @ B, C[n:, :n] + B.T @ P @ A)
    c, C, c_N, _ = smooth.expanded(x, u)
    _, K = within_bounds(*smooth.linearized(x, u), 0 * c, C, 0 * c_N, P, u, *problem[-2:])
    expect(yours(problem, x, u, x_e, u_e), K=K, K_LQR=K_LQR)


@part(3, "ilqr.Plan answers.control")
def test_control_law(yours, draw):
    n, m, N, angles = 2 * draw.n, draw.m, draw.N, draw.angles()
    x, u, K = 2 * draw.normal(N + 2, n), draw.normal(N + 1, m), draw.normal(N + 1, m, n)
    law = x[: N + 1], u[:N], K[:N], x[-1], u[-1], K[-1], angles
    turns = 2 * np.pi * np.isin(np.arange(n), angles)
    for whole in 0, 1, -1, 3:
        for i in 0, N - 1, N, 3 * N + 1:
            row = i if i < N else -1
            error = draw.rng.uniform(-3, 3, n) * np.where(turns, 1, 3)
            expect(yours(i, x[row] + error + whole * turns, *law), u=K[row] @ error + u[row])


@part(5, "learn Learner", examples=5)
def test_learn(yours, draw):
    for limit, success in (4, 3), (2, 3), (3, 1):
        follows_algorithm_3(yours, draw, limit, success)


def follows_algorithm_3(yours, draw, limit, success):
    """Its four functions are stand-ins that watch how they are called."""
    epsilon, data = draw.positive() / 10, [random_data(draw, 4)]
    models = [draw.model() for _ in range(5)]
    episodes = [episode(draw, model, epsilon) for model in models]
    plans, laws = draw.normal(6, 12, draw.m), [lambda i, x: 0 for _ in models]
    for *_, new in episodes:
        data.append(joined(data[-1], new))
    rounds, calls = min(limit, success), []

    def count(name, after):
        """The number of this call, if it comes in its turn."""
        j = calls.count(name)
        require(j < limit, f"It calls `{name}` more often than there may be episodes.")
        require(j < success, f"It calls `{name}` again after an episode has converged.")
        require(after is None or calls.count(after) > j, f"Each `{name}` needs a new `{after}`.")
        calls.append(name)
        return j

    def fit(given):
        j = count("fit", None)
        stale = j and np.array_equal(given.x, data[j - 1].x)
        require(not stale, "`fit` gets the old data again: keep what add_episode returns.")
        expect_data(given, data[j])
        return models[j]

    def plan(model, guess):
        j = count("plan", "fit")
        require(model is models[j], "`plan` must get the model that was fitted last.")
        applied = j and np.array_equal(guess, episodes[j - 1][1])
        require(not applied, "The next guess is the last plan's controls, not the episode's.")
        require(np.array_equal(guess, plans[j]), "Start each plan from the controls of the last.")
        return plans[j + 1].copy(), laws[j]

    def apply(control):
        require(calls.count("plan") > calls.count("apply"), "Apply each plan only once.")
        j = count("apply", "plan")
        require(control is laws[j], "`apply` must get the `control` that `plan` has returned.")
        return episodes[j][0].copy(), episodes[j][1].copy()

    def converged(x, u):
        j = calls.count("apply") - 1
        latest = j >= 0 and np.array_equal(x, episodes[j][0]) and np.array_equal(u, episodes[j][1])
        require(latest, "`converged` must get the x and the u of the latest episode.")
        return j + 1 == success

    result = yours(data[0], plans[0], fit, plan, apply, converged, epsilon, limit)
    ran = calls.count("apply")
    require(ran == rounds, f"It stops after {ran} episodes, where {rounds} are due.")
    require(result is not None and len(result) == 2, "It must return the episodes and the Data.")
    tried, final = result
    require(isinstance(tried, list), "Return the list of episodes first, and then the Data.")
    require(len(tried) == rounds, f"It runs {rounds} episodes, but lists {len(tried)}.")
    for pair, (x, u, _) in zip(tried, episodes, strict=False):
        expect(pair, **{"an episode's x": x, "an episode's u": u})
    early = np.array_equal(final.x, data[rounds - 1].x)
    require(not early, "The last episode is missing from the data: add it before you stop.")
    expect_data(final, data[rounds])
