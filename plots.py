"""The papers' figures, and `plot` and `animate`, for any system, sized for a lecture slide."""

from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from ocrl import Episode, Run
from ocrl.deep_oc import Policy
from ocrl.dynamics import Array, Function, nonzero
from ocrl.ilqr import Plan

# Safe for colour blindness
BLUE, ORANGE, GREEN, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#777777"
STYLE: Any = {"font.size": 14, "axes.spines.top": False, "axes.spines.right": False}
# Load the backend now, or leaving the style would undo the settings that it makes in a notebook.
plt.switch_backend(plt.get_backend())
styled: Any = plt.rc_context(STYLE)
FPS, MOST_FRAMES = 12.5, 300  # a longer animation plays faster than real time
SHOWN = 5  # of a run's episodes or models
EXACT = 1e-4  # of the true value: a panel of a smaller error would only magnify noise


def plot(result: Any, labels: Sequence[str] = ()) -> Figure:
    """The figure that suits a result. `labels` name the states, and then the controls."""
    match result:
        case Plan():
            return transition(result, None, as_text(labels))
        case Episode():
            plan = result.plan if isinstance(result.plan, Plan) else None
            return transition(plan, result, as_text(labels))
        case Run():
            return learning_curve(result.episodes)
        case Policy():
            return policy_field(result, as_text(labels))
    raise ValueError(f"plot takes a plan, an episode, a run or a policy, not {result!r}")


def animate(result: Any, draw: Callable[[Array], Any]) -> Animation:
    """A plan or an episode in motion; of a run, some attempts up to the first that succeeded."""
    if isinstance(result, Plan | Episode):
        dt = result.dt if isinstance(result, Plan) else result.task.dt
        return animation({"": result.x}, dt, draw)
    if not isinstance(result, Run):
        raise ValueError(f"animate takes an episode, a plan or a run, not {result!r}")
    episodes, task = result.episodes, result.episodes[0].task
    first = next((i for i, e in enumerate(episodes) if e.plan and e.success), len(episodes))
    attempts = some([*enumerate(episodes[: first + 1], 1)])
    scenes = {f"episode {i}: {e.outcome}": e.x[: task.steps + 1] for i, e in attempts}
    return animation(scenes, task.dt, draw)


def mark_as_shown(figure: Figure) -> None:
    """A notebook shows a cell's value, and then every figure that is still open."""
    if "inline" in plt.get_backend():
        plt.close(figure)


class Slide(Figure):
    """A figure that a notebook shows only once, even as the value of a cell."""

    def _repr_html_(self) -> str | None:
        mark_as_shown(self)
        return super()._repr_html_()


def new_figure(rows: int, columns: int, size: tuple[float, float], **options: Any) -> Any:
    """A figure of `size` inches, and its axes as `subplots` gives them."""
    figure = plt.figure(figsize=size, layout="constrained", FigureClass=Slide)
    return figure, figure.subplots(rows, columns, **options)


def as_text(names: Sequence[str]) -> list[str]:
    """Keep Matplotlib from reading a user's names as formulas."""
    return [name.replace("$", r"\$") for name in names or ()]


def logarithmic(ax: Axes, values: Array) -> None:
    """Give the y axis a logarithmic scale, with plain numbers at its ticks."""
    ax.set_yscale("log")
    narrow = values.max() < 100 * values.min()
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if narrow else (1,)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_locator(NullLocator())


def some(items: Sequence[Any]) -> list[Any]:
    """A few of them, evenly spread from the first to the last."""
    return [items[round(i)] for i in np.linspace(0, len(items) - 1, min(len(items), SHOWN))]


@styled
def learning_curve(
    episodes: Sequence[Episode], optimum: float | None = None, marks: Any = ()
) -> Figure:
    """Fig. 2: each episode's cost, as a multiple of the optimum. `marks` are (seconds, label)."""
    figure, ax = new_figure(1, 1, (10, 5.6))
    time = np.cumsum([e.seconds for e in episodes])
    cost = np.array([e.cost for e in episodes]) / (optimum or 1.0)
    ax.plot(time, cost, color="0.8", lw=2, zorder=1)
    aimed = episodes[0].task.goal is not None
    planned = np.array([e.plan is not None for e in episodes])
    success = np.array([e.success for e in episodes])
    for label, colour, marker, chosen in [
        ("exploration", BLUE, "s", ~planned),
        ("missed the goal" if aimed else "failed", ORANGE, "X", planned & ~success),
        ("reached the goal" if aimed else "ran to its end", GREEN, "o", planned & success),
    ]:
        if any(chosen):
            ax.scatter(time[chosen], cost[chosen], 110, colour, marker=marker, label=label)
    if optimum:
        ax.axhline(1, color=RED, ls="--", lw=2, zorder=0, label="planned on the true model")
    for seconds, _ in marks:
        if seconds <= time[-1]:  # a later line would stretch the axis
            ax.axvline(seconds, color=GREY, ls=":")
    notes = ", ".join(f"{label} at {seconds:g} s" for seconds, label in marks)
    if cost.min() > 0 and cost.max() > 10 * cost.min():
        logarithmic(ax, cost)
    ax.set(xlim=(0, None), xlabel="interaction with the plant (s)")
    ax.set_title(f"Each episode's cost\n({notes})" if notes else "Each episode's cost")
    ax.set_ylabel("cost / true-model cost" if optimum else "cost")
    figure.legend(loc="outside lower center", ncols=4, frameon=False, columnspacing=1)
    return figure


