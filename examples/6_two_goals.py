# %% [markdown]
# # Lesson 6: Two goals under noise
#
# Lutter and Peters, section 1.4 and equation (10).
#
# Two goals are equally good, and noise pushes the agent about: $dq = v \, dt + \sigma \, dW$.
# A plan picks one goal, and its tracker drags the agent back there even when the other has become
# nearer. A policy knows the best velocity everywhere, so it changes goal without a new plan.

# %%
import autograd.numpy as np
import matplotlib.pyplot as plt
from assignments.course import exercise, save

import ocrl
from ocrl.deep_oc import residual

discount, sigma, dt, steps, start = 0.5, 0.5, 0.05, 160, np.array([0.05, 1.5])


def cost(q, v):
    """Zero at rest in (-1, 0) and in (1, 0)."""
    s = 1 + q[0] ** 2 + q[1] ** 2
    return s / 2 - 2 * q[0] ** 2 / s + v[0] ** 2 + v[1] ** 2


policy = ocrl.deep_oc(cost, [-2, -2], [2, 2], discount, seed=0, noise=sigma)

# The planner has no discount of its own, so a third state carries the weight exp(-lambda t).
task = ocrl.Task(
    x0=[*start, 1],
    goal=[1, 0, 0],
    dt=dt,
    steps=steps,
    controls=2,
    cost=lambda x, v: dt * x[2] * cost(x[:2], v),
    final_cost=lambda x: x[2] * cost(x[:2], np.zeros(2)) / discount,
)
plan = ocrl.ilqr(lambda x, v: np.append(x[:2] + dt * v, np.exp(-discount * dt) * x[2]), task)

# %% [markdown]
# Run both on the same 300 draws of noise. To be fair to the plan, give its tracker the best gain.

# %%
kicks = sigma * np.sqrt(dt) * np.random.default_rng(0).normal(size=(steps, 300, 2))


def simulate(law):
    """The mean cost and the paths (steps + 1, draws, 2) under v = law(k, q), for rows q."""
    q, J = [start + 0 * kicks[0]], 0.0
    for k, kick in enumerate(kicks):
        v = law(k, q[-1])
        J += dt * np.exp(-discount * k * dt) * cost(q[-1].T, v.T).mean()
        q.append(q[-1] + dt * v + kick)
    return J, np.array(q)


trackers = [lambda k, q, g=g: plan.u[k] - g * (q - plan.x[k, :2]) for g in np.linspace(0, 2, 21)]
runs = {"tracked plan": min(map(simulate, trackers), key=lambda run: run[0])}
runs["policy"] = simulate(lambda k, q: policy(q))
for name, (J, q) in runs.items():
    print(f"{name}: mean cost {J:.3f}, and {np.mean(q[-1, :, 0] < 0):.0%} end on the left")

# %% [markdown]
# ## Exercise
#
# The paper's (10) knows no noise. With it, the left side gains the term
#
# $$-\frac{\sigma^2}{2} \sum_j \frac{\partial^2 p}{\partial q_j^2},$$
#
# where $p(q)$ is the momentum of lesson 5. Write that term, with central differences or with
# autograd. The figure's last panel adds your term to (10) for this policy, whose $p$ is $2v$.


# %%
@exercise
def noise_term(momentum, q, sigma):
    """What noise adds (n,) to the left side of (10) at q (n,), with p = momentum(q) (n,)."""
    raise NotImplementedError


# %%
def velocity(q):
    """The policy, in a form that autograd can follow."""
    return policy.velocity(policy.weights, q)


line = np.column_stack([np.linspace(-1.5, 1.5, 41), np.full(41, 0.5)])
without = np.array([residual(cost, velocity, q, discount)[0] for q in line])
term = np.array([noise_term(lambda q: 2 * velocity(q), q.copy(), sigma)[0] for q in line])

draw = np.argmax(runs["policy"][1][-1, :, 0] < 0)  # the first in which the policy changes its goal
fig, (*axes, check) = plt.subplots(1, 3, figsize=(14, 5), layout="constrained")
for ax, (name, (J, q)) in zip(axes, runs.items(), strict=True):
    ax.plot(*q[:, draw].T, color="0.6", linewidth=0.8, label="one draw's path")
    ax.plot(*q[-1].T, "C0.", label="where each draw ends")
    ax.plot(*start, "ks", label="start")
    ax.plot([-1, 1], [0, 0], "C3*", markersize=14, label="goals")
    ax.set(xlabel="$q_0$", ylabel="$q_1$", xlim=(-2.5, 2.5), ylim=(-2, 2.2))
    ax.set_title(f"{name}: mean cost {J:.2f}")
axes[0].plot(*plan.x[:, :2].T, "k--", label="the plan")
check.plot(line[:, 0], without, label="(10) as printed")
check.plot(line[:, 0], without + term, label="with the noise's term")
check.set(xlabel="$q_0$, at $q_1 = 0.5$", ylabel="first entry of the residual")
check.set_title("The policy solves the equation with noise")
check.legend()
fig.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
save(fig, "6_two_goals")
plt.show()
