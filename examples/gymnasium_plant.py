"""Learn to swing up Gymnasium's Pendulum-v1, as a black box. Runs in about 15 s.

Algorithm 3 learns a model and a plan for one start. Deep Optimal Control then turns that model into
a policy for every start, without another step on the plant.

ocrl does not depend on Gymnasium. Install it with `pip install gymnasium`.

The environment is treated as a lab treats a rig: put at rest before each episode, and from then on
only given torques and read through its observations. Those are (cos, sin, rate) in float32, and
the environment clips the torque at 2 N m and the rate at 8 rad/s.
"""

import autograd.numpy as np

import ocrl

try:
    import gymnasium
except ModuleNotFoundError:
    raise SystemExit("This example needs Gymnasium: pip install gymnasium") from None

env = gymnasium.make("Pendulum-v1")
task = ocrl.Task(
    x0=[np.pi, 0],  # (angle from upright, rate)
    goal=[0, 0],
    dt=env.unwrapped.dt,
    steps=100,  # the environment truncates an episode at 200
    cost=lambda x, u: x[0] ** 2 + 0.1 * x[1] ** 2 + 0.001 * u @ u,  # minus its reward, within ±pi
    final_cost=lambda x: 100 * x[0] ** 2 + 10 * x[1] ** 2,
    u_bounds=(env.action_space.low, env.action_space.high),
    angles=[0],
)


def reset():
    """Let the pendulum hang. reset() alone draws a random start, and has no option for one."""
    env.reset(seed=0)
    env.unwrapped.state = task.x0.copy()


def state(observation):
    cos, sin, rate = observation.astype(float)
    return np.array([np.arctan2(sin, cos), rate])  # mbrl unwraps the task's `angles`


def plant(x, u):
    """One step. The environment keeps its own state, so x is not needed."""
    return state(env.step(u.astype(np.float32))[0])


def on_episode(episode):
    print(f"cost {episode.cost:5.1f} in {len(episode.u)} steps: {episode.outcome}")
    reset()


reset()
run = ocrl.mbrl(plant, task, seed=0, on_episode=on_episode, max_episodes=5)

x = task.x0
for k in range(200):  # a whole episode, twice as long as the plan: (36) holds it upright
    x = plant(x, run.controller(k, x))
print(f"after 200 steps: {x[0]:.4f} rad from upright, at {x[1]:.4f} rad/s")

# The box is that of reset(). The reward is not discounted, so the discount is small.
limits = {"u_bounds": task.u_bounds, "angles": task.angles}
policy = ocrl.deep_oc(task.cost, [-np.pi, -1], [np.pi, 1], 0.1, dynamics=run.model, **limits)

ends = []
for seed in range(20):
    y = state(env.reset(seed=seed)[0])
    for _ in range(200):
        y = plant(y, policy(y))
    ends.append(y)
print(f"{policy} ends within {np.abs(ends)[:, 0].max():.3f} rad of upright from 20 random starts")
env.close()