@styled
def model_error(episodes: Sequence[Episode], optimum: Plan, labels: Sequence[str]) -> Figure:
    """Fig. 3: the error of the accelerations along the optimal trajectory, for some models."""
    known = {e.model: i for i, e in reversed([*enumerate(episodes)]) if e.model}
    models = some(sorted(known, key=known.__getitem__))
    x, u, p = optimum.x, optimum.u, len(labels)
    true = np.diff(x, axis=0)[:, -p:] / optimum.dt
    errors = np.array([(f(x[:-1], u) - x[1:])[:, -p:] / optimum.dt for f in models])
    shares = np.linalg.norm(errors, axis=1) / nonzero(np.linalg.norm(true, axis=0))
    exact = shares.max(axis=0) < EXACT
    shown = [i for i in range(p) if exact.all() or not exact[i]]
    rows = len(shown)
    figure, axes = new_figure(rows, 2, (12, 3 + 2 * rows), squeeze=False, width_ratios=[3, 1])
    colours = plt.get_cmap("plasma")(np.linspace(0.8, 0, len(models)))
    time, counts = optimum.dt * np.arange(len(u)), [known[model] for model in models]
    for i, (along, overall) in zip(shown, axes, strict=True):
        for count, error, colour in zip(counts, errors, colours, strict=True):
            along.plot(time, error[:, i], color=colour, lw=2, label=f"after episode {count}")
        rms = 100 * shares[:, i]
        overall.plot(counts, rms, color="0.8", zorder=0)
        logarithmic(overall, rms)
        overall.scatter(counts, rms, 90, colours)
        overall.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
        overall.set_ylabel("% of true value")
        along.set_ylabel(f"error of {labels[i]}")
    if names := ", ".join(np.compress(exact, labels)):
        note = f"Every model gets {names} right, to within {EXACT:.2%}."
        figure.suptitle(note, size="medium", color="0.3")
    axes[0, 0].set_title("The model's error along the optimal trajectory")
    axes[0, 1].set_title("Its root mean square")
    axes[-1, 0].set_xlabel("time (s)")
    axes[-1, 1].set_xlabel("episodes learned from")
    handles = axes[0, 0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=3, frameon=False)
    return figure


@styled
def transition(plan: Plan | None, episode: Episode | None, labels: Sequence[str] = ()) -> Figure:
    """Fig. 4: states and controls against time, as planned and as they were on the plant."""
    source: Any = episode or plan
    aims = episode.task if episode else source
    n, m, dt = source.x.shape[1], source.u.shape[1], aims.dt
    labels = labels or _symbols(n, m)
    if len(labels) != n + m:
        raise ValueError(f"give {n + m} labels, for {n} states and {m} controls, not {len(labels)}")
    upper, rows = (n + 1) // 2, (n + 1) // 2 + (m + 1) // 2
    figure, grid = new_figure(rows, 2, (12, 1.4 + 1.7 * rows), sharex=True, squeeze=False)
    axes = [*grid[:upper].T.flat][:n] + [*grid[upper:].flat][:m]  # velocities beside positions
    for i, (ax, label) in enumerate(zip(axes, labels, strict=True)):
        for run, look in [
            (episode, {"color": BLUE, "lw": 3, "label": "on the plant"}),
            (plan, {"color": ORANGE, "lw": 2, "ls": "--" if episode else "-", "label": "planned"}),
        ]:
            if run is not None:
                values, style = (
                    (run.x[:, i], "default") if i < n else (run.u[:, i - n], "steps-post")
                )
                ax.plot(dt * np.arange(len(values)), values, drawstyle=style, **look)
        goal = [] if aims.goal is None else aims.goal
        for level in goal[i : i + 1] if i < n else np.array(aims.u_bounds)[:, i - n]:
            ax.axhline(level, color=GREY, lw=0.8, ls=":", label="goal, or limit")
        if plan and episode and len(episode.u) > len(plan.u):
            end = dt * len(plan.u)
            ax.axvspan(end, dt * len(episode.u), color="0.93", zorder=0, label="the LQR holds")
        ax.set_ylabel(label)
    for ax in set(grid.flat) - set(axes):
        ax.remove()
    for column in grid.T:
        for lowest in [ax for ax in column if ax in axes][-1:]:
            lowest.set_xlabel("time (s)")
            lowest.tick_params(labelbottom=True)
    handles = axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=4, frameon=False)
    return figure


