# %% [markdown]
# # Assignment 5: Deep Optimal Control, and its false zero
#
# Lutter and Peters, equations (1), (2), (6), (10) and (11). Plan for three hours.
#
# A plan serves one start. A policy $v = \pi(q)$ gives the velocity at every position $q$, and the
# best one minimizes, from every start,
#
# $$J = \int_0^\infty e^{-\lambda t} \, r(q, v) \, dt.$$
#
# You will train a policy without a single rollout, see the method fail with a loss of almost zero,
# and mend it. The paper calls its $\tilde r$ a reward, but minimizes it. Here it is the cost $r$,
# which is `cost` in the code, and $\lambda$ is `discount`.
#
# **How to work.** As before: replace each `raise NotImplementedError`, run the file or the cell,
# and read what `@exercise` finds. Call no function of `ocrl` for the same job, and do not change
# the arrays that you are given. `python grade.py 5_deep_oc.py` counts your points.
#
# **Rows.** `q` has the shape `(T, n)`, with a row for each of $T$ points. `policy(q)` returns
# `(T, n)`, and `cost(q, v)` returns `(T,)`. Call both with all the rows at once, and never with
# fewer, since the helper of part 6 relies on that. Autograd must be able to follow parts 1 to 3,
# so assign into no array there, and write `a @ b`, not `a.dot(b)`.

# %% tags=["solution"]
import sys

sys.path.append(sys.path[0] + "/..")  # for course.py

# %%
import autograd.numpy as np
import matplotlib.pyplot as plt
from autograd import elementwise_grad
from course import Assignment, exercise, save

learner = Assignment(3, "3_model")  # yours, from the file of that name; Assignment(3) gives ours

# %% [markdown]
# ## 1. The momentum (2 points)
#
# If $r$ were a kinetic energy $\tfrac12 m v^2$, its slope in $v$ would be $mv$. So that slope is
# called the momentum:
#
# $$p(q) = \frac{\partial r}{\partial v}\big(q, \pi(q)\big)$$
#
# `elementwise_grad(cost, 1)` is a function of `(q, v)`. It returns each row's gradient of `cost` in
# its second argument, and `elementwise_grad(cost, 0)` that in its first.


# %%
@exercise
def momentum(cost, policy, q):
    """p (T, n)."""
    return elementwise_grad(cost, 1)(q, policy(q))


# %% [markdown]
# ## 2. A rate of change along the path (3 points)
#
# Under the policy, $\dot q = \pi(q)$. By the chain rule, any vector $g(q)$ then changes at the rate
#
# $$\frac{d g_i}{dt} = \sum_j \frac{\partial g_i}{\partial q_j} \, \pi_j(q).$$
#
# For $g = \pi$, this is the acceleration (2). For one entry $i$, you get the gradients of all rows
# from `elementwise_grad(lambda q: g(q)[:, i])(q)`.


# %%
@exercise
def rate_along(g, policy, q):
    """dg/dt (T, b), for a function g from rows (T, n) to rows (T, b)."""
    v = policy(q)
    slopes = [elementwise_grad(lambda q, i=i: g(q)[:, i])(q) for i in range(g(q).shape[1])]
    return np.stack([np.sum(slope * v, axis=1) for slope in slopes], axis=1)


# %% [markdown]
# ## 3. The Euler-Lagrange residual (4 points)
#
# Every optimal path obeys the Euler-Lagrange equation (3) for $L = e^{-\lambda t} r$:
#
# $$\frac{\partial L}{\partial q} - \frac{d}{dt} \frac{\partial L}{\partial v}
# = e^{-\lambda t} \Big( \frac{\partial r}{\partial q} - \frac{dp}{dt} + \lambda p \Big) = 0.$$
#
# The bracket is that of (10), whose two middle terms are $dp/dt$ written out. Note that
# $\partial r / \partial q$ is taken at a fixed $v$, while $p$ changes with $q$ through the policy
# as well.


