# %% [markdown]
# # Assignment 2: iLQR, with its line search and bounds
#
# Pritzkoleit, Knoll and Röbenack, Algorithm 2 and equations (3) and (19)-(33). Plan for four hours.
#
# An LQR holds a pole upright, but cannot swing it up. The iterative LQR can: it makes the problem
# linear and quadratic around a trajectory, solves that as in assignment 1, and repeats.
#
# **How to work.** As in assignment 1: replace each `raise NotImplementedError`, run the file or the
# cell, and read what `@exercise` finds. Call no library's function for the same job, and do not
# change the arrays that you are given. `python grade.py 2_ilqr.py` counts your points.
#
# **Notation.** There are $n$ states, $m$ controls and $N$ steps. A trajectory is `x` of shape
# `(N + 1, n)` with `u` of shape `(N, m)`. The paper has $k$ for both the step and the feedforward.
# Here the step is $i$, and the feedforward is $k$. A `problem` has these fields:
#
# | Field | What it is |
# |---|---|
# | `problem.f(x, u)` | The next state $x'$ |
# | `problem.cost(x, u)` | The cost $\ell$ of a step, which the paper calls $c_k$ |
# | `problem.final_cost(x)` | The cost $\ell_N$ at the end, the paper's $c_N$ |
# | `problem.x0` | The start, `(n,)` |
# | `problem.low`, `problem.high` | The bounds on the control, each `(m,)` |
#
# The three functions take one sample, or rows of samples, and then return one result for each row.

# %%
import autograd.numpy as np
import matplotlib.pyplot as plt
from autograd import elementwise_grad
from course import Problem, exercise, save

from ocrl.dynamics import cart_pole, rk4

# %% [markdown]
# ## 1. The total cost (1 point)
#
# $$J = \sum_{i=0}^{N-1} \ell(x_i, u_i) + \ell_N(x_N) \qquad (3)$$


# %%
@exercise
def total_cost(problem, x, u):
    """J, a number."""
    raise NotImplementedError


# %% [markdown]
# ## 2. Linear dynamics along a trajectory (2 points)
#
# Step $i$ has its own $A_i = \partial f / \partial x$ and $B_i = \partial f / \partial u$ at
# $(x_i, u_i)$, which is (19). A call of autograd for each step works, but is slow. The helper below
# does all rows at once. To use it, join $x_i$ and $u_i$ into one row $z_i = (x_i, u_i)$.


# %%
def jacobians(fun, z):
    """For fun: rows (R, a) -> rows (R, b), its Jacobian (R, b, a) at each row of z."""
    outputs = range(fun(z).shape[1])
    return np.stack([elementwise_grad(lambda z, j=j: fun(z)[:, j])(z) for j in outputs], axis=1)


# %%
@exercise
def linearize_along(problem, x, u):
    """A (N, n, n) and B (N, n, m)."""
    raise NotImplementedError


# %% [markdown]
# ## 3. Quadratic costs along a trajectory (2 points)
#
# For a small change $\tilde z = (\tilde x, \tilde u)$ of step $i$, the costs change by (21):
#
# $$\Delta \ell \approx c_i^\top \tilde z + \tfrac12 \tilde z^\top C_i \, \tilde z, \qquad
# \Delta \ell_N \approx c_N^\top \tilde x + \tfrac12 \tilde x^\top C_N \, \tilde x.$$
#
# Here $c_i$ and $C_i$ are the gradient and the Hessian of the step's cost in $z = (x, u)$, and
# $c_N$ and $C_N$ those of the final cost at $x_N$. If `g` gives one number for each row, then
# `elementwise_grad(g)` is the function that gives each row's gradient. A Hessian is the Jacobian of
# a gradient. Its lower left block is $C_{ux}$; the paper's (21a) and (26) misprint that.


# %%
@exercise
def expand(problem, x, u):
    """c (N, n + m), C (N, n + m, n + m), c_N (n,) and C_N (n, n)."""
    raise NotImplementedError


