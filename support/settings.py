"""The keywords of `ocrl.mbrl`, checked."""

from dataclasses import dataclass, fields
from typing import Any, Self

from ocrl.support.arguments import not_negative, one_of, positive, whole

MAX_UNITS = 64  # a training step grows with the cube of the weights


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Equation numbers are those of Pritzkoleit et al."""

    # The paper's own
    activation: str = "relu"  # or "tanh"
    units: int = 16  # in each of the two hidden layers
    decay: float = 1.0  # of the network's weights, relative to the error that remains
    standardize: bool = True  # (12)-(14)
    epsilon: float = 1e-5  # of (15): 0.3% of a typical change. 0 keeps every sample
    mechanical: bool | None = None  # (17); by default, if the data show positions and velocities
    trig: bool = True  # angles enter as sine and cosine
    max_episodes: int = 40
    # Our additions to the model
    euler: bool = False  # move the positions with the old velocity, as (17) is printed
    shortcut: bool = True  # rigid-body terms as a first estimate
    linear: bool = True  # without those, a linear one
    anchor: bool = True  # and samples that say what (5) does, until the goal has been visited
    network: bool = True  # off, to show how little the first estimate does alone
    members: int = 1  # models in the ensemble
    horizon: int = 1  # steps that the loss predicts
    robust: bool = False  # let large errors count linearly, for machines that were bumped
    # To planning
    planner: str = "collocation"  # or "ilqr"
    afresh: bool = True  # plan from scratch too, not only from the last plan
    short_first: bool = True  # iLQR does that over a short horizon first
    smooth: bool = True  # and takes the model's slopes over a width
    reserve: bool = True  # collocation plans a little inside the bounds
    distrust: float = 0.0  # the cost of the ensemble's disagreement, as a share of the start's
    feedback: bool = True  # off, to show what the gains of (18) do
    hold: bool = True  # likewise, the hand-over to (36)
    # To exploration
    white_noise: bool = False  # start with the paper's five episodes of uniform random controls
    end_early: bool = True  # end an episode once the plant has left the plan
    probe: bool = True  # and then push it a little, to see what the model got wrong there

    def __post_init__(self) -> None:
        one_of("activation", self.activation, ("relu", "tanh"))
        one_of("planner", self.planner, ("collocation", "ilqr"))
        for name in ("units", "members", "horizon", "max_episodes"):
            object.__setattr__(self, name, whole(name, getattr(self, name), 1))
        if self.units > MAX_UNITS:
            raise ValueError(f"units = {self.units} is past the limit of {MAX_UNITS} in a layer")
        if not (self.network or self.shortcut or self.linear):
            raise ValueError("network=False leaves no model: set shortcut or linear")
        positive("decay", self.decay)
        not_negative("epsilon", self.epsilon, 1)
        if not_negative("distrust", self.distrust, 1) and self.members < 2:
            raise ValueError("distrust needs an ensemble: set members to 2 or more")

    @classmethod
    def read(cls, keywords: dict[str, Any], paper: bool) -> Self:
        if unknown := set(keywords) - set(known := [f.name for f in fields(cls)]):
            raise ValueError(f"mbrl has no setting {sorted(unknown)}; it has {known}")
        return cls(**(PAPER if paper else {}) | keywords)

    @property
    def as_printed(self) -> bool:
        return all(getattr(self, name) == value for name, value in PAPER.items())


PAPER: dict[str, Any] = {  # every addition off
    "euler": True,
    "shortcut": False,
    "linear": False,
    "anchor": False,
    "network": True,
    "members": 1,
    "horizon": 1,
    "robust": False,
    "planner": "ilqr",
    "afresh": False,
    "reserve": False,
    "feedback": True,
    "hold": True,
    "white_noise": True,
    "end_early": False,
}
