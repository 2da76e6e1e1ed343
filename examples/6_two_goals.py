# %% [markdown]
# # 6. Two goals under noise
#
# Lutter and Peters, section 1.4 and equation (10).
#
# Two goals are equally good, and noise pushes the agent about: dq = v dt + sigma dW. A plan picks
# one goal, and its tracker drags the agent back there even when the other has become nearer. A
# policy knows the best velocity everywhere, so it changes its mind without planning again.

# %%
import autograd.numpy as np
import checks
import matplotlib.pyplot as plt

import ocrl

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
# The paper's (10) knows no noise. With it, the left side gains the term -nu Laplacian(p), where
# nu = sigma^2 / 2 and p(q) is the momentum of lesson 5. The Laplacian sums the second derivatives
# along each coordinate. Write that term, with central differences or with autograd.


# %%
def noise_term(momentum, q, sigma):
    """What noise adds (n,) to the left side of (10) at q (n,), with p = momentum(q) (n,)."""
    raise NotImplementedError


print(checks.noise_term(noise_term))

# %%
fig, axes = plt.subplots(1, 2, figsize=(10, 5), sharey=True, layout="constrained")
for ax, (name, (J, q)) in zip(axes, runs.items(), strict=True):
    ax.plot(*q[:, 0].T, color="0.75", linewidth=0.6, label="the first 8 paths")
    ax.plot(q[:, 1:8, 0], q[:, 1:8, 1], color="0.75", linewidth=0.6)
    ax.plot(*q[-1].T, "C0.", label="where each draw ends")
    ax.plot(*start, "ks", label="start")
    ax.plot([-1, 1], [0, 0], "C3*", markersize=14, label="goals")
    ax.set(xlabel="$q_1$", ylabel="$q_2$", xlim=(-2.5, 2.5), title=f"{name}: mean cost {J:.2f}")
axes[0].plot(*plan.x[:, :2].T, "k--", label="the plan")
fig.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
fig.savefig("6_two_goals.png")
plt.show()
