# %% [markdown]
# # Assignment 1: the LQR and the DARE
#
# Pritzkoleit, Knoll and Röbenack, equations (5), (19), (24)-(31) and (34). Plan for two hours.
#
# You will design the linear-quadratic regulator (LQR) from scratch, and steer a drone with it.
#
# **How to work.** Replace each `raise NotImplementedError` with your code, and run the file or the
# cell. `@exercise` then tries your function on random problems, and says what it finds. Until a
# function is written, ours stands in if your instructor has given it out. You may use your earlier
# functions and add helpers above them, but you may not call a function that does the same job,
# whether from this course's library `ocrl` or one of SciPy's Riccati solvers and optimizers. Do not
# change the arrays that you are given, as `u += step` would. `python grade.py 1_lqr.py` counts the
# points for your functions. Write your answers to the two closing questions below them.
#
# **Notation.** There are $n$ states and $m$ controls. A vector is a flat array, so $x$ has shape
# `(n,)`. The prime marks the next state, $x' = f(x, u)$, and a transpose is written $A^\top$. As in
# the paper, feedback is $u = +Kx$, so the minus sign is part of $K$.

# %% tags=["solution"]
import sys

sys.path.append(sys.path[0] + "/..")  # for course.py

# %%
import autograd.numpy as np
import matplotlib.pyplot as plt
from autograd import jacobian
from course import exercise, save

from ocrl.dynamics import rk4

# %% [markdown]
# ## 1. Linearize (2 points)
#
# Near a point $(\bar x, \bar u)$, the deviations $\tilde x = x - \bar x$ and
# $\tilde u = u - \bar u$ obey (19):
#
# $$\tilde x' \approx A \tilde x + B \tilde u, \qquad
# A_{ij} = \frac{\partial f_i}{\partial x_j}, \qquad B_{ij} = \frac{\partial f_i}{\partial u_j}.$$
#
# Autograd's `jacobian(f, 0)` is a function of the same arguments as `f`. It returns the Jacobian
# with respect to the first argument, and `jacobian(f, 1)` that with respect to the second.


# %%
@exercise
def linearize(f, x, u):
    """A (n, n) and B (n, m) of f at the point x (n,), u (m,)."""
    return jacobian(f, 0)(x, u), jacobian(f, 1)(x, u)


# %% [markdown]
# ## 2. The control that holds the goal (3 points)
#
# A drone needs thrust just to stay where it is. The goal $x_e$ is an equilibrium under the control
# $u_e$ if $f(x_e, u_e) = x_e$, which is (5). Those are $n$ equations for $m \le n$ unknowns, and
# you may assume that they have a solution. Find it by the Gauss-Newton method: linearize at the
# current $u$, solve
#
# $$B \, \Delta u = x_e - f(x_e, u)$$
#
# in the least-squares sense (`np.linalg.lstsq`), and add $\Delta u$ to $u$. Since $f$ is not linear
# in $u$, one step is not enough. Twenty are.


# %%
@exercise
def holding_control(f, x_e, u):
    """u_e (m,) of (5) for the goal x_e (n,), from the first guess u (m,)."""
    for _ in range(20):
        _, B = linearize(f, x_e, u)
        u = u + np.linalg.lstsq(B, x_e - f(x_e, u))[0]
    return u


