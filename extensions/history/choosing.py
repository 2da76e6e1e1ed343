"""Choose between models by cross-validation: each predicts stretches that it was not fitted to."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ocrl.dynamics import MAX_SAMPLES, Array, nonzero
from ocrl.extensions import Say
from ocrl.extensions.history.fitting import best_delay, linear, predictions
from ocrl.extensions.history.model import HistoryModel, Orders
from ocrl.extensions.history.state import MAX_HISTORY, Rows

BLOCKS, FOLDS = 50, 5
JUDGED = 1000  # predictions in a fold, at most
ENOUGH = 10  # times the horizon: the motion that it takes to test a model
# The share of the error that another model must get below. The more flexible it is, the more it is
# flattered by held-out blocks that lie between those it was fitted to.
CLEARLY, BETTER, FAR_BETTER = 0.9, 0.8, 0.5

Recipe = Callable[[Rows], HistoryModel]  # a way to fit a model


class Fold(NamedTuple):
    train: Rows
    held_out: Rows


@dataclass(frozen=True, eq=False)
class Contest:
    """Predict so many `steps` ahead, from rows that have this much `past`."""

    data: Rows
    steps: int
    past: int
    judged: int  # how many of the outputs count

    def starts(self, data: Rows) -> Array:
        return data.starts(self.steps, self.past, JUDGED)

    def motion(self, data: Rows, rows: Array) -> Array:
        return np.abs(data.y[rows + self.steps] - data.y[rows])[:, : self.judged]

    @cached_property
    def usual(self) -> Array:
        """The mean motion of each output."""
        return nonzero(self.motion(self.data, self.starts(self.data)).mean(axis=0))

    def misses(self, model: HistoryModel, data: Rows) -> Array:
        rows = self.starts(data)
        ends = predictions(model, data, rows, self.steps)[:, -1]
        return np.abs(ends - data.y[rows + self.steps])[:, : self.judged]

    def error(self, model: HistoryModel, data: Rows) -> float:
        """As a share of the motion. It is not squared, or one bump of the machine would decide."""
        return float(np.mean(self.misses(model, data) / self.usual))

    def folds(self) -> list[Fold]:
        """Ways to hold out a fifth of the data: as many as it takes to hold out enough motion.

        Blocks of the data are dealt out in the order of their motion, so that each fold gets some.
        """
        data, count = self.data, len(self.data.y)
        rows = data.starts(self.steps, self.past, count)
        moving = rows[np.any(self.motion(data, rows) > self.usual / 2, axis=1)]
        blocks = np.clip(count // (2 * self.steps), 1, BLOCKS)
        block = np.arange(count) * blocks // count
        rank = np.argsort(np.argsort(-np.bincount(block[moving], minlength=blocks)))
        fold = (rank[block] - FOLDS // 2) % FOLDS  # the first fold is the most typical
        folds, tested = [], 0
        for i in range(FOLDS):
            train, held_out = data.only(fold != i), data.only(fold == i)
            if tested < ENOUGH * self.steps and all(len(self.starts(d)) for d in (train, held_out)):
                folds.append(Fold(train, held_out))
                tested += int(np.sum(held_out.left[moving] >= self.steps))
        return folds

    def linear_errors(
        self, candidates: Iterable[Orders], delays: int, angles: Sequence[int] = ()
    ) -> dict[Orders, Array]:
        """The RMS error (steps,) of a linear model with these orders, without a delay and with one.

        Such a model is quick to fit, so every row is held out in turn. Short data get more folds,
        which leaves more to fit to.
        """
        data, count = self.data, len(self.data.y)
        folds = int(np.clip(2 * MAX_SAMPLES // count, 2, 10))
        fold = np.arange(count) * 10 // count % folds
        rows = self.starts(data)
        splits = [(data.only(fold != i), rows[fold[rows] == i]) for i in np.unique(fold[rows])]
        errors: dict[Orders, Array] = {}
        for orders in candidates:
            size = orders.history(data.y.shape[1], data.u.shape[1], 1.0).n
            if errors and size > min(MAX_HISTORY, len(data.starts(1, orders.past, count)) / 2):
                break
            for tried in dict.fromkeys([orders, best_delay(data, orders, delays, angles)]):
                misses = [
                    predictions(linear(train, tried, 1.0, angles), data, held_out, self.steps)
                    - data.y[held_out[:, None] + 1 + np.arange(self.steps)]
                    for train, held_out in splits
                ]
                shares = np.vstack(misses)[:, :, : self.judged] / self.usual
                errors[tried] = np.sqrt(np.mean(shares**2, axis=(0, 2)))
        return errors


def best_orders(errors: dict[Orders, Array]) -> Orders:
    """Those with the least geometric mean over the steps ahead. A delay must be clearly better."""

    def error(orders: Orders) -> float:
        return np.exp(np.log(errors[orders] + 1e-9).mean()) / (CLEARLY if orders.delay else 1)

    return min(errors, key=error)


class Best:
    """The best recipe so far, and its model for each fold."""

    def __init__(self, contest: Contest, say: Say) -> None:
        self.contest, self.folds, self.say = contest, contest.folds(), say
        self.errors = [np.inf] * len(self.folds)

    def challenge(self, name: str, recipe: Recipe, share: float = 1.0) -> bool:
        """Take the recipe if it gets below this share of the error. It is out once it is behind."""
        models, errors = [], []
        for fold in self.folds:
            models.append(recipe(fold.train))
            errors.append(self.contest.error(models[-1], fold.held_out))
            if sum(errors) > share * sum(self.errors[: len(errors)]):
                self.say(f"{name}: no clear gain")
                return False
        self.say(f"{name}: mean held-out error {np.mean(errors):.1%} of the motion")
        self.recipe, self.models, self.errors = recipe, models, errors
        return True

    def final(self) -> HistoryModel:
        """Fitted to all the data, unless that new start from random weights went clearly worse."""
        data, error = self.contest.data, self.contest.error
        model, tested = self.recipe(data), min(self.models, key=lambda model: error(model, data))
        return tested if error(tested, data) < BETTER * error(model, data) else model
