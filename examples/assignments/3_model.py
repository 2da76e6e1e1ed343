# %% [markdown]
# # Assignment 3: a ReLU model of a machine
#
# Pritzkoleit, Knoll and Röbenack, equations (8)-(17). Plan for four hours.
#
# You will write the paper's network, train it on samples of a pendulum in two ways, and let your
# iLQR plan a swing-up on it without ever seeing the pendulum's equations.
#
# **How to work.** As before: replace each `raise NotImplementedError`, run the file or the cell,
# and read what `@exercise` finds. Call no library's function for the same job, and do not change
# the arrays that you are given. `python grade.py 3_model.py` counts your points.
#
# **Autograd must be able to follow parts 1, 3, 4 and 5.** So take `np` from autograd, as below, and
# join arrays with `np.concatenate`: autograd cannot follow an assignment such as `a[i] = b`, nor
# `np.delete`. Write `a @ b`, not `a.dot(b)`.
#
# **Notation.** The state $x = (q, v)$ has $p$ positions and then their $p$ velocities, so $n = 2p$.
# The prime marks the next state $x'$. Arrays of data have a row for each of their $T$ samples.
# Where a shape has dots, as in `(..., n)`, the function must take one sample `(n,)` as well as rows
# `(T, n)`. Indexing with `x[..., i]` and joining along `axis=-1` serve both.

# %%
from itertools import pairwise

import autograd.numpy as np
import matplotlib.pyplot as plt
from autograd import grad
from autograd.misc import flatten
from autograd.misc.optimizers import adam
from course import Assignment, Model, Problem, exercise, save

from ocrl.dynamics import rk4

planner = Assignment(2, "2_ilqr")  # yours, from the file of that name; Assignment(2) gives ours

# %% [markdown]
# ## 1. What the network sees (2 points)
#
# A whole turn changes nothing, so section 3.3 replaces each angle by its sine and cosine. The list
# `angles` has the indices of those states. Build the input $o$ in this order: the states that are
# no angles, the controls, the sines of all angles, and the cosines of all angles.


# %%
@exercise
def pseudo_state(x, u, angles):
    """For x (..., n) and u (..., m), the input o (..., n + m + len(angles))."""
    raise NotImplementedError


# %% [markdown]
# ## 2. Standardize (2 points)
#
# Metres, radians and newtons differ in size, and a network learns best from numbers near 1. So (12)
# shifts and scales each column by its mean and its standard deviation over the data:
#
# $$\hat a = \frac{a - \mu}{\sigma}, \qquad \mu = \frac1T \sum_t a_t, \qquad
# \sigma^2 = \frac1T \sum_t (a_t - \mu)^2.$$
#
# A column may be constant. Where $\sigma < 10^{-12}$, use and return $\sigma = 1$.


# %%
@exercise
def standardize(rows):
    """For rows (T, d): the standardized rows (T, d), the mean (d,) and the deviation (d,)."""
    raise NotImplementedError


# %% [markdown]
# ## 3. The network (2 points)
#
# `layers` is a list of pairs `(W, b)`, where `W` has the shape (outputs, inputs). With
# $\operatorname{ReLU}(a) = \max(a, 0)$ for each entry, and the input $h^{[0]}$, (10) reads
#
# $$h^{[l+1]} = \operatorname{ReLU}(W^{[l]} h^{[l]} + b^{[l]})$$
#
# in each layer but the last, which has no ReLU. The paper has three pairs; take any number.


# %%
def random_layers(sizes, rng):
    """Untrained layers. `sizes` counts the inputs, each hidden layer's units, and the outputs."""
    return [(rng.normal(0, a**-0.5, (b, a)), rng.normal(0, 0.3, b)) for a, b in pairwise(sizes)]


# %%
@exercise
def network(layers, h):
    """For the inputs h (..., d), the outputs (..., p)."""
    raise NotImplementedError


# %% [markdown]
# ## 4. Predict the next state (3 points)
#
# The network gives only the standardized change of the velocities. (14) takes that back to the
# plant's units, and the positions follow from the velocities:
#
# $$\Delta v = \sigma_\Delta \, \text{network}\Big(\frac{o - \mu_o}{\sigma_o}\Big) + \mu_\Delta,
# \qquad q' = q + \Delta t \, \big(v + \tfrac12 \Delta v\big), \qquad v' = v + \Delta v.$$
#
# This is (8) with (17), but for the term $\tfrac12 \Delta v$, which we add: it moves the positions
# with the step's mean velocity. A `model` has these fields:
#
# | Field | What it is |
# |---|---|
# | `model.layers` | The network's weights |
# | `model.input_mean`, `model.input_std` | $\mu_o$ and $\sigma_o$ |
# | `model.change_mean`, `model.change_std` | $\mu_\Delta$ and $\sigma_\Delta$, each `(p,)` |
# | `model.angles`, `model.dt` | The indices of the angles, and $\Delta t$ |


