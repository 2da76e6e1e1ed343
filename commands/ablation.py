"""What each ingredient buys: learn `cartpole` with one of them switched off at a time."""

import multiprocessing
import signal
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

from ocrl.commands.demos import demonstrate

MAX_EPISODES = 20
VARIANTS: dict[str, dict[str, Any]] = {
    "everything on": {},
    "no network": {"network": False},
    "no standardization (12)": {"standardize": False},
    "no heuristic (15)": {"epsilon": 0},
    "no mechanical structure (17)": {"mechanical": False},
    "no sin/cos inputs": {"trig": False},
    "no feedback gains (18)": {"feedback": False},
    "no DARE hand-over (36)": {"hold": False},
    "Euler positions": {"euler": True},
    "white-noise start": {"white_noise": True},
    "one network": {"networks": 1, "linear": False},
    "no line to start from": {"linear": False},
    "no sample for (5)": {"anchor": False},
    "no short first horizon": {"short_first": False},
    "no early ending": {"end_early": False},
    "no pushes after a failure": {"probe": False},
    "with the rigid-body terms": {"shortcut": True},
}


def compare(seeds: range, say: Callable[[str], None]) -> dict[str, list[dict[str, Any]]]:
    """Each variant's summaries, one a seed, from a process on every core."""
    jobs = [(variant, seed) for seed in seeds for variant in VARIANTS]
    results: dict[str, list[dict[str, Any]]] = {variant: [] for variant in VARIANTS}
    ignore_ctrl_c = (signal.SIGINT, signal.SIG_IGN)  # the parent ends the workers
    with multiprocessing.get_context("spawn").Pool(None, signal.signal, ignore_ctrl_c) as pool:
        for done, (variant, summary) in enumerate(pool.imap_unordered(_run, jobs), 1):
            results[variant].append(summary)
            outcome = f"{summary['first_success_s']:.1f} s" if summary["success"] else "failed"
            say(f"{done:3d}/{len(jobs)}  {variant}, seed {summary['seed']}: {outcome}")
    return {name: sorted(runs, key=lambda run: run["seed"]) for name, runs in results.items()}


def _run(job: tuple[str, int]) -> tuple[str, dict[str, Any]]:
    variant, seed = job
    demo = demonstrate("cartpole", seed, max_episodes=MAX_EPISODES, **VARIANTS[variant])
    return variant, demo.summary


def table(results: dict[str, list[dict[str, Any]]]) -> str:
    """In Markdown. The medians are over the runs that swung up and held."""
    lines = [
        "| Variant | Swung up and held | First swing-up (s) | Cost over optimum |",
        "|---" * 4 + "|",
    ]
    for variant, runs in results.items():
        good = [run for run in runs if run["success"]]
        first = f"{median(r['first_success_s'] for r in good):.1f}" if good else "-"
        excess = (
            f"{median(r['cost'] / r['true_model_cost'] - 1 for r in good):.1%}" if good else "-"
        )
        lines.append(f"| {variant} | {len(good)} of {len(runs)} | {first} | {excess} |")
    return "\n".join(lines)


def figures(results: dict[str, list[dict[str, Any]]]) -> Iterator[tuple[str, Any]]:
    from ocrl.plots import GREEN, RED, new_figure

    figure, ax = new_figure(1, 1, (11, 1.8 + 0.4 * len(results)))
    for row, runs in enumerate(results.values()):
        for i, run in enumerate(runs):
            y, ok = row + 0.5 * ((i + 0.5) / len(runs) - 0.5), run["success"]
            label = "first swing-up, and it holds" if ok else "failed: all the interaction spent"
            seconds = run["first_success_s" if ok else "interaction_s"]
            ax.plot(seconds, y, "o" if ok else "x", color=GREEN if ok else RED, label=label)
    ax.set_yticks(range(len(results)), list(results))
    ax.set(
        xlim=(0, None), ylim=(len(results) - 0.5, -0.5), xlabel="interaction (s), one mark a seed"
    )
    ax.set_title("cartpole with one ingredient switched off")
    ax.grid(axis="y", color="#eeeeee")
    handles = {line.get_label(): line for line in ax.lines}
    figure.legend(handles=list(handles.values()), loc="outside lower center", ncols=2)
    yield "compare", figure
