"""What Pritzkoleit et al., section 7, proposes: a multi-step loss, and ensembles.

python benchmarks/questions.py
"""

import time
from statistics import median

import numpy as np

from ocrl import collocation
from ocrl.commands import machines
from ocrl.commands.demos import demonstrate
from ocrl.extensions.fitting import Recipe, Stretch, fit_model
from ocrl.support.batching import batched
from ocrl.support.episodes import run_episode
from ocrl.support.task import Costs, generic_point


def multi_step():
    """Fit three noisy runs of the optimal controller, and score on those runs' true steps."""
    print("| Task | Noise | One step | Four steps |\n|---|---|---|---|")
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

            runs = [
                run_episode(plant, Costs(task), plan, task.steps, sense=sense) for _ in range(3)
            ]
            data = [Stretch(e.x, e.u, e.kept) for e in runs]
            for horizon, found in errors.items():
                model = fit_model(data, task.dt, task.angles, Recipe(horizon=horizon), rng)
                x, u = runs[0].x[:-1], runs[0].u
                error = (batched(model, x[0], u[0])(x, u) - plant(x, u))[:, len(model.blend) :]
                found.append(np.sqrt(np.mean(error**2)) / task.dt)
        print(
            f"| `{name}` | {noise:g} | {median(errors[1]):.3f} | {median(errors[4]):.3f} |",
            flush=True,
        )


def ensembles():
    print("| Model | Succeeded | First success (s) | CPU (s) |\n|---|---|---|---|")
    variants = {
        "One network": {},
        "The mean of three": {"members": 3},
        "Three, with a cost on their disagreement": {"members": 3, "distrust": 10.0},
    }
    for title, settings in variants.items():
        start = time.process_time()
        runs = [
            demonstrate("pendulum", seed, noise=1e-3, **settings).summary
            for seed in range(200, 210)
        ]
        first = median(r["first_success_s"] or np.inf for r in runs)
        cpu = (time.process_time() - start) / len(runs)
        print(
            f"| {title} | {sum(r['success'] for r in runs)} of 10 | {first:.1f} | {cpu:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    multi_step()
    ensembles()
