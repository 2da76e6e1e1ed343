# %% [markdown]
# # Assignment 4: learn to swing up
#
# Pritzkoleit, Knoll and Röbenack, Algorithm 3 and equations (18) and (34)-(36). Plan for three
# hours.
#
# You will join your LQR, your iLQR and your model into the paper's learner. It starts with a
# hanging pendulum of which it knows nothing, and may only push it and watch.
#
# **How to work.** As before: replace each `raise NotImplementedError`, run the file or the cell,
# and read what `@exercise` finds. Call no function of `ocrl` for the same job, and do not change
# the arrays that you are given. `python grade.py 4_learning.py` counts your points.
#
# **Your earlier work.** The cell below loads your three files, so that you can call `lqr.dare`,
# `planner.ilqr`, `learner.predict` and the handouts' other functions. If one of them does not work,
# leave out its file's name, as in `Assignment(2)`, to get ours. Your instructor's grader always
# takes ours, so an old mistake costs nothing here. Copy any helper of your own that you need again.

# %% tags=["solution"]
import sys

sys.path.append(sys.path[0] + "/..")  # for course.py

# %%
import autograd.numpy as np
import matplotlib.pyplot as plt
from course import Assignment, Data, Model, Problem, exercise, save

from ocrl.dynamics import rk4

lqr = Assignment(1, "1_lqr")
planner = Assignment(2, "2_ilqr")
learner = Assignment(3, "3_model")

# %% [markdown]
# ## 1. An episode (2 points)
#
# The plant is a black box: `plant(x, u)` returns the next state (1). Each call stands for time on a
# real machine, so call it exactly once a step. At step $i = 0, 1, \dots$ the controller asks for
# `control(i, x)`. Clip that to the bounds, and record the control that the plant really got.


# %%
@exercise
def run_episode(plant, control, x0, steps, low, high):
    """The states x (steps + 1, n), starting with x0, and the controls u (steps, m)."""
    x, u = [x0], []
    for i in range(steps):
        u.append(np.clip(control(i, x[i]), low, high))
        x.append(plant(x[i], u[i]))
    return np.array(x), np.array(u)


# %% [markdown]
# ## 2. The data set (3 points)
#
# The data set is `Data(x, u, x_next)`, with a row for each sample $(x, u, x')$. An episode of $N$
# steps offers $N$ samples $(x_i, u_i, x_{i+1})$. Put those that (15) keeps after the old rows, in
# their order. That test is `learner.worth_keeping`.


# %%
@exercise
def add_episode(data, model, x, u, epsilon):
    """A new Data, from the old one and an episode x (N + 1, n), u (N, m)."""
    offered = x[:-1], u, x[1:]
    kept = learner.worth_keeping(model, *offered, epsilon)
    return Data(*(np.vstack([old, new[kept]]) for old, new in zip(data, offered, strict=True)))


# %% [markdown]
# ## 3. Fit a model (3 points)
#
# The network's inputs are the pseudo-states, and its targets are the changes $v' - v$ of the
# velocities, which are the second half of the state. Standardize both by (12), and train the given
# layers on (13) with `learner.train_lm(layers, inputs, changes, steps)`. Then return
#
#     Model(layers, input_mean, input_std, change_mean, change_std, angles, dt)


# %%
@exercise
def fit_model(data, layers, angles, dt, steps):
    """The Model of the data, after so many rounds of training from these layers."""
    p = data.x.shape[1] // 2
    inputs, *input_scale = learner.standardize(learner.pseudo_state(data.x, data.u, angles))
    changes, *change_scale = learner.standardize((data.x_next - data.x)[:, p:])
    layers = learner.train_lm(layers, inputs, changes, steps)
    return Model(layers, *input_scale, *change_scale, angles, dt)


