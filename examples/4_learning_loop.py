# %% [markdown]
# # Lesson 4: The learning loop
#
# Pritzkoleit, Knoll and Röbenack, Algorithm 3 and equation (15).
#
# Lesson 3 showed that a network is right only where it has data. So fit, plan, try the plan, and
# fit again: a plan that fails collects data just where the model was wrong. `shortcut=False` and
# `planner="ilqr"` choose the code of the root files, which `python ocrl.py cartpole` runs too.

# %%
import autograd.numpy as np
import matplotlib.pyplot as plt
from assignments.course import exercise, save

import ocrl

dt = 0.05
plant = ocrl.rk4(lambda x, u: np.array([x[1], 9.81 * np.sin(x[0]) - 0.1 * x[1] + u[0]]), dt)
task = ocrl.Task(
    x0=[np.pi, 0],
    goal=[0, 0],
    dt=dt,
    steps=100,
    cost=lambda x, u: dt * (x[0] ** 2 + 0.1 * x[1] ** 2 + 0.05 * u @ u),
    final_cost=lambda x: 5 * x[0] ** 2 + 0.5 * x[1] ** 2,
    u_bounds=(-5, 5),
    angles=[0],
    tolerance=[0.05, 0.2],  # how near to the goal an episode must end
)


def report(episode):
    kept = f"{episode.kept.sum()} of {len(episode.u)} steps kept"
    print(f"cost {episode.cost:5.1f}, {kept}: {episode.outcome}")


run = ocrl.mbrl(
    plant, task, seed=0, shortcut=False, planner="ilqr", epsilon=1e-4, on_episode=report
)
print(f"{run.reason}, after {sum(e.seconds for e in run.episodes):.1f} s on the plant")

known = ocrl.collocation(plant, task)  # for comparison only: the learner never sees the equations
print(f"a plan on the true model costs {known.cost:.1f}")

# %% [markdown]
# ## Exercise
#
# Steps that the model predicts already would only crowd out the rare ones. So (15) keeps a step
# only if the model errs there. With $v$ the velocities, which are the second half of the state,
#
# $$\Big\| \frac{v' - v'_\text{predicted}}{\sigma} \Big\|^2 > \epsilon.$$
#
# `model(x, u)` predicts the next state $x'$, and $\sigma$ is `model.outputs.spread`, so that one
# $\epsilon$ suits any units. The figure marks the steps that your function keeps.


# %%
@exercise
def surprising(model, x, u, epsilon):
    """For states x (T + 1, n) and controls u (T, m): which steps (T,) to keep, True or False."""
    raise NotImplementedError


# %%
ocrl.plot(run)  # each episode's cost: the paper's Fig. 2

fig, ax = plt.subplots(figsize=(9, 5), layout="constrained")
for i, e in enumerate(run.episodes):
    ax.plot(*e.x.T, color=f"C{i}", linewidth=0.8, label=f"{i + 1}: {e.outcome}")
    kept = surprising(e.model, e.x, e.u, 1e-4) if e.model else e.kept  # at first, all are kept
    ax.plot(*e.x[:-1][np.array(kept, dtype=bool)].T, ".", color=f"C{i}")
ax.plot([], [], "k.", label="a step that was kept")
ax.plot(*task.x0, "ks", label="start")
ax.plot(*task.goal, "k*", markersize=12, label="goal")
ax.set(xlabel="angle from upright (rad)", ylabel="rate (rad/s)")
ax.set_title("The data grow towards the goal")
fig.legend(loc="outside right center")
save(fig, "4_learning_loop")
plt.show()
