"""Recordings are read right or refused with the cause; a controller runs from its file alone."""

import csv
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ocrl.commands import machines
from ocrl.extensions.history.feedback import output_feedback
from ocrl.extensions.history.state import History
from ocrl.extensions.rig import logs
from ocrl.extensions.rig.controllers import write_controller
from ocrl.extensions.rig.logs import read_recording, write_recording
from ocrl.extensions.rig.recordings import Recording, own_time, stretches
from ocrl.ilqr import Plan

ROOT = Path(__file__).resolve().parents[1]
NAMES = {"positions": ["pos"], "velocities": ["vel"], "controls": ["tau"]}
CLEAN = "time,pos,vel,tau\n0.0,1.5,-2.25,3\n0.01,1.25,2e-3,4\n0.02,1.125,0.5,-5\n"
VALUES = [[0, 1.5, -2.25, 3], [0.01, 1.25, 0.002, 4], [0.02, 1.125, 0.5, -5]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SPACES = CLEAN.replace(",", " ")
BARE = CLEAN.split("\n", 1)[1]
NUMBERS = {"time": "1", "positions": ["2"], "velocities": ["3"], "controls": ["4"]}
LOGS = ROOT.parent / "shared" / "logs"
DEG = 180 / np.pi
REAL = [f"pendulum_{name}" for name in ("energy_shaping", "sac", "ilqr")]
REAL += [f"double_pendulum_{name}" for name in "abc"]


def read(folder, text, **names):
    path = folder / "run.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_recording(path, **(NAMES | names))


def table(r):
    return np.column_stack([r.time, r.positions, r.velocities, r.controls])


def swing(amplitude=1.0, spin=0.0, dt=0.005):
    t = np.arange(0, 5, dt)
    q, v = spin * t + amplitude * np.sin(4 * t), spin + 4 * amplitude * np.cos(4 * t)
    return Recording(t, q, np.cos(t), v)


def wrap(q, low=-np.pi):
    return (q - low) % (2 * np.pi) + low


SAME = {
    "clean": CLEAN,
    "titles": '# time, tau, pos, vel\n"Rig 2, run 7, slow, cold, again\nrate,200\n\n' + CLEAN,
    "numpy header": "# tau,time,pos,vel\n# " + CLEAN,
    "comment among rows": CLEAN.replace("0.02", '# pushed,"hard\n0.02'),
    "decimal commas": GERMAN,
    "typeset minus": CLEAN.replace("-", "\u2212"),
    "tabs": GERMAN.replace(";", "\t"),
    "quoted": re.sub(r"[^;\n]+", r'"\g<0>"', GERMAN).replace(";", ","),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "case and spaces": CLEAN.upper().replace(",", " , "),
    "unused columns": "".join(f',"a,\tb",{line},,note\n' for line in CLEAN.splitlines()),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n \n"),
    "trailing separators": CLEAN.replace("4\n", "4,,\n"),
    "repeated time stamp": CLEAN.replace("0.01,", "0.01,9,9,9\n0.01,"),
    "a signal a row": "time,pos,vel,tau,other\n"
    + "".join(f"{t},,{v},,\n{t},{q},,,\n{t},,,,1\n{t},,,{u},\n" for t, q, v, u in VALUES),
    "signals stamped apart": "time,pos,vel,tau\n"
    + "".join(f"{t - 1e-3},,{v},\n{t},{q},,\n{t + 1e-3},,,{u}\n" for t, q, v, u in VALUES),
    "SI units in the names": CLEAN.replace("time,pos,vel", "time [s],pos (rad),vel [rad/s]"),
    "SI units in a row": CLEAN.replace("tau\n", "tau\ns,rad,,N m\n"),
    "spaces": SPACES,
    "aligned": re.sub(r"\S+", lambda cell: f"{cell[0]:>9}", SPACES).replace("\n", " \r\n"),
    "spaces under titles": "Run 7 of 9, slow\n\n" + SPACES.replace("0.02", "# pushed\n0.02"),
    "spaces and savetxt's header": "# " + SPACES,
    "spaces and units": SPACES.replace("time pos vel tau", 'time [s] pos (rad) "vel" tau [N m]'),
    "spaces and a row of units": SPACES.replace("tau\n", "tau\n[s] [rad] [rad/s] [Nm]\n"),
    "spaces and tabs": SPACES.replace(" 1", "\t 1"),
    "a title that has the names": "time pos vel tau 1 2\n" + CLEAN.replace(",", "\t"),
    "numbers in a note": "".join(f"{line},[1 2 3 4 5 6]\n" for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("kind", SAME)
def test_other_spellings_give_the_clean_values(tmp_path, kind):
    assert table(read(tmp_path, SAME[kind])).tolist() == VALUES


@pytest.mark.parametrize("cell", ["oops", "NaN", "-inf", "1e999", "1_0"])
def test_a_bad_cell_gives_file_line_and_column(tmp_path, cell):
    with pytest.raises(ValueError, match=r"run\.csv: line 5, column 'vel'"):
        read(tmp_path, "title\n\n" + CLEAN.replace("2e-3", cell))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("pos", "q"), r"no column 'pos'.*\['time', 'q', 'vel', 'tau'\]"),
        ("a;b\n0,1;0,2\n", r"no column 'time'.*\['a', 'b'\]"),
        (CLEAN.replace("tau", "tau,POS"), "more than one column is called 'pos'"),
        (CLEAN.replace("0.02", "0.005"), "line 4: time runs backwards"),
        (CLEAN.replace("0.01", ""), "line 3, column 'time'"),
        (CLEAN.replace("0.01", "#N/A"), "line 3, column 'time'"),
        (CLEAN + CLEAN, "line 5, column 'time'"),
        ("time,pos,vel,tau\n0,1,,1\n1,2,,1\n", "column 'vel' is empty"),
        (CLEAN.replace(".", ","), "line 2 has 7 cells"),
        (CLEAN.replace(",4", ',"4'), "line 3.*quotation"),
        (GERMAN.replace("1,125", "1.125"), "line 4 has a '.'"),
        ("time;pos;vel;tau\n0;1,234;0;0\n1;999;0;0\n", "line 2.*thousands"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("# ocrl recording format 2\n" + CLEAN, "newer"),
        ("time,pos,vel,tau\n", "at least 2 rows"),
        ("", "no header"),
        (BARE, "no header.*by number, counted from 1"),
        (SPACES.replace(" 1.25", ""), "line 3 has 3 cells for 4 columns"),
        (SPACES.replace("time", "wall time"), "line 2 has 4 cells.*quote names"),
    ],
)
def test_refused_files(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def stamped(stamps, text=CLEAN):
    stamps = iter(stamps)
    return re.sub(r"(?m)^0[.,]\d+", lambda _: next(stamps), text)


@pytest.mark.parametrize("text", [CLEAN, GERMAN, SPACES, CLEAN.replace("time", "time [ms]")])
@pytest.mark.parametrize(
    "form",
    ["2025-07-29 11:38:{}", "2025-07-29T11:38:{}Z", "2025-07-29 11:38:{}+02:00", "11:38:{}"],
)
def test_stamps_become_seconds_from_the_first_row(tmp_path, text, form):
    text = stamped(map(form.format, ["05.989", "05.999", "06.009"]), text)
    for r in read(tmp_path, text), read(tmp_path, text.split("\n", 1)[1], **NUMBERS):
        assert table(r).tolist() == VALUES
        assert r.columns[0] in r.certain


def test_stamps_keep_their_zones_and_nanoseconds(tmp_path):
    stamps = ["2025-10-26T02:59:59+02:00", "2025-10-26T02:00+01:00", "2025-10-27T01:00Z"]
    assert read(tmp_path, stamped(stamps)).time.tolist() == [0, 1, 86401]
    stamps = [f"2025-07-29 11:38:05.{ns:09}" for ns in (900, 1100, 1101)]
    np.testing.assert_allclose(read(tmp_path, stamped(stamps)).time, [0, 200e-9, 201e-9])


@pytest.mark.parametrize("text", [CLEAN, SPACES])
@pytest.mark.parametrize(
    ("stamps", "line"),
    [
        (3 * ["01/02/2024"], 2),
        (3 * ["01.02.2024 11:38:05"], 2),
        (3 * ["38:05.9"], 2),
        (["2025-07-29 11:38", "2025-07-29 11:39Z", "2025-07-29 11:40"], 3),
        (["2025-07-29 11:38", "2025-07-29 11:39", "5.5"], 4),
    ],
)
def test_ambiguous_stamps_are_refused(tmp_path, text, stamps, line):
    with pytest.raises(ValueError, match=f"line {line}.*ambiguous.*YYYY-MM-DD"):
        read(tmp_path, stamped(stamps, text))


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", ", "])
@pytest.mark.parametrize("title", ["", "Run 7 of 9\n\n", "rate,200\n", "Rig 2,,,\n", "# 1,2,3,4\n"])
def test_without_a_header_columns_are_numbered_and_no_row_is_lost(tmp_path, title, separator):
    text = (title + BARE).replace(",", separator)
    r = read(tmp_path, text, time=1, positions=[2], velocities=[3], controls=[4])
    assert table(r).tolist() == VALUES
    assert r.columns == ["column 1", "column 2", "column 3", "column 4"]


LIKE_DATA = ["a title that has the names", "numbers in a note"]  # on their first line


@pytest.mark.parametrize("kind", sorted(SAME.keys() - {"unused columns", *LIKE_DATA}))
def test_numbers_choose_columns_under_a_header(tmp_path, kind):
    r, named = read(tmp_path, SAME[kind], **NUMBERS), read(tmp_path, SAME[kind])
    assert (table(r).tolist(), r.columns) == (VALUES, named.columns)


def test_units_and_angles_go_by_number(tmp_path):
    for key in "2", 2, "column 2":
        r = read(tmp_path, BARE, **NUMBERS, units={key: "deg"})
        assert (r.columns[1], r.positions[0, 0]) == ("column 2 [rad]", pytest.approx(1.5 / DEG))
    assert [logs.find_column(["3", "1"], name) for name in ("3", "1")] == [0, 1]
    with pytest.raises(ValueError, match="no column '1'"):
        logs.find_column(["3"], "1")


def test_a_number_that_is_a_name_is_taken_as_the_name(tmp_path):
    names = {"positions": [1], "velocities": [2], "controls": [3]}
    assert table(read(tmp_path, "0,1,2,3\n" + BARE, time=0, **names)).tolist() == VALUES
    assert table(read(tmp_path, "time,1,2,3\n" + BARE, **names)).tolist() == VALUES


@pytest.mark.parametrize(
    ("text", "change", "message"),
    [
        *((SAME[kind], {}, "line 1") for kind in LIKE_DATA),
        (BARE, {"time": 0}, "count from 1 to 4"),
        (CLEAN, {"controls": [5]}, "count from 1 to 4"),
        (CLEAN, {"controls": ["pos"]}, "a name of its own"),
        (BARE, {"time": "time", "dt": 1}, "no header.*--time"),
        ("0,1,2,3\n" + BARE, {}, "line 1 may be data or names"),
        ("1,2,3,4\n" + BARE, {}, "line 1 may be data or names"),
        (CLEAN.replace("tau", "2"), {}, "no column '1'"),
        (BARE.replace("1.5", "oops"), {}, "line 1, column 'column 2'"),
        (BARE.replace("1.5,-2.25,3", "nan,nan,nan"), {}, "line 1, column 'column 2'"),
    ],
)
def test_refused_numbers(tmp_path, text, change, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text, **(NUMBERS | change))


@pytest.mark.parametrize(
    ("name", "time", "control", "output", "columns"),
    [
        ("heater_no_header.csv", 1, 2, 3, [0, 1, 2]),
        ("two_heaters.txt", "Time (sec)", "Heater 1", "Temperature 1", [0, 1, 3]),
        ("two_heaters.txt", "Time", "Heater 2", 5, [0, 2, 4]),
        ("buck_id.csv", "sampling_time", "input", "y", [0, 1, 2]),
        ("propeller_arm_steps.csv", "Tempo_s", "Controle_u", "Saida_y", [0, 3, 2]),
        ("qube_balancing.csv", "t", "plant_input", "alpha", [0, 7, 4]),
    ],
)
def test_real_recordings_of_outputs(name, time, control, output, columns):
    if not (path := LOGS / name).exists():
        pytest.skip(f"the real recordings are absent from {LOGS}")
    r = read_recording(path, time=time, controls=[control], outputs=[output])
    expected = np.loadtxt(path, delimiter=",", skiprows=int(time != 1), usecols=columns)
    np.testing.assert_array_equal(np.column_stack([r.time, r.controls, r.outputs]), expected)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_LINES"])
def test_size_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(logs, limit, 3)
    with pytest.raises(ValueError, match="split the file"):
        read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("column", "name", "label", "factor"),
    [
        (0, "time [ms]", "time [s]", 1e-3),
        (0, "t_us", "t_s", 1e-6),
        (0, "t (µs)", "t (s)", 1e-6),
        (0, "stampNs", "stamps", 1e-9),
        (0, "t [min]", "t [s]", 60),
        (1, "angle_deg", "angle_rad", 1 / DEG),
        (1, "q [°]", "q [rad]", 1 / DEG),
        (1, "q1Degrees", "q1rad", 1 / DEG),
        (1, "x [cm]", "x [m]", 0.01),
        (2, "w (RPM)", "w (rad/s)", np.pi / 30),
        (2, "w [deg/s]", "w [rad/s]", 1 / DEG),
        (2, "w_deg_s", "w_rad/s", 1 / DEG),
        (2, "w_deg", "w_rad/s", 1 / DEG),
        (2, "w [rev/min]", "w [rad/s]", np.pi / 30),
        (2, "v [mm/s]", "v [m/s]", 1e-3),
        (3, "servo [deg]", "servo [rad]", 1 / DEG),
        *(
            (1, name, name, 1)
            for name in ["DEGRADATION", "k [N/mm]", "T [°C]", "T_degC", "x_cm", "x_min"]
        ),
        *((2, name, name, 1) for name in ["v_ms", "v[0]", "A [mm^2]"]),
    ],
)
def test_a_unit_in_a_name_is_converted_and_renamed(tmp_path, column, name, label, factor):
    t, q, v, u = names = [name if i == column else old for i, old in enumerate("tqvu")]
    text = CLEAN.replace("time,pos,vel,tau", ",".join(names))
    r = read(tmp_path, text, time=t, positions=[q], velocities=[v], controls=[u])
    np.testing.assert_allclose(table(r), VALUES * np.where(np.arange(4) == column, factor, 1))
    assert r.columns[column] == label


def test_units_in_a_row_or_an_option_are_converted(tmp_path):
    units = {"time": "ms", "pos": "deg", "vel": "rpm"}
    for r in (
        read(tmp_path, CLEAN.replace("tau\n", "tau\nms,[deg],(rpm),\n")),
        read(tmp_path, CLEAN, units=units),
        read(tmp_path, CLEAN.replace("pos", "pos [rad]"), units=units),  # the option overrules
    ):
        np.testing.assert_allclose(table(r), np.multiply(VALUES, [1e-3, 1 / DEG, np.pi / 30, 1]))
        assert r.columns == ["time [s]", "pos [rad]", "vel [rad/s]", "tau"]
    r = read(tmp_path, CLEAN.replace("pos", "pos [counts]"), units={"pos": 2})
    assert (r.columns[1], r.positions[0, 0]) == ("pos [SI]", 3)
    for bad, message in ({"pos": "furlong"}, "unknown unit"), ({"q": "deg"}, "no column 'q'"):
        with pytest.raises(ValueError, match=message):
            read(tmp_path, CLEAN, units=bad)


def test_a_state_that_drops_out_is_not_made_up(tmp_path):
    rows = "".join(f"{k},{'' if 3 < k < 7 else k},{'' if k > 8 else k},0\n" for k in range(11))
    assert read(tmp_path, "time,pos,vel,tau\n" + rows).time.tolist() == [0, 1, 2, 3, 7, 8]


def test_without_a_time_column_rows_are_dt_apart(tmp_path):
    untimed = re.sub(r"(?m)^[^,\n]*,", "", CLEAN)
    assert table(read(tmp_path, untimed, dt=0.01)).tolist() == VALUES
    assert table(read(tmp_path, CLEAN, dt=5)).tolist() == VALUES
    assert read(tmp_path, untimed.replace("pos", "T"), positions=["T"], dt=1).time[1] == 1
    assert read(tmp_path, CLEAN, time="", dt=5).time.tolist() == [0, 5, 10]
    for text, dt in (untimed, None), *((CLEAN.replace("time", t), 1) for t in ("t", "Zeit_ms")):
        with pytest.raises(ValueError, match=r"--time.*--dt"):
            read(tmp_path, text, dt=dt)


def test_a_recording_checks_its_arrays():
    r = Recording([0, 1], [2, 3], [[4, 5], [6, 7]])
    assert (r.positions.tolist(), r.controls.shape, r.velocities) == ([[2], [3]], (2, 2), None)
    for change, message in [
        ({"time": [1, 1]}, "must increase"),
        ({"positions": [1, np.nan]}, r"positions\[1\] must be finite"),
        ({"velocities": np.eye(2)}, "one velocity for each position"),
        ({"positions": [1, 2, 3]}, r"\(3,\).*\(2, columns\)"),
        ({"controls": np.empty((2, 0))}, "a control is needed"),
        ({"states": [1, 2]}, "either positions or states"),
        ({"controls": ["a", "b"]}, "controls must be an array of numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            replace(r, **change)


def test_gaps_split_and_jitter_does_not():
    t = 0.01 * (np.arange(100) + np.random.default_rng(0).uniform(-0.3, 0.3, 100))
    t[40:] += 0.04
    t[41:] += 60
    pieces = stretches(Recording(t, np.sin(t), np.arange(100)), [0])
    assert [p.controls[:, 0].tolist() for p in pieces] == [[*range(40)], [*range(41, 100)]]


@pytest.mark.parametrize("low", [-np.pi, 0])
@pytest.mark.parametrize(("spin", "dt"), [(3, 0.005), (100, 0.02), (-60, 0.001)])
def test_fast_spinning_is_accepted_and_unwrapped(low, spin, dt):
    r = swing(spin=spin, dt=dt)
    for positions in r.positions, wrap(r.positions, low):
        for velocities in r.velocities, None:
            (piece,) = stretches(replace(r, positions=positions, velocities=velocities), [0])
            np.testing.assert_allclose(piece.positions, r.positions, atol=1e-9)


def test_only_angles_are_unwrapped():
    r = Recording([0, 0.1], [[3, 3], [-3, -3]], [0, 0])
    np.testing.assert_allclose(stretches(r, [1])[0].positions[1], [-3, 2 * np.pi - 3])
    assert r.positions[1, 1] == -3


def test_own_time_is_a_sixth_of_a_swing_at_any_rate_and_under_noise():
    for dt in 0.001, 0.02:
        r = swing(dt=dt)
        noisy = r.positions + np.random.default_rng(0).normal(0, 0.02, r.positions.shape)
        with_slow = np.column_stack([noisy, np.sin(r.time), 0 * r.time])
        assert own_time([Recording(r.time, with_slow, r.controls)]) == pytest.approx(
            np.pi / 12, rel=0.2
        )


def test_noise_at_rest_is_accepted():
    rng = np.random.default_rng(0)
    for ratio in np.geomspace(0.01, 1e5, 60):
        q, v = rng.normal(0, 0.003, (2, 600))
        r = Recording(0.001 * np.arange(600), wrap(np.pi + q), 0 * q, ratio * v + 0.01)
        assert np.ptp(stretches(r, [0])[0].positions) < 0.05


@pytest.mark.parametrize(
    ("r", "time", "position", "velocity", "message"),
    [
        (swing(), 1e3, 1, None, "steps by 5,.*time=ms"),
        (swing(dt=1e-4), 1e3, 1, 1, "99. times the slope"),
        (swing(), 1, 1, DEG, "5[67].* times the slope"),
        (swing(spin=9), 1, 1, 30 / np.pi, "9.5. times the slope"),
        (swing(0.02), 1, DEG, 1, "0.017. times the slope"),
        (swing(), 1, DEG, DEG, "degrees"),
        (swing(0.2), 1, DEG, None, "degrees"),
        (swing(), 1, 1, -1, "-0.99. times the slope"),
        (replace(swing(), positions=np.pi + swing(0.01).positions), 1, DEG, None, "degrees"),
        (replace(swing(), positions=wrap(swing(0, 1).positions)), 1, DEG, None, "degrees"),
    ],
)
def test_signs_of_other_units_are_asked_about(r, time, position, velocity, message):
    v = None if velocity is None else r.velocities * velocity
    with pytest.raises(ValueError, match=message):
        stretches(Recording(r.time * time, r.positions * position, r.controls, v), [0])


def test_a_pendulum_that_tumbles_to_and_fro_reads_in_radians():
    f, task = machines.builtin("pendulum", 0.01)
    u, x = np.repeat([8.0, -8, -8, 8, 8, -8, -8, 8], 150), [task.x0]
    for u_k in u[:-1]:
        x.append(f(x[-1], u_k))
    r = Recording(0.01 * np.arange(len(u)), np.array(x)[:, 0], u)
    assert np.ptp(stretches(r, [0])[0].positions) > 6 * np.pi


def test_a_stated_unit_is_not_doubted():
    r = swing(spin=400)
    assert stretches(Recording(r.time * 1e3, r.positions, r.controls, certain=["time"]), [])
    assert stretches(replace(r, certain=["positions[0]"]), [0])


@pytest.mark.parametrize("name", REAL)
def test_real_recordings(name):
    path = LOGS / f"{name}.csv"
    if not path.exists():
        pytest.skip(f"the real recordings are absent from {path.parent}")
    columns = path.read_text().split("\n", 1)[0].split(",")[1:]
    q, v, u = np.reshape(columns, (3, -1)).tolist()
    r, angles = read_recording(path, positions=q, velocities=v, controls=u), range(len(q))
    expected = np.loadtxt(path, delimiter=",", skiprows=1)
    np.testing.assert_array_equal(table(r), expected)
    for positions in r.positions, wrap(r.positions):
        (piece,) = stretches(replace(r, positions=positions), angles)
        np.testing.assert_allclose(table(piece), expected[int("sac" in name) :], atol=1e-9)
    for positions in r.positions * DEG, wrap(r.positions) * DEG:
        for velocities in r.velocities, r.velocities * DEG, None:
            with pytest.raises(ValueError, match="degrees"):
                stretches(replace(r, positions=positions, velocities=velocities), angles)


def test_a_written_recording_reads_back_exactly_and_names_stay_text(tmp_path):
    path, r = tmp_path / "out.csv", swing()
    names = {"positions": ["=1+1"], "velocities": ['ω, "fast"; raw'], "controls": ["-u"]}
    write_recording(path, ["time", *(name for (name,) in names.values())], table(r))
    np.testing.assert_array_equal(table(read_recording(path, **names)), table(r))
    rows = list(csv.reader(path.read_text(encoding="utf-8").splitlines()))
    assert rows[:2] == [["# ocrl recording format 1"], ["time", "'=1+1", 'ω, "fast"; raw', "'-u"]]
    for bad in "a\nb", "a;=1", "Time":
        with pytest.raises(ValueError, match="name"):
            write_recording(path, ["time", "pos", "vel", bad], table(r))


@pytest.mark.parametrize("angles", [[], [0, 2]])
def test_the_documented_function_runs_the_controller(tmp_path, angles):
    rng, path, rig = np.random.default_rng(0), tmp_path / "controller.csv", {}
    shapes = {"x": (31, 3), "u": (30, 2), "K": (30, 2, 3), "goal": 3, "u_goal": 2, "K_hold": (2, 3)}
    c = {key: rng.normal(size=shape) for key, shape in shapes.items()}
    rest = {"dt": 0.02, "cost": 0, "converged": True, "reason": "", "iterations": 0}
    plan = Plan(**c, **rest, u_bounds=np.array([[-2, -2], [3, np.inf]]), angles=angles)
    plan = output_feedback(replace(plan, angles=np.array(angles, int)), History(3, 2, 0, 0, 0.02))
    write_controller(path, plan, ["=a", "b,c", "#d", "u", "w"], trusted=False)
    manual = (ROOT / "docs" / "files.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], rig)
    control = rig["load_controller"](path)
    laws = [*zip(c["x"][:30], c["u"], c["K"], strict=True)]
    laws += 5 * [(c["goal"], c["u_goal"], c["K_hold"])]
    for k, (x, u, K) in enumerate(laws):
        error, turns = rng.uniform(-2, 2, 3), np.isin(range(3), angles) * 4 * np.pi
        expected = np.clip(u + K @ error, -2, [3, np.inf])
        np.testing.assert_allclose(control(k * 0.02, x + error + turns), expected, atol=1e-12)
