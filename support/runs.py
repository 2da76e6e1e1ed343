"""A series of episodes: when Algorithm 3 has "converged", which the paper leaves open."""

import traceback
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ocrl.support import Function
from ocrl.support.episodes import Episode, Plant, describe

WORTHWHILE = 0.01  # the share of the cost that another episode must promise to save
FAILURE = 1 / 4  # of an episode without a gain: a failure shows the model what it got wrong
STUCK = 3  # episodes in a row that fail, and teach nothing


@dataclass(frozen=True, eq=False)
class Run:
    """What `mbrl` learned. `controller` and `model` are None if it stopped before it had one."""

    controller: Any  # the best plan that was tried on the plant
    model: Any  # the last one fitted
    episodes: list[Episode]
    success: bool  # whether the plant was seen to reach the goal under the controller, and hold it
    reason: str  # why learning stopped
    interrupted: bool = False  # by Ctrl-C or an exception

    def __repr__(self) -> str:
        seconds = sum(e.seconds for e in self.episodes)
        return f"<Run of {len(self.episodes)} episodes, {seconds:.4g} s: {self.reason}>"


def best_episode(episodes: Sequence[Episode]) -> Episode | None:
    """Of those with a plan: one that held, then one that reached the goal, then the cheapest."""
    dropped = [e.plan for e in episodes if e.held is False and not e.fault]

    def rank(e: Episode) -> tuple[bool, bool, float]:
        return not e.held, not e.success or any(e.plan is plan for plan in dropped), e.cost

    return min((e for e in episodes if e.plan is not None), key=rank, default=None)


def confirming(plant: Plant, apply: Function, limit: int, patience: int) -> Function:
    """Wrap step 3: once learning has no more to gain, try the best plan again, with a hold."""

    def step_3(new: Any, model: Any, data: list[Episode]) -> Episode:
        tried = [i for i, e in enumerate(data) if e.held is not None]
        since = data[tried[-1] + 1 :] if tried else data
        best, last_chance = best_episode(since), spent(data) > limit - 2
        if best is None or not best.near_the_goal:
            return plant.hold(new) if last_chance else apply(new, model, data)
        margin = WORTHWHILE * abs(best.cost)
        if best.success:
            first = next(
                i for i, e in enumerate(since) if e.success and e.cost <= best.cost + margin
            )
            idle = sum(1 if e.success else FAILURE for e in since[first:])
            done = new.cost > best.cost - margin or idle >= patience
            return plant.hold(best.plan) if done or last_chance else apply(new, model, data)
        # If the cost is content to end short of the goal, (36) may still do the rest.
        done = abs(new.cost - best.cost) < margin and not plant.task.at_goal(new.x)
        return plant.hold(new) if done or last_chance else apply(new, model, data)

    return step_3


def spent(episodes: Sequence[Episode]) -> float:
    """How many episodes count against the limit. A short exploration is a part of one."""
    return sum(1 if e.plan else min(max(len(e.u), 1) / e.task.steps, 1) for e in episodes)


def until_converged(episodes: Iterator[Episode], limit: int, on_episode: Function) -> Run:
    """Collect episodes until one has held the goal. Whatever stops this, they are not lost."""
    seen: list[Episode] = []
    reason, error = f"stopped at the limit of {limit} episodes", None
    try:
        for episode in episodes:
            seen.append(episode)
            on_episode(episode)
            if error := episode.fault:
                break
            if episode.held:
                if spent(seen) <= limit - 1:
                    reason = "converged: no better plan is in sight"
                reason += f", and the best one {episode.outcome}"
                break
            idle = [e.plan and not (e.success or e.ending or e.kept.any()) for e in seen[-STUCK:]]
            if all(idle):
                reason = "stuck: the model predicts the plant, but its best plan misses the goal"
                break
            if spent(seen) > limit - 1 or (len(seen) > STUCK and not any(len(e.u) for e in seen)):
                break
    except (KeyboardInterrupt, Exception) as raised:
        if not seen:
            raise
        error = raised
    if not any(len(e.u) for e in seen) and not isinstance(error, KeyboardInterrupt):
        raise ValueError(f"no step could be learned from: {seen[-1].ending}") from error
    if isinstance(error, Exception):
        trace = "".join(traceback.format_exception(error))
        warnings.warn(f"Learning stopped early, and returns the run so far.\n{trace}", stacklevel=3)
    best, controller = best_episode(seen), None
    if best is not None:
        last = [e for e in seen if e.plan is best.plan][-1]
        verdict = f"on the plant: {last.outcome}"
        controller = replace(best.plan, converged=bool(best.held), reason=verdict)
    reason = describe(error) if error else reason
    return Run(controller, seen[-1].model, seen, bool(best and best.held), reason, bool(error))
