"""What Pritzkoleit et al., section 7, proposes: a multi-step loss, and ensembles. And (15).

python benchmarks/questions.py
"""

import time
from dataclasses import replace
from statistics import median

import numpy as np

from ocrl import collocation
from ocrl.commands import machines
from ocrl.commands.demos import demonstrate
from ocrl.dynamics import surprising
from ocrl.extensions.functions.batching import batched
from ocrl.extensions.functions.problem import generic_point
from ocrl.extensions.learning.options import Options
from ocrl.extensions.learning.plants import checked_plant
from ocrl.extensions.learning.training import fit_model


def multi_step():
    """Fit three noisy runs of the optimal controller, and score on those runs' true steps."""
    print("| Task | Noise | Error, one-step loss | Error, four-step loss |\n|---|---|---|---|")
    for name, noise in [
        ("cartpole", 1e-3),
        ("cartpole", 1e-2),
        ("double", 1e-3),
        ("sidestep", 1e-3),
    ]:
        f, task = machines.builtin(name)
        plant, plan, errors = batched(f, *generic_point(task)), collocation(f, task), {1: [], 4: []}
        for seed in range(100, 103):
            rng = np.random.default_rng(seed)

            def sense(x, rng=rng, noise=noise):
                return x + noise * rng.normal(size=len(x))

            runs = [checked_plant(plant, task, sense).run(plan) for _ in range(3)]
            for horizon, found in errors.items():
                model = fit_model(runs, task.dt, task.angles, Options(horizon=horizon), rng)
                x, u = runs[0].x[:-1], runs[0].u
                error = (model(x, u) - plant(x, u))[:, len(model.blend) :]
                found.append(np.sqrt(np.mean(error**2)) / task.dt)
        print(
            f"| `{name}` | {noise:g} | {median(errors[1]):.3f} | {median(errors[4]):.3f} |",
            flush=True,
        )


def ensembles():
    print("| Model | Seeds that succeed | Interaction until the first success (s) | CPU (s) |")
    print("|---" * 4 + "|")
    variants = {
        "One network": {},
        "The mean of three": {"members": 3},
        "Three, with a cost on their disagreement": {"members": 3, "distrust": 10.0},
    }
    for title, settings in variants.items():
        start = time.process_time()
        runs = [
            demonstrate("pendulum", seed, noise=1e-3, shortcut=True, **settings).summary
            for seed in range(200, 210)
        ]
        first = median(r["first_success_s"] or np.inf for r in runs)
        cpu = (time.process_time() - start) / len(runs)
        print(
            f"| {title} | {sum(r['success'] for r in runs)} of 10 | {first:.1f} | {cpu:.1f} |",
            flush=True,
        )


def heuristic():
    """Where (15) matters: a rig that idles for 400 s, and then swings up once."""
    print("| Samples kept | Share of all samples | RMS error along the swing-up (rad/s²) |")
    print("|---" * 3 + "|")
    f, task = machines.builtin("cartpole")
    step, plan = batched(f, *generic_point(task)), collocation(f, task)
    plant, settings = checked_plant(step, task), Options.read({"shortcut": False})
    for title, epsilon in ("All", 0.0), ("Those that pass (15)", settings.epsilon):
        errors, shares = [], []
        for seed in range(100, 105):
            rng = np.random.default_rng(seed)

            def idle(k, x, rng=rng):
                return rng.normal(0, 1, 1) - x[0] - x[2]

            data = [plant.run(idle)]
            model = fit_model(data, task.dt, task.angles, settings, rng)
            for e in [*(plant.run(idle) for _ in range(79)), plant.run(plan)]:
                data.append(replace(e, kept=surprising(model, e.x, e.u, epsilon)))
            model = fit_model(data, task.dt, task.angles, settings, rng)
            error = model(plan.x[:-1], plan.u) - plan.x[1:]
            errors.append(np.sqrt(np.mean(error[:, 3] ** 2)) / task.dt)
            shares.append(np.mean([e.kept for e in data]))
        print(f"| {title} | {median(shares):.0%} | {median(errors):.3f} |", flush=True)


if __name__ == "__main__":
    multi_step()
    ensembles()
    heuristic()
