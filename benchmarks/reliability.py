"""How often the controllers that `mbrl` calls a success work again, under noise on the torque.

python benchmarks/reliability.py [the first seed] [seeds] [the noise's deviation]
"""

import sys

import autograd.numpy as np

import ocrl

REPLAYS, ENOUGH = 20, 18


def noisy_pendulum(seed, deviation=0.5):
    """The README's plant, whose torque is bounded by 5, and its task."""
    f = ocrl.rk4(lambda x, u: np.array([x[1], u[0] + 9.81 * np.sin(x[0])]), dt=0.05)
    rng = np.random.default_rng([seed, 1])
    task = ocrl.Task(
        x0=[np.pi, 0], goal=[0, 0], dt=0.05, steps=80, u_bounds=(-5, 5), angles=[0],
        cost=lambda x, u: x @ x + 0.1 * u @ u, final_cost=lambda x: 100 * x @ x,
    )  # fmt: skip
    return lambda x, u: f(x, u + rng.normal(0, deviation)), task


def works(plant, controller, task, replays=REPLAYS):
    """In how many of the replays it ends at the goal."""
    return sum(ocrl.simulate(plant, controller, task).success for _ in range(replays))


if __name__ == "__main__":
    first, count, deviation = [*map(float, sys.argv[1:]), *[0, 20, 0.5][len(sys.argv) - 1 :]]
    results = []
    for seed in range(int(first), int(first + count)):
        plant, task = noisy_pendulum(seed, deviation)
        run = ocrl.mbrl(plant, task, seed)
        seconds = sum(e.seconds for e in run.episodes)
        results.append((run.success, worked := works(plant, run.controller, task), seconds))
        print(f"seed {seed}: {worked} of {REPLAYS} replays, {seconds:.0f} s; {run.reason}")
    success, worked, seconds = np.transpose(results)
    print(f"{success.sum():.0f} of {count:.0f} succeed; median {np.median(seconds):.0f} s.")
    print(f"Of those, {np.sum(success * (worked >= ENOUGH)):.0f} work {ENOUGH} times or more.")
