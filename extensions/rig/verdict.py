"""How well a fitted model predicts, and whether that is good enough to plan on.

Every prediction here is causal: it starts from the samples up to its own time, and is compared with
what was recorded, unfiltered. A controller has no more than that.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ocrl.dynamics import Array
from ocrl.extensions.history.choosing import Contest
from ocrl.extensions.history.fitting import predictions
from ocrl.extensions.history.model import HistoryModel
from ocrl.extensions.history.state import Rows
from ocrl.extensions.rig.excitation import follows_the_past, follows_the_state
from ocrl.extensions.rig.recordings import Recording

AHEAD = (1, 2, 5, 10, 20, 50)  # steps at which the errors are reported
SHOWN = 30  # own times of a recording that the figure shows
TYPICAL = 0.8  # the share of the motion that an error covers; the rest may have been bumped
GOOD, SMALL = 0.25, 0.1  # of the motion; an error that is not small must be near the ARX's
ROUNDING = 1e-3  # of the motion; smaller errors are all alike


class Trial(NamedTuple):
    """Two models of the same data, and other data that neither has seen."""

    model: HistoryModel
    arx: HistoryModel
    unseen: Rows


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted model, and its errors on data that it was not trained on."""

    model: HistoryModel
    ahead: Array  # (H,) seconds
    errors: dict[str, Array]  # (H, p) RMS, for "model", "linear" (the best ARX) and "no motion"
    good: bool  # whether it is good enough to plan on
    verdict: str
    recorded: Array  # (T, p): the positions, states or outputs along a part of a recording
    predicted: list[tuple[int, Array]]  # where that was held out: (first step, predictions)


def report(
    model: HistoryModel,
    contest: Contest,
    trials: dict[str, list[Trial]],
    pieces: list[Recording],
) -> Fit:
    """The errors are those of the last trials. `model` itself may have seen their data."""
    good, verdict = judge(model, contest, trials, pieces)
    *_, shown = trials.values()
    errors: dict[str, list[Array]] = {"model": [], "linear": [], "no motion": []}
    ahead = []
    for steps in AHEAD:
        if misses := _misses(replace(contest, steps=steps), shown):
            ahead.append(steps * model.dt)
            for rows, miss in zip(errors.values(), misses, strict=True):
                rows.append(np.sqrt(np.mean(miss**2, axis=0)))
    model = replace(model, good=good, verdict=verdict)
    tables = {name: np.array(rows) for name, rows in errors.items()}
    return Fit(model, np.array(ahead), tables, good, verdict, *_example(contest, shown))


def _misses(contest: Contest, trials: list[Trial]) -> list[Array]:
    """Of the model, of the ARX model and of "no motion"; none, if no stretch is long enough."""
    parts = [
        (contest.misses(model, unseen), contest.misses(arx, unseen), contest.motion(unseen, rows))
        for model, arx, unseen in trials
        if len(rows := contest.starts(unseen))
    ]
    return [np.vstack(part) for part in zip(*parts, strict=True)]


def _typical(misses: Array, motion: Array, least: Array | float) -> float:
    """The typical error as a share of the motion, or of `least`: rest refutes nothing."""
    shares = [
        np.quantile(e / np.maximum(d, floor), TYPICAL, weights=d, method="inverted_cdf")
        for e, d, floor in zip(
            misses.T, motion.T, least + np.full(len(motion.T), 1e-12), strict=True
        )
        if d.any()
    ]
    return float(min(np.sqrt(np.mean(np.square(shares))), 99)) if shares else 99


def judge(
    model: HistoryModel, contest: Contest, trials: dict[str, list[Trial]], pieces: list[Recording]
) -> tuple[bool, str]:
    """Test files can show that predictions fail. All else is judged on the model's own data."""
    whole_state = pieces[0].kind != "outputs"
    said, fault = [], ""
    for name, group in trials.items():
        *misses, motion = _misses(contest, group)
        ours, arx = (_typical(miss, motion, contest.usual) for miss in misses)
        said.append(f"{ours:.1%} of the motion on the {name} data (the best ARX's: {arx:.1%})")
        if ours > GOOD or ours > max(2 * arx, SMALL):
            fault = (
                "check the columns' order and signs, that all angles are declared and that dt is"
                " short enough, or else record more"
            )
            if contest.judged > 1:
                worst = (misses[0].mean(axis=0) / contest.usual).argmax()
                fault += f" ({str(model.names[worst])!r} is predicted worst)"
            if whole_state:
                fault = f"if the columns are not the whole state, use --outputs; otherwise {fault}"
    tied = follows_the_past(pieces) | (whole_state and follows_the_state(model))
    if unknown := _unknown_effect(model, contest, tied):
        fault = f"{unknown}; record with controls that vary freely and move the machine"
    ruling = f"not good enough to plan on: {fault}" if fault else "good enough to plan on"
    ahead = f"{contest.steps * model.dt:.3g} s ahead"
    return not fault, f"{ahead}, the model's error is {' and '.join(said)}. It is {ruling}."


def _unknown_effect(model: HistoryModel, contest: Contest, tied: Array) -> str:
    """Why the data do not show what some control does. The `tied` ones never varied freely."""
    data = contest.data
    motion = contest.motion(data, contest.starts(data))
    error = _typical(contest.misses(model, data), motion, 0)
    for i, u in enumerate(model.seen[:, model.n :].T):
        if tied[i]:
            return f"control {i + 1} is constant or follows the state or another control"
        without = replace(data, u=np.where(np.arange(len(tied)) != i, data.u, u.mean()))
        worse = _typical(contest.misses(model, without), motion, 0)
        if error < GOOD and worse < 1.1 * max(error, ROUNDING):
            return f"control {i + 1} has no effect that the data show"
    return ""


def _example(contest: Contest, trials: list[Trial]) -> tuple[Array, list[tuple[int, Array]]]:
    """A part of a stretch with much motion, and predictions wherever it was held out."""
    steps, data = contest.steps, trials[0].unseen
    y, stretch = data.y[:, : contest.judged], np.cumsum(data.age == 0)
    firsts = contest.starts(data)
    firsts = firsts - np.minimum(data.age[firsts], SHOWN * steps // 2)
    lasts = np.minimum(
        firsts + SHOWN * steps, np.searchsorted(stretch, stretch[firsts], "right") - 1
    )
    travelled = np.cumsum(np.abs(np.diff(y[:, 0], prepend=0)))
    best = (travelled[lasts] - travelled[firsts]).argmax()
    first, last = firsts[best], lasts[best]
    predicted: list[tuple[int, Array]] = []
    for model, _, unseen in trials:
        rows = unseen.starts(steps, contest.past, len(y))
        rows = rows[(first <= rows) & (rows <= last - steps)]
        rows = rows[(rows - rows[:1]) % steps == 0]
        if len(rows):
            paths = predictions(model, unseen, rows, steps)[:, :, : contest.judged]
            predicted += zip(
                (rows - first).tolist(), np.hstack([y[rows, None], paths]), strict=True
            )
    return y[first : last + 1], predicted
