"""The loop through files that a lab goes round: record, fit, plan, run."""

import io
import sys
from dataclasses import replace

import numpy as np
import pytest
from problems import command
from rigs import LOGS, ROOT, reader

import ocrl
from ocrl.commands import machines
from ocrl.extensions.history.choosing import Contest
from ocrl.extensions.history.fitting import linear
from ocrl.extensions.history.model import Orders
from ocrl.extensions.history.state import Rows
from ocrl.extensions.rig import verdict
from ocrl.extensions.rig.recordings import resample

needs_logs = pytest.mark.skipif(
    not LOGS.is_dir(), reason="the recordings in ../shared/logs are absent"
)
COLUMNS = ["--positions", "angle", "--velocities", "rate", "--controls", "torque"]
COLUMNS += ["--angles", "angle", "--no-plots"]
SWING_UP = ["--start", np.pi, "--goal", 0, "--duration", 6, "--u-max", 3.5, "--no-plots"]


def controller(folder):
    """The rig's program is the one in the manual."""
    return reader()(folder / "controller.csv")


def write(path, rows, header):
    np.savetxt(path, rows, delimiter=",", header=header, comments="", encoding="utf-8")
    return path


def record(path, control, seconds, rng):
    """The rig: the simulated pendulum, with noisy sensors and a wrapping encoder."""
    f, task = machines.builtin("pendulum")
    x, rows = task.x0, []
    for time in task.dt * np.arange(round(seconds / task.dt)):
        seen = x + rng.normal(0, 1e-3, 2)
        seen[0] = (seen[0] + np.pi) % (2 * np.pi) - np.pi
        u = np.atleast_1d(control(time, seen))
        rows.append([time, *seen, *u])
        x = f(x, u)
    write(path, rows, "time,angle,rate,torque")
    return np.array(rows)


def test_the_loop_through_files_swings_up(tmp_path):
    rng, files = np.random.default_rng(0), [tmp_path / "0.csv"]
    pushes = rng.uniform(-3, 3, 20)
    record(files[0], lambda time, x: pushes[int(time / 0.3)], 6, rng)
    for turn in range(1, 6):
        command("fit", *files, *COLUMNS, out=tmp_path / "fit")
        _, summary = command("plan", tmp_path / "fit/model.npz", *SWING_UP, out=tmp_path / "plan")
        assert summary["outside_data_s"] or turn > 1
        files.append(tmp_path / f"{turn}.csv")
        rows = record(files[-1], controller(tmp_path / "plan"), 9, rng)
        assert np.abs(rows[:, 3]).max() <= 3.5
        if np.all(np.abs(rows[-40:, 1:3]) < [0.15, 0.5]):
            return
    pytest.fail("no swing-up in five rounds")


@pytest.mark.parametrize(("gain", "offset", "noise"), [(0, 0, 0), (0, 0, 1e-4), (0.5, 2, 0)])
def test_fit_says_when_a_controls_effect_is_unknown(gain, offset, noise, tmp_path, capsys):
    rng = np.random.default_rng(0)
    record(tmp_path / "idle.csv", lambda t, x: offset + gain * x[1] + noise * rng.normal(), 6, rng)
    assert command("fit", tmp_path / "idle.csv", *COLUMNS, out=tmp_path)[0] == 1
    assert "not good enough to plan on" in capsys.readouterr().out


def test_fit_from_arrays_without_velocities_at_two_rates():
    rng, recordings = np.random.default_rng(0), []
    for dt in (0.01, 0.02):
        f, task = machines.builtin("pendulum", dt)
        u, x = np.repeat(rng.uniform(-3, 3, 20), round(0.4 / dt)), [task.x0]
        for u_k in u[:-1]:
            x.append(f(x[-1], u_k))
        recordings.append(ocrl.Recording(dt * np.arange(len(u)), np.array(x)[:, 0], u))
    fit = ocrl.fit(recordings, angles=[0])
    assert fit.good and fit.model.dt == 0.02
    assert np.allclose(fit.model([2.5, 1], [1]), f([2.5, 1], [1]), atol=5e-3)


