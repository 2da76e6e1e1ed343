"""Open a stored model, in any form and of any release."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ocrl.dynamics import Function, Model, Scale
from ocrl.extensions import storage
from ocrl.extensions.history.model import HistoryModel
from ocrl.extensions.history.state import History
from ocrl.extensions.learning.ensembles import Ensemble
from ocrl.extensions.learning.poles import CartPrior
from ocrl.extensions.learning.priors import Corrected, FrictionAware
from ocrl.extensions.learning.rigid_bodies import RigidBodies


@storage.storable
@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Judged(Corrected):
    """How format 2 stored a model of recordings, with what `fit` said of it."""

    good: bool
    verdict: str


def load_model(path: str | Path, prior: Function | None = None) -> Any:
    """Read a saved model. One that was learned on a prior of your own needs that `prior` again."""
    arrays = storage.load(path, "model")
    marks = [str(a) for name, a in arrays.items() if name.endswith(":class") or name == "prior"]
    if prior is None and {"function", "own"} & set(marks):
        raise ValueError(f"{path} was learned on a prior: call load_model(path, prior=...) with it")
    with storage.reading(path, "model"):
        model = storage.rebuild(arrays, prior) if ":class" in arrays else _format_1(arrays, prior)
        model(*np.split(model.seen[0], [model.n]))  # the parts must fit
    return model


def with_history(model: Any) -> HistoryModel:
    """Any model as one with a history. That of a whole state needs nothing of the past."""
    if isinstance(model, HistoryModel):
        return model
    n, size = model.n, len(model.names)
    history, inputs = History(n, size - n, 0, 0, model.dt), np.arange(size)
    new = HistoryModel(
        core=model, history=history, inputs=inputs, seen=model.seen, names=model.names
    )
    return replace(new, good=model.good, verdict=model.verdict) if type(model) is Judged else new


def _format_1(a: dict[str, Any], prior: Function | None) -> Any:
    """Format 1 had one flat set of arrays for all forms, with a row of weights for each member."""
    waves = (0, 2 * len(a["angles"]))
    mean, spread = (np.delete(a[name], a["angles"]) for name in ("mean", "spread"))
    parts = {name: a[name] for name in ("dt", "angles", "blend", "sizes", "activation")}
    parts["inputs"] = Scale(np.pad(mean, waves), np.pad(spread, waves, constant_values=1.0))
    parts["outputs"] = Scale(a["change_mean"], a["change_spread"])
    parts |= {"seen": a["seen"], "names": a["names"], "weights": np.empty(0)}
    model, guess = Model(**parts), a["prior_params"]
    prior = {"none": None, "own": prior, "cart": CartPrior(a["dt"])}[a["prior"]]
    if a["links"].size:
        form = FrictionAware(**parts | {"seen": a["seen"][:0]}, slips=a["slips"])
        size = np.hypot(a["mean"], a["spread"])
        prior = RigidBodies(form, size, a["links"], a["turns"], a["pushed"])
        guess = np.zeros(prior.count())
    if prior is not None:
        model = Corrected(
            **parts, slips=a["slips"], prior=prior, guess=guess, remainder=a["network_spread"]
        )
    members = [replace(model, weights=weights) for weights in a["weights"]]
    return members[0] if len(members) == 1 else Ensemble(members)
