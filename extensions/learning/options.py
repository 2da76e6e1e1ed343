"""The keywords of `ocrl.mbrl`, checked: the root's settings, and those of our additions."""

from dataclasses import dataclass, fields
from typing import Any, Self

from ocrl import PAPER, Settings
from ocrl.extensions.functions.arguments import not_negative, one_of, whole

MAX_UNITS = 64  # a training step grows with the cube of the weights
ROOT: dict[str, Any] = {  # with these, the root files do all the learning
    "shortcut": False,
    "network": True,
    "members": 1,
    "horizon": 1,
    "robust": False,
    "planner": "ilqr",
    "feedback": True,
    "hold": True,
}


@dataclass(frozen=True, kw_only=True)
class Options(Settings):
    """Equation numbers are those of Pritzkoleit et al."""

    # Our additions to the model. With a single network, `linear` is a first estimate beside it.
    units: int = 16
    networks: int = 1
    shortcut: bool = True  # rigid-body terms as a first estimate
    network: bool = True  # off, to show how little the first estimate does alone
    members: int = 1  # models in the ensemble, each fitted to its own draw from the data
    horizon: int = 1  # steps that the loss predicts
    robust: bool = False  # let large errors count linearly, for machines that were bumped
    # To planning
    planner: str = "collocation"  # or "ilqr"
    reserve: bool = True  # collocation plans a little inside the bounds
    distrust: float = 0.0  # the cost of the ensemble's disagreement, as a share of the start's
    feedback: bool = True  # off, to show what the gains of (18) do
    hold: bool = True  # likewise, the hand-over to (36)

    def __post_init__(self) -> None:
        one_of("planner", self.planner, ("collocation", "ilqr"))
        for name in ("units", "networks", "members", "horizon", "iterations", "max_episodes"):
            object.__setattr__(self, name, whole(name, getattr(self, name), 1))
        if self.units > MAX_UNITS:
            raise ValueError(f"units = {self.units} is past the limit of {MAX_UNITS} in a layer")
        if not (self.network or self.shortcut or self.linear):
            raise ValueError("network=False leaves no model: set shortcut or linear")
        if self.networks > 1 and not self.fits_the_network_alone:
            raise ValueError("several networks need shortcut=False, and the plain loss (13)")
        super().__post_init__()
        not_negative("epsilon", self.epsilon, 1)
        if not_negative("distrust", self.distrust, 1) and self.members < 2:
            raise ValueError("distrust needs an ensemble: set members to 2 or more")

    @classmethod
    def read(cls, keywords: dict[str, Any], paper: bool = False, prior: bool = False) -> Self:
        """Without an estimate, the default is the root's: the mean of several small networks."""
        if unknown := set(keywords) - set(known := [f.name for f in fields(cls)]):
            raise ValueError(f"mbrl has no setting {sorted(unknown)}; it has {known}")
        if paper:
            keywords = ROOT | PAPER | {"reserve": False} | keywords
        options = cls(**keywords)
        if prior and options.networks > 1:
            raise ValueError("several networks do not go with a prior")
        single = prior or options.units > cls.units or keywords.get("networks") == 1
        if single or not options.fits_the_network_alone:
            return options
        several: dict[str, Any] = {"networks": Settings.networks, "units": Settings.units}
        return cls(**several | keywords)

    @property
    def fits_the_network_alone(self) -> bool:
        """On the plain loss (13)."""
        return self.network and not (self.shortcut or self.robust) and self.horizon == 1

    @property
    def has_an_estimate(self) -> bool:
        return self.shortcut or (self.linear and self.networks == 1)

    def match(self, values: dict[str, Any]) -> bool:
        return all(getattr(self, name) == value for name, value in values.items())