def test_fit_never_overwrites_its_input(tmp_path, capsys):
    record(path := tmp_path / "summary.json", lambda time, x: 1.0, 6, np.random.default_rng(0))
    before = path.read_bytes()
    assert command("fit", path, *COLUMNS, out=tmp_path)[0] == 2
    assert "overwrite" in capsys.readouterr().err and path.read_bytes() == before


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    """A recording of the pendulum under random pushes."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("rig") / "pushed.csv"
    pushes = rng.uniform(-3, 3, 40)
    return path, record(path, lambda time, x: pushes[int(time / 0.3)], 12, rng)


def test_a_test_file_changes_the_verdict_only_if_predictions_fail(pushed, tmp_path):
    path, rows = pushed
    rng = np.random.default_rng(1)
    free = record(tmp_path / "all.csv", lambda t, x: 3.0 * (t < 0.5), 6, rng)[20:]
    rest = record(tmp_path / "all.csv", lambda t, x: 0.0, 6, rng)
    for test, code in (free, 0), (rest, 0), (rows * [1, 1, 1, -1], 1):
        file = write(tmp_path / "test.csv", test, "time,angle,rate,torque")
        assert command("fit", path, "--test", file, *COLUMNS, out=tmp_path)[0] == code


def test_plan_repeats_a_rejection(pushed, tmp_path, capsys):
    path, rows = pushed
    other = write(tmp_path / "other.csv", rows * [1, 1, 1, -1], "time,angle,rate,torque")
    command("fit", path, "--test", other, *COLUMNS, out=tmp_path)
    capsys.readouterr()
    move = ["--start", 3.1, "--goal", 3.0, *SWING_UP[4:]]
    code, summary = command("plan", tmp_path / "model.npz", *move, out=tmp_path)
    assert (code, summary["reason"]) == (1, "converged")
    assert ocrl.load_model(tmp_path / "model.npz").verdict in capsys.readouterr().out
    assert "# warning" in (tmp_path / "controller.csv").read_text()


def test_a_control_that_does_nothing_is_found(pushed):
    time, angle, _, torque = pushed[1].T
    idle = np.sin(7 * time)
    fit = ocrl.fit(ocrl.Recording(time, angle, np.column_stack([torque, idle])), angles=[0])
    assert "control 2 has no effect" in fit.verdict and not fit.good


def test_a_motion_that_ignores_the_control_is_not_good():
    time = 0.02 * np.arange(300)
    for u in np.random.default_rng(0).normal(size=(4, 300)):
        assert not ocrl.fit(ocrl.Recording(time, time / 2, u)).good


def first_order(ode, step, hold):
    """A clean recording under 60 random levels of the control."""
    u, x = np.repeat(np.random.default_rng(0).uniform(-1, 1, 60), hold), [0.0]
    for u_k in u[:-1]:
        x.append(x[-1] + step * ode(x[-1], u_k))
    return ocrl.Recording(step * np.arange(len(u)), states=x, controls=u)


def test_clean_data_are_not_filtered_and_may_free_the_network():
    lines = []
    fit = ocrl.fit(first_order(lambda x, u: np.sin(3 * u) - x**3, 0.1, 10), say=lines.append)
    assert lines[-1].startswith("filter 0 s, decay 1:")
    assert fit.model([0.5], [0.5]) == pytest.approx(0.5 + 0.1 * (np.sin(1.5) - 0.125), abs=2e-3)


def test_a_slow_machine_that_was_sampled_fast_gets_a_longer_step():
    recording = first_order(lambda x, u: (u - x) / 20, 0.02, 1500)
    assert ocrl.fit(recording).model.dt > 0.1
    with pytest.raises(ValueError, match="too fine"):
        ocrl.fit(recording, dt=0.02)


def test_the_judged_model_has_not_seen_the_held_out_data(monkeypatch):
    def judge(final, contest, trials, *more, judge=verdict.judge):
        model, arx, held_out = trials["held-out"][0]
        rows = held_out.left > 0
        unseen = {*map(tuple, np.hstack([held_out.y[rows], held_out.u[rows]]))}
        overlaps.extend(len({(z[0], z[-1]) for z in f.seen} & unseen) for f in (model, arx, final))
        return judge(final, contest, trials, *more)

    overlaps, r = [], first_order(lambda x, u: u - x, 0.1, 10)
    monkeypatch.setattr(verdict, "judge", judge)
    ocrl.fit(replace(r, states=None, outputs=r.states))
    assert overlaps[0] == overlaps[1] == 0 < overlaps[2]


def test_a_model_that_a_linear_one_beats_clearly_is_not_good():
    def fitted(share):
        data = Rows.of(resample([first_order(lambda x, u: share * (u - x), 0.1, 10)], 0.1))
        return linear(data, Orders(), 0.1), data

    (exact, data), recording = fitted(1), first_order(lambda x, u: u - x, 0.1, 10)
    for share, good in (1, True), (0.85, False):
        trials = {"test": [verdict.Trial(fitted(share)[0], exact, data)]}
        assert verdict.judge(exact, Contest(data, 2, 0, 1), trials, [recording])[0] == good


def test_a_model_of_format_1_plans_within_state_limits(tmp_path, capsys):
    def plan(*limits):
        move = ["--start", 0, 0, "--goal", 0.3, 0, "--duration", 3, "--u-max", 10, "--no-plots"]
        return command("plan", ROOT / "tests/format1/model.npz", *move, *limits, out=tmp_path)[0]

    def top_speed():
        return ocrl.load_controller(tmp_path / "controller.npz").x[:, 2].max()

    assert plan() == 0
    limit = 0.8 * top_speed()
    assert plan("--x-max", "inf", "inf", limit, "inf", "--x-min", -1, "-inf") == 0
    assert top_speed() < 0.99 * limit
    assert plan("--x-max", 0.2, "inf") == 2 and "--x-max" in capsys.readouterr().err


def test_degrees_go_in_and_only_radians_come_out_even_in_cp1252(pushed, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    rows = pushed[1] * [1e3, 180 / np.pi, 30 / np.pi, 1]
    path = write(tmp_path / "deg.csv", rows, "time [ms],θ [deg],rate,torque")
    columns = [word.replace("angle", "θ") if word == "angle" else word for word in COLUMNS]
    assert command("fit", path, *columns, "--units", "rate=rpm", out=tmp_path)[0] == 0
    model = ocrl.load_model(tmp_path / "model.npz")
    assert model.names.tolist() == ["θ [rad]", "rate [rad/s]", "torque"]
    assert np.allclose(model([3, 1], [1]), machines.builtin("pendulum")[0]([3, 1], [1]), atol=0.01)
    command(
        "plan", tmp_path / "model.npz", "--start", 3.1, "--goal", 3, *SWING_UP[4:], out=tmp_path
    )
    text = (tmp_path / "controller.csv").read_text(encoding="utf-8")
    assert "x*[θ [rad]]" in text and "# units: seconds and radians" in text


def test_a_control_is_needed(pushed, tmp_path, capsys):
    assert command("fit", pushed[0], "--positions", "angle", out=tmp_path)[0] == 2
    assert "a control is needed" in capsys.readouterr().err


def heater(x, u):
    return (20 + 0.6 * u - x) / 40


def tank(x, u):
    return (u / 50 - np.sqrt(np.maximum(x, 0) / 20)) / 2


@pytest.mark.parametrize(("ode", "start", "goal"), [(heater, 30, 55), (tank, 10, 30)])
def test_a_first_order_plant_at_1_hz(ode, start, goal, tmp_path):
    f, rng = ocrl.rk4(ode, 1.0), np.random.default_rng(0)

    def run(control, steps):
        x, rows = np.array([float(start)]), []
        for time in range(steps):
            seen = x + rng.normal(0, 0.05)
            rows.append([time, *seen, *(u := control(time, seen))])
            x = f(x, u)
        return np.array(rows)

    levels = rng.uniform(0, 100, (40, 1))
    path = write(tmp_path / "slow.csv", run(lambda t, x: levels[t // 30], 1200), "time,x,u")
    assert command("fit", path, "--states", "x", "--controls", "u", out=tmp_path)[0] == 0
    move = ["--start", start, "--goal", goal, "--duration", 120, "--u-min", 0, "--u-max", 100]
    assert command("plan", tmp_path / "model.npz", *move, "--no-plots", out=tmp_path)[0] == 0
    for read in reader(), reader("tests/releases/0.2.0-files.md"):
        rows = run(read(tmp_path / "controller.csv"), 300)
        assert rows[-50:, 1].mean() == pytest.approx(goal, abs=0.3) and rows[:, 2].min() >= 0


def furuta(x, volts):
    """dx/dt of an arm that a motor turns, with a pole at its end. The pole's 0 is upright."""
    (_, pole, w, r), J, lever = x, 1.33e-4, 1.32e-4
    s, c = np.sin(pole), np.cos(pole)
    A, B = 4e-4 + J * s**2, lever * c
    on_arm = 5e-3 * volts - 5e-4 * w - 2 * J * s * c * w * r + lever * s * r**2
    on_pole = 0.0152 * s + J * s * c * w**2 - 5e-5 * r
    det = A * J - B**2
    return np.array([w, r, (J * on_arm - B * on_pole) / det, (A * on_pole - B * on_arm) / det])