# %% [markdown]
# ## 3. One step of dynamic programming (4 points)
#
# From here on the plant is linear, $x' = Ax + Bu$, and a step costs
#
# $$c(x, u) = \tfrac12 x^\top Q x + x^\top S u + \tfrac12 u^\top R u.$$
#
# The paper calls these matrices $C_{xx}$, $C_{xu}$ and $C_{uu}$. Suppose that the least cost still
# to come from the next state is $\tfrac12 x'^\top P_\text{next} \, x'$. Add this step's cost to it,
# and put in $x' = Ax + Bu$. The sum is a quadratic in $x$ and $u$, with the blocks (27):
#
# $$Q_{xx} = Q + A^\top P_\text{next} A, \qquad Q_{ux} = S^\top + B^\top P_\text{next} A, \qquad
# Q_{uu} = R + B^\top P_\text{next} B.$$
#
# Its gradient in $u$ is $Q_{ux} x + Q_{uu} u$. That vanishes at $u = Kx$, which gives (29), and
# what remains is this step's cost-to-go $\tfrac12 x^\top P x$, which gives (31a):
#
# $$K = -Q_{uu}^{-1} Q_{ux}, \qquad
# P = Q_{xx} + K^\top Q_{uu} K + K^\top Q_{ux} + Q_{ux}^\top K.$$
#
# $P$ is symmetric, but rounding spoils that, and over many steps the error can grow. So return
# $(P + P^\top) / 2$.


# %%
@exercise
def bellman_step(A, B, Q, R, S, P_next):
    """This step's K (m, n) and P (n, n). S is (n, m)."""
    Q_xx = Q + A.T @ P_next @ A
    Q_ux = S.T + B.T @ P_next @ A
    Q_uu = R + B.T @ P_next @ B
    K = -np.linalg.solve(Q_uu, Q_ux)
    P = Q_xx + K.T @ Q_uu @ K + K.T @ Q_ux + Q_ux.T @ K
    return K, (P + P.T) / 2


# %% [markdown]
# ## 4. A finite horizon (4 points)
#
# Now there are $N$ steps $k = 0, \dots, N - 1$, each with its own dynamics
# $x_{k+1} = A_k x_k + B_k u_k$, and the end costs $\tfrac12 x_N^\top P_N x_N$. By (24), start from
# $P_N$, and go backwards in time: $P_{k+1}$, $A_k$ and $B_k$ give $K_k$ and $P_k$.


# %%
@exercise
def finite_horizon(A, B, Q, R, S, P_N):
    """For A (N, n, n) and B (N, n, m): the gains K (N, m, n), with K[k] for step k, and P_0."""
    P = P_N
    gains = []
    for k in reversed(range(len(A))):
        K, P = bellman_step(A[k], B[k], Q, R, S, P)
        gains.append(K)
    return np.array(gains[::-1]), P


# %% [markdown]
# ## 5. The DARE (4 points)
#
# With constant $A$ and $B$, the recursion settles far from the end. Its fixed point solves the
# discrete algebraic Riccati equation, the DARE:
#
# $$P = Q + A^\top P A - (S + A^\top P B) (R + B^\top P B)^{-1} (S^\top + B^\top P A).$$
#
# Its gain is $K_\text{LQR}$ of (34). Start from $P = Q$, and repeat the step of part 3 until no
# entry of $P$ changes by more than $10^{-10}$ times the largest entry, so that the unit of the cost
# does not matter. A slow plant needs thousands of steps.
#
# If the controls cannot reach an unstable mode, $P$ grows without end. So raise a `ValueError` once
# an entry of $P$ exceeds $10^{20}$ in size, or after 20,000 steps.


# %%
@exercise
def dare(A, B, Q, R, S):
    """K_LQR (m, n) and P (n, n). Raises ValueError if the recursion does not settle."""
    P = Q
    for _ in range(20_000):
        P_next = P
        K, P = bellman_step(A, B, Q, R, S, P_next)
        if np.abs(P).max() > 1e20:
            break
        if np.abs(P - P_next).max() <= 1e-10 * np.abs(P).max():
            return K, P
    raise ValueError("no gain stabilizes this plant")


# %% [markdown]
# ## 6. Close the loop (3 points)
#
# The gain acts on the deviation from the goal, (34), and a motor has limits:
#
# $$u_k = \operatorname{clip}\big(K (x_k - x_e) + u_e, \; \text{low}, \; \text{high}\big), \qquad
# x_{k+1} = f(x_k, u_k).$$