# %% [markdown]
# ## 4. The best control within bounds (3 points)
#
# Each step of the backward pass minimizes a quadratic within a box (Tassa et al. 2014):
#
# $$\min_k \; \tfrac12 k^\top H k + g^\top k \quad \text{with} \quad
# \text{low} \le k \le \text{high}.$$
#
# $H$ is positive definite, and the bounds may be infinite. Clipping $-H^{-1} g$ is right for one
# control only: with several, one that stops at its bound changes what is best for the others.
# Coordinate descent is simple and right. From $k = 0$, minimize over one entry $j$ at a time,
#
# $$k_j \leftarrow \operatorname{clip}\Big(k_j - \frac{(Hk + g)_j}{H_{jj}}, \;
# \text{low}_j, \; \text{high}_j\Big),$$
#
# and sweep over the entries until none changes by more than $10^{-10}$, or 1,000 times at most. An
# entry is *free* if it ends strictly between its bounds.


# %%
@exercise
def box_qp(H, g, low, high):
    """The minimum k (m,), and `free` (m,), which is True or False for each entry."""
    raise NotImplementedError


# %% [markdown]
# ## 5. The backward pass (4 points)
#
# The cost-to-go is now $v_x^\top \tilde x + \tfrac12 \tilde x^\top V_{xx} \tilde x$. It starts as
# $v_x = c_N$ and $V_{xx} = C_N$, which is (25). Then, for $i = N - 1, \dots, 0$, cut $c_i$ and
# $C_i$ into their parts for $x$ (the first $n$) and for $u$, and form (27):
#
# $$q_x = c_x + A_i^\top v_x, \qquad q_u = c_u + B_i^\top v_x,$$
#
# $$Q_{xx} = C_{xx} + A_i^\top V_{xx} A_i, \qquad Q_{ux} = C_{ux} + B_i^\top V_{xx} A_i, \qquad
# Q_{uu} = C_{uu} + B_i^\top V_{xx} B_i.$$
#
# The best change of the control is $\tilde u = K \tilde x + k$. Without bounds, (29) gives both
# terms. With them, $k$ comes from `box_qp` with $H = Q_{uu}$ and $g = q_u$. It is a *change* of
# $u_i$, so it must lie between $\text{low} - u_i$ and $\text{high} - u_i$. A control that sits on
# its bound cannot react, so its row of $K$ is zero. The rows of the free controls $F$ are
#
# $$K_F = -(Q_{uu})_{FF}^{-1} \, (Q_{ux})_F,$$
#
# where $(Q_{uu})_{FF}$ is `Q_uu[free][:, free]`. The step ends with (31). Use it in full, since
# some shorter forms in textbooks assume that no bound is met, and keep $V_{xx}$ symmetric:
#
# $$V_{xx} = Q_{xx} + K^\top (Q_{ux} + Q_{uu} K) + Q_{ux}^\top K, \qquad
# v_x = q_x + K^\top (q_u + Q_{uu} k) + Q_{ux}^\top k.$$


# %%
@exercise
def backward_pass(A, B, c, C, c_N, C_N, u, low, high):
    """The feedforwards k (N, m) and the gains K (N, m, n), around the controls u (N, m)."""
    raise NotImplementedError


# %% [markdown]
# ## 6. The rollout (2 points)
#
# Apply that law to the nonlinear dynamics, from the same start $x_0$. The bars mark the old
# trajectory. This is (33), with the bounds, and with a share $\alpha$ of the feedforward:
#
# $$u_i = \operatorname{clip}\big(\bar u_i + \alpha k_i + K_i (x_i - \bar x_i), \;
# \text{low}, \; \text{high}\big), \qquad x_{i+1} = f(x_i, u_i).$$


# %%
@exercise
def rollout(problem, x_bar, u_bar, k, K, alpha):
    """The new trajectory x (N + 1, n), u (N, m)."""
    raise NotImplementedError


