"""`fit` on the real recordings in ../shared/logs, and on a simulated one of a million rows.

python benchmarks/recordings.py
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from learning import run

import ocrl
from ocrl.commands import machines
from ocrl.extensions.functions.batching import batched
from ocrl.extensions.rig.identify import misses
from ocrl.extensions.rig.recordings import resample

LOGS = Path(__file__).parent.parent.parent / "shared" / "logs"
SINGLE = "--positions position --velocities velocity --controls torque --angles position"
DOUBLE = "--positions pos1 pos2 --velocities vel1 vel2 --controls tau1 tau2 --angles pos1 pos2"
QUBE = "--time t --positions theta alpha --controls plant_input --angles theta alpha"
CASES = [(["pendulum_energy_shaping", "pendulum_sac"], "pendulum_ilqr", SINGLE)] + [
    ([f"double_pendulum_{c}" for c in "abc" if c != held], f"double_pendulum_{held}", DOUBLE)
    for held in "abc"
]


def unfiltered(files, columns):
    """The error of seed 0's model on the last file as it was recorded, noisy start and all."""
    options = {words[0]: words[1:] for words in map(str.split, columns.split("--")[1:])}
    p = len(options.pop("angles"))
    *train, test = (ocrl.read_recording(file, **options) for file in files)
    model = ocrl.fit(train, angles=range(p), dt=0.02).model
    return f"{np.sqrt(np.mean(misses(model, resample([test], 0.02), 10)[:, :p] ** 2)):.3f}"


def aside(function, *args):
    """Call it in another process: a command's peak memory starts from that of this one."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def row(title, words, seeds, raw=""):
    runs = [run(["fit", *words, "--seed", str(seed), "--no-plots"]) for seed in seeds]
    at = runs[0]["ahead_s"].index(0.2)
    errors = [
        max(np.sqrt(np.mean(np.square(r["rms_error"][name][at]))) for r in runs)
        for name in ("model", "linear", "no motion")
    ]
    cpu, megabytes = (max(r[key] for r in runs) for key in ("cpu", "megabytes"))
    good = sum(r["success"] for r in runs)
    cells = " | ".join(f"{error:.3f}" for error in errors)
    print(
        f"| {title} | {cells} | {raw} | {good} of {len(runs)} | {cpu:.0f} | {megabytes:.0f} |",
        flush=True,
    )


def million_rows(path):
    """A thousand runs of five seconds at 200 Hz, with noise, joined by gaps."""
    f, task = machines.builtin("pendulum", 0.005)
    rng, step = np.random.default_rng(0), batched(f, task.x0, np.zeros(1))
    u, x = (
        np.repeat(rng.uniform(-3.5, 3.5, (20, 1000, 1)), 50, axis=0),
        [rng.normal(size=(1000, 2))],
    )
    for u_k in u[:-1]:
        x.append(step(x[-1], u_k))
    time = 0.005 * np.arange(1000)[:, None] + 6 * np.arange(1000)
    table = np.dstack([time, x + rng.normal(0, 1e-3, np.shape(x)), u]).transpose(1, 0, 2)
    header = "time,position,velocity,torque"
    np.savetxt(path, table.reshape(-1, 4), delimiter=",", header=header, comments="")


if __name__ == "__main__":
    print(
        "| Held-out data | Our model | Linear model | No motion | Unfiltered | Seeds judged good"
        " | CPU (s) | Memory (MB) |"
    )
    print("|---" * 8 + "|")
    for train, test, columns in CASES if LOGS.is_dir() else []:
        files = [LOGS / f"{name}.csv" for name in [*train, test]]
        row(
            f"`{test}`",
            [*files[:-1], "--test", files[-1], *columns.split(), "--dt", "0.02"],
            range(3),
            aside(unfiltered, files, columns),
        )
    if LOGS.is_dir():
        row("A fifth of `qube_balancing`", [LOGS / "qube_balancing.csv", *QUBE.split()], range(3))
    else:
        print("Skipped: the recordings in ../shared/logs are absent.")
    with tempfile.TemporaryDirectory() as folder:
        aside(million_rows, path := Path(folder, "long.csv"))
        row("A fifth of a million simulated rows", [path, *SINGLE.split()], range(1))
