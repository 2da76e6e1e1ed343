# %% [markdown]
# # Lesson 3: Fitting a model
#
# Pritzkoleit, Knoll and Röbenack, equations (8)-(14), (16) and (17).
#
# A network learns the change of the state in one step, (8), by least squares on standardized data,
# (13). The data here are 15 s of random pushes, which never lift the pendulum far. A planner will
# ask the model about the upright position all the same.

# %%
import autograd.numpy as np
import matplotlib.pyplot as plt
from assignments.course import exercise, save

import ocrl
from ocrl import dynamics

dt, rng = 0.05, np.random.default_rng(0)
plant = ocrl.rk4(lambda x, u: np.array([x[1], 9.81 * np.sin(x[0]) - 0.3 * x[1] + u[0]]), dt)


def record(steps):
    """Push the hanging pendulum at random, and hold each push for five steps."""
    x, u = [np.array([np.pi, 0.0])], np.repeat(rng.uniform(-4, 4, (steps // 5, 1)), 5, axis=0)
    for u_k in u:
        x.append(plant(x[-1], u_k))
    return dynamics.Stretch(np.array(x), u, kept=np.ones(len(u), dtype=bool))


train, test = record(300), record(100)

# %% [markdown]
# Fit three models, each with more knowledge built in. The second follows section 3.3: it learns
# the velocity's change only, and sees the angle as sine and cosine. The third adds our departure:
# it is the mean of five small networks, each of which starts as a straight line.

# %%
rows = dynamics.samples([train], rng)
plain = dynamics.untrained(rows, dt, angles=[], blend=np.empty(0), rng=rng)
mechanical = dynamics.untrained(rows, dt, angles=[0], blend=np.array([0.5]), rng=rng)
models = {
    "plain network": dynamics.fit(plain, rows),
    "with section 3.3": dynamics.fit(mechanical, rows),
    "the mean of five": dynamics.fit(mechanical, rows, networks=5, rng=rng),
}
angles, errors = np.linspace(0, 2 * np.pi, 121), {}


def acceleration(f):
    """Over one step from rest at each angle, without a push."""
    return np.array([f(np.array([angle, 0.0]), np.zeros(1))[1] / dt for angle in angles])


for name, model in models.items():
    predicted = model(test.x[:-1], test.u)
    held_out = np.sqrt(np.mean((predicted - test.x[1:])[:, 1] ** 2)) / dt
    errors[name] = np.abs(acceleration(model) - acceleration(plant))
    print(f"{name}: off by {held_out:.2g} rad/s² on new pushes, {errors[name][0]:.2g} upright")

# %% [markdown]
# ## Exercise
#
# In a mechanical system $x = (q, v)$, and the network need only give the change $\Delta v$ of the
# velocities. Complete the difference model $f_d = x' - x$ of (8). Equation (17) moves $q$ by
# $\Delta t \, v$, an error that no amount of data removes. Use the mean of the old and the new
# velocity instead. The figure's last panel steps the best network through your function.


# %%
@exercise
def difference(x, dv, dt):
    """The change (2p,) of x = (q, v) in a step of dt, in which v (p,) changes by dv (p,)."""
    raise NotImplementedError


# %%
best, forecast = models["the mean of five"], [test.x[0]]
for u_k in test.u:
    x_k = forecast[-1]
    dv = (best(x_k, u_k) - x_k)[1:]
    forecast.append(x_k + difference(x_k.copy(), dv, dt))

fig, (left, right, ahead) = plt.subplots(1, 3, figsize=(14, 4.5), layout="constrained")
for name, model in models.items():
    left.plot(angles, acceleration(model), label=name)
    right.semilogy(angles, errors[name])
left.plot(angles, acceleration(plant), "k--", label="the plant")
for ax in (left, right):
    ax.axvspan(train.x[:, 0].min(), train.x[:, 0].max(), color="0.9", label="angles in the data")
    ax.set_xlabel("angle from upright (rad)")
left.set(ylabel="acceleration (rad/s²)", title="All fit the data")
right.set(ylabel="error of the acceleration (rad/s²)", title="Structure decides beyond them")
time = dt * np.arange(len(test.x))
ahead.plot(time, np.array(forecast)[:, 0], "C2")
ahead.plot(time, test.x[:, 0], "k--")
ahead.set(xlabel="time (s)", ylabel="angle (rad)", title="A forecast for new pushes")
fig.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=5)
save(fig, "3_fit_a_model")
plt.show()
