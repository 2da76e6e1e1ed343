"""Wall seconds of the public functions: small and ten times larger, one BLAS thread and all.

python benchmarks/speed.py [commands]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import autograd.numpy as np
from numpy.random import default_rng

import ocrl
from ocrl.commands import cli, machines

Q, W = np.diag([2, 5, 0.01, 0.01]), np.eye(2)
COSTS = {
    "by component": lambda x, u: (
        2 * x[0] ** 2 + 5 * x[1] ** 2 + 0.01 * (x[2] ** 2 + x[3] ** 2) + 0.1 * u[0] ** 2
    ),
    "`x @ Q @ x`": lambda x, u: x @ Q @ x + 0.1 * u @ u,
    "`np.dot`, `np.sum`": lambda x, u: np.dot(x, np.dot(Q, x)) + 0.1 * np.sum(u**2),
}


def seconds(function, *args, **options):
    start = time.perf_counter()
    result = function(*args, **options)
    return result, time.perf_counter() - start


def measure(size, folder):
    """Ten times the steps (by a finer dt), the rows of a recording, or the points for a policy."""
    f, task = machines.builtin("cartpole", 0.02 / size)
    times = {}
    ocrl.collocation(f, task, iterations=1)  # the imports
    for style, cost in COSTS.items():
        styled = replace(task, cost=lambda x, u, cost=cost: task.dt * cost(x, u))
        plan, times[f"`collocation`, cost {style}"] = seconds(ocrl.collocation, f, styled)
    _, times["`ilqr`"] = seconds(ocrl.ilqr, f, task)
    _, times["`plan(k, x)`, every step"] = seconds(
        lambda: [plan(k, x) for k, x in enumerate(plan.x)]
    )
    _, times["`collocation`, with a constraint"] = seconds(
        ocrl.collocation, f, replace(task, constraints=lambda x, u: x[2] ** 2 - 12)
    )
    table = np.zeros((task.steps, 4))
    tracking = replace(task, cost=lambda x, u, k: task.cost(x - table[k] - 1e-6 * k, u))
    _, times["`collocation`, with a table"] = seconds(ocrl.collocation, f, tracking)
    control = ocrl.mpc(f, task)
    control(0, task.x0)
    _, times["`mpc`, 50 steps"] = seconds(lambda: [control(k, plan.x[k]) for k in range(1, 51)])
    episode, times["`simulate`"] = seconds(ocrl.simulate, f, plan, task)
    ocrl.plot(plan)  # the imports
    _, times["`plot`, saved"] = seconds(lambda: ocrl.plot(episode).savefig(folder / "plot.png"))
    movie = ocrl.animate(episode, machines.drawing("cartpole"))
    _, times["`animate`, saved"] = seconds(movie.save, folder / "movie.gif", "pillow")
    run, times["`mbrl`"] = seconds(ocrl.mbrl, f, task)
    run.model.save(folder / "model.npz")
    model, times["`load_model`"] = seconds(ocrl.load_model, folder / "model.npz")
    _, times["`model(x, u)`, every step"] = seconds(
        lambda: list(map(model, plan.x, plan.u, strict=False))
    )

    f, task = machines.builtin("pendulum", 0.02)
    u, x = np.repeat(default_rng(0).uniform(-3, 3, 50 * size), 20), [task.x0]
    for u_k in u[:-1]:
        x.append(f(x[-1], u_k))
    table = np.column_stack([0.02 * np.arange(len(u)), np.array(x), u])
    np.savetxt(folder / "log.csv", table, delimiter=",", header="time,q,v,u", comments="")
    columns = {"positions": ["q"], "velocities": ["v"], "controls": ["u"]}
    log, times["`read_recording`"] = seconds(ocrl.read_recording, folder / "log.csv", **columns)
    _, times["`fit`"] = seconds(ocrl.fit, log, angles=[0])
    if size == 1:
        for style, cost in {
            "by component": lambda q, v: q[0] ** 2 + q[1] ** 2 + v[0] ** 2 + v[1] ** 2,
            "`q @ W @ q`": lambda q, v: q @ W @ q + v @ v,
        }.items():
            _, times[f"`deep_oc`, cost {style}"] = seconds(ocrl.deep_oc, cost, [-1, -1], [1, 1])
    return times


def commands():
    """With their figures, which stay in results/."""
    script = Path(__file__).parent.parent / "ocrl.py"
    names = ["--help", *cli.MACHINES, *cli.POLICIES]
    print("| Command |", " | ".join(f"`{words}`" for words in names), "|")
    print("|---" * (len(names) + 1) + "|\n| Seconds |", end="", flush=True)
    for words in names:
        line = [sys.executable, script, words]
        _, took = seconds(subprocess.run, line, capture_output=True)
        print(f" {took:.1f} |", end="", flush=True)
    print()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        if sys.argv[1:] == ["child"]:
            print(json.dumps([measure(size, Path(folder)) for size in (1, 10)]))
        elif sys.argv[1:] == ["commands"]:
            commands()
        else:
            columns = []
            for threads in ("1", str(os.cpu_count())):
                env = os.environ | {"OMP_NUM_THREADS": threads}
                columns += json.loads(
                    subprocess.check_output([sys.executable, __file__, "child"], env=env)
                )
            print(
                "| Call | Small | 10x | Small, all threads | 10x, all threads |\n"
                + "|---" * 5
                + "|"
            )
            for name in columns[0]:
                print(
                    f"| {name} |",
                    " | ".join(f"{c[name]:.3f}" if name in c else "" for c in columns),
                    "|",
                )
