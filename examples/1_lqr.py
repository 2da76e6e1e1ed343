# %% [markdown]
# # Lesson 1: The LQR and the Riccati equation
#
# Pritzkoleit, Knoll and Röbenack, equations (24)-(31) and (34).
#
# Near upright a pendulum is linear: its next state is $x' = Ax + Bu$. If a step costs
# $\tfrac12 (x^\top Q x + u^\top R u)$, the least cost still to come is $\tfrac12 x^\top P x$, and
# the best control is $u = Kx$. Dynamic programming finds both backwards from the last step. Far
# from the end they stop changing, and $P$ then solves the discrete algebraic Riccati equation, the
# DARE.

# %%
import autograd.numpy as np
import matplotlib.pyplot as plt
from assignments.course import exercise, save
from autograd import jacobian
from scipy.linalg import block_diag

import ocrl
from ocrl.ilqr import dare

dt, steps = 0.05, 40
f = ocrl.rk4(lambda x, u: np.array([x[1], 9.81 * np.sin(x[0]) + u[0]]), dt)  # x = (angle, rate)
A, B = (jacobian(f, i)(np.zeros(2), np.zeros(1)) for i in (0, 1))  # (19)
Q, R = np.diag([1.0, 0.1]), np.array([[0.05]])

P, K = dare(A, B, block_diag(Q, R))  # (34)
print("gain of the DARE:", K.round(2))
print("|eigenvalues| without control:", np.abs(np.linalg.eigvals(A)).round(3))
print("|eigenvalues| with it:", np.abs(np.linalg.eigvals(A + B @ K)).round(3))

# %% [markdown]
# On a linear system with a quadratic cost, iLQR is that backward recursion and nothing more.
# `plan.K` holds a gain for each step. The recursion starts from the DARE's $P$, as in (35), so
# every one of them is the DARE's gain.

# %%
task = ocrl.Task(
    x0=[0.3, 0],
    goal=[0, 0],
    dt=dt,
    steps=steps,
    cost=lambda x, u: (x @ Q @ x + u @ R @ u) / 2,
    final_cost=lambda x: x @ P @ x / 2,
)
plan = ocrl.ilqr(lambda x, u: A @ x + B @ u, task)
print(f"cost of the plan {plan.cost:.4f}; xᵀPx / 2 at the start {task.x0 @ P @ task.x0 / 2:.4f}")

# %% [markdown]
# ## Exercise
#
# Write one step of the recursion, which is (27), (29) and (31a). From the next step's $P$, form
#
# $$Q_{xx} = Q + A^\top P A, \qquad Q_{ux} = B^\top P A, \qquad Q_{uu} = R + B^\top P B.$$
#
# This step's gain is $K = -Q_{uu}^{-1} Q_{ux}$, and its $P$ is
# $Q_{xx} + K^\top Q_{uu} K + K^\top Q_{ux} + Q_{ux}^\top K$. The figure repeats your step from
# $P = 0$. Until you have written it, ours stands in.


# %%
@exercise
def riccati_step(A, B, Q, R, P):
    """From the next step's P (n, n), return this step's K (m, n) and P (n, n)."""
    raise NotImplementedError


# %%
gains, P_k = np.zeros((steps, 1, 2)), np.zeros((2, 2))
for k in reversed(range(steps)):
    gains[k], P_k = riccati_step(A, B, Q, R, P_k)

fig, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for i, name in enumerate(["angle", "rate"]):
    left.plot(np.arange(steps, 0, -1), gains[:, 0, i], ".-", label=f"gain on the {name}")
left.hlines(K[0], 1, steps, "k", "--", label="the DARE's gain")
left.set(xlabel="steps to go", ylabel="entry of K", title="The recursion settles on the DARE")
for horizon in (5, 12, steps):
    x = [task.x0]
    for _ in range(steps):
        x.append(f(x[-1], gains[-horizon] @ x[-1]))
    right.plot(dt * np.arange(steps + 1), np.array(x)[:, 0], label=f"gain for {horizon} steps")
right.set(xlabel="time (s)", ylabel="angle from upright (rad)", ylim=(-0.1, 1))
right.set_title("A short-sighted gain lets the pendulum fall")
left.legend()
right.legend()
save(fig, "1_lqr")
plt.show()
