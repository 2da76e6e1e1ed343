"""The command line."""

import argparse
import json
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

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

Result = tuple[dict[str, Any], str]  # the summary, with its "success", and a sentence


def _say(line: str) -> None:
    print(line, flush=True)


# ---- The commands


def _machine(args: argparse.Namespace) -> Result:
    how = "planning on the true model" if args.known_model else "learning"
    _say(f"{args.command}: {how}, seed {args.seed}")
    from ocrl.commands import demos
    from ocrl.extensions import mbrl

    prior = args.prior and not args.known_model
    settings = (mbrl.PAPER if args.paper else {}) | {"activation": args.activation}
    settings |= {"planner": args.planner} if args.planner else {}
    noise = (
        (1e-3 if prior and args.command == "triple" else 0.0) if args.noise is None else args.noise
    )
    demo = demos.demonstrate(
        args.command, args.seed, dt=args.dt, noise=noise, prior=prior,
        known_model=args.known_model, say=_say, **settings,
    )  # fmt: skip
    run = demo.run
    if mbrl.data(run.episodes):
        demos.write_episodes(args.out / "episodes.csv", demo)
    for name, result in (("model", run.model), ("controller", run.controller)):
        if result is not None:
            result.save(args.out / f"{name}.npz")
    args.plots &= run.controller is not None and run.reason != "interrupted"
    if args.plots and run.controller:
        _write_summary(args.out, demo.summary)  # in case the figures are interrupted
        from ocrl import plots

        plots.transition(demo, run.controller, args.out / "transition.png")
        plots.animation(demo, args.out / "episodes.gif")
        if run.episodes:
            plots.learning_curve(demo, args.out / "learning_curve.png")
            errors = demos.model_errors(demo, args.seed)
            plots.model_error(demo, errors, args.out / "model_error.png")
    return demo.summary, demo.sentence


def _policy(args: argparse.Namespace) -> Result:
    from ocrl.commands import policy_demos

    noise = {"noise": args.noise} if args.command == "navigate" else {}
    demo = getattr(policy_demos, args.command)(args.seed, args.paper, _say, **noise)
    demo.policy.save(args.out / "policy.npz")
    if args.plots:
        from ocrl.commands import policy_plots

        policy_plots.draw(args.command, demo, args.out)
    return {"success": demo.achieved, **demo.summary}, demo.sentence


def _fit(args: argparse.Namespace) -> Result:
    from dataclasses import replace

    import numpy as np

    from ocrl.extensions import identify, logs

    _protect([*args.files, *args.test], args.out, ["model.npz", "prediction.png"])
    known = [name.strip().casefold() for name in args.positions]
    if strays := [name for name in args.angles if name.strip().casefold() not in known]:
        raise ValueError(f"--angles names {strays}, which are not among --positions")
    if any(test.samefile(file) for test in args.test for file in args.files):
        raise ValueError("a --test file is also among the files to fit; it must be held out")
    _say(f"fit: reading {len(args.files) + len(args.test)} file(s)")
    columns = {key: getattr(args, key) for key in ("positions", "velocities", "controls", "time")}
    train, test = (
        [logs.read_recording(f, **columns) for f in fs] for fs in (args.files, args.test)
    )
    angles = [known.index(name.strip().casefold()) for name in args.angles]
    fit = identify.fit(train, angles=angles, dt=args.dt, test=test, seed=args.seed, say=_say)
    velocities = args.velocities or [f"d({name})/dt" for name in args.positions]
    names = np.array([*args.positions, *velocities, *args.controls])
    fit = replace(fit, model=replace(fit.model, names=names))
    fit.model.save(args.out / "model.npz")
    _say(identify.table(fit))
    if args.plots:
        from ocrl import plots

        plots.prediction(fit, args.out / "prediction.png")
    errors = {name: error.tolist() for name, error in fit.errors.items()}
    summary = {"dt": fit.model.dt, "ahead_s": fit.ahead.round(9).tolist(), "rms_error": errors}
    return {"success": fit.good, **summary}, fit.verdict


def _plan(args: argparse.Namespace) -> Result:
    from ocrl import dynamics
    from ocrl.extensions import rig

    _protect([args.model], args.out, ["controller.csv", "controller.npz", "plan.png"])
    model = dynamics.load_model(args.model)
    names = model.names.tolist()
    _say(f"plan: {args.duration:g} s on the model of {', '.join(names)}")
    plan = rig.plan_transition(model, args.start, args.goal, args.duration, args.u_max)
    rig.export(args.out / "controller.csv", plan, names)
    plan.save(args.out / "controller.npz")
    far = rig.uncovered(model, plan)
    if args.plots:
        from ocrl import plots

        plots.rig_plan(plan, names, far, args.out / "plan.png")
    verdict = "reaches the goal on the model" if plan.converged else f"falls short ({plan.reason})"
    verdict += f" ({plan.reason})" if plan.converged and plan.reason != "converged" else ""
    times = ", ".join(f"{start:g}-{end:g} s" for start, end in far)
    cover = f"leaves the region that the data cover at {times}" if far else "stays near the data"
    summary = {"reason": plan.reason, "cost": plan.cost, "outside_data_s": far}
    return {"success": plan.converged, **summary}, f"The plan {verdict}, and {cover}."


