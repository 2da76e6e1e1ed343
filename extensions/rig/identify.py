"""From recordings of a real machine to a model: choose the step, try the candidates, and judge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ocrl.extensions import Say
from ocrl.extensions.functions.arguments import check_size, indices, positive, whole
from ocrl.extensions.history.choosing import BETTER, Best, Contest, best_orders
from ocrl.extensions.history.fitting import linear
from ocrl.extensions.history.model import Orders
from ocrl.extensions.history.state import Rows
from ocrl.extensions.rig.candidates import Candidates
from ocrl.extensions.rig.noise import sensor_noise
from ocrl.extensions.rig.recordings import (
    Recording,
    own_time,
    resample,
    same_turn,
    stretches,
)
from ocrl.extensions.rig.verdict import Fit, Trial, report

ORDERS = (1, 2, 3, 4, 6, 8, 12, 16)  # of an ARX model: how many outputs and controls it sees
LEAST_STEPS, SHORTEST = 60, 10  # steps of data, and of a stretch that counts towards them
MOST_JUDGED = 500  # steps in the machine's own time


@dataclass(frozen=True, eq=False)
class Baseline:
    """The raw data at one step, and the ARX model that predicts them best."""

    dt: float
    contest: Contest
    orders: Orders
    error: float


def fit(
    recordings: Recording | Sequence[Recording],
    *,
    angles: Sequence[int] = (),
    dt: float | None = None,
    test: Recording | Sequence[Recording] = (),
    seed: int = 0,
    say: Say = lambda line: None,
) -> Fit:
    """Fit a model of the positions and their velocities (17), of the states (8), or of outputs.

    angles: which of the positions, states or outputs are angles.
    dt: the model's step; by default, one that suits the machine and its recordings.
    test: recordings to report the errors on; by default, a part of the data held out.
    """
    recordings, test = ([r] if isinstance(r, Recording) else list(r) for r in (recordings, test))
    outputs, controls = _names(recordings, test)
    first, rng = recordings[0], np.random.default_rng(whole("seed", seed, 0))
    angles = indices("angles", angles, first.measured.shape[1])
    pieces, tests = (
        [s for r in rs for s in stretches(same_turn(r, first, angles), angles)]
        for rs in (recordings, test)
    )
    seconds = own_time(pieces, angles)
    search = first.kind == "outputs" and not angles  # an ARX model is no guide to a linkage
    steps = _steps(dt, search, max(r.step for r in recordings + test), seconds)
    base = _best_baseline(pieces, steps, seconds)
    dt, contest, tested = base.dt, base.contest, resample(tests, base.dt)
    if test and not (tested and len(contest.starts(Rows.of(tested)))):
        raise _too_little(dt, contest.steps)
    say(f"{len(pieces)} stretch(es) without a gap; steps of {dt:g} s; own time {seconds:.2g} s")

    best = Best(contest, say)
    candidates = Candidates(best, pieces, seconds, dt, angles, rng)
    if first.kind == "outputs":
        candidates.for_outputs(base.orders)
    else:
        candidates.for_states()
    model = best.final()
    names = np.array(model.history.names(outputs, controls))
    model = replace(model, names=names, noise=sensor_noise(pieces))
    trials = {
        "held-out": [
            Trial(tried, linear(train, base.orders, dt), held_out)
            for tried, (train, held_out) in zip(best.models, best.folds, strict=True)
        ]
    }
    if test:
        trials["test"] = [Trial(model, linear(contest.data, base.orders, dt), Rows.of(tested))]
    return report(model, contest, trials, pieces)


def _names(recordings: list[Recording], test: list[Recording]) -> tuple[list[str], list[str]]:
    """Of the model's outputs and controls, which every recording must have."""
    forms = {(r.kind, r.measured.shape[1], r.controls.shape[1]) for r in recordings + test}
    if len(forms) != 1 or not recordings:
        raise ValueError(f"give recordings with equal numbers of states and controls: {forms}")
    ((kind, _, m),) = forms
    outputs = list(recordings[0].columns[1:-m])
    if kind == "positions" and recordings[0].velocities is None:
        outputs += [f"d({name})/dt" for name in outputs]
    check_size(len(outputs), m)
    return outputs, list(recordings[0].columns[-m:])


def _steps(dt: float | None, search: bool, slowest: float, seconds: float) -> list[float]:
    """The steps to try, finest first. Those of a `search` are whole numbers of recorded steps."""
    if search:
        finest = float(f"{slowest:.3g}") * max(seconds / 32 // slowest, 1)
        coarser = [k * finest for k in (2, 4) if k * finest < seconds / 6]
        usual = [float(f"{step:.6g}") for step in (finest, *coarser)]
    else:
        least = 0.02 if seconds > 0.04 else seconds / 10
        usual = [float(f"{max(least, slowest, seconds / 50):.2g}")]
    if dt is None:
        return usual
    if (dt := positive("dt", dt)) < 0.9 * slowest:
        raise ValueError(f"dt = {dt:g} s is finer than the slowest recording's {slowest:.3g} s")
    if dt < seconds / MOST_JUDGED:
        raise ValueError(f"dt = {dt:g} s is too fine for so slow a machine; try {usual[0]:g} s")
    return [dt]


def _too_little(dt: float, steps: int) -> ValueError:
    return ValueError(
        f"too little data: {LEAST_STEPS} steps of {dt:g} s are needed, in stretches of"
        f" {max(2 * steps, SHORTEST)} or more without a gap; record for longer, or at a finer dt"
    )


def _best_baseline(pieces: list[Recording], dts: list[float], seconds: float) -> Baseline:
    """All steps predict equally far, and a coarser one must be clearly better."""
    ahead, best = dts[-1] * max(round(seconds / dts[-1]), 2), None
    for dt in dts:
        data, steps = resample(pieces, dt), round(ahead / dt)
        lengths = [len(s.u) for s in data if len(s.u) >= max(2 * steps, SHORTEST)]
        if sum(lengths) < LEAST_STEPS:
            break
        past = min(ORDERS[-1] - 1, int(np.median(lengths)) // 4)
        contest = Contest(Rows.of(data), steps, past, pieces[0].measured.shape[1])
        candidates = [Orders(order - 1, 0, order) for order in ORDERS if order - 1 <= past]
        errors = contest.linear_errors(candidates, delays=steps)
        orders = best_orders(errors)
        if not best or errors[orders][-1] < BETTER * best.error:
            best = Baseline(dt, contest, orders, errors[orders][-1])
    if not best or not best.contest.folds():
        raise _too_little(dts[0], round(ahead / dts[0]))
    return best
