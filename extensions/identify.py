"""From recordings of a real machine to a model, and to an honest verdict on it.

Real data defeat the one-step fit (13): velocities are noisy, the noise is fed back into the
controls, and the machine gets bumped. So the loss here predicts several steps and is robust, and
held-out stretches choose the source of the velocities and the decay of the network.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ocrl.dynamics import Model
from ocrl.extensions.logs import Recording, stretches
from ocrl.extensions.training import fit_model
from ocrl.support import Array, Function
from ocrl.support.arguments import indices, positive, whole
from ocrl.support.batching import batched
from ocrl.support.data import Stretch, check_size, samples
from ocrl.support.settings import Settings

HORIZON = 5  # steps that the loss predicts
AHEAD = (1, 2, 5, 10, 20, 50)  # steps at which the errors are reported
JUDGED = 10  # steps at which the model is judged
MIN_STEPS, MAX_STEPS = 60, 5_000_000


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model, and its errors on data that it was not trained on."""

    model: Model
    ahead: Array  # (H,) seconds
    errors: dict[str, Array]  # (H, p) RMS of each position, for "model", "linear" and "no motion"
    good: bool  # whether it is good enough to plan on
    verdict: str
    recorded: Array  # (T, p): the positions of a held-out stretch
    predicted: list[tuple[int, Array]]  # the model's predictions along it: (first step, positions)


def fit(
    recordings: Recording | Sequence[Recording],
    *,
    angles: Sequence[int] = (),
    dt: float | None = None,
    test: Recording | Sequence[Recording] = (),
    seed: int = 0,
    say: Callable[[str], None] = lambda line: None,
) -> Fit:
    """Fit a model whose state is the positions, then the velocities.

    angles: which positions are angles.
    dt: the model's step; by default 0.02 s, or the slowest recording's own step if that is longer.
    test: recordings to report the errors on; by default, a fifth of the data held out.
    """
    recordings, test = ([r] if isinstance(r, Recording) else list(r) for r in (recordings, test))
    angles, dt = _check(recordings + test, angles, dt)
    rng = np.random.default_rng(whole("seed", seed, 0))
    pieces = [piece for r in recordings for piece in stretches(r, angles)]
    sources = {"recorded": resample(pieces, dt)}
    if any(piece.velocities is not None for piece in pieces):
        sources["derived"] = resample([replace(p, velocities=None) for p in pieces], dt)
    train, held_out = _split(sources["recorded"])
    steps = sum(len(s.u) for s in sources["recorded"])
    say(f"{steps} steps of {dt:g} s in {len(sources['recorded'])} stretches without a gap")

    def attempt(data: list[Stretch], decay: float) -> Model:
        recipe = Settings(mechanical=True, horizon=HORIZON, robust=True, decay=decay)
        return fit_model(data, dt, angles, recipe, rng)

    def candidate(source: str, decay: float) -> tuple[float, str, float, Model]:
        model = attempt(_split(sources[source])[0], decay)
        error = _relative(model, held_out)
        velocities = source if len(sources) > 1 else "derived"
        say(f"{velocities} velocities, decay {decay:g}: held-out error {error:.1%} of the motion")
        return error, source, decay, model

    best = min(candidate(source, 100) for source in sources)
    # A freer network must win clearly: stretches from the same run flatter it.
    _, source, decay, model = min(best, candidate(best[1], 1), key=lambda c: c[0] * c[2] ** -0.05)
    final = attempt(sources[source], decay)
    if test:
        model, train = final, sources["recorded"]
        held_out = resample([piece for r in test for piece in stretches(r, angles)], dt)
    return _report(final, model, train, held_out)


