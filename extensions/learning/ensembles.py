"""Several models, each fitted to its own draw from the data: Pritzkoleit et al., section 7."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import autograd.numpy as np

from ocrl.dynamics import Array, Model
from ocrl.extensions import storage


@storage.storable
@dataclass(frozen=True, eq=False)
class Ensemble:
    """An f(x, u) that is the mean of its members. They share `dt`, `names` and the scales."""

    members: list[Any]

    def __call__(self, x: Any, u: Any, k: int = 0) -> Array:
        return np.mean(np.array([member(x, u) for member in self.members]), axis=0)

    def __getattr__(self, name: str) -> Any:
        if name not in (*Model.__dataclass_fields__, "n"):
            raise AttributeError(f"an ensemble has no {name}")
        return getattr(self.members[0], name)

    @property
    def fitted_params(self) -> Array:
        return np.mean([member.fitted_params for member in self.members], axis=0)

    def save(self, path: str | Path) -> None:
        storage.save_model(path, self)
