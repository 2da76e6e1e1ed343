"""The model-free comparison of Pritzkoleit et al.: Stable-Baselines3's DDPG on `cartpole`.

python benchmarks/ddpg.py [STEPS [SEEDS]]

DDPG has its default settings and Gaussian exploration. Its policy is tried without exploration
every 250 steps, and those trials are not counted against it.
"""

import sys

import gymnasium
import numpy as np
from stable_baselines3 import DDPG
from stable_baselines3.common.noise import NormalActionNoise

from ocrl.commands import machines
from ocrl.extensions.functions.batching import batched
from ocrl.extensions.functions.problem import generic_point
from ocrl.ilqr import wrap

f, task = machines.builtin("cartpole")
plant = batched(f, *generic_point(task))


class CartPole(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (5,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def observe(self):
        s, theta, ds, dtheta = self.x
        return np.array([s, np.sin(theta), np.cos(theta), ds / 3, dtheta / 6], dtype=np.float32)

    def reset(self, seed=None, options=None):
        self.x, self.k = task.x0, 0
        return self.observe(), {}

    def step(self, action):
        u = task.u_bounds[1] * action
        cost = task.cost(wrap(self.x, task.angles), u)
        self.x, self.k = plant(self.x, u), self.k + 1
        crashed = not task.inside(self.x)
        cost += 150 * crashed  # more than hanging for ever at its discount, so that it never pays
        return self.observe(), -cost, crashed, self.k == task.steps, {}


def swings_up(agent):
    env = CartPole()
    observation, crashed, over = env.reset()[0], False, False
    while not (crashed or over):
        observation, _, crashed, over, _ = env.step(
            agent.predict(observation, deterministic=True)[0]
        )
    return not crashed and np.all(np.abs(wrap(env.x, task.angles)) <= task.tolerance)


if __name__ == "__main__":
    cap, seeds = (int(word) for word in [*sys.argv[1:], *["50000", "3"][len(sys.argv) - 1 :]])
    for seed in range(seeds):
        noise = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
        agent, done = DDPG("MlpPolicy", CartPole(), action_noise=noise, seed=seed), False
        while agent.num_timesteps < cap and not done:
            done = swings_up(agent.learn(250, reset_num_timesteps=False))
        outcome = "first swing-up after" if done else "no swing-up within"
        print(
            f"seed {seed}: {outcome} {agent.num_timesteps * task.dt:.0f} s of interaction",
            flush=True,
        )