def _check(
    recordings: list[Recording], angles: Sequence[int], dt: float | None
) -> tuple[list[int], float]:
    shapes = {(r.positions.shape[1], r.controls.shape[1]) for r in recordings}
    if len(shapes) != 1:
        raise ValueError(f"give recordings with equal numbers of positions and controls: {shapes}")
    ((p, m),) = shapes
    check_size(2 * p, m)
    slowest = max(np.median(np.diff(r.time)) for r in recordings)
    dt = max(0.02, float(f"{slowest:.2g}")) if dt is None else positive("dt", dt)
    if dt < 0.9 * slowest:
        raise ValueError(f"dt = {dt:g} s is finer than the slowest recording's {slowest:.3g} s")
    return list(indices("angles", angles, p)), dt


def resample(pieces: Sequence[Recording], dt: float) -> list[Stretch]:
    """States every dt, and the mean control between them. Missing velocities are derived."""
    data = []
    for piece in pieces:
        time = piece.time - piece.time[0]
        grid = dt * np.arange(int(time[-1] / dt + 1e-3) + 1)
        if len(grid) < 4:
            continue
        impulse = np.cumsum(piece.controls[:-1] * np.diff(time)[:, None], axis=0)
        u = np.diff(_at(grid, time, np.vstack([0 * impulse[0], impulse])), axis=0) / dt
        q = _at(grid, time, piece.positions)
        if piece.velocities is None:
            v = np.gradient(q, dt, axis=0, edge_order=2)
        else:
            v = _at(grid, time, piece.velocities)
        data.append(Stretch(np.hstack([q, v]), u, np.ones(len(u), dtype=bool)))
    usable = sum(len(s.u) for s in data if len(s.u) >= 2 * JUDGED)
    if usable < MIN_STEPS:
        raise ValueError(
            f"too little data: {usable} steps of {dt:g} s lie in stretches of {2 * JUDGED} or more"
            f" without a gap, and {MIN_STEPS} are needed; record for longer or lower dt"
        )
    return data


def _at(grid: Array, time: Array, rows: Array) -> Array:
    return np.array([np.interp(grid, time, column) for column in rows.T]).T


