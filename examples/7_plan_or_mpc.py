# %% [markdown]
# # Lesson 7: One plan with gains, or a new plan at every step?
#
# Pritzkoleit, Knoll and Röbenack, section 2.3 and equation (18).
#
# A drone flies past a post, as closely as a constraint allows. The plan's gains (18) correct a
# disturbance, but they know only the cost: nothing in them says that there is a post. Model
# predictive control (MPC) solves the constrained problem again from every measured state.

# %%
from dataclasses import replace

import autograd.numpy as np
import matplotlib.pyplot as plt
from assignments.course import exercise, save

import ocrl

dt, goal, post, radius = 0.05, np.array([4.0, 0, 0, 0]), np.array([2.0, -0.1]), 0.7
f = ocrl.rk4(lambda x, u: np.concatenate([x[2:], u]), dt)  # x = (position, velocity) in a plane
task = ocrl.Task(
    x0=[0, 0, 0, 0],
    goal=goal,
    dt=dt,
    steps=100,
    u_bounds=([-6, -6], [6, 6]),
    cost=lambda x, u: dt * (np.sum((x - goal) ** 2) + 0.5 * u @ u),
    final_cost=lambda x: 10 * np.sum((x - goal) ** 2),
    constraints=lambda x, u: radius**2 - np.sum((x[:2] - post) ** 2),  # at most 0
)
plan = ocrl.collocation(f, task)
print(f"{plan.reason} after {plan.iterations} iterations, at a cost of {plan.cost:.2f}")

# %% [markdown]
# Neither controller is told of a gust that blows towards the post, from 0.5 s to 0.9 s.


# %%
def plant(x, u, k):
    gust = -2.0 if 10 <= k < 18 else 0.0
    return f(x, u + np.array([0, gust]))


mpc = ocrl.mpc(f, replace(task, steps=40))  # it looks 2 s ahead
runs = {"plan with gains": ocrl.simulate(plant, plan, task), "MPC": ocrl.simulate(plant, mpc, task)}
for name, episode in runs.items():
    print(f"{name}: cost {episode.cost:.2f}, {episode.outcome}")
print(f"Steps at which MPC found no plan clear of the post: {mpc.failures}")

# %% [markdown]
# ## Exercise
#
# MPC is fast because each solve starts from the last one. Write that first guess: drop the step
# that has been taken, keep the horizon's length by repeating the last row, and put the measured
# state first. The figure's right half shows how near your guess is to the next plan.


# %%
@exercise
def shifted(x, u, measured):
    """From the last plan's x (N + 1, n) and u (N, m), the next guess x, u of the same shapes."""
    raise NotImplementedError


# %%
measured = plant(task.x0, plan.u[0], 0)
guess = shifted(plan.x.copy(), plan.u.copy(), measured.copy())
replanned = ocrl.collocation(f, replace(task, x0=measured))

fig, (ax, near) = plt.subplots(1, 2, figsize=(13, 4.5), width_ratios=[2, 1], layout="constrained")
ax.add_patch(plt.Circle(post, radius, color="0.85", label="the post"))
ax.plot(*plan.x[:, :2].T, "k--", label="the plan, without a gust")
for name, episode in runs.items():
    ax.plot(
        *episode.x[:, :2].T, lw=2.5, label=f"{name}: {'arrives' if episode.success else 'hits'}"
    )
ax.set(aspect="equal", xlabel="x (m)", ylabel="y (m)", title="Gains do not know of the post")
ax.legend(loc="lower left", fontsize="small")
near.plot(plan.u[:10, 0], "0.6", label="the last plan")
near.plot(replanned.u[:10, 0], "C1", label="the next plan")
near.plot(np.array(guess[1])[:10, 0], "ko", label="the shifted guess")
near.set(xlabel="step of the plan", ylabel="push in x (m/s²)", title="The guess is nearly right")
near.legend()
save(fig, "7_plan_or_mpc")
ocrl.plot(runs["MPC"], ["x", "y", "speed in x", "speed in y", "push in x", "push in y"])
plt.show()
