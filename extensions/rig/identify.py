"""From recordings of a real machine to a model, and to an honest verdict on it.

Real data defeat the one-step fit (13): they are noisy, the noise is fed back into the controls, and
the machine gets bumped. So the loss here predicts several steps and is robust, and held-out
stretches choose the width of the low-pass filter and the decay of the network.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ocrl.dynamics import Array, Function, Model, Stretch, nonzero, samples
from ocrl.extensions.functions.arguments import check_size, indices, positive, whole
from ocrl.extensions.functions.batching import batched
from ocrl.extensions.learning.model_files import Judged
from ocrl.extensions.learning.options import Options
from ocrl.extensions.learning.training import fit_model
from ocrl.extensions.rig.recordings import Recording, own_time, resample, stretches

HORIZON = 5, 10  # the loss predicts half the machine's own time, within these numbers of steps
AHEAD = (1, 2, 5, 10, 20, 50)  # steps at which the errors are reported
WIDTHS = (0.0, 0.5, 1.0)  # of the filter, in the machine's own time
STIFF, FREE = 100.0, 1.0  # the network's decay
CLEARLY = 0.5  # of the error: what a freer network or a wider filter must reach, as both flatter
TYPICAL = 0.8  # the share of the motion that an error covers; the rest may have been bumped
GOOD, SMALL = 0.25, 0.1  # of the motion; an error that is not small must match a linear model's
ROUNDING = 1e-3  # of the motion; smaller errors are all alike
LEAST_STEPS, MOST_JUDGED = 60, 500  # steps of data; steps in the machine's own time

Trial = tuple[Model, list[Stretch], list[Stretch]]  # a model, its data, and data it has not seen


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model, and its errors on data that it was not trained on."""

    model: Judged
    ahead: Array  # (H,) seconds
    errors: dict[str, Array]  # (H, p) RMS of each position, for "model", "linear" and "no motion"
    good: bool  # whether it is good enough to plan on
    verdict: str
    recorded: Array  # (T, p): the positions (or states) of a held-out stretch, filtered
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
    """Fit a model of the positions and then their velocities (17), or of the states (8).

    angles: which positions or states are angles.
    dt: the model's step; by default 0.02 s, or longer for slow recordings and slow machines.
    test: recordings to report the errors on; by default, a fifth of the data held out.
    """
    recordings, test = ([r] if isinstance(r, Recording) else list(r) for r in (recordings, test))
    names = _names(recordings, test)
    first, rng = recordings[0], np.random.default_rng(whole("seed", seed, 0))
    angles = indices("angles", angles, p := first.measured.shape[1])
    pieces, tests = ([s for r in rs for s in stretches(r, angles)] for rs in (recordings, test))
    seconds = own_time(pieces)
    dt = _step(dt, max(r.step for r in recordings + test), seconds)
    steps = max(round(seconds / dt), 2)
    say(f"{len(pieces)} stretch(es) without a gap; steps of {dt:g} s; own time {seconds:.2g} s")

    def attempt(data: list[Stretch], decay: float) -> Model:
        mechanical, horizon = first.kind == "positions", int(np.clip(steps // 2, *HORIZON))
        recipe = Options(mechanical=mechanical, horizon=horizon, robust=True, decay=decay)
        return fit_model(data, dt, angles, recipe, rng)

    def candidate(width: float, decay: float) -> tuple[float, float, float, Model | None]:
        train, held_out = _split(resample(pieces, dt, width), steps)
        if not held_out:
            return np.inf, width, decay, None
        model = attempt(train, decay)
        off, motion = (misses(f, held_out, steps)[:, :p].mean(axis=0) for f in (model, _still))
        error = float(np.mean(off / nonzero(motion)))
        say(f"filter {width:.2g} s, decay {decay:g}: mean held-out error {error:.1%} of the motion")
        return error, width, decay, model

    best = min(candidate(share * seconds, STIFF) for share in WIDTHS)
    while best[1] >= seconds and (wider := candidate(2 * best[1], STIFF))[0] < CLEARLY * best[0]:
        best = wider  # noise still dominates
    freer = candidate(best[1], FREE)
    _, width, decay, model = freer if freer[0] < CLEARLY * best[0] else best
    data = resample(pieces, dt, width)
    tested = [s for s in resample(tests, dt, width) if len(s.u) >= steps]
    if model is None or (test and not tested):
        raise ValueError(
            f"too little data: {LEAST_STEPS} steps of {dt:g} s are needed, in stretches of"
            f" {2 * max(steps, HORIZON[0])} or more without a gap; record for longer or lower dt"
        )
    final, (train, held_out) = attempt(data, decay), _split(data, steps)
    trials = {"held-out": (model, train, held_out)}
    if test:
        trials["test"] = final, data, tested
    good, verdict = _judge(final, data, trials, steps, p)
    judged = Judged(**vars(replace(final, names=np.array(names))), good=good, verdict=verdict)
    return _report(judged, *trials["test" if test else "held-out"], steps, p)


def _names(recordings: list[Recording], test: list[Recording]) -> list[str]:
    """Of the model's states and controls, which every recording must have."""
    forms = {(r.kind, r.measured.shape[1], r.controls.shape[1]) for r in recordings + test}
    if len(forms) != 1 or not recordings:
        raise ValueError(f"give recordings with equal numbers of states and controls: {forms}")
    ((kind, p, m),), (_, *names) = forms, recordings[0].columns
    if kind == "positions" and recordings[0].velocities is None:
        names = [*names[:p], *(f"d({name})/dt" for name in names[:p]), *names[-m:]]
    check_size(len(names) - m, m)
    return names


def _step(dt: float | None, slowest: float, seconds: float) -> float:
    usual = float(f"{max(0.02, slowest, seconds / AHEAD[-1]):.2g}")
    dt = usual if dt is None else positive("dt", dt)
    if dt < 0.9 * slowest:
        raise ValueError(f"dt = {dt:g} s is finer than the slowest recording's {slowest:.3g} s")
    if dt < seconds / MOST_JUDGED:
        raise ValueError(f"dt = {dt:g} s is too fine for so slow a machine; try {usual:g} s")
    return dt


def _split(data: list[Stretch], steps: int) -> tuple[list[Stretch], list[Stretch]]:
    """Cut the data into some twenty blocks and hold out every fifth; none, if there are too few."""
    total, least = sum(len(s.u) for s in data), 2 * max(steps, HORIZON[0])
    train: list[Stretch] = []
    held_out: list[Stretch] = []
    count = 0
    for s in data if total >= LEAST_STEPS else []:
        for block in np.array_split(
            np.arange(len(s.u)), max(len(s.u) // max(total // 20, least), 1)
        ):
            a, b = block[0], block[-1] + 1
            count += len(block) >= least
            out = len(block) >= least and count % 5 == 2
            (held_out if out else train).append(Stretch(s.x[a : b + 1], s.u[a:b], s.kept[a:b]))
    return train, held_out


def predict(f: Function, x: Array, u: Array) -> Array:
    """The states (S, H, n) that f predicts from starts x (S, n) under controls u (S, H, m)."""
    step, states = batched(f, x[0], u[0, 0]), [x]
    with np.errstate(all="ignore"):
        for k in range(u.shape[1]):
            states.append(step(states[-1], u[:, k]))
    return np.stack(states[1:], axis=1)


def misses(f: Function, data: list[Stretch], steps: int) -> Array:
    """How far off f is in each state, `steps` ahead, from every start (or a draw from them)."""
    x, u, end = samples(data, np.random.default_rng(0), steps)
    error = np.abs(predict(f, x, u.reshape(len(x), steps, -1))[:, -1] - end)
    return np.nan_to_num(error, nan=1e6).clip(max=1e6)


def _still(x: Array, u: Array) -> Array:
    return x


def _relative(
    f: Function, data: list[Stretch], steps: int, p: int, least: Array | float = 0
) -> float:
    """The typical error of the first p states, as a share of their motion, or of `least`."""
    error, motion = (misses(g, data, steps)[:, :p] for g in (f, _still))
    shares = [
        np.quantile(e / np.maximum(d, floor), TYPICAL, weights=d, method="inverted_cdf")
        for e, d, floor in zip(error.T, motion.T, least + np.full(p, 1e-12), strict=True)
        if d.any()
    ]
    return float(min(np.sqrt(np.mean(np.square(shares))), 99)) if shares else 99


def _linear_model(data: list[Stretch]) -> Function:
    """x' = A x + B u + c by least squares."""
    x, u, end = samples(data, np.random.default_rng(0), most=100_000)
    W = np.linalg.lstsq(np.column_stack([x, u, np.ones(len(x))]), end - x)[0].T
    n = x.shape[1]
    return lambda x, u: x + W[:, :n] @ x + W[:, n:-1] @ u + W[:, -1]


def _unknown_effect(model: Model, data: list[Stretch], steps: int, p: int) -> str:
    """A model can predict well and yet not know what a control does. If so, say why."""
    x, controls = np.hsplit(model.seen, [data[0].x.shape[1]])
    waves = np.sin(x[:, model.angles]), np.cos(x[:, model.angles])
    state, error = np.column_stack([x, *waves, np.ones(len(x))]), _relative(model, data, steps, p)
    for i, u in enumerate(controls.T):
        free = u - state @ np.linalg.lstsq(state, u)[0]
        if free.std() <= 0.15 * u.std() + 1e-9 * np.abs(u).max():
            return f"control {i + 1} is constant or follows the state"
        others = np.arange(len(controls.T)) != i
        without = [s._replace(u=np.where(others, s.u, u.mean())) for s in data]
        if error < GOOD and _relative(model, without, steps, p) < 1.1 * max(error, ROUNDING):
            return f"control {i + 1} has no effect that the data show"
    return ""


def _judge(
    final: Model, data: list[Stretch], trials: dict[str, Trial], steps: int, p: int
) -> tuple[bool, str]:
    """Test files can show that predictions fail. All else is judged on the model's own data."""
    usual = misses(_still, data, steps)[:, :p].mean(axis=0)  # a machine at rest refutes nothing
    said, fault = [], ""
    for name, (model, train, unseen) in trials.items():
        ours, linear = (
            _relative(f, unseen, steps, p, usual) for f in (model, _linear_model(train))
        )
        said.append(f"{ours:.1%} of the motion on the {name} data (a linear model's: {linear:.1%})")
        if ours > GOOD or ours > max(1.25 * linear, SMALL):
            fault = (
                "check that the columns hold the whole state, in the right order and sign, that all"
                " angles are declared and that dt is short enough, or else record more"
            )
    if unknown := _unknown_effect(final, data, steps, p):
        fault = f"{unknown}; record with controls that vary freely and move the machine"
    ruling = f"not good enough to plan on: {fault}" if fault else "good enough to plan on"
    ahead = f"{steps * final.dt:.3g} s ahead"
    return not fault, f"{ahead}, the model's error is {' and '.join(said)}. It is {ruling}."


def _report(
    final: Judged, model: Model, train: list[Stretch], unseen: list[Stretch], steps: int, p: int
) -> Fit:
    """The errors of `model`, which has not seen `unseen`, beside `final`, which may have."""
    shown = max(unseen, key=lambda s: len(s.u) * np.ptp(s.x[:, 0]))
    ahead = [k for k in AHEAD if k <= max(len(s.u) for s in unseen)]
    rivals: dict[str, Function] = {
        "model": model,
        "linear": _linear_model(train),
        "no motion": _still,
    }
    errors = {
        name: np.array([np.sqrt(np.mean(misses(f, unseen, k)[:, :p] ** 2, axis=0)) for k in ahead])
        for name, f in rivals.items()
    }
    starts = np.arange(0, len(shown.u) - steps + 1, steps)[:25]
    paths = predict(model, shown.x[starts], shown.u[starts[:, None] + np.arange(steps)])
    paths = np.concatenate([shown.x[starts, None], paths], axis=1)[:, :, :p]
    predicted = list(zip(starts.tolist(), paths, strict=True))
    recorded = shown.x[: starts[-1] + steps + 1, :p]
    seconds = model.dt * np.array(ahead)
    return Fit(final, seconds, errors, final.good, final.verdict, recorded, predicted)
