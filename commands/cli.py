"""The command line."""

import argparse
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from ocrl.commands import ablation, demos, everywhere, lab, policy_demos, results
from ocrl.commands.results import Result

ABOUT = "Optimal control and model-based reinforcement learning, to read beside two papers."
MACHINES = {
    "cartpole": "learn to swing up a pole on a cart",
    "pendulum": "learn to swing up a pendulum with a weak motor",
    "sidestep": "learn to move three hanging poles sideways",
    "double": "learn to swing up two poles",
    "triple": "learn to swing up three poles, from rough physics",
}
POLICIES = {
    "lqr": "Deep Optimal Control against the analytic gain",
    "navigate": "a policy for two goals under noise, against planning",
    "obstacle": "a policy that steers around an obstacle",
    "arm": "a policy for an arm that follows a moving target",
}

say = partial(print, flush=True)


def _machine(args: argparse.Namespace, folder: Path) -> Result:
    options = ("paper", "planner", "shortcut", "activation", "prior", "noise", "dt", "known_model")
    given = {name: value for name in options if (value := getattr(args, name, None)) is not None}
    demo = demos.demonstrate(args.command, args.seed, say=say, folder=folder, **given)
    if demo.run.interrupted and not any(len(e.u) for e in demo.run.episodes):
        raise KeyboardInterrupt  # with nothing to save, the last run stays
    drawable = demo.run.controller and not demo.run.interrupted
    figures = partial(demos.figures, demo) if drawable else None
    return Result(demo.summary, demo.sentence, figures, finished=not demo.run.interrupted)


def _policy(args: argparse.Namespace, folder: Path) -> Result:
    noise = {"noise": args.noise} if args.command == "navigate" else {}
    demo = getattr(policy_demos, args.command)(args.seed, args.paper, say, **noise)
    demo.policy.save(folder / "policy.npz")

    def figures() -> Iterator[tuple[str, Any]]:
        from ocrl.commands import policy_plots

        return policy_plots.figures(args.command, demo)

    return Result({"success": demo.achieved, **demo.summary}, demo.sentence, figures)


def _everywhere(args: argparse.Namespace, folder: Path) -> Result:
    return everywhere.everywhere(args.machine, args.seed, folder, say)


def _compare(args: argparse.Namespace, folder: Path) -> Result:
    say(f"compare: cartpole without each ingredient, {args.seeds} seed(s); this takes minutes")
    runs = ablation.compare(range(args.seed, args.seed + args.seeds), say)
    say(table := ablation.table(runs))
    (folder / "compare.md").write_text(table + "\n")
    full = [run["success"] for run in runs["everything on"]]
    sentence = f"With everything on, {sum(full)} of {len(full)} seeds swung up and held."
    summary = {"success": all(full), "variants": runs}
    return Result(summary, sentence, partial(ablation.figures, runs))


def _at_least(least: float, kind: type = float) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not least <= kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must be at least {least:g}, not {text}")
        return kind(text)

    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ocrl", description=ABOUT)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, about: str, run: Callable[..., Result]) -> Callable[..., Any]:
        sub = commands.add_parser(name, help=about, description=about)
        sub.set_defaults(run=run)
        sub._negative_number_matcher = re.compile(r"-(\.?\d|inf)")  # or -1e-3 is an option
        add = sub.add_argument
        add("--seed", type=_at_least(0, int), default=0, help="the same seed, the same result")
        add("--out", type=Path, default=Path("results", name), metavar="DIR",
            help="where the results go (%(default)s)")  # fmt: skip
        add("--no-plots", dest="plots", action="store_false", help="skip the figures")
        add("--format", choices=results.FORMATS, default="png", help="of the figures (png)")
        return add

    for name, about in MACHINES.items():
        _machine_options(name, command(name, about, _machine))
    for name, about in POLICIES.items():
        add = command(name, about, _policy)
        add("--paper", action="store_true", help="train on the loss (11) as printed")
        if name == "navigate":
            add("--noise", type=_at_least(0), default=0.5, help="transition noise (%(default)s)")
    add = command("everywhere", "learn a model, then a policy for every start", _everywhere)
    add("--machine", choices=list(everywhere.SETUPS), default="pendulum", help="(%(default)s)")
    lab.fit_options(command("fit", "fit a model to recordings of a real machine", lab.fit))
    lab.plan_options(command("plan", "plan on a fitted model; write the controller", lab.plan))
    add = command("compare", "switch off one ingredient of the learner at a time", _compare)
    add("--seeds", type=_at_least(1, int), default=5, help="how many, from --seed on (%(default)s)")
    return parser


def _machine_options(name: str, add: Callable[..., Any]) -> None:
    either = argparse.BooleanOptionalAction
    add("--known-model", action="store_true", help="plan on the true dynamics; learn nothing")
    add("--paper", action="store_true", help="follow the paper's protocol as printed")
    add("--shortcut", action=either, help="fit rigid-body terms beside the network")
    add("--planner", choices=["collocation", "ilqr"], help="what to plan with")
    add("--activation", choices=["relu", "tanh"], help="of the network (relu)")
    add("--noise", type=_at_least(0), help="standard deviation of the measurement noise")
    add("--dt", type=float, help="the sample time in seconds")
    if name != "pendulum":
        add("--prior", action=either, help="start from physics that is up to 20%% off")


def _run(args: argparse.Namespace, draft: Path) -> int:
    try:
        result = args.run(args, draft)
    except BaseException:
        if any(draft.iterdir()):
            gathered = Result({"success": False}, "", None, finished=False)
            say(f"What it had gathered is in {results.publish(gathered, draft, args.out)}.")
        raise
    drawn = False
    try:
        with suppress(KeyboardInterrupt):
            if args.plots and result.figures:
                from ocrl.commands import pictures  # Matplotlib is slow to import

                pictures.draw(result, draft, args.format)
                drawn = True
    finally:  # the results are worth more than their figures
        out = results.publish(result, draft, args.out)
    say(f"{result.sentence} {'Figures and results' if drawn else 'Results'} are in {out}.")
    return 0 if result.summary["success"] else 1


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 if the task was achieved, 1 if not, 2 for bad input."""
    args = _parser().parse_args(argv)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # a Windows code page has no Greek letters
    try:
        names = results.outputs(args.command, [args.format] if args.plots else [])
        if files := ", ".join(map(str, results.foreign(args.out, names))):
            raise ValueError(
                f"it would overwrite {files}, which the last run there did not write;"
                " move that away, or choose another --out"
            )
        args.out.mkdir(parents=True, exist_ok=True)
        draft = Path(mkdtemp(prefix="draft-", dir=args.out))
        try:
            return _run(args, draft)
        finally:
            if any(draft.iterdir()):
                print(f"The results could not be moved, and are in {draft}.", file=sys.stderr)
            else:
                draft.rmdir()
    except (ValueError, FloatingPointError, OSError) as error:
        print(f"ocrl {args.command}: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