def run_furuta(control, seconds, hold=1):
    """At 500 Hz, with encoders of 2,048 counts whose differences give the velocities."""
    h, count = 0.002, 2 * np.pi / 2048
    x, q, v, rows = np.zeros(4), np.zeros(2), np.zeros(2), []
    for k in range(round(seconds / h)):
        q, last = count * np.round(x[:2] / count), q
        v += 0.25 * ((q - last) / h - v)
        if k % hold == 0:
            (u,) = control(k * h, np.append(q, v))
        rows.append([k * h, *q, u])
        x += h * furuta(x + h / 2 * furuta(x, u), u)
    return np.array(rows)


@pytest.mark.parametrize(("dt", "volts"), [(0.004, 0.5), (0.02, 1.5)])
def test_quantised_encoders_give_a_controller_that_works(dt, volts, tmp_path):
    pushes = np.random.default_rng(3).uniform(-volts, volts, (200, 1))
    rows = run_furuta(lambda t, x: x @ [2, 35, 1.5, 3] + pushes[int(t / 0.1)], 20)
    path = write(tmp_path / "furuta.csv", rows, "time,arm,pole,volts")
    columns = ["--positions", "arm", "pole", "--angles", "arm", "pole", "--controls", "volts"]
    assert command("fit", path, *columns, "--dt", dt, "--no-plots", out=tmp_path)[0] == 0
    model = ocrl.load_model(tmp_path / "model.npz")
    assert 0.05 < float(model.verdict.split()[0]) < 0.09  # seconds ahead, whatever dt is
    move = ["--start", 0, 0, "--goal", 0.3, 0, "--duration", 1.5, "--u-max", 10, "--no-plots"]
    assert command("plan", tmp_path / "model.npz", *move, out=tmp_path)[0] == 0
    control, hold = controller(tmp_path), round(dt / 0.002)
    for measured in 4, 2:  # with the rig's own velocities, and from its encoders alone
        rows = run_furuta(lambda t, x, measured=measured: control(t, x[:measured]), 4, hold)
        assert np.abs(rows[:, 2]).max() < 0.15
        assert rows[-500:, 1].mean() == pytest.approx(0.3, abs=0.03)


