"""`fit` on the real recordings in ../shared/logs, and on a simulated one of a million rows.

python benchmarks/recordings.py
"""

import tempfile
from pathlib import Path

import numpy as np
from learning import run

from ocrl.commands import machines
from ocrl.support.batching import batched

LOGS = Path(__file__).parent.parent.parent / "shared" / "logs"
SINGLE = "--positions position --velocities velocity --controls torque --angles position"
DOUBLE = "--positions pos1 pos2 --velocities vel1 vel2 --controls tau1 tau2 --angles pos1 pos2"
CASES = [(["pendulum_energy_shaping", "pendulum_sac"], "pendulum_ilqr", SINGLE)] + [
    ([f"double_pendulum_{c}" for c in "abc" if c != held], f"double_pendulum_{held}", DOUBLE)
    for held in "abc"
]


def row(title, words, seeds):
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
        f"| {title} | {cells} | {good} of {len(runs)} | {cpu:.0f} | {megabytes:.0f} |", flush=True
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
        "| Held out | Model | Linear | No motion | Judged good | CPU (s) | MB |\n"
        + "|---" * 7
        + "|"
    )
    for train, test, columns in CASES if LOGS.is_dir() else []:
        files = [LOGS / f"{name}.csv" for name in [*train, test]]
        row(
            f"`{test}`",
            [*files[:-1], "--test", files[-1], *columns.split(), "--dt", "0.02"],
            range(3),
        )
    if not LOGS.is_dir():
        print("Skipped: the recordings in ../shared/logs are absent.")
    with tempfile.TemporaryDirectory() as folder:
        million_rows(path := Path(folder, "long.csv"))
        row("A fifth of a million simulated rows", [path, *SINGLE.split()], range(1))
