"""Figures and animations of the learned models and plans, drawn from results. Needs no display."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.animation import PillowWriter
from matplotlib.figure import Figure

from ocrl.commands.demos import Demo
from ocrl.commands.machines import CARTS, POLES, TRACK, column_names
from ocrl.extensions.identify import Fit
from ocrl.support import Array
from ocrl.support.controller import Plan
from ocrl.support.episodes import Episode

# Safe for colour blindness
BLUE, ORANGE, GREEN, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#777777"
STYLE: Any = {"font.size": 14, "axes.spines.top": False, "axes.spines.right": False}
FPS = 12.5


def new_figure(rows: int, columns: int, size: tuple[float, float], **options: Any) -> Any:
    """A figure of `size` inches that needs no display, and its axes as `subplots` gives them."""
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def save(picture: Any, path: Path) -> None:
    """Write a figure, or an animation as a GIF."""
    if isinstance(picture, Figure):
        picture.savefig(path, dpi=110)
    else:
        picture.save(path, writer="pillow", dpi=60)


def _figure(rows: int, columns: int = 1, height: float = 1.7, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(max(8, 5 * columns), 1 + height * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes[:, 0] if columns == 1 else axes


def _label(name: str) -> str:
    """A built-in column's symbol and unit."""
    rate, name = name.startswith("d"), name.removeprefix("d")
    symbol, unit = ("s", "m") if name == "s" else (r"\theta", "rad")
    symbol = (rf"\dot{{{symbol}}}" if rate else symbol) + (
        f"_{name[-1]}" if name[-1].isdigit() else ""
    )
    return f"${symbol}$ ({unit}{'/s' * rate})"


