"""Figures for the experiments in policy_demos.py, sized for a lecture slide."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ocrl.commands.policy_demos import DISCOUNT, DT, TIMES, Demo
from ocrl.plots import BLUE, GREEN, ORANGE, RED, Animation, new_figure

COLOURS = {"policy": BLUE, "tracker": GREEN, "replanning": ORANGE}
TITLES = {"policy": "Learned policy", "tracker": "One plan, tracked", "replanning": "Replanning"}


def figures(name: str, demo: Demo) -> Iterator[tuple[str, Any]]:
    pictures: dict[str, list[tuple[str, Any]]] = {
        "lqr": [("lqr", _lqr)],
        "navigate": [("flow", _two_goals), ("noise", _noise)],
        "obstacle": [("obstacle", _obstacle)],
        "arm": [("arm", _arm), ("arm", _arm_animation)],
    }
    return ((file, make(demo)) for file, make in pictures[name])


def _lqr(demo: Demo) -> Figure:
    d, (figure, (gain, loss, plain)) = demo.data, new_figure(1, 3, (15, 5.2))
    gain.axline((0, 0), slope=1, color="0.6")
    gain.plot(d["K"].ravel(), d["learned"].ravel(), "o", color=BLUE, ms=10)
    gain.set(xlabel="entry of the Riccati gain $K$", ylabel="entry of the learned gain")
    gain.set_title(f"3 dimensions\nrelative error {demo.summary['policy_error']:.0e}")
    riccati = [-1, -DISCOUNT, 1]  # for v = -kq, (10) is 2q times this polynomial in k
    gains, q = np.linspace(-2, 1.5, 351), np.linspace(-1, 1, 41)[:, None]
    loss.plot(gains, np.mean((2 * q * np.polyval(riccati, gains)) ** 2, axis=0), color="0.2", lw=2)
    loss.set(xlabel="gain $k$ of $v = -kq$", ylabel="loss (11)")
    loss.set_title("Cost $q^2 + v^2$\ntwo gains with zero loss")
    roots = np.sort(np.roots(riccati))
    for root, colour, label in zip(roots, (RED, BLUE), ("runs away", "optimal"), strict=True):
        loss.plot(root, 0, "o", color=colour, ms=12, label=f"$k$ = {root:.2f}: {label}")
        plain.axline((0, 0), slope=-root, color=colour, lw=10, alpha=0.2, label=label)
    right = demo.summary["as_printed_optimal"]
    for policy, optimal in zip(d["plain"], right, strict=True):
        plain.plot(q, policy(q), color=BLUE if optimal else RED)
    plain.set(xlabel="position $q$", ylabel="learned velocity $v$")
    plain.set_title(f"(11) as printed\nwrong on {right.count(False)} of {len(right)} seeds")
    loss.legend(loc="upper center", frameon=False)
    plain.legend(loc="upper center", frameon=False)
    return figure


def _landscape(ax: Axes, d: dict[str, Any]) -> Any:
    x, y = d["q"].transpose(2, 0, 1)
    shading = ax.contourf(x, y, d["cost"], 14, cmap="Greys", alpha=0.55)
    ax.plot(*d["goals"].T, "*", color="gold", mec="black", ms=22, zorder=5, label="goal")
    ax.set(xlim=(-2, 2), ylim=(-2, 2), aspect="equal", xlabel="$q_0$", ylabel="$q_1$")
    ax.set(xticks=range(-2, 3), yticks=range(-2, 3))
    return shading


def _flow(ax: Axes, d: dict[str, Any]) -> Any:
    (x, y), (vx, vy) = d["q"].transpose(2, 1, 0), d["v"].transpose(2, 1, 0)
    ax.streamplot(x, y, vx, vy, color=BLUE, density=0.9, linewidth=1.2)
    ax.plot(*d["ridge"].T, ".", color=RED, ms=5, zorder=4, label="ridge: paths part here")
    ax.set_title("The policy's flow")
    return _landscape(ax, d)


def _two_goals(demo: Demo) -> Figure:
    figure, ax = new_figure(1, 1, (8, 7.2))
    figure.colorbar(_flow(ax, demo.data), label="cost of staying, $r(q, 0)$")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def _noise(demo: Demo) -> Figure:
    """The draw shown is the median of the half that are furthest left at the time 1 / lambda."""
    summary, runs = demo.summary, demo.data["runs"]
    order = np.argsort(runs["policy"].q[round(1 / DISCOUNT / DT), :, 0])
    draw = order[len(order) // 4]
    figure, (side, paid) = new_figure(1, 2, (14, 6.4), width_ratios=[3, 2])
    for name, run in runs.items():
        crossed = np.mean(run.q[-1, :, 0] < 0)
        label = f"{TITLES[name]}\n{crossed:.0%} of runs end on the other side"
        side.plot(TIMES, run.q[:, draw, 0], color=COLOURS[name], lw=2.5, label=label)
        cost, ms = summary["cost"][name], 1e3 * summary["seconds_per_step"][name]
        more = 100 * (cost / summary["cost"]["policy"] - 1)
        bar = paid.bar(f"{TITLES[name]}\n{ms:.2g} ms a step", more, color=COLOURS[name])
        paid.bar_label(bar, [f"$J$ = {cost:.4g}"], padding=3)
    side.set_yticks([-1, 0, 1], ["other goal, $-1$", "ridge, 0", "planned goal, 1"])
    side.grid(axis="y", ls="--")
    side.set(xlabel="time (s)", ylabel="position $q_0$")
    side.set_title(f"All three under the same noise, $\\sigma$ = {summary['noise']:g}")
    paid.set(ylabel="% more than the policy", title=f"The mean cost of {len(order)} draws")
    paid.tick_params(axis="x", labelsize="small")
    paid.update_datalim([(0, 1)])  # so that a tie looks like one
    paid.margins(y=0.1)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def _obstacle(demo: Demo) -> Figure:
    d, (figure, (flow, paths)) = demo.data, new_figure(1, 2, (13.5, 6.8))
    _flow(flow, d)
    figure.colorbar(_landscape(paths, d), label="cost of staying, $r(q, 0)$")
    followed = paths.plot(*d["followed"].transpose(2, 0, 1), color=BLUE, lw=4)
    best = paths.plot(*d["best"].transpose(2, 1, 0), "--", color=ORANGE, lw=1.8)
    paths.plot(*d["followed"][0].T, "o", color="white", mec="black", ms=8)
    paths.set_title(f"Mean cost {100 * demo.summary['mean_gap']:+.2g}% against the optimum")
    handles, labels = flow.get_legend_handles_labels()
    handles, labels = [*handles, followed[0], best[0]], [*labels, "policy", "optimised trajectory"]
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _scene(ax: Axes, d: dict[str, Any]) -> Any:
    """Draw both arms and the target, and return a function that shows them at step k."""
    ax.plot(*d["target"].T, ":", color="0.5")
    ax.set(xlim=(-0.3, 1.9), ylim=(-1.2, 0.7), aspect="equal", xlabel="x", ylabel="y")
    ax.locator_params(nbins=5)
    widths = {"policy": 9, "replanning": 3}
    arms = {
        name: ax.plot([], [], "o-", color=COLOURS[name], lw=lw, ms=lw + 4, label=TITLES[name])[0]
        for name, lw in widths.items()
    }
    (trace,) = ax.plot([], [], color=BLUE, lw=1)
    (target,) = ax.plot([], [], "*", color="gold", mec="black", ms=22, label="Target")
    ax.legend(loc="upper left", frameon=False, fontsize=12)

    def show(k: int) -> Any:
        for name, line in arms.items():
            line.set_data(*np.vstack([[0, 0], d["poses"][name][k]]).T)
        trace.set_data(*d["poses"]["policy"][: k + 1, 1].T)
        target.set_data(*d["target"][k, :, None])
        ax.set_title(f"A moving target, t = {d['t'][k]:.1f} s")
        return [*arms.values(), trace, target, ax.title]

    return show


def _arm(demo: Demo) -> Figure:
    d, summary = demo.data, demo.summary
    figure, (scene, miss) = new_figure(1, 2, (13.5, 5.8))
    _scene(scene, d)(len(d["t"]) - 1)
    for (name, distance), lw in zip(d["misses"].items(), (6, 2), strict=True):
        cost, ms = summary["cost"][name], 1e3 * summary["seconds_per_step"][name]
        label = f"{TITLES[name]}: cost {cost:.4g}, {ms:.2g} ms a step"
        miss.plot(d["t"], distance, color=COLOURS[name], lw=lw, label=label)
    miss.set(xlabel="time (s)", ylabel="distance from hand to target", ylim=(0, None))
    miss.set_title("Neither knows where the target goes next")
    miss.legend(frameon=False)
    return figure


def _arm_animation(demo: Demo) -> Animation:
    figure = Figure(figsize=(7.5, 6.6))  # a fixed layout: solving one for each frame is slow
    steps = range(0, len(demo.data["t"]), 3)
    return Animation(figure, _scene(figure.subplots(), demo.data), [*steps], 150)
