"""The commands `fit` and `plan`: Algorithm 3 through files, for a real rig."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ocrl.commands.results import Result
from ocrl.extensions.learning.model_files import load_model, with_history
from ocrl.extensions.rig import controllers, identify, logs
from ocrl.extensions.rig.recordings import SIGNALS

TITLES = {"model": "model", "linear": "best ARX", "no motion": "no motion"}


def fit_options(add: Callable[..., Any]) -> None:
    add("files", type=Path, nargs="+", help="CSV files")
    for option, about in {
        "--positions": "of a mechanical plant",
        "--velocities": "derived if left out",
        "--states": "in place of positions and velocities, for any other plant",
        "--outputs": "in place of those: what was measured, if that is not the whole state",
        "--controls": "at least one",
        "--angles": "the positions, states or outputs that are angles",
    }.items():
        add(option, nargs="+", default=[], metavar="COLUMN", help=about)
    add("--time", default="time", metavar="COLUMN", help="(%(default)s); '' if there is none")
    add("--units", nargs="+", default=[], metavar="COLUMN=UNIT", help="such as t=ms q=deg w=rpm")
    add("--dt", type=float, help="the model's step, if not to be chosen; without a time, the rows'")
    add("--test", type=Path, nargs="+", default=[], metavar="FILE", help="also judge it on these")


def fit(args: argparse.Namespace, folder: Path) -> Result:
    print(f"fit: reading {len(args.files) + len(args.test)} file(s)", flush=True)
    if not all("=" in word for word in args.units):
        raise ValueError(f"--units takes COLUMN=UNIT, such as angle=deg, not {args.units}")
    options = {key: getattr(args, key) for key in (*SIGNALS, "time", "dt")}
    options |= {"units": dict(word.rsplit("=", 1) for word in args.units), "say": print}
    train, test = (
        [logs.read_recording(f, **options) for f in fs] for fs in (args.files, args.test)
    )
    if any(test.samefile(file) for test in args.test for file in args.files):
        raise ValueError("a --test file is also among the files to fit; it must be held out")
    try:
        angles = [
            logs.find_column(args.positions + args.states + args.outputs, name)
            for name in args.angles
        ]
    except ValueError as error:
        raise ValueError(f"--angles must be among the measured columns: {error}") from None
    fit = identify.fit(train, angles=angles, dt=args.dt, test=test, seed=args.seed, say=print)
    fit.model.save(folder / "model.npz")
    for i, name in enumerate(fit.model.names[: fit.recorded.shape[1]]):
        print(f"Held-out RMS error of {name}, predicted from past samples")
        rows = {"seconds ahead": fit.ahead} | {
            TITLES[key]: e[:, i] for key, e in fit.errors.items()
        }
        for title, row in rows.items():
            print(f"  {title:<14}" + "".join(f"{value:10.3g}" for value in row))
    errors = {name: error.tolist() for name, error in fit.errors.items()}
    summary = {"dt": fit.model.dt, "ahead_s": fit.ahead.round(9).tolist(), "rms_error": errors}

    def figures() -> Iterator[tuple[str, Any]]:
        yield "prediction", _prediction(fit)

    return Result({"success": fit.good, **summary}, fit.verdict, figures, args.files + args.test)


def _prediction(fit: identify.Fit) -> Any:
    """Predicted against recorded motion, and the error by horizon, on held-out data."""
    from ocrl.plots import BLUE, GREEN, GREY, ORANGE, new_figure

    p, dt = fit.recorded.shape[1], fit.model.dt
    figure, axes = new_figure(p, 2, (13, 1.5 + 3 * p), squeeze=False, width_ratios=[2, 1])
    for i, (left, right) in enumerate(axes):
        left.plot(dt * np.arange(len(fit.recorded)), fit.recorded[:, i], color=BLUE, lw=2.5)
        for start, positions in fit.predicted:
            time = dt * (start + np.arange(len(positions)))
            left.plot(time, positions[:, i], "--o", color=ORANGE, ms=3, markevery=[0])
        margin = 0.25 * np.ptp(fit.recorded[:, i]) + 1e-9
        left.set_ylim(fit.recorded[:, i].min() - margin, fit.recorded[:, i].max() + margin)
        left.set_ylabel(fit.model.names[i], parse_math=False)
        for (name, error), colour in zip(fit.errors.items(), (ORANGE, GREEN, GREY), strict=True):
            right.loglog(
                fit.ahead, np.maximum(error[:, i], 1e-12), "o-", color=colour, label=TITLES[name]
            )
        if still := fit.errors["no motion"][:, i].max():  # an unstable machine's errors explode
            least = min(error[:, i].min() for error in fit.errors.values())
            right.set_ylim(max(least, 1e-12) / 2, 10 * still)
        right.set_ylabel("RMS error")
        right.set_xticks(fit.ahead, [f"{seconds:g}" for seconds in fit.ahead])
        right.set_xticks([], minor=True)
    axes[0, 0].legend(["recorded", "predicted from each dot"])
    axes[0, 1].legend()
    axes[-1, 0].set_xlabel("time (s)")
    axes[-1, 1].set_xlabel("time ahead (s)")
    figure.suptitle("Predictions from past samples, where the model was not trained")
    return figure


def plan_options(add: Callable[..., Any]) -> None:
    add("model", type=Path, help="a model.npz")
    for end in ("--start", "--goal"):
        add(end, type=float, nargs="+", required=True, help="outputs or positions, or the state")
    add("--duration", type=float, required=True, help="seconds")
    add("--u-max", type=float, nargs="+", required=True, help="of all controls, or of each")
    add("--u-min", type=float, nargs="+", help="likewise (minus --u-max)")
    for limit in ("--x-min", "--x-max"):
        add(limit, type=float, nargs="+", help="of the positions, or the whole state; inf for none")


def plan(args: argparse.Namespace, folder: Path) -> Result:
    model = with_history(load_model(args.model))
    names, p = model.names.tolist(), model.history.p
    shown = names[:p] + names[model.n :]
    print(f"plan: {args.duration:g} s on the model of {', '.join(shown)}", flush=True)
    print("Start, goal, limits and controller are in those units, with every angle in radians.")
    limits = args.u_max, args.u_min, args.x_min, args.x_max
    move, rng = (args.start, args.goal, args.duration), np.random.default_rng(args.seed)
    plan, holds, jitter = controllers.plan_transition(model, rng, *move, *limits)
    has_velocities = 0 < model.positions != len(model.noise)  # then the rig need not derive them
    success = plan.converged and model.good and (holds or has_velocities)
    controllers.write_controller(folder / "controller.csv", plan, names, success)
    plan.save(folder / "controller.npz")
    far = controllers.uncovered(model, plan)

    def figures() -> Iterator[tuple[str, Any]]:
        from ocrl import plots

        figure = plots.transition(replace(plan, x=plan.x[:, :p]), None, plots.as_text(shown))
        for ax in figure.axes:
            for start, end in far:
                ax.axvspan(start, end, color=plots.RED, alpha=0.15, lw=0)
        figure.suptitle("The plan" + (" (red: far from all recorded data)" if far else ""))
        yield "plan", figure

    verdict = "reaches the goal on the model" if plan.converged else f"falls short ({plan.reason})"
    verdict += f" ({plan.reason})" if plan.converged and plan.reason != "converged" else ""
    times = ", ".join(f"{start:g}-{end:g} s" for start, end in far)
    cover = f"leaves the region that the data cover at {times}" if far else "stays near the data"
    summary = {"reason": plan.reason, "cost": plan.cost, "outside_data_s": far}
    summary |= {"holds_under_noise": holds, "control_jitter": jitter}
    sensors = "the positions alone" if model.positions else "what was measured"
    noise = "with the recorded noise" if len(model.noise) else "without noise"
    held = (
        f"holds the goal, and jitters by {jitter:.1%} of its range" if holds else "loses the goal"
    )
    sentence = f"The plan {verdict}, and {cover}. Run on the model from {sensors}, {noise},"
    sentence += f" the controller {held}."
    if model.verdict:  # only a model of recordings has one
        sentence += (
            f" {'fit said' if model.good else 'But fit rejected the model'}: {model.verdict}"
        )
    return Result({"success": success, **summary}, sentence, figures, [args.model])
