"""Figures for everywhere.py. Paths are (T + 1, S, n): time, start and state."""

import numpy as np
from matplotlib.figure import Figure

from ocrl.commands import machines
from ocrl.dynamics import Array, Function
from ocrl.extensions.policies.systems import System
from ocrl.ilqr import Problem
from ocrl.plots import BLUE, FPS, GREEN, ORANGE, Animation, new_figure

ROLLOUTS, FAN, FAN_SECONDS = 8, 24, 5.0  # paths that a figure can hold, and the animation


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


def comparison(system: System, shown: dict[str, Array]) -> Figure:
    """Each controller's paths from the same starts. The last path is the one that is shoved."""
    figure, axes = new_figure(2, len(shown), (15, 7), sharex=True, sharey=True)
    for column, (label, paths), colour in zip(
        axes.T, shown.items(), (BLUE, GREEN, ORANGE), strict=True
    ):
        time, height = system.dt * np.arange(len(paths)), np.cos(paths[..., system.angles[0]])
        column[0].plot(time, height[:, :-1], color=colour)
        column[0].set_title(f"{label}: from random starts")
        column[1].plot(time, height[:, -1], color=colour, lw=2.5)
        column[1].axvline(time[-1] / 2, color="0.4", ls=":")
        column[1].set(title=f"from hanging, shoved at {time[-1] / 2:g} s", xlabel="time (s)")
    figure.supylabel(r"height of the pole, $\cos\theta$: 1 is upright")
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