# %%
@exercise
def euler_lagrange(cost, policy, q, discount):
    """The bracket (T, n), which is called the residual."""
    dr_dq = elementwise_grad(cost, 0)(q, policy(q))
    dp_dt = rate_along(lambda q: momentum(cost, policy, q), policy, q)
    return dr_dq - dp_dt + discount * momentum(cost, policy, q)


# %% [markdown]
# ## 4. The false zero (3 points)
#
# Take one coordinate, the cost $r = a q^2 + b v^2$ with $a, b > 0$, and a policy $v = -kq$. Work
# out the residual on paper. It vanishes at every $q$ for two values of $k$. One is optimal. Under
# the other, $q$ runs away so fast that $J$ is infinite: it breaks the boundary conditions (7) and
# (8), of which the residual knows nothing. The paper says that they always hold, which is wrong.


# %%
@exercise
def zero_gains(a, b, discount):
    """The optimal k, and then the false one."""
    root = np.sqrt(discount**2 / 4 + a / b)
    return -discount / 2 + root, -discount / 2 - root


# %% [markdown]
# ## 5. What a policy costs (3 points)
#
# So a low residual proves nothing, and a policy must be judged by its $J$. Follow it from each of
# the starts by Euler's rule, with $v_i = \pi(q_i)$:
#
# $$q_{i+1} = q_i + \Delta t \, v_i, \qquad
# J \approx \sum_{i=0}^{\text{steps} - 1} \Delta t \, e^{-\lambda i \Delta t} \, r(q_i, v_i).$$


# %%
@exercise
def follow(cost, policy, starts, discount, dt, steps):
    """The paths (steps + 1, T, n), which begin with the starts (T, n), and each one's J (T,)."""
    paths, J = [starts], 0.0
    for i in range(steps):
        q = paths[-1]
        v = policy(q)
        J = J + dt * np.exp(-discount * i * dt) * cost(q, v)
        paths.append(q + dt * v)
    return np.array(paths), J


# %% [markdown]
# ## 6. Train on (11) (5 points)
#
# The loss (11) is the sum of the squared residuals at uniform samples of $q$. That is a sum of
# squares, so your Levenberg-Marquardt minimizes it. Training has a stage for each entry of
# `discounts`, in their order, and each stage goes on from the weights of the last:
#
# 1. Draw new samples, `q = sample()`.
# 2. The errors of the weights $\theta$ are the residuals of the policy `lambda q: pi(theta, q)` at
#    those samples, for this stage's discount.
# 3. Take `steps` rounds of `learner.levenberg_marquardt` on them.
#
# The helper below turns your `residuals(theta)` into the two functions that step 3 needs.


# %%
def least_squares(residuals):
    """For residuals(theta) -> (T, n): the flat errors(theta), and their jacobian(theta)."""

    def errors(theta):
        return residuals(theta).ravel()

    def jacobian(theta):
        T, n = residuals(theta).shape
        copies = np.tile(theta, (T, 1))  # autograd adds up the slopes of rows that share weights
        slopes = [elementwise_grad(lambda w, i=i: residuals(w)[:, i])(copies) for i in range(n)]
        return np.stack(slopes, axis=1).reshape(T * n, -1)

    return errors, jacobian


# %%
@exercise
def train_policy(cost, pi, theta, sample, discounts, steps):
    """The weights (w,) after the last stage, from the first weights theta (w,)."""
    for discount in discounts:
        q = sample()

        def residuals(theta, q=q, discount=discount):
            return euler_lagrange(cost, lambda q: pi(theta, q), q, discount)

        theta = learner.levenberg_marquardt(*least_squares(residuals), theta, steps)
    return theta


# %% [markdown]
# ## Your policy steers down a valley
#
# The cost has a curved valley with the goal at the origin. The policy is a linear law plus a layer
# of tanh units. It is trained twice from the same random weights: once as in the paper, with the
# true $\lambda$ in every stage, and once from a large $\lambda$ that falls to the true one. Part 4
# shows why that helps. For a large $\lambda$, the optimal gain is near 0 and the false one near
# $-\lambda$, so small weights start close to the right zero, and each stage follows it.