# %%
@exercise
def predict(model, x, u):
    """For x (..., n) and u (..., m), the next state (..., n)."""
    raise NotImplementedError


# %% [markdown]
# ## 5. The loss (1 point)
#
# For standardized inputs $\hat o_t$ and standardized changes $\hat y_t$, (13) is the mean over the
# samples of the squared norm of the error:
#
# $$L = \frac1T \sum_t \big\| \text{network}(\hat o_t) - \hat y_t \big\|^2.$$


# %%
@exercise
def loss(layers, inputs, changes):
    """L, a number, for inputs (T, d) and changes (T, p)."""
    raise NotImplementedError


# %% [markdown]
# ## 6. Train with Adam (2 points)
#
# The paper's authors use Adam, and autograd has it:
#
#     trained = adam(gradient, layers, step_size=..., num_iters=...)
#
# It calls `gradient(layers, i)` with the current layers and the number of the iteration, and wants
# the gradient of the loss in the same nested form. Autograd's `grad` returns that form. Use all the
# samples in each iteration.


# %%
@exercise
def train_adam(layers, inputs, changes, steps, step_size):
    """The layers after so many steps of Adam."""
    raise NotImplementedError


# %% [markdown]
# ## 7. Train with Levenberg-Marquardt (4 points)
#
# The loss is a sum of squares, and a method that uses this needs far fewer steps. Put all weights
# in one vector $\theta$, and all errors in one vector $e(\theta)$. In this part $J$ is its
# Jacobian, and $\mu$ is a damping, as is usual for this method. Then
# $e(\theta + \delta) \approx e + J \delta$, and the step that minimizes
# $\|e + J\delta\|^2 + \mu \|\delta\|^2$ solves
#
# $$(J^\top J + \mu I) \, \delta = -J^\top e.$$
#
# The damping keeps the step short enough for that approximation. Start with $\mu = 1$. In each of
# the `steps` rounds, compute one $\delta$. If $\|e(\theta + \delta)\|^2 < \|e(\theta)\|^2$, take
# it, and divide $\mu$ by 4, but not below $10^{-9}$. Otherwise stay at $\theta$, and multiply $\mu$
# by 5. Such a round counts too.


# %%
@exercise
def levenberg_marquardt(errors, jacobian, theta, steps):
    """The last theta (w,), for errors(theta) -> (E,) and jacobian(theta) -> (E, w)."""
    raise NotImplementedError


# %% [markdown]
# ## 8. The network's Jacobian (3 points)
#
# That method needs the slope of every sample's output in every weight. Autograd would take one pass
# for each sample, so backpropagate by hand. Let $a^{[l]} = W^{[l]} h^{[l]} + b^{[l]}$. For one
# sample, let $D^{[l]}$ hold the slopes of the $p$ outputs in $a^{[l]}$, with a row for each output.
# In the last layer it is the identity. From there, go backwards:
#
# $$\frac{\partial \, \text{output}_r}{\partial W^{[l]}_{ij}} = D^{[l]}_{ri} \, h^{[l]}_j, \qquad
# \frac{\partial \, \text{output}_r}{\partial b^{[l]}_i} = D^{[l]}_{ri}, \qquad
# D^{[l-1]}_{rj} = \big(D^{[l]} W^{[l]}\big)_{rj} \cdot [h^{[l]}_j > 0].$$
#
# The bracket is 1 where the unit is active, and 0 elsewhere. Order the weights as autograd's
# `flatten` does: $W^{[0]}$ row by row, $b^{[0]}$, $W^{[1]}$ row by row, and so on. A loop over the
# samples is right too, but ten times slower. Without one, $D$ has the shape `(T, p, units)`, and
# `np.einsum("tri,tj->trij", D, h)` gives the first formula for all samples.


# %%
@exercise
def weight_jacobian(layers, inputs):
    """For inputs (T, d), the slopes (T, p, w) of each sample's p outputs in the w weights."""
    raise NotImplementedError


# %%
def train_lm(layers, inputs, changes, steps):
    """The layers after so many rounds of your Levenberg-Marquardt, on your Jacobian."""
    theta, unflatten = flatten(layers)

    def errors(theta):
        return (network(unflatten(theta), inputs) - changes).ravel()

    def jacobian(theta):
        return weight_jacobian(unflatten(theta), inputs).reshape(changes.size, -1)

    return unflatten(levenberg_marquardt(errors, jacobian, theta, steps))


