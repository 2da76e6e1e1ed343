"""The models that `fit` tries, simplest first. Each stands until another clearly beats it.

Real data defeat the one-step fit (13): they are noisy, the noise is fed back into the controls, and
the machine gets bumped. So the losses here predict several steps, and are robust.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from numpy.random import Generator

from ocrl.dynamics import ACCURATE, Function
from ocrl.extensions.history import fitting
from ocrl.extensions.history.choosing import BETTER, CLEARLY, FAR_BETTER, Best
from ocrl.extensions.history.fitting import STIFF
from ocrl.extensions.history.model import HistoryModel, Orders, around
from ocrl.extensions.history.state import MAX_HISTORY, Rows
from ocrl.extensions.learning.options import Options
from ocrl.extensions.learning.training import fit_model
from ocrl.extensions.rig.noise import filter_width
from ocrl.extensions.rig.recordings import Recording, smoothed

HORIZON = 5, 10  # the loss for a whole state predicts half the own time, within so many steps
LONGEST = 20  # steps that the loss for outputs predicts
NETWORK_RATES = 7  # past outputs that a network sees, at most
FREE = 1.0  # a network's usual decay
CLOSE = 0.02  # of the motion
LEAST_GAIN = 1 / 16  # of the observer


@dataclass(frozen=True)
class Candidates:
    best: Best
    pieces: list[Recording]
    seconds: float  # the machine's own time
    dt: float
    angles: Sequence[int]
    rng: Generator

    @property
    def is_accurate(self) -> bool:
        """Then a free network, the slowest to fit, is not worth its time."""
        return bool(np.mean(self.best.errors) < CLOSE)

    def delay(self) -> Orders:
        """The controls that best explain the acceleration, in data that are filtered of noise.

        A delay need not be a whole number of steps, so two controls share each step.
        """
        found = [(BETTER, Orders())]  # each with the share of the error that it leaves
        for width in self.seconds / 2, self.seconds / 8:
            data = Rows.of(smoothed(self.pieces, self.dt, width))
            longest = 2 * self.best.contest.steps
            late = fitting.best_delay(data, Orders(controls=2), longest, self.angles)
            left = [fitting.unexplained(data, o, late.delay, self.angles) for o in (late, Orders())]
            found.append((left[0][-1] / (left[1][0] + ACCURATE), late))
        return min(found)[1]

    def for_outputs(self, arx: Orders) -> None:
        """Rigid-body terms if there are angles, linear with the `arx` orders, and a network."""
        contest, late = self.best.contest, self.delay()
        p, m = contest.data.y.shape[1], contest.data.u.shape[1]
        steps, options = min(contest.steps, LONGEST), Options(units=8, robust=True)

        def linear(orders: Orders, data: Rows) -> HistoryModel:
            return fitting.linear(data, orders, self.dt, self.angles)

        @cache  # a network starts from it
        def estimate(orders: Orders, data: Rows) -> HistoryModel:
            history = orders.history(p, m, self.dt)
            return fitting.estimate(data, orders, history, self.angles, steps, options)

        def network(orders: Orders, data: Rows) -> HistoryModel:
            return fitting.with_network(estimate(orders, data), data, steps, options, self.rng)

        def challenge(name: str, recipe: Function, orders: Orders, share: float) -> None:
            name = f"{name}, {orders.describe(self.dt)}"
            self.best.challenge(name, partial(recipe, orders), share)

        def with_rates(rates: int) -> Orders:
            return late._replace(rates=rates, controls=late.controls + rates)

        room = (MAX_HISTORY - late.history(p, m, self.dt).n) // (p + m)
        long = with_rates(max(min(room, contest.past, NETWORK_RATES), 0))
        if self.angles:  # a position and its rate are the state of a rigid body; more filter noise
            challenge("rigid-body terms", estimate, with_rates(1), 1.0)
            challenge("rigid-body terms", estimate, long, FAR_BETTER)
        challenge("linear", linear, arx, BETTER)
        if not (self.angles and self.is_accurate):
            challenge("network", network, long, FAR_BETTER if self.angles else BETTER)
        # Without noise, a long history only repeats itself.
        if not (self.angles or filter_width(self.pieces, self.dt, self.seconds)):
            challenge("network", network, with_rates(1), CLEARLY)

    def for_states(self) -> None:
        """The model of `mbrl`, on filtered data; of positions, also with a delay."""

        def challenge(orders: Orders, width: float, decay: float | None, share: float) -> bool:
            name = f"filter {width:.2g} s, " + (f"decay {decay:g}" if decay else "no network")
            if orders.past:
                name += f", delay {orders.delay * self.dt:.3g} to {orders.past * self.dt:.3g} s"
            return self.best.challenge(name, partial(self.filtered, orders, width, decay), share)

        orders, width = Orders(), filter_width(self.pieces, self.dt, self.seconds)
        challenge(orders, width, None, 1.0)
        if self.pieces[0].kind == "positions" and (late := self.delay()).past:
            orders = late if challenge(late, width, None, BETTER) else orders
        if width and challenge(orders, 0, None, BETTER):  # sudden controls can look like noise
            width = 0
        challenge(orders, width, STIFF, CLEARLY)
        if not self.is_accurate:
            challenge(orders, width, FREE, FAR_BETTER)

    def filtered(
        self, orders: Orders, width: float, decay: float | None, data: Rows
    ) -> HistoryModel:
        """Without a decay it has no network, but only the first estimate."""
        contest, dt = self.best.contest, self.dt
        mechanical = self.pieces[0].kind == "positions"
        horizon = int(np.clip(contest.steps // 2, *HORIZON))
        options = Options(mechanical=mechanical, horizon=horizon, robust=True)
        options = replace(options, decay=decay) if decay else replace(options, network=False)
        if decay == FREE and not width:  # without noise, a ReLU network's kinks are its main error
            options = replace(options, activation="tanh", units=8)
        smooth = smoothed(self.pieces, dt, width, [s.kept for s in data.stretches(horizon)])
        core = fit_model(fitting.delayed(smooth, orders), dt, self.angles, options, self.rng)
        model = around(core, orders, orders.history(core.n, data.u.shape[1], dt), Rows.of(smooth))
        if data.y.shape[1] == core.n:
            return model
        error = contest.error(model, data)
        while model.observer > LEAST_GAIN:  # the noisier the positions, the lower the best gain
            calmer = replace(model, observer=model.observer / 2)
            if (calmer_error := contest.error(calmer, data)) >= error:
                break
            model, error = calmer, calmer_error
        return model
