"""Plan, then learn, on a system of your own: two tanks in a row, each with a pump."""

import autograd.numpy as np

import ocrl


def tanks(x, u):
    """dx/dt of the levels (m). The upper tank drains into the lower, by Torricelli's law."""
    upper, lower = np.sqrt(x)
    return np.array([u[0] - 0.04 * upper, u[1] + 0.04 * upper - 0.06 * lower])


dt, goal = 0.5, np.array([0.25, 1.0])
u_goal = np.array([0.02, 0.04])  # the inflows (m/s) that hold the goal: tanks(goal, u_goal) = 0
plant = ocrl.rk4(tanks, dt)
task = ocrl.Task(
    x0=[0.8, 0.3],
    goal=goal,
    u_goal=u_goal,
    dt=dt,
    steps=80,
    cost=lambda x, u: dt * (np.sum((x - goal) ** 2) + 100 * np.sum((u - u_goal) ** 2)),
    final_cost=lambda x: 10 * np.sum((x - goal) ** 2),
    u_bounds=(0, 0.06),  # a pump cannot run backwards
    x_bounds=(0.02, 1.5),  # neither dry nor overflowing
)

plan = ocrl.ilqr(plant, task)  # with the equations
print(f"planned: cost {plan.cost:.3f}, ends at {plan.x[-1].round(3)} m ({plan.reason})")

run = ocrl.mbrl(plant, task, seed=0)  # without them: the plant is only stepped
for episode in run.episodes:
    print(f"learning: cost {episode.cost:.3f} in {episode.seconds:g} s, {episode.outcome}")

labels = ["upper level (m)", "lower level (m)", "pump 1 (m/s)", "pump 2 (m/s)"]
ocrl.plot(run.episodes[-1], labels).savefig("own_system.png")
