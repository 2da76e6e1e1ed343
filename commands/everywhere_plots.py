"""Figures for everywhere.py. Paths are (T + 1, S, n): time, start and state."""

import numpy as np
from matplotlib.figure import Figure

from ocrl.commands import machines
from ocrl.commands.everywhere import Trial
from ocrl.dynamics import Array, Function
from ocrl.extensions.policies.systems import System
from ocrl.ilqr import Problem
from ocrl.plots import BLUE, FPS, GREEN, ORANGE, Animation, new_figure

ROLLOUTS, FAN, FAN_SECONDS = 8, 24, 5.0  # paths that a figure can hold, and the animation
COLOURS = BLUE, GREEN, ORANGE


def phase_plane(name: str, system: System, policy: Function, paths: Array) -> Figure:
    """The policy and its value on the plant, over the pole's angle and rate."""
    plane, labels = [system.angles[0], -1], machines.labels(name)
    rate = max(system.high[-1], np.abs(paths[:, :ROLLOUTS, -1]).max())
    grid = np.meshgrid(np.linspace(-np.pi, np.pi, 121), np.linspace(-rate, rate, 121))
    x = np.zeros((grid[0].size, len(system.low)))
    x[:, plane] = np.reshape(grid, (2, -1)).T
    value = system.follow(policy, x, system.horizon, system.discount)[1]
    lines = system.wrapped(paths[:, :ROLLOUTS])[..., plane]
    lines[1:][np.abs(np.diff(lines[..., 0], axis=0)) > np.pi] = np.nan  # where the angle wraps
    figure, axes = new_figure(1, 2, (14, 6.2))
    panels = [("Value", value, "YlGnBu", "cost $J$"), ("Policy", policy(x), "RdBu_r", labels[-1])]
    for ax, (title, values, colours, unit) in zip(axes, panels, strict=True):
        mesh = ax.pcolormesh(*grid, values.reshape(grid[0].shape), cmap=colours, rasterized=True)
        figure.colorbar(mesh, label=unit)
        ax.plot(*lines.transpose(2, 0, 1), color="black", lw=0.9)
        ax.plot(*lines[0].T, "o", color="white", mec="black", label="start of a rollout")
        ax.plot(0, 0, "*", color="gold", mec="black", ms=20, label="upright")
        cart = ", with the cart at rest in the middle" if x.shape[1] > 2 else ""
        ax.set(xlabel=labels[plane[0]], ylabel=labels[-2], title=title + cart)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def comparison(system: System, shown: dict[str, Trial]) -> Figure:
    """Each controller's paths from the same starts. The last path is the one that is shoved."""
    figure, axes = new_figure(2, len(shown), (15, 8))
    swing, paid, key = axes[1]
    for ax, (label, trial), colour in zip(axes[0], shown.items(), COLOURS, strict=True):
        time = system.dt * np.arange(len(trial.paths))
        height = np.cos(trial.paths[..., system.angles[0]])
        ax.plot(time, height[:, :-1], color=colour)
        arrived, cost = trial.arrived[:-1], trial.so_far[-1, :-1].mean()
        score = f"{arrived.sum()} of {len(arrived)} arrive, mean $J$ = {cost:.2f}"
        ax.set_title(f"{label}, from random starts\n{score}")
        ax.set(xlabel="time (s)", ylim=(-1.1, 1.1))
        shove = (len(time) - 1) // 2
        J = trial.so_far[shove:, -1]
        J = (J - J[0]) * np.exp(system.discount * time[shove])  # discounted from the shove on
        outcome = f"{label} {'recovers' if trial.arrived[-1] else 'fails'}, $J$ = {J[-1]:.2f}"
        swing.plot(time[: len(J)], height[shove:, -1], color=colour, lw=3)
        paid.plot(time[: len(J)], J, color=colour, lw=3, label=outcome)
    swing.set(xlabel="time since the shove (s)", title="All three after the same shove")
    paid.set(xlabel="time since the shove (s)", ylabel="cost $J$ so far", title="What they pay")
    note = "The policy is trained on $J$.\nThe others minimise their task's cost."
    key.legend(handles=paid.lines, loc="center", frameon=False, title=note, alignment="left")
    key.set_axis_off()
    figure.supylabel(r"height of the pole, $\cos q_1$: 1 is upright")
    return figure


def fan(draw: Function, paths: Array, task: Problem) -> Animation:
    dt, ends = task.dt, [bound[0] for bound in task.x_bounds]
    steps = np.arange(0, FAN_SECONDS / dt, 1 / FPS / dt).astype(int)
    points = np.array([[draw(x) for x in paths[k, :FAN]] for k in steps])
    figure = Figure(figsize=(6.4, 5.2))  # a fixed layout: solving one for each frame is slow
    ax = figure.add_axes((0, 0, 1, 0.9), aspect="equal", adjustable="datalim", frame_on=False)
    ax.update_datalim(points.reshape(-1, 2))
    if np.isfinite(ends).all():
        ax.plot(ends, [0, 0], "|-", color="0.4", ms=20, mew=3)  # the track
    poles = ax.plot(*points[0].T, "o-", lw=3, alpha=0.7)
    ax.set(xticks=[], yticks=[])

    def show(frame: int) -> list:
        ax.set_title(f"One policy, {FAN} starts: t = {steps[frame] * dt:.1f} s")
        for pole, joints in zip(poles, points[frame], strict=True):
            pole.set_data(*joints.T)
        return [ax.title, *poles]

    return Animation(figure, show, [*range(len(steps))], 1000 / FPS)
