"""What the departures in the paper's model buy, one by one and jointly, on every system.

python benchmarks/departures.py [SEEDS [SYSTEM ...]]

A cell is the median interaction until the first success, with the count of failed seeds.
"""

import sys
from statistics import median

import numpy as np
from systems import SYSTEMS

import ocrl
from ocrl.commands import machines

VARIANTS = {
    "All three on": {},
    "No line": {"linear": False},
    "No sample for (5)": {"anchor": False},
    "No line, no sample": {"linear": False, "anchor": False},
    "All three off": {"linear": False, "anchor": False, "networks": 1},
}
NAMES = ["cartpole", "pendulum", "sidestep", "quadrotor", "reactor", "car", "force_cartpole"]


def first_success(name, seed, settings):
    f, task = SYSTEMS[name] if name in SYSTEMS else machines.builtin(name)
    if name == "sidestep":
        settings = settings | {"explore": machines.smooth_moves(task, np.random.default_rng(seed))}
    seconds = []

    def until_success(episode):
        seconds.append(episode.seconds)
        if episode.plan and episode.success:
            raise KeyboardInterrupt

    settings = {"shortcut": False, "planner": "ilqr", "max_episodes": 20} | settings
    run = ocrl.mbrl(f, task, seed, on_episode=until_success, **settings)
    return sum(seconds) if run.interrupted else np.inf


def cell(name, seeds, settings):
    seconds = [first_success(name, seed, settings) for seed in seeds]
    failed = np.isinf(seconds).sum()
    middle = f"{median(seconds):.1f}".replace("inf", "no median")
    return f"{middle} ({failed} of {len(seeds)} seeds failed)" if failed else middle


if __name__ == "__main__":
    seeds = range(300, 300 + int(sys.argv[1] if sys.argv[1:] else 20))
    print("| System | Number of seeds |", " | ".join(VARIANTS), "|")
    print("|---" * (2 + len(VARIANTS)) + "|")
    for name in sys.argv[2:] or NAMES:
        cells = [cell(name, seeds, settings) for settings in VARIANTS.values()]
        print(f"| `{name}` | {len(seeds)} |", " | ".join(cells), "|", flush=True)