def _split(data: list[Stretch]) -> tuple[list[Stretch], list[Stretch]]:
    """Cut the data into some twenty blocks and hold out every fifth, in two lists of stretches."""
    size = max(sum(len(s.u) for s in data) // 20, 2 * JUDGED)
    train: list[Stretch] = []
    held_out: list[Stretch] = []
    count = 0
    for s in data:
        for block in np.array_split(np.arange(len(s.u)), max(len(s.u) // size, 1)):
            a, b = block[0], block[-1] + 1
            count += len(block) >= 2 * JUDGED
            out = len(block) >= 2 * JUDGED and count % 5 == 2
            (held_out if out else train).append(Stretch(s.x[a : b + 1], s.u[a:b], s.kept[a:b]))
    return train, held_out


def predict(f: Function, x: Array, u: Array) -> Array:
    """The states (S, H, n) that f predicts from starts x (S, n) under controls u (S, H, m)."""
    step, states = batched(f, x[0], u[0, 0]), [x]
    with np.errstate(all="ignore"):
        for k in range(u.shape[1]):
            states.append(step(states[-1], u[:, k]))
    return np.stack(states[1:], axis=1)


def position_errors(f: Function, data: list[Stretch], steps: int) -> Array:
    """The RMS error of each position, `steps` ahead, from every start (or a draw from them)."""
    x, u, end = samples(data, np.random.default_rng(0), steps)
    error = (predict(f, x, u.reshape(len(x), steps, -1))[:, -1] - end)[:, : x.shape[1] // 2]
    return np.sqrt(np.mean(np.nan_to_num(error, nan=1e6).clip(-1e6, 1e6) ** 2, axis=0))


def _relative(f: Function, data: list[Stretch]) -> float:
    """The error as a share of how far each position moves in that time."""
    motion = position_errors(lambda x, u: x, data, JUDGED)
    error = position_errors(f, data, JUDGED)[motion > 0] / motion[motion > 0]
    return float(min(np.sqrt(np.mean(error**2)), 99)) if len(error) else 99


def _linear_model(data: list[Stretch]) -> Function:
    """x' = A x + B u + c by least squares."""
    x, u, end = samples(data, np.random.default_rng(0), most=100_000)
    W = np.linalg.lstsq(np.column_stack([x, u, np.ones(len(x))]), end - x)[0].T
    n = x.shape[1]
    return lambda x, u: x + W[:, :n] @ x + W[:, n:-1] @ u + W[:, -1]


def _unknown_effect(model: Model, held_out: list[Stretch], error: float) -> str:
    """A model can predict well and yet not know what a control does. If so, say why."""
    x, controls = np.hsplit(model.seen, [held_out[0].x.shape[1]])
    state = np.column_stack(
        [x, np.sin(x[:, model.angles]), np.cos(x[:, model.angles]), 0 * x[:, 0] + 1]
    )
    for i, u in enumerate(controls.T):
        free = u - state @ np.linalg.lstsq(state, u)[0]
        if free.std() <= 0.15 * u.std() + 1e-9 * np.abs(u).max():
            return f"control {i + 1} is constant or follows the state"
        others = np.arange(len(controls.T)) != i
        without = [s._replace(u=np.where(others, s.u, u.mean())) for s in held_out]
        if _relative(model, without) < 1.1 * error and error < 0.25:
            return f"control {i + 1} has no effect that the data show"
    return ""


def _report(final: Model, model: Model, train: list[Stretch], held_out: list[Stretch]) -> Fit:
    """Judge `model`, which has not seen `held_out`, and hand back `final`, which may have."""
    longest = max(held_out, key=lambda s: len(s.u))
    ahead = [steps for steps in AHEAD if steps <= len(longest.u)]
    rivals: dict[str, Function] = {
        "model": model,
        "linear": _linear_model(train),
        "no motion": lambda x, u: x,
    }
    errors = {
        name: np.array([position_errors(f, held_out, steps) for steps in ahead])
        for name, f in rivals.items()
    }
    ours, linear = _relative(model, held_out), _relative(rivals["linear"], held_out)
    if unknown := _unknown_effect(model, held_out, ours):
        fault = f"{unknown}; record with controls that vary freely and move the machine"
    elif ours > 0.25 or ours > max(1.25 * linear, 0.02):
        fault = (
            "check that the velocities match the positions in order and sign, that all angles are"
            " declared and that dt is short enough, or else record more"
        )
    else:
        fault = ""
    verdict = (
        f"{JUDGED * model.dt:g} s ahead, the model's held-out error is {ours:.1%} of the motion"
        f" (a linear model's: {linear:.1%}). "
        + (
            f"It is not good enough to plan on: {fault}."
            if fault
            else "It is good enough to plan on."
        )
    )
    p, span = len(model.blend), min(2 * JUDGED, len(longest.u))
    starts = np.arange(0, min(len(longest.u), 500) - span + 1, span)
    paths = predict(model, longest.x[starts], longest.u[starts[:, None] + np.arange(span)])
    paths = np.concatenate([longest.x[starts, None], paths], axis=1)[:, :, :p]
    predicted = list(zip(starts.tolist(), paths, strict=True))
    recorded = longest.x[: starts[-1] + span + 1, :p]
    return Fit(final, model.dt * np.array(ahead), errors, not fault, verdict, recorded, predicted)


def table(fit: Fit) -> str:
    """The RMS errors by horizon, a block for each position."""
    lines = []
    for i in range(fit.recorded.shape[1]):
        lines.append(f"Held-out RMS error of {fit.model.names[i]}")
        for name, row in {
            "seconds ahead": fit.ahead,
            **{k: e[:, i] for k, e in fit.errors.items()},
        }.items():
            lines.append(f"  {name:<14}" + "".join(f"{value:10.3g}" for value in row))
    return "\n".join(lines)