# %% [markdown]
# ## 7. The line search (3 points)
#
# The linear model holds only near the old trajectory, so a whole step can make things worse. Try
# $\alpha = 1, \tfrac12, \tfrac14, \dots, 2^{-10}$ in this order, each from the old trajectory, and
# take the first whose $J$ is lower than the old one. If there is none, return the old trajectory. A
# rollout that blows up has a cost of `nan`, and must not be taken.


# %%
@exercise
def line_search(problem, x, u, k, K):
    """The next trajectory x (N + 1, n), u (N, m)."""
    raise NotImplementedError


# %% [markdown]
# ## 8. Algorithm 2 (3 points)
#
# Get a first trajectory by applying the given controls, which are within the bounds. Then repeat,
# at most `iterations` times:
#
# 1. Approximate the problem around the latest trajectory, by parts 2 and 3.
# 2. Solve that problem by the backward pass.
# 3. Get the next trajectory from the line search, and add it to the list.
# 4. Stop if $J$ has fallen by less than $\epsilon$ in this iteration.


# %%
@exercise
def ilqr(problem, u, iterations, epsilon):
    """A list of pairs (x, u): the first trajectory, and then one for each iteration."""
    raise NotImplementedError


# %% [markdown]
# ## Your code swings up the cart-pole
#
# This is the plant (38) of the paper's section 6.1. The state is the cart's place $q_0$, the pole's
# angle $q_1$ from upright, and their rates. The control is the cart's acceleration.

# %%
dt, steps, limit = 0.04, 65, 10.0
swing_up = Problem(
    f=rk4(cart_pole(m=0.3583, J=0.038, a=0.43, d=0.0066), dt),
    cost=lambda x, u: dt * (x**2 @ np.array([2, 5, 0.01, 0.01]) + 0.1 * u[..., 0] ** 2),
    final_cost=lambda x: 50 * np.sum(x**2, axis=-1),
    x0=np.array([0, np.pi, 0, 0]),
    low=np.array([-limit]),
    high=np.array([limit]),
)
iterates = ilqr(swing_up, np.zeros((steps, 1)), iterations=100, epsilon=1e-3)
costs = [total_cost(swing_up, *trajectory) for trajectory in iterates]
print(f"After {len(costs) - 1} iterations, J is {costs[-1]:.2f}.")
print(f"The plan ends at {iterates[-1][0][-1].round(2)}.")

fig, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
time = dt * np.arange(steps + 1)
shown = np.unique(np.geomspace(1, len(iterates), 7).round().astype(int)) - 1
for j, colour in zip(shown, plt.cm.plasma(np.linspace(0.85, 0, len(shown))), strict=True):
    left.plot(time, iterates[j][0][:, 1], color=colour, label=f"iteration {j}")
left.set(xlabel="time (s)", ylabel="angle $q_1$ (rad)", title="The iterates close in on upright")
left.legend(fontsize="small")
middle.step(time[:-1], iterates[-1][1][:, 0], color=colour, where="post")
middle.set(xlabel="time (s)", ylabel="control $u$ (m/s²)", title="The last controls, within bounds")
right.plot(costs, "k.-")
right.set(xlabel="iteration", ylabel="cost $J$", title="The cost never rises")
save(fig, "assignment_2")
plt.show()

# %% [markdown]
# ## Two questions
#
# Answer each in a few sentences, from experiments with the cell above.
#
# 1. Make the line search take $\alpha = 1$ whatever it costs, and let `ilqr` run on without its
#    test of $\epsilon$. What happens to $J$ over the iterations, and why? Their checks fail
#    meanwhile, so undo both changes before you hand in.
# 2. Lower `limit` to 6 and then to 4. How often does the pole swing to and fro, and where does the
#    plan end? Does it help to give the weakest motor more time, with `steps = 100`?
