"""Interaction, cost and compute of the learning commands, each run as its own process.

python benchmarks/learning.py                     every row, about half an hour
python benchmarks/learning.py "double" 10 100     one command, on 10 seeds from 100 on
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

OCRL = Path(__file__).parent.parent / "ocrl.py"
ROWS = {
    "cartpole": 40,
    "cartpole --noise 1e-3": 20,
    "cartpole --paper": 20,
    "cartpole --shortcut": 20,
    "cartpole --shortcut --noise 1e-3": 20,
    "cartpole --prior": 10,
    "pendulum": 10,
    "pendulum --shortcut": 10,
    "sidestep": 10,
    "sidestep --shortcut": 10,
    "sidestep --shortcut --dt 0.002": 3,
    "double": 10,
    "triple": 10,
    "triple --no-prior": 5,
}


def run(words):
    """The command's summary, with its CPU seconds, peak megabytes and seconds to the first line."""
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, OCRL, *words, "--out", out], stdout=subprocess.PIPE
        )
        child.stdout.readline()
        first = time.perf_counter() - start
        child.stdout.read()
        usage = os.wait4(child.pid, 0)[2]
        summary = json.loads(Path(out, "summary.json").read_text())
    cpu = usage.ru_utime + usage.ru_stime
    return summary | {"cpu": cpu, "megabytes": usage.ru_maxrss / 1024, "first_line": first}


def spread(values, form):
    """Median (worst); a seed that never got there counts as infinite."""
    values = [float("inf") if value is None else value for value in values]
    if median(values) == float("inf"):
        return "not reached"
    return f"{median(values):{form}} ({max(values):{form}})".replace("inf", "not reached")


def planned_until_success(summary):
    planned = [episode["success"] for episode in summary["episodes"] if episode["planned"]]
    return planned.index(True) + 1 if any(planned) else None


def row(command, seeds):
    runs = [run([*command.split(), "--seed", str(seed), "--no-plots"]) for seed in seeds]
    failed = [str(r["seed"]) for r in runs if not r["success"]]
    which = f" (seed{'s' * (len(failed) > 1)} {', '.join(failed)} failed)" if failed else ""
    cells = [
        f"`{command}`",
        f"{len(runs) - len(failed)} of {len(runs)}{which}",
        spread([r["first_success_s"] for r in runs], ".1f"),
        spread([planned_until_success(r) for r in runs], "g"),
        spread([r["within_3_percent_s"] for r in runs], ".1f"),
        spread([r["interaction_s"] for r in runs], ".1f"),
        spread([r["cost"] and 100 * (r["cost"] / r["true_model_cost"] - 1) for r in runs], ".2f"),
        spread([r["cpu"] for r in runs], ".1f"),
        f"{max(r['megabytes'] for r in runs):.0f}",
    ]
    print("|", " | ".join(cells), "|", flush=True)
    if "--paper" in command:
        euler = spread([r["euler_model_cost"] for r in runs], ".2f")
        near = [r["within_3_percent_of_euler_s"] for r in runs]
        count = sum(seconds is not None for seconds in near)
        print(f"With Euler's rule on the true equations it costs {euler}.", end=" ")
        print(f"{count} of {len(runs)} seeds come within 3% of that.", end=" ")
        print(f"Interaction until then (s): {spread(near, '.1f')}.", flush=True)


if __name__ == "__main__":
    print(
        "| Command | Seeds that reached and held the goal | Interaction until the first success (s)"
        " | Planned episodes until then | Interaction until within 3% of the optimum (s)"
        " | All interaction (s) | Cost over optimum (%) | CPU (s) | Memory (MB) |\n"
        + "|---" * 9
        + "|"
    )
    if len(sys.argv) > 1:
        count, first = int(sys.argv[2]), int(sys.argv[3])
        row(sys.argv[1], range(first, first + count))
    else:
        for command, count in ROWS.items():
            row(command, range(100, 100 + count))
        figures = run(["cartpole"])
        print(
            "Figures: {cpu:.1f} s CPU, {megabytes:.0f} MB, first line {first_line:.2f} s".format(
                **figures
            )
        )
