"""What a planner returns: a trajectory, and one feedback law for every time step."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ocrl.support import Array, storage
from ocrl.support.arguments import vector, whole
from ocrl.support.task import wrap


@dataclass(frozen=True, eq=False)
class Plan:
    """Call it as `plan(k, x)` for the control at step k >= 0 in the measured state x."""

    x: Array  # (N + 1, n): x* of Pritzkoleit et al. (18)
    u: Array  # (N, m): u*
    K: Array  # (N, m, n): the gains of (18)
    K_hold: Array  # (m, n): K_N = K_LQR of (34)-(36); zero where no gain can hold the goal
    goal: Array  # x_e
    u_goal: Array  # u_e
    u_bounds: Array  # (2, m): low and high
    angles: Array
    dt: float
    cost: float  # J of (3), on the model that it was planned on
    converged: bool  # a local optimum that keeps within x_bounds and gets to the goal
    reason: str  # why the planner stopped, and what is wrong with the plan
    iterations: int

    def __call__(self, k: int, x: Any) -> Array:
        k, x = whole("k", k, 0), vector("x", x, len(self.goal))
        if k < len(self.u):
            u = self.K[k] @ wrap(x - self.x[k], self.angles) + self.u[k]  # (18)
        else:
            u = self.K_hold @ wrap(x - self.goal, self.angles) + self.u_goal  # (36)
        return u.clip(*self.u_bounds)

    def __repr__(self) -> str:
        return f"<Plan of {len(self.u)} steps, cost {self.cost:.6g}: {self.reason}>"

    def save(self, path: str | Path) -> None:
        """Write the plan for `load_controller`."""
        storage.save(path, "controller", {f.name: getattr(self, f.name) for f in fields(self)})


def load_controller(path: str | Path) -> Plan:
    """Read what `Plan.save` or a command wrote."""
    return Plan(**storage.load(path, "controller", [f.name for f in fields(Plan)]))