def learning_curve(demo: Demo, path: Path) -> None:
    """Pritzkoleit et al., Fig. 2."""
    figure, (ax,) = _figure(1, height=3.5)
    episodes = demo.run.episodes
    time = np.cumsum([e.seconds for e in episodes])
    cost = np.array([e.cost for e in episodes]) / demo.optimum.cost
    kind = np.array([0 if e.plan is None else 2 if e.success else 1 for e in episodes])
    ax.plot(time, cost, color="#cccccc", zorder=1)
    styles = [
        ("exploration", BLUE, "s"),
        ("missed the goal", ORANGE, "X"),
        ("reached the goal", GREEN, "o"),
    ]
    for i, (label, colour, marker) in enumerate(styles):
        if np.any(kind == i):
            ax.scatter(time[kind == i], cost[kind == i], 70, colour, marker=marker, label=label)
    ax.axhline(1, color=RED, linestyle="--", zorder=0, label="planned on the true model")
    ax.set(xlim=(0, None), yscale="log", title=f"{demo.name}: the cost of each episode (Fig. 2)")
    ax.set(xlabel="interaction with the plant (s)", ylabel="cost / true-model cost")
    ax.yaxis.set_major_locator(matplotlib.ticker.LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter("")
    ax.legend(loc="upper right")
    figure.savefig(path, dpi=110)


def model_error(demo: Demo, errors: list[tuple[int, Array, Array | None]], path: Path) -> None:
    """Pritzkoleit et al., Fig. 3, with the ensemble's disagreement as a band."""
    names = column_names(demo.name)
    figure, axes = _figure(len(names) // 2, height=2, sharex=True)
    time = demo.task.dt * np.arange(demo.task.steps)
    colours = matplotlib.colormaps["plasma"](np.linspace(0.75, 0, len(errors)))
    for i, ax in enumerate(axes):
        for (known, error, spread), colour in zip(errors, colours, strict=True):
            ax.semilogy(
                time, np.abs(error[:, i]), color=colour, lw=1.2, label=f"after episode {known}"
            )
            if spread is not None:
                ax.fill_between(time, 2 * spread[:, i], color=colour, alpha=0.15, lw=0)
        change = np.abs(np.diff(demo.optimum.x[:, len(axes) + i])) / demo.task.dt
        ax.semilogy(time, change, color=GREY, lw=1, ls=":", label="before learning")
        sizes = [change, *(np.abs(error[:, i]) for _, error, _ in errors)]
        sizes += [spread[:, i] for _, _, spread in errors if spread is not None]
        label = _label("d" + names[i]).replace("dot", "ddot").replace("/s", "/s²")
        ax.set(
            ylim=(min(map(np.median, sizes)) / 10 + 1e-12, 3 * np.max(sizes)),
            ylabel=f"error of {label}",
        )
    axes[0].set_title(
        "Model error along the optimal trajectory (Fig. 3)\n"
        "shaded: up to two standard deviations of an ensemble on the first data"
    )
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    axes[-1].set_xlabel("time (s)")
    figure.savefig(path, dpi=110)


def _plan_panels(plan: Plan, labels: Sequence[str], actual: Episode | None) -> tuple[Figure, Any]:
    """Positions on the left, velocities on the right, and the controls below."""
    n, m = len(plan.goal), plan.u.shape[1]
    figure, grid = _figure((n + 1) // 2 + (m + 1) // 2, 2, height=1.5, sharex=True)
    axes = [*grid[: (n + 1) // 2].T.flat][:n] + [*grid[(n + 1) // 2 :].flat][:m]
    for i, (ax, label) in enumerate(zip(axes, labels, strict=True)):
        style = {} if i < n else {"drawstyle": "steps-post"}
        for source, look in ((actual, dict(color=BLUE, lw=2.5, label="on the plant")),
                             (plan, dict(color=ORANGE, ls="--", label="planned"))):  # fmt: skip
            if source is not None:
                values = source.x[:, i] if i < n else source.u[:, i - n]
                ax.plot(plan.dt * np.arange(len(values)), values, **look, **style)
        for level in [plan.goal[i]] if i < n else plan.u_bounds[:, i - n]:
            ax.axhline(level, color=GREY, lw=0.7, ls=":", label="goal, or limit")
        ax.set_ylabel(label, parse_math=actual is not None)  # a user's names stay text
    for ax in set(grid.flat) - set(axes):
        ax.set_visible(False)
    for column in grid.T:
        lowest = [ax for ax in column if ax in axes][-1]
        lowest.set_xlabel("time (s)")
        lowest.tick_params(labelbottom=True)
    return figure, axes


def transition(demo: Demo, plan: Plan, path: Path) -> None:
    """Planned against actual states and input; for `sidestep`, Pritzkoleit et al., Fig. 4."""
    labels = [_label(name) for name in column_names(demo.name)[:-1]]
    unit = "m/s²" if demo.name in CARTS else "rad/s²"
    figure, axes = _plan_panels(plan, [*labels, f"$u$ ({unit})"], demo.trial)
    end = plan.dt * len(plan.u)
    for ax in axes:
        ax.axvspan(end, 1.3 * end, color="#eeeeee", zorder=0, label="LQR holds the goal")
        ax.set_xlim(0, 1.3 * end)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle(f"{demo.name}: the final controller" + " (Fig. 4)" * (demo.name == "sidestep"))
    figure.savefig(path, dpi=100)


def rig_plan(
    plan: Plan, names: Sequence[str], uncovered: list[tuple[float, float]], path: Path
) -> None:
    figure, axes = _plan_panels(plan, names, None)
    for ax in axes:
        for start, end in uncovered:
            ax.axvspan(start, end, color=RED, alpha=0.15, lw=0)
    figure.suptitle("The plan" + (" (red: far from all recorded data)" if uncovered else ""))
    figure.savefig(path, dpi=100)


def prediction(fit: Fit, path: Path) -> None:
    """Predicted against recorded motion, and the error by horizon, on held-out data."""
    p, dt = fit.recorded.shape[1], fit.model.dt
    figure, axes = _figure(p, 2, height=2.6, width_ratios=[2, 1])
    for i, (left, right) in enumerate(axes):
        left.plot(dt * np.arange(len(fit.recorded)), fit.recorded[:, i], color=BLUE, lw=2.5)
        for start, positions in fit.predicted:
            time = dt * (start + np.arange(len(positions)))
            left.plot(time, positions[:, i], "--o", color=ORANGE, ms=3, markevery=[0])
        margin = 0.25 * np.ptp(fit.recorded[:, i]) + 1e-9
        left.set_ylim(fit.recorded[:, i].min() - margin, fit.recorded[:, i].max() + margin)
        left.set_ylabel(fit.model.names[i], parse_math=False)
        for (name, error), colour in zip(fit.errors.items(), (ORANGE, GREEN, GREY), strict=True):
            right.loglog(fit.ahead, np.maximum(error[:, i], 1e-12), "o-", color=colour, label=name)
        right.set_ylabel("RMS error")
    axes[0, 0].legend(["recorded", "predicted from each dot"])
    axes[0, 1].legend()
    axes[-1, 0].set_xlabel("time (s)")
    axes[-1, 1].set_xlabel("time ahead (s)")
    figure.suptitle("The model on data that it was not trained on")
    figure.savefig(path, dpi=100)


def ablation(results: dict[str, list[dict[str, Any]]], path: Path) -> None:
    figure, (ax,) = _figure(1, height=0.3 * len(results))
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
    figure.savefig(path, dpi=110)


def animation(demo: Demo, path: Path) -> None:
    """The first episodes and the last ones in real time, or the one trial on a known model."""
    scenes = [(f"episode {i}: {e.outcome}", e.x) for i, e in enumerate(demo.run.episodes, 1)]
    scenes = scenes if len(scenes) <= 5 else [*scenes[:2], scenes[len(scenes) // 2], *scenes[-2:]]
    if not scenes and demo.trial:
        scenes = [("planned on the true model", demo.trial.x[: round(1.2 * demo.task.steps)])]
    cart = demo.name in CARTS
    lengths = np.array([pole[3] for pole in POLES[CARTS[demo.name][0]]] if cart else [0.7])
    reach = 1.1 * lengths.sum() + 0.1
    figure = Figure(figsize=(5.6, 5.6 * (2 * reach + 0.3) / 4.2))
    ax = figure.add_axes((0, 0, 1, 1), xlim=(-2.1, 2.1), ylim=(-reach, reach + 0.3))
    ax.set_axis_off()
    ax.plot([-TRACK * cart, TRACK * cart], [0, 0], "|-", color=GREY, ms=12)
    (base,) = ax.plot([], [], "s" if cart else "o", color=BLUE, ms=18)
    (poles,) = ax.plot([], [], "o-", color=ORANGE, lw=4, ms=6)
    caption = ax.text(-2, reach + 0.1, "", fontsize=11)
    writer = PillowWriter(fps=FPS)  # type: ignore[arg-type]
    with writer.saving(figure, path, dpi=90):
        for title, x in scenes:
            for k in np.arange(0, len(x) - 0.5, 1 / FPS / demo.task.dt).astype(int):
                s, angles = x[k, 0] * cart, x[k, int(cart) : cart + len(lengths)]
                base.set_data([s], [0])
                across, up = (
                    np.append(0, -lengths * np.sin(angles)),
                    np.append(0, lengths * np.cos(angles)),
                )
                poles.set_data(s + across.cumsum(), up.cumsum())
                caption.set_text(f"{title}    {k * demo.task.dt:.1f} s")
                writer.grab_frame()
