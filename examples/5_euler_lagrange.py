# %% [markdown]
# # Lesson 5: The Euler-Lagrange equation and its false solutions
#
# Lutter and Peters, equations (7), (8), (10) and (11).
#
# Choose the velocity $v = \pi(q)$ that minimises $\int_0^\infty e^{-\lambda t} r(q, v) \, dt$.
# Every optimal path obeys (10). With the momentum $p(q) = \partial r / \partial v$ at
# $(q, \pi(q))$, it reads
#
# $$\frac{\partial r}{\partial q} - \frac{dp}{dt} + \lambda p = 0, \qquad \text{where} \quad
# \frac{dp}{dt} = \frac{\partial p}{\partial q} \, \pi(q).$$

# %%
import autograd.numpy as np
import matplotlib.pyplot as plt
from assignments.course import exercise, save

import ocrl

# %% [markdown]
# ## Exercise
#
# Write the left side of (10) for any cost and any policy. Import `grad` and `jacobian` from
# `autograd`: `grad(cost, 1)` is $\partial r / \partial v$, and entry `[i, j]` of `jacobian(p)(q)`
# is $\partial p_i / \partial q_j$. The figure's left half comes from your function.


# %%
@exercise
def residual(cost, policy, q, discount):
    """The left side (n,) of (10) at one point q (n,), for cost(q, v) and v = policy(q)."""
    raise NotImplementedError


# %% [markdown]
# The loss (11) is its square at random $q$. Take $r = q^2 + v^2$ and a policy $v = -kq$. Then (10)
# is $2q \, (1 - \lambda k - k^2) = 0$, which has two roots.

# %%
discount = 0.5  # lambda


def cost(q, v):
    return q @ q + v @ v


def loss(k):
    """(11) for v = -k q. The residual is linear in q, so one point tells all."""
    return np.sum(np.square(residual(cost, lambda q: -k * q, np.ones(1), discount)))


false_gain, best_gain = np.sort(np.roots([1, discount, -1]))
for k in (best_gain, false_gain):
    print(f"k = {k:5.2f}: loss {loss(k):.0e}, and q(t) = q(0) exp({-k:.2f} t)")

# %% [markdown]
# Both have no loss, but one runs away at an infinite cost. It breaks the boundary conditions (7)
# and (8), which (11) does not enforce. So training on (11) as printed, `paper=True`, ends at either
# root, depending on the first weights. The default starts with a large $\lambda$, for which the
# right root is near standing still and the false one far away, and follows it as $\lambda$ falls.

# %%
printed = [ocrl.deep_oc(cost, -1, 1, discount, seed, paper=True) for seed in range(6)]
policy = ocrl.deep_oc(cost, -1, 1, discount, seed=0)
print("k from (11) as printed:", [round(-p([0.5]).item() / 0.5, 2) for p in printed])
print(f"k from the default: {-policy([0.5]).item() / 0.5:.2f}")

# %%
fig, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
gains, q = np.linspace(-1.8, 1.3, 100), np.linspace(-1, 1, 21)[:, None]
left.plot(gains, [loss(k) for k in gains], "k")
left.plot(best_gain, loss(best_gain), "C0o", label="optimal: goes to 0")
left.plot(false_gain, loss(false_gain), "C3o", label="false: runs away")
left.set(xlabel="gain k of v = -k q", ylabel="loss (11) at q = 1", title="Two minima without loss")
for color, optimal, name in (("C0", True, "optimal"), ("C3", False, "not optimal")):
    group = [p for p in printed if (p.gap < 0.01) == optimal]  # gap: the excess cost of rollouts
    for i, p in enumerate(group):
        label = f"as printed, {name}: {len(group)} of {len(printed)} seeds"
        right.plot(q, p(q), color, label=None if i else label)
right.plot(q, policy(q), "k.", label="default training")
right.set(xlabel="position q", ylabel="velocity v", ylim=(-2.2, 1.4))
right.set_title("Training on (11) finds both")
left.legend()
right.legend(loc="lower right")
save(fig, "5_euler_lagrange")
plt.show()