# %% [markdown]
# ## 4. The hand-over (4 points)
#
# A plan ends after $N$ steps, but the pendulum must stay up. Section 4.2 lets an LQR take over, and
# makes the plan's gains end in the LQR's, so that the change is smooth.
#
# 1. Linearize `problem.f` at the goal $(x_e, u_e)$, which gives $A_e$ and $B_e$.
# 2. Take the Hessian $C$ of a *step's* cost at the goal. Its blocks are $Q = C_{xx}$, $R = C_{uu}$
#    and $S = C_{xu}$. `planner.expand` gives it for the trajectory of one step that rests there,
#    which has the states `np.array([x_e, x_e])` and the controls `np.array([u_e])`.
# 3. Solve the DARE for $K_\text{LQR}$ and $P$, which is (34).
# 4. Run one more backward pass along the plan $(x, u)$, within the bounds, from $V_{xx} = P$ and
#    $v_x = 0$, which is (35). The gains shall only bring the plant back to the plan, so set every
#    gradient $c_i$ to zero as well. Keep the gains $K$ of that pass.
#
# The paper leaves two of these details open: which step's cost it means, and the gradients.


# %%
@exercise
def hand_over(problem, x, u, x_e, u_e):
    """The gains K (N, m, n) along the plan x (N + 1, n), u (N, m), and K_LQR (m, n)."""
    n = len(x_e)
    A_e, B_e = lqr.linearize(problem.f, x_e, u_e)
    C_e = planner.expand(problem, np.array([x_e, x_e]), np.array([u_e]))[1][0]
    K_LQR, P = lqr.dare(A_e, B_e, C_e[:n, :n], C_e[n:, n:], C_e[:n, n:])
    A, B = planner.linearize_along(problem, x, u)
    c, C, c_N, _ = planner.expand(problem, x, u)
    _, K = planner.backward_pass(A, B, 0 * c, C, 0 * c_N, P, u, problem.low, problem.high)
    return K, K_LQR


# %% [markdown]
# ## 5. The control law (3 points)
#
# During the plan the law is (18), and from step $N$ on it is (36):
#
# $$u = K_i (x - x^*_i) + u^*_i \quad \text{for } i < N, \qquad
# u = K_\text{LQR} (x - x_e) + u_e \quad \text{for } i \ge N.$$
#
# A pendulum that has made a whole turn is in the same pose. So in both differences, bring each
# entry that `angles` lists into the range from $-\pi$ to $\pi$. Leave the bounds to part 1.


# %%
@exercise
def control_law(i, x, x_plan, u_plan, K, x_e, u_e, K_LQR, angles):
    """The control (m,) at step i in the measured state x (n,)."""
    if i < len(u_plan):
        gain, x_aim, u_aim = K[i], x_plan[i], u_plan[i]
    else:
        gain, x_aim, u_aim = K_LQR, x_e, u_e
    error = x - x_aim
    error[angles] = (error[angles] + np.pi) % (2 * np.pi) - np.pi
    return gain @ error + u_aim


# %% [markdown]
# ## 6. Algorithm 3 (5 points)
#
# `data` comes from random pushes. Repeat these steps, at most `episodes` times:
#
# 1. Train on all the data so far: `model = fit(data)`.
# 2. Solve (7) on that model: `u_plan, control = plan(model, u_plan)`. The first guess is the
#    `u_plan` that you were given, and from then on the controls of the last *plan*.
# 3. Try the law on the plant, once: `x, u = apply(control)`. Add `(x, u)` to the list of episodes.
# 4. Add to the data those samples of this episode that surprise this model, by part 2.
# 5. Stop if `converged(x, u)` is true for this episode.
#
# The four functions are arguments. The last cell builds them from your other parts.


# %%
@exercise
def learn(data, u_plan, fit, plan, apply, converged, epsilon, episodes):
    """The list of episodes (x, u) that were tried on the plant, and the final Data."""
    tried = []
    for _ in range(episodes):
        model = fit(data)
        u_plan, control = plan(model, u_plan)
        x, u = apply(control)
        tried.append((x, u))
        data = add_episode(data, model, x, u, epsilon)
        if converged(x, u):
            break
    return tried, data


# %% [markdown]
# ## Your learner swings up a pendulum
#
# The equations below are used only by stepping `true_plant`. The plan lasts 3 s, and each episode
# goes on for 1 s more, to see whether the LQR holds.


# %%
def pendulum(x, u):
    """dx/dt for the angle from upright and its rate."""
    return np.array([x[1], 9.81 * np.sin(x[0]) - 0.1 * x[1] + u[0]])


