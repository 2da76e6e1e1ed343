# %% [markdown]
# # Lesson 2: iLQR, and why a plan needs feedback
#
# Pritzkoleit, Knoll and Röbenack, Algorithm 2 and equations (18) and (36).
#
# iLQR linearizes the dynamics along a trajectory (19), solves that LQR problem as in lesson 1,
# rolls the result out (33), and repeats. Here it swings up a pendulum whose motor is too weak to
# lift it directly.

# %%
import autograd.numpy as np
import matplotlib.pyplot as plt
from assignments.course import exercise, save

import ocrl

dt = 0.05


def pendulum(gravity):
    """f(x, u) for x = (angle from upright, rate), with gravity / length in 1/s^2."""
    return ocrl.rk4(lambda x, u: np.array([x[1], gravity * np.sin(x[0]) + u[0]]), dt)


task = ocrl.Task(
    x0=[np.pi, 0],
    goal=[0, 0],
    dt=dt,
    steps=100,
    cost=lambda x, u: dt * (x[0] ** 2 + 0.1 * x[1] ** 2 + 0.5 * u @ u),
    final_cost=lambda x: 20 * x @ x,
    u_bounds=(-5, 5),
)
plan = ocrl.ilqr(pendulum(9.81), task)
print(f"{plan.reason} after {plan.iterations} iterations, at a cost of {plan.cost:.2f}")

# %% [markdown]
# ## Exercise
#
# The backward pass yields feedback gains for free. Write the control law that uses them. During the
# plan's $N$ = `len(plan.u)` steps it is (18), and from then on the LQR of lesson 1, (36):
#
# $$u = K_k (x - x^*_k) + u^*_k \quad \text{for } k < N, \qquad
# u = K_N (x - x_e) + u_e \quad \text{for } k \ge N.$$
#
# The first has `plan.K`, `plan.x` and `plan.u`; the second `plan.K_hold`, `plan.goal` and
# `plan.u_goal`. The motor's limits are `low, high = plan.u_bounds`. The library's `plan(k, x)` does
# the same job, so do not call it.


# %%
@exercise
def control(plan, k, x):
    """The control (m,) at step k >= 0 in the measured state x (n,), within the limits."""
    raise NotImplementedError


# %% [markdown]
# No model is exact. Try the plan on a pendulum that is 5% longer: once by replaying its controls,
# and once with your law.

# %%
plant, steps, runs = pendulum(9.81 / 1.05), 140, {}
laws = {
    "open loop": lambda k, x: plan.u[k] if k < task.steps else np.zeros(1),
    "feedback": lambda k, x: control(plan, k, x.copy()),
}
for name, law in laws.items():
    episode = ocrl.simulate(plant, law, task, steps=steps)
    x, u = runs[name] = episode.x, episode.u
    print(f"{name}: ends at {x[-1][0]:.3f} rad and {x[-1][1]:.3f} rad/s")

fig, (top, bottom) = plt.subplots(2, 1, figsize=(8, 6), sharex=True, layout="constrained")
t = dt * np.arange(steps + 1)
for name, (x, u) in runs.items():
    top.plot(t, x[:, 0], label=name)
    bottom.plot(t[:-1], u[:, 0], label=name)
top.plot(t[: len(plan.x)], plan.x[:, 0], "k--", label="the plan, on the model")
for ax in (top, bottom):
    ax.axvline(dt * task.steps, color="grey", linestyle=":", label="hand-over to the LQR")
    ax.legend()
top.set(ylabel="angle from upright (rad)", title="On a pendulum 5% longer, only feedback stays up")
bottom.set(xlabel="time (s)", ylabel="control (rad/s²)")
save(fig, "2_ilqr")
plt.show()
