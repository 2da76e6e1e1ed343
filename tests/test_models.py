"""The simulated plants, the learned model, and Algorithm 3."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from problems import linear_systems, pendulum, random_linear, simulate

import ocrl
from ocrl import best_episode, dynamics, pushes
from ocrl.commands import machines
from ocrl.dynamics import Stretch
from ocrl.extensions.functions.problem import checked_dynamics, checked_problem
from ocrl.extensions.learning import training
from ocrl.extensions.learning.options import Options
from ocrl.extensions.learning.poles import cart_with_poles
from ocrl.ilqr import linearize


def energy(poles, x):
    """From the positions and speeds of the centres of mass, with the cart at rest."""
    n, total, height, speed = len(poles), 0.0, 0.0, np.zeros(2)
    for (m, J, a, length, _), th, w in zip(poles, x[1 : n + 1], x[n + 2 :], strict=True):
        swing = w * np.array([np.cos(th), np.sin(th)])
        total += m * np.sum((speed + a * swing) ** 2) / 2 + J * w**2 / 2
        total += m * 9.81 * (height + a * np.cos(th))
        height, speed = height + length * np.cos(th), speed + length * swing
    return total


@pytest.mark.parametrize("n", [1, 2, 3])
def test_energy_is_conserved_without_friction_and_falls_with_it(n):
    x0 = np.concatenate([[0], np.linspace(1, 2, n), [0], np.linspace(-1, 1, n)])
    changes = []
    for friction in (0, 1):
        poles = np.array(machines.POLES[n]) * [1, 1, 1, 1, friction]
        f = ocrl.rk4(cart_with_poles(poles), 0.002)
        changes.append(
            energy(poles, simulate(f, lambda k, x: [0], x0, 300)[-1]) - energy(poles, x0)
        )
    assert abs(changes[0]) < 1e-5 and changes[1] < -1e-3


@pytest.mark.parametrize("name", ["pendulum", "cartpole", "triple"])
def test_derivatives_match_finite_differences(name):
    f, task = machines.builtin(name)
    z = np.random.default_rng(0).normal(size=(3, len(task.x0) + 1))
    rows, steps = checked_dynamics(f, task), 1e-6 * np.eye(z.shape[1])
    weights = np.ones((3, len(task.x0)))

    def both(z):
        return rows(z[:, :-1], z[:, -1:]), linearize(rows, z[:, :-1], z[:, -1:])

    value, F = both(z)
    assert np.allclose(value[0], f(z[0, :-1], z[0, -1:]))
    for i, step in enumerate(steps):
        (a, Fa), (b, Fb) = both(z + step), both(z - step)
        assert np.allclose(F[:, :, i], (a - b) / 2e-6, atol=1e-6)
        assert np.allclose(rows.curvature(z, weights)[:, i], (Fa - Fb).sum(1) / 2e-6, atol=1e-5)


def record(f, x0, u, noise=0.0):
    x = simulate(f, lambda k, x: u[k], x0, len(u))
    x += noise * np.random.default_rng(0).normal(size=x.shape)
    return Stretch(x, u, np.ones(len(u), dtype=bool))


def swinging(steps=200, noise=0.0):
    f, task = pendulum()
    u = pushes(checked_problem(task), steps, np.random.default_rng(0))
    return record(f, [1.0, 0], u, noise)


def fit(data, angles=(), dt=0.05, **recipe):
    return training.fit_model([data], dt, angles, Options.read(recipe), np.random.default_rng(0))


@settings(max_examples=8)
@given(linear_systems)
def test_a_model_of_a_linear_plant_gives_the_lqr_gain(system):
    run = ocrl.mbrl(system.f, system.task(30))
    assert run.success
    assert np.allclose(
        ocrl.ilqr(run.model, system.task()).K_hold, system.lqr(), rtol=0.01, atol=2e-3
    )


@pytest.mark.parametrize("shortcut", [True, False])
def test_rescaling_the_units_does_not_change_the_fit(shortcut):
    data, unit = swinging(), 1024.0  # a power of two, so that even the rounding is the same
    scaled = Stretch(data.x / unit, data.u * unit, data.kept)
    model, other = fit(data, shortcut=shortcut), fit(scaled, shortcut=shortcut)
    x, u = np.array([2.0, 1.0]), np.array([0.5])
    assert np.allclose(other(x / unit, u * unit) * unit, model(x, u), atol=1e-9)
    assert np.allclose(model(data.x[9], data.u[9]), data.x[10], atol=0.02)


def test_the_heuristic_keeps_exactly_the_surprising_samples():
    data = swinging()
    model = fit(data, [0])
    x, kicks = [data.x[0]], {5: 1.05, 6: 0.95, 20: -3.0}  # as multiples of the threshold
    for k, u in enumerate(data.u[:30]):
        kick = kicks.get(k, 0) * np.sqrt(1e-5) * model.outputs.spread[0]
        x.append(model(x[-1], u) + np.array([0, kick]))
    assert np.flatnonzero(dynamics.surprising(model, np.array(x), data.u[:30], 1e-5)).tolist() == [
        5,
        20,
    ]


@pytest.mark.parametrize(("share", "extra", "blend"), [(0, 0, [0]), (1, 0, [1]), (0.5, 0.3, [])])
def test_the_mechanical_structure_is_recognised(share, extra, blend):
    def f(x, u):
        dv = 0.05 * (u[0] - 4 * x[0])
        return x + np.array([0.05 * (x[1] + share * dv + extra * u[0]), dv])

    assert fit(record(f, [1, 0], swinging().u)).blend.tolist() == blend


def test_the_rigid_body_terms_are_exact_for_a_simulator_that_uses_eulers_rule():
    def f(x, u):
        rate = x[1] + 0.05 * (15 * np.sin(x[0]) + u[0])
        return np.array([x[0] + 0.05 * rate, rate])

    model = fit(record(f, [2, 0], swinging().u), [0])
    assert np.allclose(model([0.5, 6], [1]), f([0.5, 6], [1]), atol=1e-3)


def test_noise_hides_no_structure():
    assert fit(swinging(noise=1e-2), [0]).blend.tolist() == [0.5]


def test_the_papers_cart_pole_is_the_chain_of_one_pole():
    ((m, J, a, _, d),), x, u = machines.POLES[1], np.array([0.1, 2, -1, 3]), np.array([4.0])
    assert dynamics.cart_pole(m, J, a, d)(x, u) == pytest.approx(
        cart_with_poles(machines.POLES[1])(x, u)
    )


def test_the_model_against_a_hand_computation():
    """(10), (12), (14) and (17) at x = (0.5, 3), u = 4, for a position and its velocity."""
    layers = [1, 0, -1, 0, 1, 1, 0.5, -4], [2, 1, -1, 3, 1, 0], [0.5, 7, -1]
    model = dynamics.Model(
        dt=0.1, angles=np.array([], int), blend=np.zeros(1), sizes=np.array([3, 2, 2, 1]),
        inputs=dynamics.Scale(np.array([0, 1, 6]), np.array([0.25, 1, 2])),
        outputs=dynamics.Scale(np.array([0.2]), np.array([0.1])), activation="relu",
        weights=np.concatenate(layers), seen=np.empty((0, 3)), names=np.array(["q", "v", "u"]),
    )  # fmt: skip
    # Inputs (2, 2, -1). ReLU(3.5, -3) = (3.5, 0), then ReLU(8, -3.5) = (8, 0), then 3.
    assert model([0.5, 3], [4]) == pytest.approx([0.5 + 0.1 * 3, 3 + 0.1 * 3 + 0.2])


def test_standardization_and_the_loss_against_a_hand_computation():
    """Two outcomes of one input: (13) is least at their mean, 1.5."""
    x, u = np.array([[0.0], [0], [4], [4]]), np.array([[1.0], [1], [3], [3]])
    rows = [np.tile(a, (100, 1)) for a in (x, u, x + np.array([[1], [2], [5], [6]]))]
    model = dynamics.untrained(rows, 1, [], np.empty(0), np.random.default_rng(0))
    assert (model.inputs.mean.tolist(), model.inputs.spread.tolist()) == ([2, 2], [2, 1])
    assert (model.outputs.mean, model.outputs.spread) == (3.5, pytest.approx(np.sqrt(4.25)))
    model = dynamics.fit(model, rows)
    assert [*model([0], [1]), *model([4], [3])] == pytest.approx([1.5, 9.5], abs=0.01)


@pytest.mark.parametrize("shortcut", [True, False])
def test_dropped_samples_leave_the_fit_unchanged(shortcut):
    data = swinging()
    wrong = Stretch(data.x, -data.u, np.zeros(len(data.u), dtype=bool))
    a, b = (
        training.fit_model(
            d, 0.05, [0], Options.read({"shortcut": shortcut}), np.random.default_rng(0)
        )
        for d in ([data], [data, wrong])
    )
    assert np.array_equal(a.weights, b.weights)


def test_the_network_alone_gives_the_lqr_gain():
    system, rng = random_linear(3, 3, 1), np.random.default_rng(0)
    x, u = rng.normal(size=(1500, 3)), rng.normal(size=(1500, 1))
    rows = x, u, x @ system.A.T + u @ system.B.T
    model = dynamics.fit(dynamics.untrained(rows, 0.1, [], np.empty(0), rng), rows)
    assert np.allclose(ocrl.ilqr(model, system.task()).K_hold, system.lqr(), rtol=0.02, atol=0.005)


def test_an_ensemble_disagrees_away_from_the_data():
    data = swinging()
    model = fit(data, [0], members=3, shortcut=False)
    near, far = (
        np.std([f(x, [0]) for f in model.members], axis=0)[1] for x in (data.x[50], [0, 15])
    )
    assert far > 10 * near


def test_the_default_model_is_the_papers_network_and_learning_repeats():
    f, task = pendulum()
    steps = []
    run = ocrl.mbrl(lambda x, u: steps.append(x.shape) or f(x, u), task, seed=1)
    assert run.success and run.reason.startswith("converged")
    assert (run.model.activation, run.model.sizes.tolist()) == ("relu", [5, 16, 16, 1])
    assert set(steps) == {(2,)}
    assert sum(e.seconds for e in run.episodes) == pytest.approx(len(steps) * task.dt)
    assert best_episode(run.episodes).cost == pytest.approx(30.69728, rel=0.01)
    assert np.array_equal(ocrl.mbrl(f, task, seed=1).controller.u, run.controller.u)


def test_as_printed_every_departure_is_off():
    run = ocrl.mbrl(*pendulum(u_bounds=(-12, 12), steps=50), paper=True)
    assert run.success and run.model.sizes.tolist() == [4, 16, 16, 1]
    assert all(len(e.u) >= 50 for e in run.episodes)
    assert [e.plan for e in run.episodes[:5]] == [None] * 5 and run.episodes[5].plan
    assert type(run.model) is dynamics.Model and run.model.blend.tolist() == [0]
    assert len(run.model.seen) == sum(e.kept.sum() for e in run.episodes[:-1])
    assert not all(e.kept.all() for e in run.episodes[:-1])


def test_a_prior_is_fitted_and_the_network_learns_what_it_lacks(tmp_path):
    def prior(x, u, p):
        return ocrl.rk4(lambda x, u: [x[1], p[0] * u[0] + p[1] * np.sin(x[0])], 0.05)(x, u)

    plant = ocrl.rk4(lambda x, u: [x[1], u[0] + 9.81 * np.sin(x[0]) - 0.3 * np.tanh(x[1])], 0.05)
    run = ocrl.mbrl(plant, pendulum()[1], prior=prior, prior_params=[1.2, 8])
    x, u = run.episodes[-1].x[30], run.episodes[-1].u[30]
    assert run.success
    assert np.allclose(run.model.fitted_params, [1, 9.81], rtol=0.05)
    assert np.allclose(run.model(x, u), plant(x, u), atol=2e-3)
    run.model.save(tmp_path / "model.npz")
    assert np.array_equal(ocrl.load_model(tmp_path / "model.npz", prior)(x, u), run.model(x, u))
    with pytest.raises(ValueError, match="prior"):
        ocrl.load_model(tmp_path / "model.npz")


@pytest.mark.parametrize("recipe", [{}, {"shortcut": False}, {"members": 2}])
def test_every_model_takes_one_state_or_rows_and_can_go_to_another_process(recipe):
    data = swinging(40)
    model, x, u = fit(data, [0], units=3, **recipe), data.x[:3], data.u[:3]
    assert np.allclose(model(x.tolist(), u.tolist(), 0), list(map(model, x, u, strict=False)))
    assert pickle.dumps(model)
    with pytest.raises(ValueError, match=r"\(3, 1\)\), not"):
        model(x, u[0])


def test_a_model_for_another_step_is_refused():
    with pytest.raises(ValueError, match=r"0\.05 s.*0\.1 s"):
        ocrl.ilqr(fit(swinging()), replace(pendulum()[1], dt=0.1))