rng = np.random.default_rng(0)
threshold = 1e-5  # epsilon of (15)
dt, steps, hold = 0.05, 60, 20
true_plant = rk4(pendulum, dt)
goal, rest = np.zeros(2), np.zeros(1)
task = Problem(
    f=None,  # unknown; each plan puts the model here
    cost=lambda x, u: dt * (x[..., 0] ** 2 + 0.1 * x[..., 1] ** 2 + 0.05 * u[..., 0] ** 2),
    final_cost=lambda x: 10 * np.sum(x**2, axis=-1),
    x0=np.array([np.pi, 0]),
    low=np.array([-6.0]),
    high=np.array([6.0]),
)


def fit_anew(data):
    return fit_model(data, learner.random_layers([4, 12, 12, 1], rng), [0], dt, 40)


def plan_on(model, guess):
    """iLQR finds a local minimum, so it starts from the guess and from a random one."""
    problem = task._replace(f=lambda x, u: learner.predict(model, x, u))
    guesses = guess, rng.normal(0, 0.5, guess.shape)
    plans = [planner.ilqr(problem, u, 25, 0.01)[-1] for u in guesses]
    x, u = min(plans, key=lambda plan: planner.total_cost(problem, *plan))
    try:
        K, K_LQR = hand_over(problem, x, u, goal, rest)
    except ValueError:  # by an early model, no gain can hold the goal
        K, K_LQR = np.zeros((steps, 1, 2)), np.zeros((1, 2))
    return u, lambda i, state: control_law(i, state, x, u, K, goal, rest, K_LQR, [0])


def try_out(control):
    return run_episode(true_plant, control, task.x0, steps + hold, task.low, task.high)


def stays_up(x, u):
    return bool(np.all(np.cos(x[steps:, 0]) > np.cos(0.1)))


pushes = np.repeat(rng.uniform(task.low, task.high, (steps + hold, 1)), 4, axis=0)
swings, torques = try_out(lambda i, x: pushes[i])
first = Data(swings[:-1], torques, swings[1:])
attempts, final = learn(
    first, np.zeros((steps, 1)), fit_anew, plan_on, try_out, stays_up, threshold, episodes=15
)
seconds = dt * (steps + hold) * (1 + len(attempts))
outcome = "stays up" if stays_up(*attempts[-1]) else "does not stay up yet"
print(f"After {seconds:.0f} s on the plant, the pendulum {outcome}. D has {len(final.x)} samples.")

fig, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
time = dt * np.arange(steps + hold + 1)
left.plot(time, np.cos(swings[:, 0]), color="0.6", label="random pushes")
for j, colour in enumerate(plt.cm.plasma(np.linspace(0, 0.85, len(attempts)))[::-1]):
    left.plot(time, np.cos(attempts[j][0][:, 0]), color=colour, label=f"episode {j + 1}")
left.axvline(dt * steps, color="0.6", linestyle=":", label="hand-over")
left.set(xlabel="time (s)", ylabel="height: the angle's cosine", title="Each attempt")
fig.legend(loc="outside left center", fontsize="small")
right.plot(*first.x.T, ".", color="0.6", label="from random pushes")
right.plot(*final.x[len(first.x) :].T, "C0.", label="added by (15)")
right.plot(*goal, "C3*", markersize=14, label="goal")
right.set(xlabel="angle from upright (rad)", ylabel="rate (rad/s)", title="The data set D")
right.legend()
save(fig, "assignment_4")
plt.show()

# %% [markdown]
# ## Two questions
#
# Answer each in a few sentences, from experiments with the cell above. Try three seeds of `rng`,
# since one run proves little.
#
# 1. Set `threshold`, the $\epsilon$ of (15), to 0, to $10^{-3}$ and to 1. How do the size of the
#    data set and the number of episodes change?
# 2. In `plan_on`, pass `0 * K` to the control law, and then instead `0 * K_LQR`. What goes wrong in
#    each case? Can more episodes make up for it?

# %% [markdown] tags=["solution"]
# **Answers.**
#
# 1. On seeds 0 to 4, a threshold of 0 keeps all 240 to 400 samples, and $10^{-3}$ keeps about half
#    as many. Both need two to four episodes. At 1 almost nothing is added, so the model hardly
#    learns, and success is a matter of luck with new weights: 2 to 15 episodes.
# 2. Without $K$, the plant drifts from the plan until the model is very exact, which takes three to
#    seven episodes in place of two or three. Without $K_\text{LQR}$ the pendulum gets up and falls
#    again, on all five seeds. No model mends that, since upright is unstable.
