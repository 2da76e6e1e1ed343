"""Recordings are read right or refused with the cause; a controller runs from its file alone."""

import csv
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ocrl.extensions import logs
from ocrl.extensions.logs import (
    Recording,
    read_recording,
    stretches,
    write_controller,
    write_recording,
)

ROOT = Path(__file__).resolve().parents[1]
NAMES = {"positions": ["pos"], "velocities": ["vel"], "controls": ["tau"]}
CLEAN = "time,pos,vel,tau\n0.0,1.5,-2.25,3\n0.01,1.25,2e-3,4\n0.02,1.125,0.5,-5\n"
VALUES = [[0, 1.5, -2.25, 3], [0.01, 1.25, 0.002, 4], [0.02, 1.125, 0.5, -5]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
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
}


@pytest.mark.parametrize("kind", SAME)
def test_other_spellings_give_the_clean_values(tmp_path, kind):
    assert table(read(tmp_path, SAME[kind])).tolist() == VALUES


@pytest.mark.parametrize("cell", ["oops", "", "NaN", "-inf", "1e999", "1_0"])
def test_a_bad_cell_gives_file_line_and_column(tmp_path, cell):
    with pytest.raises(ValueError, match=r"run\.csv: line 5, column 'vel'"):
        read(tmp_path, "title\n\n" + CLEAN.replace("2e-3", cell))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("pos", "q"), r"no column 'pos'.*\['time', 'q', 'vel', 'tau'\]"),
        ("a;b\n0,1;0,2\n", r"no column 'time'.*\['a', 'b'\]"),
        (CLEAN.replace("tau", "tau,POS"), "more than one column is called 'pos'"),
        (CLEAN.replace("0.02", "0.01"), "line 4: time does not increase"),
        (CLEAN.replace("0.01", "#N/A"), "line 3, column 'time'"),
        (CLEAN + CLEAN, "line 5, column 'time'"),
        (CLEAN + "0.03,1", "line 5, column 'vel'"),
        (CLEAN.replace(".", ","), "line 2 has 7 cells"),
        (CLEAN.replace(",4", ',"4'), "line 3.*quotation"),
        (GERMAN.replace("1,125", "1.125"), "line 4 has a '.'"),
        ("time;pos;vel;tau\n0;1,234;0;0\n1;999;0;0\n", "line 2.*thousands"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("# ocrl recording format 2\n" + CLEAN, "newer"),
        ("time,pos,vel,tau\n", "at least 2 rows"),
        ("", "no header"),
    ],
)
def test_refused_files(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_LINES"])
def test_size_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(logs, limit, 3)
    with pytest.raises(ValueError, match="split the file"):
        read(tmp_path, CLEAN)


def test_units_in_names(tmp_path):
    for name in ["time [ms]", "t_us", "t (µs)", "timeNs", "millis", "t [mS]"]:
        with pytest.raises(ValueError, match="convert time to seconds"):
            read(tmp_path, CLEAN.replace("time", name), time=name)
    for name in ["angle_deg", "q [°]", "q1°", "q1Degrees", "w (RPM)", "w [deg/s]"]:
        with pytest.raises(ValueError, match="pi/180"):
            read(tmp_path, CLEAN.replace("pos", name), positions=[name])
    for name in ["q [rad]", "degradation", "T [°C]"]:
        assert (
            table(read(tmp_path, CLEAN.replace("pos", name), positions=[name])).tolist() == VALUES
        )


def test_a_recording_checks_its_arrays():
    r = Recording([0, 1], [2, 3], [[4, 5], [6, 7]])
    assert (r.positions.tolist(), r.controls.shape, r.velocities) == ([[2], [3]], (2, 2), None)
    for change, message in [
        ({"time": [1, 1]}, "must increase"),
        ({"positions": [1, np.nan]}, r"positions\[1\] must be finite"),
        ({"velocities": np.eye(2)}, r"\(2, 2\).*\(2, 1\)"),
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
    with pytest.raises(ValueError, match="indices from 0 to 1"):
        stretches(r, [2])


def test_noise_at_rest_is_accepted():
    rng = np.random.default_rng(0)
    for ratio in np.geomspace(0.01, 1e5, 60):
        q, v = rng.normal(0, 0.003, (2, 600))
        r = Recording(0.001 * np.arange(600), wrap(np.pi + q), 0 * q, ratio * v + 0.01)
        assert np.ptp(stretches(r, [0])[0].positions) < 0.05


@pytest.mark.parametrize(
    ("r", "time", "position", "velocity", "message"),
    [
        (swing(), 1e3, 1, None, "samples are 5 apart"),
        (swing(dt=1e-4), 1e3, 1, 1, "milliseconds"),
        (swing(), 1, 1, DEG, "degrees per second"),
        (swing(spin=9), 1, 1, 30 / np.pi, "like rpm"),
        (swing(0.02), 1, DEG, 1, "position looks like degrees"),
        (swing(), 1, DEG, DEG, "moves by"),
        (swing(0.2), 1, DEG, None, "swings quickly"),
        (Recording([0, 0.1, 0.2], np.pi + np.array([0, 0.01, 0]), [0] * 3), 1, DEG, None, "180"),
        (replace(swing(), positions=wrap(swing(0, 1).positions)), 1, DEG, None, "jumps by 359"),
    ],
)
def test_other_units_are_refused(r, time, position, velocity, message):
    v = None if velocity is None else r.velocities * velocity
    with pytest.raises(ValueError, match=message):
        stretches(Recording(r.time * time, r.positions * position, r.controls, v), [0])


@pytest.mark.parametrize("name", REAL)
def test_real_recordings(name):
    path = ROOT.parent / "shared" / "logs" / f"{name}.csv"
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
    write_recording(path, r, **names)
    np.testing.assert_array_equal(table(read_recording(path, **names)), table(r))
    rows = list(csv.reader(path.read_text(encoding="utf-8").splitlines()))
    assert rows[:2] == [["# ocrl recording format 1"], ["time", "'=1+1", 'ω, "fast"; raw', "'-u"]]
    write_recording(path, replace(r, velocities=None), **(NAMES | {"velocities": []}))
    assert read_recording(path, positions=["pos"], controls=["tau"]).velocities is None
    for bad in ["a\nb"], ["a;=1"], ["Time"], ["a", "b"]:
        with pytest.raises(ValueError, match="name"):
            write_recording(path, r, **(NAMES | {"controls": bad}))


@pytest.mark.parametrize("angles", [[], [0, 2]])
def test_the_documented_function_runs_the_controller(tmp_path, angles):
    rng, path, rig = np.random.default_rng(0), tmp_path / "controller.csv", {}
    shapes = {"x": (31, 3), "u": (30, 2), "K": (30, 2, 3), "goal": 3, "u_goal": 2, "K_hold": (2, 3)}
    c = {key: rng.normal(size=shape) for key, shape in shapes.items()}
    c |= {"dt": 0.02, "u_low": -2, "u_high": [3, np.inf], "angles": angles}
    c |= {"states": ["=a", "b,c", "#d"], "controls": ["u", "w"]}
    write_controller(path, **c)
    manual = (ROOT / "docs" / "files.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], rig)
    control = rig["load_controller"](path)
    laws = [*zip(c["x"][:30], c["u"], c["K"], strict=True)]
    laws += 5 * [(c["goal"], c["u_goal"], c["K_hold"])]
    for k, (x, u, K) in enumerate(laws):
        error, turns = rng.uniform(-2, 2, 3), np.isin(range(3), angles) * 4 * np.pi
        expected = np.clip(u + K @ error, -2, [3, np.inf])
        np.testing.assert_allclose(control(k * 0.02, x + error + turns), expected, atol=1e-12)
    for bad in {"K": c["K"][1:]}, {"goal": [0, np.nan, 0]}, {"u_low": 4}, {"dt": 0}:
        with pytest.raises(ValueError, match=next(iter(bad))):
            write_controller(path, **(c | bad))
