"""`fit`, `plan` and `mbrl` on rigs that hide a part of their state, real and simulated.

python benchmarks/recordings.py [predictions] [controllers] [learning] [size]
"""

import contextlib
import io
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import rigs
from learning import run

import ocrl

SEEDS = range(3)


def table(*titles):
    print("\n| " + " | ".join(titles) + " |\n" + "|---" * len(titles) + "|")


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def predictions():
    """Each figure is the worst of the seeds. A simulated rig is recorded anew for each."""
    table(
        "Tested on",
        "Ahead (s)",
        "ARX",
        "`--outputs`",
        "Over the ARX",
        "`--positions`, over the ARX",
        "Judged good",
        "CPU (s)",
    )
    real = rigs.real_cases() if rigs.LOGS.is_dir() else {}
    cases = {f"`{name}`": [case] * len(SEEDS) for name, case in real.items()}
    for name, rig, ahead in ("heater", rigs.HEATER, 32), ("tanks", rigs.TANKS, 56):
        rngs = map(np.random.default_rng, SEEDS)
        pairs = [(rig.record(2000, rng), rig.record(2000, rng)) for rng in rngs]
        cases[f"The simulated {name}"] = [([train], test, ahead, 0, []) for train, test in pairs]
    for name, seeds in cases.items():
        results, mechanical, good, cpu = [], [], 0, 0
        for seed, (train, test, ahead, first, angles) in enumerate(seeds):
            step = max(np.median(np.diff(r[0])) for r in [*train, test])
            start = time.process_time()
            fit = rigs.fitted(train, angles=angles, seed=seed)
            cpu, good = max(cpu, time.process_time() - start), good + fit.good
            arx = min(rigs.arx_error(train, test, h, ahead, first) for h in (step, fit.model.dt))
            ours = rigs.model_error(fit.model, test, ahead, first)
            results.append((ours / arx, arx, ours))
            if angles:
                model = rigs.fitted(train, "positions", angles=angles, seed=seed).model
                mechanical.append(rigs.model_error(model, test, ahead, first) / arx)
        ratio, arx, ours = max(results)
        positions = f"{max(mechanical):.2f}" if mechanical else ""
        errors = f"{arx:.3g}", f"{ours:.3g}", f"{ratio:.2f}"
        row(name, f"{ahead:g}", *errors, positions, f"{good} of {len(seeds)}", f"{cpu:.0f}")


def controllers():
    """The worst of the seeds and gains, over the last sixth of twice the plan's duration."""
    table(
        "Rig",
        "Its gain",
        "Offset (% of the move)",
        "Jitter (% of the range)",
        "Steps from limit to limit",
    )
    for name, rig, kind, seconds, move, gains in [
        ("Heater", rigs.HEATER, "outputs", 2000, (22, 50, 300, 0, 100), (0.8, 1.2)),
        ("Tanks", rigs.TANKS, "outputs", 2000, (4, 12, 200, 0, 7), (0.8, 1.2)),
        ("Pendulum, 120 ms late", rigs.LATE_PENDULUM, "positions", 30, (np.pi, 0, 6, -4, 4), (1,)),
    ]:
        start, goal, duration, low, high = move
        results = []
        for seed in range(5):
            rng, angles = np.random.default_rng(seed), [0] * (kind == "positions")
            model = rigs.fitted([rig.record(seconds, rng)], kind, angles=angles, seed=seed).model
            with tempfile.TemporaryDirectory() as folder:
                with contextlib.redirect_stdout(io.StringIO()):
                    assert rigs.planned(model, folder, *move) == 0
                control = rigs.reader()(Path(folder, "controller.csv"))
            for gain in gains:
                _, _, u, y = rig.run(control, 2 * duration, rng, gain).T
                end = slice(-len(u) // 6, None)
                offset = abs(y[end].mean() - goal) / abs(goal - start)
                jumps = np.count_nonzero(np.abs(np.diff(u)) > 0.9 * (high - low))
                results.append([100 * offset, 100 * u[end].std() / (high - low), jumps])
        offset, jitter, jumps = np.max(results, axis=0)
        row(name, ", ".join(map(str, gains)), f"{offset:.2f}", f"{jitter:.1f}", f"{jumps:.0f}")


def learning():
    """Medians, with the worst in brackets."""
    table("Plant", "`history`", "Held", "First success (s)", "All interaction (s)", "CPU (s)")
    cases = [("Pendulum", rigs.delayed_pendulum(0), 0, 0)]
    cases += [(f"The same, {d} late", rigs.delayed_pendulum(d), 3, 0) for d in (1, 2, 3)]
    cases += [("Cart-pole, from its encoders", rigs.encoders(), 3, 1e-3)]
    for name, (plant, task), history, noise in cases:
        results, held = [], 0
        for seed in range(100, 110):
            start = time.process_time()
            learned = ocrl.mbrl(plant, task, seed, history=history, noise=noise)
            clock = np.cumsum([e.seconds for e in learned.episodes])
            first = min(clock[[e.success for e in learned.episodes]], default=np.inf)
            results.append([first, clock[-1], time.process_time() - start])
            held += learned.success
        figures = (f"{np.median(a):.1f} ({a.max():.1f})" for a in np.transpose(results))
        row(name, history, f"{held} of 10", *figures)


def write(rig, rows, path):
    table = np.column_stack(rig.record(rows * rig.dt, np.random.default_rng(0)))
    np.savetxt(path, table, delimiter=",", header="time,y,u", comments="")


def size():
    """The whole command, with its figure."""
    table("Rig", "Rows", "Fitted as", "CPU (s)", "Memory (MB)")
    fast = replace(rigs.LATE_PENDULUM, dt=0.005, delay=24)
    for name, rig, rows, kinds in [
        ("Tanks", replace(rigs.TANKS, dt=0.5), 100_000, ["outputs"]),
        ("Pendulum", fast, 100_000, ["outputs", "positions"]),
        ("Pendulum", fast, 1_000_000, ["outputs", "positions"]),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            with ProcessPoolExecutor(1) as pool:  # a command's peak memory starts from ours
                pool.submit(write, rig, rows, path := Path(folder, "long.csv")).result()
            for kind in kinds:
                angles = ["--angles", "y"] * (rig is fast)
                result = run(["fit", path, f"--{kind}", "y", "--controls", "u", *angles])
                cost = (f"{result[key]:.0f}" for key in ("cpu", "megabytes"))
                row(name, f"{rows:,}", f"`--{kind}`", *cost)


if __name__ == "__main__":
    if not rigs.LOGS.is_dir():
        print("The real recordings in ../shared/logs are absent, and are skipped.")
    for part in size, predictions, controllers, learning:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
