"""Plants with a delay or a hidden state: fitted, planned on and learned from their outputs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rigs
from problems import command

import ocrl
from ocrl.commands import machines
from ocrl.extensions.rig.excitation import follows_the_past
from ocrl.extensions.rig.recordings import own_time

HERE = Path(__file__).parent
needs_logs = pytest.mark.skipif(
    not rigs.LOGS.is_dir(), reason="the recordings in ../shared/logs are absent"
)


def both_controllers(folder):
    return rigs.reader()(folder / "controller.csv"), ocrl.load_controller(folder / "controller.npz")


@pytest.fixture(scope="module")
def heater():
    """A recording, and its fit."""
    recording = rigs.HEATER.record(1200, np.random.default_rng(0))
    return recording, rigs.fitted([recording])


@pytest.fixture(scope="module")
def heating(heater, tmp_path_factory):
    """The folder of a plan from 22 to 50 degrees."""
    folder = tmp_path_factory.mktemp("heating")
    assert rigs.planned(heater[1].model, folder, 22, 50, 300, 0, 100) == 0
    return folder


def test_a_linear_rig_gets_a_linear_model_at_the_step_that_predicts_best(heater):
    recording, fit = heater
    test = rigs.HEATER.record(600, np.random.default_rng(1))
    assert fit.good and fit.model.dt in (2, 4) and len(fit.model.core.sizes) == 2
    assert np.array_equal(fit.errors["model"], fit.errors["linear"])
    assert rigs.model_error(fit.model, test, 32) < 0.9 * rigs.arx_error([recording], test, 1, 32)


def test_the_errors_are_those_of_raw_data(heater):
    recording, fit = heater
    as_states = rigs.fitted([recording], "states")
    for errors in fit.errors, as_states.errors:
        assert rigs.HEATER.noise < errors["model"][0, 0] < 3 * rigs.HEATER.noise
    assert not as_states.good and "--outputs" in as_states.verdict


def test_the_state_starts_with_the_outputs_and_moves_as_the_model_does(heater):
    model = heater[1].model
    y, u, _ = rigs.every(heater[0], model.dt)
    x = model.state(y[:41], u[:40])
    assert x[0] == y[40, 0] and np.array_equal(x, model.state(y[:41, 0].tolist(), u[:40, 0]))
    after = model(x, u[40])
    assert np.allclose(after, model.state([*y[:41], after[:1]], u[:41]))
    rest = model.state([40], [])
    assert np.allclose(model(rest, rest[-1:]), rest) and rest[-1] == pytest.approx(30, abs=1)
    for bad, message in ((y[:5], u[:5]), "one row more"), ((np.ones((3, 2)), u[:2]), "1 outputs"):
        with pytest.raises(ValueError, match=message):
            model.state(*bad)


@pytest.mark.parametrize("gain", [0.8, 1.2])
def test_the_controller_has_no_offset_and_does_not_chatter(heating, gain):
    control = rigs.reader()(heating / "controller.csv")
    _, _, u, y = rigs.HEATER.run(control, 500, np.random.default_rng(1), gain).T
    assert y[-100:].mean() == pytest.approx(50, abs=0.28) and y.max() < 51
    assert u[-100:].std() < 3 and np.abs(np.diff(u)).max() < 50


def test_a_noisier_sensor_gets_softer_gains(heater, heating, tmp_path):
    rigs.planned(replace(heater[1].model, noise=np.array([1.0])), tmp_path, 22, 50, 300, 0, 100)
    soft, stiff = (ocrl.load_controller(f / "controller.npz").K_hold for f in (tmp_path, heating))
    assert 0 < soft[0, 0] / stiff[0, 0] < 0.5


def test_the_integral_does_not_wind_up(heating):
    """A sensor is stuck for long, with the heater full on. Then the rig turns out to be too hot."""
    read, loaded = both_controllers(heating)
    u = np.array(
        [[read(k * loaded.dt, y), loaded(k, y)] for k, y in enumerate(500 * [22] + 40 * [70])]
    )
    assert np.allclose(u[:, 0], u[:, 1]) and u[499, 0] == 100 and u[-1, 0] == 0


def test_an_old_reader_stops_at_a_history_and_the_new_one_reads_format_1(heating):
    old = rigs.reader("tests/releases/0.2.0-files.md")
    with pytest.raises(ValueError):
        old(heating / "controller.csv")
    controls = [read(HERE / "format1/controller.csv") for read in (old, rigs.reader())]
    for k, x in enumerate(np.random.default_rng(0).normal(0, 0.05, (30, 4))):
        assert np.array_equal(*(control(0.02 * k, x) for control in controls))


def test_mpc_takes_the_outputs_or_the_state(heater):
    model, runs = heater[1].model, []
    for alone in True, False:
        task = ocrl.Task(
            x0=[22] if alone else model.state([22], []),
            dt=model.dt,
            steps=30,
            u_bounds=(0, 100),
            cost=lambda y, u: (y[0] - 50) ** 2 + 1e-4 * u @ u,
        )
        mpc, y, u = ocrl.mpc(model, task, offset_free=True), [], []

        def control(time, measured, mpc=mpc, y=y, u=u, alone=alone):
            if time % model.dt == 0:
                y.append(measured)
                u.append(mpc(len(u), measured if alone else model.state(y, u)))
            return u[-1]

        runs.append(rigs.HEATER.run(control, 500, np.random.default_rng(1), gain=0.8))
    assert np.allclose(*runs) and runs[0][-100:, 3].mean() == pytest.approx(50, abs=0.28)


@pytest.mark.parametrize(("noise", "delay", "rates"), [(0.1, 5, 7), (0.0, 0, 1)])
def test_a_network_learns_the_tanks(noise, delay, rates):
    rig, rng = replace(rigs.TANKS, dt=4.0, noise=noise, delay=delay), np.random.default_rng(0)
    train, test = rig.record(4000, rng), rig.record(2000, rng)
    model = rigs.fitted([train]).model
    assert model.history.rates == rates and model.history.controls >= rates + delay - 1
    assert rigs.model_error(model, test, 56) < 0.5 * rigs.arx_error([train], test, 4, 56)


def test_a_late_torque_is_found_and_the_plan_holds_from_the_angle_alone(tmp_path):
    rig, rng = rigs.LATE_PENDULUM, np.random.default_rng(0)
    time, angle, torque = rig.record(20, rng)
    assert np.ptp(angle) > 6 * np.pi  # it whirls, which must not pass for a slow machine
    fit = rigs.fitted([(time, angle, torque)], "positions", angles=[0])
    assert fit.good and fit.model.dt == 0.02 and fit.model.history.controls in (6, 7)
    wrapped = (angle + np.pi) % (2 * np.pi)
    rates = [fit.model.state(y[:-1], torque[:-2])[1] for y in (angle, wrapped - np.pi)]
    assert rates == pytest.approx(2 * [(angle[-1, 0] - angle[-3, 0]) / 0.04], abs=0.1)
    assert rigs.planned(fit.model, tmp_path, np.pi, 0, 6, -4, 4) == 0
    read, loaded = both_controllers(tmp_path)
    _, y, u, true = rig.run(read, 10, rng).T
    assert np.abs(true[-150:]).max() < 0.02 and u[-150:].std() < 0.03 * 8
    assert np.allclose([loaded(k, measured)[0] for k, measured in enumerate(y)], u)


def test_the_held_out_part_has_motion_even_if_the_rig_mostly_rests():
    """The few moves are at random, whatever the control does."""
    rng = np.random.default_rng(0)
    y = np.zeros(3000)
    y[100:400] = np.convolve(rng.normal(size=300), np.hanning(9), "same")
    fit = ocrl.fit(ocrl.Recording(np.arange(3000), outputs=y, controls=rng.normal(size=3000)))
    assert not fit.good and fit.errors["no motion"].max() > 0.5


def under_a_pid(setpoint, noise=1e-3):
    """A lag that a load pushes around, and a controller with a filter and an integral."""
    rng, x, integral, filtered, rows = np.random.default_rng(0), 0.0, 0.0, 0.0, []
    for k, load in enumerate(np.convolve(rng.normal(size=300), np.hanning(40), "same")):
        y = rng.normal(x, noise)
        filtered += 0.3 * (setpoint(k) - y - filtered)
        integral += 0.05 * filtered
        rows.append([k, y, filtered + integral])
        x += 0.1 * (rows[-1][2] + 0.1 * load - x)
    time, y, u = np.transpose(rows)
    return ocrl.Recording(time, outputs=y, controls=u)


def test_feedback_without_any_push_is_no_basis_for_a_plan():
    assert "follows the state" in ocrl.fit(under_a_pid(lambda k: 0.5)).verdict
    assert not follows_the_past([under_a_pid(lambda k: k // 35 % 3)]).any()


def test_steps_and_smooth_signals_vary_freely_but_twin_controls_do_not():
    def waves(time, y):
        return 50 + 10 * np.sin(np.array([0.011, 0.029, 0.07, 0.13]) * time).sum()

    time, y, u, _ = replace(rigs.HEATER, noise=0).run(waves, 900, np.random.default_rng(0)).T
    assert not follows_the_past([ocrl.Recording(time, outputs=y, controls=u)]).any()
    assert not follows_the_past([ocrl.Recording(time, outputs=y, controls=time > 5)]).any()
    assert follows_the_past([ocrl.Recording(time, outputs=y, controls=np.c_[u, 2 * u])]).all()


def test_a_long_dead_time_and_a_constant_column(tmp_path):
    rig = rigs.Rig(lambda x, u: (u - x) / 5, (0,), 0.5, 0.005, 40, (-1, 1), (8, 25))
    time, y, u = rig.record(500, rng := np.random.default_rng(0))
    fit = rigs.fitted([(time, np.c_[y, 0 * y + 21], u)], dt=0.5)
    fit.model.save(tmp_path / "fitted.npz")
    move = [
        "--start",
        "0",
        "21",
        "--goal",
        "0.5",
        "21",
        "--duration",
        "60",
        "--u-max",
        "1",
        "--no-plots",
    ]
    assert command("plan", tmp_path / "fitted.npz", *move, out=tmp_path)[0] == 0
    control = rigs.reader()(tmp_path / "controller.csv")
    true = rig.run(lambda t, y: control(t, [*y, 21]), 600, rng, gain=0.8)[:, 3]
    assert true[-100:].mean() == pytest.approx(0.5, abs=0.005)


def test_noise_does_not_shorten_the_own_time():
    rig = rigs.Rig(lambda x, u: (u - x) / 10, (0,), 0.2, 0, 0, (-1, 1), (15, 25))
    time, y, u = rig.record(800, rng := np.random.default_rng(0))
    for noise in np.geomspace(0.005, 0.1, 20):
        assert own_time([ocrl.Recording(time, outputs=rng.normal(y, noise), controls=u)]) > 5


def test_a_clock_that_jitters_or_skips_a_step(heating):
    read, loaded = both_controllers(heating)
    rng = np.random.default_rng(0)
    for k in [*range(80), *range(81, 100)]:
        y = rng.normal(loaded.planned(k)[0], 0.1)
        assert np.allclose(read((k + rng.uniform(-0.01, 0.01)) * loaded.dt, y), loaded(k, y))
    with pytest.raises(ValueError, match="finite"):
        read(1000, np.nan)


@pytest.mark.parametrize("planner", ["ilqr", "collocation"])
def test_the_planners_take_a_task_on_the_outputs(heater, planner):
    model = heater[1].model
    task = ocrl.Task(
        x0=[22],
        dt=model.dt,
        steps=round(300 / model.dt),
        u_bounds=(0, 100),
        cost=lambda y, u: (y[0] - 40) ** 2 + 0.01 * (u[0] - 30) ** 2,
    )
    plan = getattr(ocrl, planner)(model, task)
    rig = replace(rigs.HEATER, dt=model.dt, delay=round(10 / model.dt))
    true = rig.run(lambda t, y: plan(round(t / model.dt), y), 300, np.random.default_rng(0))[:, 3]
    assert plan.converged and true[-1] == pytest.approx(40, abs=0.3)


def test_mbrl_finds_the_control_that_the_plant_rested_under():
    """An inverse response: the last controls matter much, and u_goal is not what they were."""
    f, state = ocrl.rk4(lambda x, u: [(u[0] - x[0]) / 5, (u[0] - x[1]) / 2], 0.5), None

    def plant(y, u, k):
        nonlocal state
        state = f(state if k else np.zeros(2), u)
        return [3 * state[0] - 2 * state[1]]

    task = ocrl.Task(
        x0=[0],
        goal=[0.5],
        u_goal=0.5,
        dt=0.5,
        steps=80,
        u_bounds=(-1, 1),
        cost=lambda y, u: (y[0] - 0.5) ** 2 + 0.05 * (u[0] - 0.5) ** 2,
        final_cost=lambda y: 20 * (y[0] - 0.5) ** 2,
    )
    run = ocrl.mbrl(plant, task, history=3)
    assert run.success and len(run.episodes) < 8
    assert ocrl.simulate(plant, run.controller, task).success
    with pytest.warns(UserWarning, match="too few for so long a history"):
        ocrl.mbrl(plant, replace(task, steps=5), history=8)


def test_mbrl_learns_a_delay_in_no_more_time(tmp_path):
    plant, task = rigs.delayed_pendulum(3)
    seen = []
    run = ocrl.mbrl(plant, replace(task, tolerance=None), history=3, on_episode=seen.append)
    assert run.success and sum(e.seconds for e in run.episodes) < 40
    assert seen == run.episodes and run.episodes[-1].x.shape[1] == 2
    assert run.model.inputs.tolist() == [0, 1, 8]  # the angle, its rate, and u_(k-3)
    run.controller.save(tmp_path / "controller.npz")
    controllers = run.controller, run.controller, ocrl.load_controller(tmp_path / "controller.npz")
    trials = [ocrl.simulate(plant, controller, task, steps=200) for controller in controllers]
    assert all(e.success and np.array_equal(e.u, trials[0].u) for e in trials)


def test_mbrl_swings_the_pole_up_from_two_noisy_encoders():
    def stop(episode):
        if episode.held:
            raise KeyboardInterrupt

    plant, task = rigs.encoders()
    run = ocrl.mbrl(plant, task, history=3, noise=1e-3, on_episode=stop)
    assert run.episodes[-1].held and sum(e.seconds for e in run.episodes[:-1]) < 13
    assert run.episodes[-1].cost < 64  # the optimum with velocities is 61


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"history": -1}, "whole number"),
        ({"history": 30}, "limit is 64"),
        ({"history": 2, "members": 2}, "ensemble"),
    ],
)
def test_a_history_that_cannot_be_is_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        ocrl.mbrl(*machines.builtin("pendulum"), **keywords)


@needs_logs
@pytest.mark.parametrize(
    ("name", "most"), [("two_heaters", 1.05), ("heater_no_header", 1.05), ("pendulum_ilqr", 0.5)]
)
def test_real_rigs_against_an_arx(name, most):
    train, test, ahead, first, angles = rigs.real_cases()[name]
    fit = rigs.fitted(train, angles=angles)
    arx = rigs.arx_error(train, test, fit.model.dt, ahead, first)
    assert fit.good and rigs.model_error(fit.model, test, ahead, first) < most * arx


@needs_logs
def test_whole_turns_of_a_test_file_change_nothing():
    train, test, *_ = rigs.real_cases()["pendulum_ilqr"]
    errors = []
    for turns in 0, 3:
        turned = ocrl.Recording(test[0], outputs=test[1] + 2 * np.pi * turns, controls=test[2])
        errors.append(rigs.fitted(train[1:], angles=[0], test=turned).errors)
    assert all(np.allclose(errors[0][name], errors[1][name]) for name in errors[0])


@needs_logs
def test_the_converter_gets_a_step_of_its_own_and_a_verdict_that_another_file_bears_out(tmp_path):
    columns = ["--time", "sampling_time", "--states", "y", "--controls", "input", "--no-plots"]
    code, summary = command("fit", rigs.LOGS / "buck_id.csv", *columns, out=tmp_path)
    assert code == 1 and 1e-5 <= summary["dt"] < 1e-4
    assert "--outputs" in ocrl.load_model(tmp_path / "model.npz").verdict