@needs_logs
def test_the_real_pendulum():
    columns = {"positions": ["position"], "velocities": ["velocity"], "controls": ["torque"]}
    *train, test = (
        ocrl.read_recording(LOGS / f"pendulum_{name}.csv", **columns)
        for name in ("energy_shaping", "sac", "ilqr")
    )
    fit = ocrl.fit(train, angles=[0], test=test)
    errors = {name: rows[np.isclose(fit.ahead, 0.2)].item() for name, rows in fit.errors.items()}
    assert fit.good and errors["model"] < 0.072  # from the noisy state, to the unfiltered angle
    assert errors["linear"] == pytest.approx(0.11, abs=0.01)
    assert ocrl.fit(train, angles=[0]).good


@needs_logs
def test_the_real_furuta_pendulum(tmp_path):
    columns = "--time t --positions theta alpha --angles theta alpha --controls plant_input"
    words = [LOGS / "qube_balancing.csv", *columns.split(), "--dt", 0.01, "--no-plots"]
    assert command("fit", *words, out=tmp_path)[0] == 0
    model = ocrl.load_model(tmp_path / "model.npz")
    A = np.array([model(x, [0]) - model(-x, [0]) for x in 1e-3 * np.eye(4)]).T / 2e-3
    assert 9 < np.log(np.abs(np.linalg.eigvals(A)).max()) / 0.01 < 14  # the pole falls, per second


@needs_logs
def test_the_real_propeller_arm_is_asked_about_degrees(tmp_path, capsys):
    columns = "--time Tempo_s --positions Saida_y --angles Saida_y --controls Controle_u"
    assert command("fit", LOGS / "propeller_arm_steps.csv", *columns.split(), out=tmp_path)[0] == 2
    assert '--units "Saida_y=deg"' in capsys.readouterr().err