# %% [markdown]
# ## 9. Which samples are worth keeping (1 point)
#
# Samples that the model already predicts would crowd out the rare ones. So (15) keeps a sample only
# if its error, in the plant's own units and over the whole state, is large:
#
# $$\big\| x' - \text{predict}(x, u) \big\|^2 > \epsilon.$$


# %%
@exercise
def worth_keeping(model, x, u, x_next, epsilon):
    """For rows x (T, n), u (T, m) and x_next (T, n): True or False for each sample, (T,)."""
    raise NotImplementedError


# %% [markdown]
# ## Your model swings up a pendulum
#
# The samples come from all over the state space, which only a simulator allows; the next assignment
# does without that. Your iLQR plans on the model that Levenberg-Marquardt has trained. The plan and
# its gains then run on the true pendulum, whose motor is too weak to lift it directly.


# %%
def pendulum(x, u):
    """dx/dt for the angle from upright and its rate."""
    return np.stack([x[..., 1], 9.81 * np.sin(x[..., 0]) - 0.1 * x[..., 1] + u[..., 0]], axis=-1)


dt, steps, samples, rng = 0.05, 70, 500, np.random.default_rng(0)
plant = rk4(pendulum, dt)
states = rng.uniform([-np.pi, -8], [np.pi, 8], (2 * samples, 2))
pushes = rng.uniform(-6, 6, (2 * samples, 1))
recorded = np.stack([states, plant(states, pushes)])
seen, unseen = slice(samples), slice(samples, None)

features, *input_scale = standardize(pseudo_state(states[seen], pushes[seen], [0]))
targets, *change_scale = standardize((recorded[1] - recorded[0])[seen, 1:])
untrained = random_layers([4, 12, 12, 1], rng)
budgets = {"Adam": [1, 10, 100, 1000], "Levenberg-Marquardt": [1, 3, 10, 30, 100]}
trained = {
    "Adam": [train_adam(untrained, features, targets, n, 0.01) for n in budgets["Adam"]],
    "Levenberg-Marquardt": [
        train_lm(untrained, features, targets, n) for n in budgets["Levenberg-Marquardt"]
    ],
}
models = {k: Model(v[-1], *input_scale, *change_scale, [0], dt) for k, v in trained.items()}
for name, fitted in models.items():
    new = worth_keeping(fitted, states[unseen], pushes[unseen], recorded[1, unseen], 1e-5)
    print(f"{name}: (15) would keep {np.mean(new):.0%} of further samples.")

on_model = Problem(
    f=lambda x, u: predict(models["Levenberg-Marquardt"], x, u),
    cost=lambda x, u: dt * (x[..., 0] ** 2 + 0.1 * x[..., 1] ** 2 + 0.05 * u[..., 0] ** 2),
    final_cost=lambda x: 10 * np.sum(x**2, axis=-1),
    x0=np.array([np.pi, 0]),
    low=np.array([-5.0]),
    high=np.array([5.0]),
)
plan = planner.ilqr(on_model, np.zeros((steps, 1)), 60, 1e-3)[-1]
local = *planner.linearize_along(on_model, *plan), *planner.expand(on_model, *plan)
law = planner.backward_pass(*local, plan[1], on_model.low, on_model.high)
path, _ = planner.rollout(on_model._replace(f=plant), *plan, *law, 0.0)
print(f"The true pendulum ends at {path[-1].round(3)}.")

fig, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
for name, stages in trained.items():
    losses = [loss(stage, features, targets) for stage in stages]
    left.loglog(budgets[name], losses, "o-", label=name)
left.set(xlabel="steps of training", ylabel="loss (13)", title="Two ways to train")
left.legend()
right.plot(dt * np.arange(steps + 1), path[:, 0], linewidth=3, label="on the true pendulum")
right.plot(dt * np.arange(steps + 1), plan[0][:, 0], "--", label="planned on the model")
right.set(xlabel="time (s)", ylabel="angle from upright (rad)", title="The swing-up")
right.legend()
save(fig, "assignment_3")
plt.show()

# %% [markdown]
# ## Two questions
#
# Answer each in a few sentences, from experiments with the cell above.
#
# 1. A step of Levenberg-Marquardt costs more than one of Adam. In a new cell, time `train_adam` and
#    `train_lm` with `time.perf_counter`. Which gets the lower loss in one second? Does that still
#    hold with 64 units in each layer? There, try only two or three rounds: each takes seconds.
# 2. Take (17) as it is printed, without the term $\tfrac12 \Delta v$. What share of further samples
#    does (15) keep now? Do more samples or more training lower that share, and why? Undo the
#    change before you hand in.