# %%
@exercise
def regulate(f, K, x_e, u_e, x0, steps, low, high):
    """The states x (steps + 1, n), starting with x0, and the controls u (steps, m)."""
    x, u = [x0], []
    for _ in range(steps):
        u.append(np.clip(K @ (x[-1] - x_e) + u_e, low, high))
        x.append(f(x[-1], u[-1]))
    return np.array(x), np.array(u)


# %% [markdown]
# ## Your code flies a drone
#
# The drone moves in a vertical plane. Its state is its place $(q_0, q_1)$, its tilt $q_2$ and their
# three rates, and its controls are the thrusts of its two rotors. Your LQR is designed for hovering
# at the goal, and then flies the nonlinear drone there from 2 m to the side and 1 m below. `rk4`
# turns $\dot x$ into the next state $f(x, u)$, by one step of the Runge-Kutta method.


# %%
def drone(x, u):
    tilt, thrust = x[2], u[0] + u[1]
    accelerations = [-thrust * np.sin(tilt), thrust * np.cos(tilt) - 9.81, 8 * (u[1] - u[0])]
    return np.concatenate([x[3:], np.array(accelerations)])


dt, steps = 0.05, 100
plant = rk4(drone, dt)
start, goal = np.array([-2.0, 0, 0, 0, 0, 0]), np.array([0, 1.0, 0, 0, 0, 0])
weights = np.eye(6), 0.5 * np.eye(2), np.zeros((6, 2))  # Q, R and S

hover = holding_control(plant, goal, np.ones(2))
A_e, B_e = linearize(plant, goal, hover)
K_LQR, _ = dare(A_e, B_e, *weights)
path, thrusts = regulate(plant, K_LQR, goal, hover, start, steps, np.zeros(2), np.full(2, 8.0))
gains, _ = finite_horizon(np.array([A_e] * steps), np.array([B_e] * steps), *weights, np.eye(6))
print(f"Each rotor hovers at {hover[0]:.3f} N. The drone ends at {path[-1, :2].round(3)}.")

fig, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
left.plot(np.arange(steps, 0, -1), np.linalg.norm(gains - K_LQR, axis=(1, 2)))
left.set(xlabel="steps to go", ylabel=r"$\|K_k - K_\mathrm{LQR}\|$", yscale="log")
left.set_title("The gains settle on the DARE's")
for q_0, q_1, tilt in path[::5, :3]:
    arms = np.array([-0.12, 0.12])
    middle.plot(q_0 + arms * np.cos(tilt), q_1 + arms * np.sin(tilt), "C0o-", markersize=3)
middle.plot(*goal[:2], "C3*", markersize=14, label="goal")
middle.set(xlabel="$q_0$ (m)", ylabel="$q_1$ (m)", title="The drone, every 0.25 s")
middle.axis("equal")
middle.legend()
right.step(dt * np.arange(steps), thrusts, where="post", label=["left rotor", "right rotor"])
right.set(xlabel="time (s)", ylabel="thrust (N)", title="The controls, within 0 to 8 N")
right.legend()
save(fig, "assignment_1")
plt.show()

# %% [markdown]
# ## Two questions
#
# Answer each in a few sentences, from experiments with the cell above.
#
# 1. Multiply $R$ by 100, and then instead divide $Q$ by 100. How does the flight change, and how do
#    the two gains compare? Explain it from the cost.
# 2. Move the start further to the side, and give the flight 400 steps. From about which distance
#    does the drone no longer arrive? Which fails first, the limits on the thrust or the
#    linearization? Set the limits to `-np.inf` and `np.inf` to tell.

# %% [markdown] tags=["solution"]
# **Answers.**
#
# 1. Both give the same gain, since scaling the whole cost does not move its minimum: only the ratio
#    of $Q$ to $R$ counts. The thrust then varies by 0.3 N in place of 2.4 N, and after 5 s the
#    drone is still 0.3 m too low.
# 2. It arrives from 12 m, but not from 15 m. Without the limits it fails only beyond 20 m, so they
#    fail first: clipped rotors cannot give the torque that the gain counts on.