@styled
def iterates(plans: Sequence[Plan], state: int, label: str) -> Figure:
    """One state against time, in the plans that iLQR returns when it is stopped ever later."""
    figure, (along, costs) = new_figure(1, 2, (12, 5.6), width_ratios=[2, 1])
    colours = plt.get_cmap("Blues")(np.linspace(0.3, 1, len(plans)))
    for plan, colour in zip(plans, colours, strict=True):
        time = plan.dt * np.arange(len(plan.x))
        along.plot(time, plan.x[:, state], color=colour, lw=3, label=plan.iterations)
        costs.plot(plan.iterations, plan.cost, "o", color=colour, ms=11, zorder=3)
    costs.plot([plans[0].cost, *plans[-1].history], ".-", color="0.7")
    if plans[-1].goal is not None:
        along.axhline(plans[-1].goal[state], color=GREY, ls=":")
    along.set(xlabel="time (s)", ylabel=label, title="The iterates, from light to dark")
    costs.set(xlabel="iteration", ylabel="cost $J$", title="Their cost")
    figure.legend(loc="outside right center", title="iteration", frameon=False)
    return figure


@styled
def policy_field(policy: Policy, labels: Sequence[str] = ()) -> Figure:
    """Each control over the first two inputs of a policy, with the others at the box's centre."""
    n, shown = len(policy.low), min(len(policy.low), 2)
    grid = np.meshgrid(*np.linspace(policy.low, policy.high, 151).T[:shown])
    x = np.tile((policy.low + policy.high) / 2, (grid[0].size, 1))
    x[:, :shown] = np.reshape(grid, (shown, -1)).T
    controls = policy.velocity(policy.weights, x).T
    labels = labels or _symbols(n, len(controls))
    figure, axes = new_figure(1, len(controls), (1 + 5.5 * len(controls), 5), squeeze=False)
    for ax, u, label in zip(axes.flat, controls, labels[-len(controls) :], strict=True):
        if shown == 1:
            ax.plot(grid[0], u, color=BLUE, lw=3)
        else:
            limit = np.abs(u).max()
            look = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit, "rasterized": True}
            figure.colorbar(ax.pcolormesh(*grid, u.reshape(grid[0].shape), **look), label=label)
        ax.set(xlabel=labels[0], ylabel=labels[1] if shown == 2 else label)
    figure.suptitle("The policy" + (", with its other inputs at their middle" if n > 2 else ""))
    return figure


def _symbols(n: int, m: int) -> list[str]:
    return [f"$x_{{{i}}}$" for i in range(n)] + [f"$u_{{{i}}}$" for i in range(m)]


class Animation(FuncAnimation):
    """show(frame) updates the artists that move, and returns them. It plays in a notebook too."""

    def __init__(self, figure: Figure, show: Function, frames: list, milliseconds: float) -> None:
        super().__init__(figure, show, frames, interval=milliseconds)
        self.figure, self.show, self.frames, self.milliseconds = figure, show, frames, milliseconds
        vars(figure)["_ipython_display_"] = self._play  # in place of a still picture

    def to_jshtml(self, *args: Any, **kwargs: Any) -> str:
        mark_as_shown(self.figure)
        return super().to_jshtml(*args, **kwargs)

    _repr_html_ = to_jshtml

    def _play(self) -> None:
        from IPython.display import display  # only IPython calls this, so it is there

        display(self)


@styled
def animation(scenes: dict[str, Array], dt: float, draw: Callable[[Array], Any]) -> Animation:
    """Play each scene, a caption and its states. draw(x) gives the points (P, 2) to join."""
    stride = max(1 / FPS / dt, sum(map(len, scenes.values())) / MOST_FRAMES, 1)
    frames = [
        (caption, f"{k * dt:.1f} s", np.array(draw(x[k]), dtype=float, ndmin=2))
        for caption, x in scenes.items()
        for k in np.append(np.arange(0, len(x) - 1, stride), len(x) - 1).astype(int)
    ]
    if (shape := frames[0][2].shape)[1:] != (2,):
        raise ValueError(f"draw(x) must return points of shape (P, 2), not {shape}")
    points = np.vstack([points for *_, points in frames])
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    margin = 0.1 * (high - low).max() or 1.0
    figure = plt.figure(figsize=(7.2, 4.4))  # a fixed layout: solving one for each frame is slow
    ax = figure.add_axes((0, 0, 1, 0.9), aspect="equal", adjustable="datalim")
    ax.update_datalim([low - margin, high + margin])
    ax.set_axis_off()
    ax.plot(*np.array([points[0] for *_, points in frames]).T, color="0.85", lw=2)
    (body,) = ax.plot([], [], "o-", color=ORANGE, lw=5, ms=8)
    (base,) = ax.plot([], [], "s", color=BLUE, ms=18)
    title = figure.text(0.03, 0.92, "", parse_math=False)
    clock = figure.text(0.87, 0.92, "")

    def show(frame: tuple[str, str, Array]) -> list[Artist]:
        caption, time, points = frame
        title.set_text(caption)
        clock.set_text(time)
        body.set_data(*points.T)
        base.set_data(*points[:1].T)
        return [clock, body, base]

    return Animation(figure, show, frames, 1000 * min(stride * dt, 1 / FPS))