def _compare(args: argparse.Namespace) -> Result:
    _say(f"compare: cartpole without each ingredient, {args.seeds} seed(s); this takes minutes")
    from ocrl.commands import ablation

    results = ablation.compare(range(args.seed, args.seed + args.seeds), _say)
    table = ablation.table(results)
    _say(table)
    (args.out / "compare.md").write_text(table + "\n")
    if args.plots:
        from ocrl import plots

        plots.ablation(results, args.out / "compare.png")
    full = [run["success"] for run in results["everything on"]]
    sentence = f"With everything on, {sum(full)} of {len(full)} seeds swung up and held."
    return {"success": all(full), "variants": results}, sentence


def _write_summary(out: Path, summary: dict[str, Any]) -> None:
    # A plan that blew up has an infinite cost, which JSON cannot hold.
    summary = json.loads(json.dumps(summary), parse_constant=lambda _: None)
    (out / "summary.json").write_text(json.dumps(summary, indent=1) + "\n")


def _protect(inputs: Sequence[Path], out: Path, written: Sequence[str]) -> None:
    targets = [out / name for name in [*written, "summary.json"] if (out / name).exists()]
    for path in inputs:
        if not path.is_file():
            raise ValueError(f"{path} is not a file")
        if any(path.samefile(target) for target in targets):
            raise ValueError(f"the results would overwrite {path}; choose another --out")


# ---- The command line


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
        sub.set_defaults(run=run, prior=False)
        add = sub.add_argument
        add("--seed", type=_at_least(0, int), default=0, help="the same seed, the same result")
        add("--out", type=Path, default=Path("results", name), metavar="DIR",
            help="where the results go (%(default)s)")  # fmt: skip
        add("--no-plots", dest="plots", action="store_false", help="skip the figures")
        return add

    for name, about in MACHINES.items():
        _machine_options(name, command(name, about, _machine))
    for name, about in POLICIES.items():
        add = command(name, about, _policy)
        add("--paper", action="store_true", help="train on the loss (11) as printed")
        if name == "navigate":
            add("--noise", type=_at_least(0), default=0.5, help="transition noise (%(default)s)")
    _fit_options(command("fit", "fit a model to recordings of a real machine", _fit))
    add = command("plan", "plan on a fitted model, and write the controller as CSV", _plan)
    add("model", type=Path, help="a model.npz")
    for end in ("--start", "--goal"):
        add(end, type=float, nargs="+", required=True, help="positions at rest, or the whole state")
    add("--duration", type=float, required=True, help="seconds")
    add(
        "--u-max",
        type=float,
        nargs="+",
        required=True,
        help="the limit of all controls, or of each",
    )
    add = command("compare", "switch off one ingredient of the learner at a time", _compare)
    add("--seeds", type=_at_least(1, int), default=3, help="how many, from --seed on (%(default)s)")
    return parser


def _machine_options(name: str, add: Callable[..., Any]) -> None:
    add("--known-model", action="store_true", help="plan on the true dynamics; learn nothing")
    add("--paper", action="store_true", help="follow the paper's own protocol")
    add("--noise", type=_at_least(0), help="standard deviation of the measurement noise")
    add("--dt", type=float, help="the sample time in seconds")
    add("--planner", choices=["collocation", "ilqr"], help="collocation, or with --paper ilqr")
    add("--activation", choices=["relu", "tanh"], default="relu", help="of the network (relu)")
    if name != "pendulum":
        add("--prior", action=argparse.BooleanOptionalAction, default=name == "triple",
            help="start from physics that is up to 20%% off and lacks a friction")  # fmt: skip


def _fit_options(add: Callable[..., Any]) -> None:
    add("files", type=Path, nargs="+", help="CSV files")
    add("--positions", nargs="+", required=True, metavar="COLUMN")
    add("--controls", nargs="+", required=True, metavar="COLUMN")
    add("--velocities", nargs="+", default=[], metavar="COLUMN", help="derived if left out")
    add("--angles", nargs="+", default=[], metavar="COLUMN", help="the positions that are angles")
    add("--time", default="time", metavar="COLUMN", help="in seconds (%(default)s)")
    add("--dt", type=float, help="the model's step (0.02 s, or the slowest file's if longer)")
    add("--test", type=Path, nargs="+", default=[], metavar="FILE", help="judge the model on these")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 if the task was achieved, 1 if not, 2 for bad input."""
    args = _parser().parse_args(argv)
    try:
        args.out.mkdir(parents=True, exist_ok=True)
        summary, sentence = args.run(args)
        _write_summary(args.out, summary)
    except (ValueError, FloatingPointError, OSError) as error:
        print(f"ocrl {args.command}: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    _say(f"{sentence} {'Figures and results' if args.plots else 'Results'} are in {args.out}.")
    return 0 if summary["success"] else 1
