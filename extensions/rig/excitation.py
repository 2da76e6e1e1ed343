"""A model can predict well and yet not know what a control does. These checks find out."""

from collections.abc import Sequence

import numpy as np

from ocrl.dynamics import MAX_SAMPLES, Array, Stretch, nonzero
from ocrl.extensions.history.model import HistoryModel
from ocrl.extensions.history.state import History, Rows
from ocrl.extensions.rig.recordings import Recording

OF_THE_STATE = 0.15  # of a control's spread: if the state leaves less of it, it follows the state
OF_THE_PAST = 0.05  # likewise of its changes, for what past measurements leave
MEMORY = 32  # recorded steps of a controller's filter


def follows_the_state(model: HistoryModel) -> Array:
    """Which controls are nearly a function of the whole state."""
    x, u = model.seen[:, : model.history.p], model.seen[:, model.n :]
    state = np.column_stack([x, np.sin(x[:, model.angles]), np.cos(x[:, model.angles])])
    return np.array([_left(control, state) <= OF_THE_STATE * control.std() for control in u.T])


def follows_the_past(pieces: Sequence[Recording]) -> Array:
    """Which controls are constant, repeat another, or come from feedback alone, such as a PID's.

    Such data show the controller as much as the plant. A smooth test signal can be predicted from
    the outputs too, but it is told apart since its own past predicts it as well.
    """
    data = Rows.of([Stretch(r.sensors, r.controls[:-1], r.time) for r in pieces])
    p, m = data.y.shape[1], data.u.shape[1]
    memory = min(MEMORY, data.age.max() // (4 * p))
    rows = data.starts(1, max(memory, 1), MAX_SAMPLES)
    past = data.states(History(p, m, memory, 0, 1.0), rows)
    integral = np.column_stack([np.cumsum(data.y, axis=0)[rows], rows])
    controls, found = data.u[data.left > 0], []
    for i, u in enumerate(data.u.T):
        change = OF_THE_PAST * np.std(u[rows] - u[rows - 1])
        alone = _left(controls[:, i], np.delete(controls, i, axis=1))
        by_itself = _left(u[rows], u[rows[:, None] - 1 - np.arange(memory)])
        by_feedback = _left(u[rows], np.hstack([past, integral]))
        found.append(by_feedback < min(change, by_itself / 2) or alone <= change)
    return np.array(found)


def _left(u: Array, causes: Array) -> float:
    """The deviation that least squares leaves of u, beyond rounding."""
    causes = causes - causes.mean(axis=0)
    causes /= nonzero(causes.std(axis=0))
    free = u - u.mean() - causes @ np.linalg.lstsq(causes, u - u.mean())[0]
    return max(float(free.std() - 1e-9 * np.abs(u).max()), 0.0)