# %%
def valley(q, v):
    return q[:, 0] ** 2 + 2 * (q[:, 1] - q[:, 0] ** 2 / 3) ** 2 + np.sum(v**2, axis=1)


def tanh_policy(theta, q):
    """theta is (w,), or (T, w) with a copy for each row of q."""
    W = theta.reshape((*theta.shape[:-1], -1, 2))  # in pairs, since q has two coordinates
    units = (W.shape[-2] - 3) * 2 // 5
    gain, shift, first, last, biases = np.split(W, [2, 3, 3 + units, 3 + 2 * units], axis=-2)
    a = np.sum(first * q[:, None], axis=-1) + biases.reshape((*theta.shape[:-1], units))
    hidden = np.sum(last * np.tanh(a)[..., None], axis=-2)
    return np.sum(gain * q[:, None], axis=-1) + shift[..., 0, :] + hidden


true_discount, stages, rng = 0.5, 8, np.random.default_rng(1)
first_weights = rng.normal(0, 0.5, 6 + 5 * 12)
schedules = {
    "As in the paper": [true_discount] * stages,
    "From a large discount": np.geomspace(10, true_discount, stages),
}
ring = np.linspace(0, 2 * np.pi, 12, endpoint=False)
origins = 0.9 * np.column_stack([np.cos(ring), np.sin(ring)])
print("For r = q² + v², the two gains are", np.round(zero_gains(1, 1, true_discount), 2))

fig, axes = plt.subplots(1, 2, figsize=(10, 5.4), layout="constrained")
grid, results = np.meshgrid(*[np.linspace(-1.2, 1.2, 61)] * 2), {}
height = valley(np.reshape(grid, (2, -1)).T, np.zeros((1, 2))).reshape(61, 61)
for ax, (name, schedule) in zip(axes, schedules.items(), strict=True):
    weights = train_policy(
        valley, tanh_policy, first_weights, lambda: rng.uniform(-1, 1, (150, 2)), schedule, 12
    )

    def trained(q, weights=weights):
        return tanh_policy(weights, q)

    error = euler_lagrange(valley, trained, rng.uniform(-1, 1, (500, 2)), true_discount)
    tracks, costs = follow(valley, trained, origins, true_discount, 0.05, 120)
    results[name] = np.mean(np.sum(error**2, axis=1)), np.mean(costs)
    title = "{}\nmean squared residual {:.1g}, mean J {:.3g}".format(name, *results[name])
    print(title.replace("\n", ": "))
    ax.contourf(*grid, height, 12, cmap="Greys", alpha=0.4)
    ax.plot(tracks[..., 0], tracks[..., 1], "C0")
    ax.quiver(*tracks[4].T, *trained(tracks[4]).T, color="C0", angles="xy", pivot="mid")
    ax.plot(*origins.T, "ko", label="starts")
    ax.plot(0, 0, "C3*", markersize=16, label="goal")
    ax.set(xlim=(-1.2, 1.2), ylim=(-1.2, 1.2), xlabel="$q_0$", ylabel="$q_1$", title=title)
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
save(fig, "assignment_5")
plt.show()

# %% [markdown]
# ## Two questions
#
# Answer each in a few sentences, from experiments with the cell above.
#
# 1. Try ten seeds of `rng`. How often does each schedule steer to the goal? Could you tell the
#    failures from the residual alone?
# 2. Lower the first discount of the second schedule from 10 to 3 and to 1. On how many of the
#    ten seeds does it still help? Compare with how far apart the two gains of part 4 are.

# %% [markdown] tags=["solution"]
# **Answers.**
#
# 1. On seeds 0 to 9, the paper's method steers to the goal twice, and the falling discount every
#    time. Five of the eight failures have a residual as low as the successes', so only $J$ tells
#    them apart.
# 2. From 3 it works on 8 of 10 seeds, and from 1 on 5. For $a = b = 1$ the two gains are 10.2 apart
#    at $\lambda = 10$, 3.6 at 3, and 2.2 at 1. The nearer the false gain is to 0, the more often
#    random weights start on its side.
