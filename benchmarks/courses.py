"""Four problems that control courses set, with the costs that IPOPT found for them.

python benchmarks/courses.py
"""

import time

import autograd.numpy as np

import ocrl

G = 9.81


def circle():
    """After MIT's Underactuated Robotics: drive round a circle of 2 m at 2 m/s. No goal."""

    def f(x, u):
        _, _, heading, speed, steering = x
        rates = [speed * np.cos(heading), speed * np.sin(heading), speed * np.tan(steering), *u]
        return x + 0.1 * np.array(rates)

    def off(x):
        return (np.sqrt(x[0] ** 2 + x[1] ** 2 + 1e-6) - 2) ** 2 + (x[3] - 2) ** 2

    return f, ocrl.Task(
        x0=[-3, 1, -0.2, 0, 0], dt=0.1, steps=49, controls=2,
        cost=lambda x, u: off(x) + 0.1 * u @ u, final_cost=off,
    )  # fmt: skip


def cart(mass, bob, length):
    """A force drives the cart. The angle 0 is hanging."""

    def ode(x, u):
        _, angle, speed, rate = x
        s, c = np.sin(angle), np.cos(angle)
        push = (u[0] + bob * s * (length * rate**2 + G * c)) / (mass + bob * s**2)
        return np.array([speed, rate, push, -(push * c + G * s) / length])

    return ode


def table():
    """After Stanford's AA203: balance a pole while the cart follows a table."""
    ode, phase, w = cart(10, 2, 1), 2 * np.pi * np.arange(101) / 100, 2 * np.pi / 10
    rows = np.column_stack(
        [10 * np.sin(phase), np.pi + 0 * phase, 10 * w * np.cos(phase), 0 * phase]
    )
    return lambda x, u: x + 0.1 * ode(x, u), ocrl.Task(
        x0=[0, np.pi, 0, 0], dt=0.1, steps=100,
        cost=lambda x, u, k: np.sum((x - rows[k]) ** 2) + 0.01 * u @ u,
        final_cost=lambda x: np.sum((x - rows[100]) ** 2),
    )  # fmt: skip


def quadrotor(x, u):
    lift = u[0] + u[1]
    spin = 0.15 * (u[1] - u[0]) / 0.018
    return [x[3], x[4], x[5], lift * np.sin(x[2]), lift * np.cos(x[2]) - G, spin]


def post():
    """Fly a planar quadrotor round a post."""
    goal = np.array([4.0, 1, 0, 0, 0, 0])
    return ocrl.rk4(quadrotor, 0.05), ocrl.Task(
        x0=[0, 1, 0, 0, 0, 0], goal=goal, dt=0.05, steps=60,
        u_goal=[G / 2, G / 2], u_bounds=(0.2 * G, 0.9 * G),
        cost=lambda x, u: 0.1 * np.sum((x - goal) ** 2) + 0.1 * np.sum((u - G / 2) ** 2),
        final_cost=lambda x: 100 * np.sum((x - goal) ** 2),
        constraints=lambda x, u: 0.7**2 - (x[0] - 2) ** 2 - (x[1] - 0.9) ** 2,
    )  # fmt: skip


def exact_end():
    """After Kelly 2017: swing up with the least effort, and end exactly 1 m away.

    IPOPT finds 58.3426 from rest, and another minimum, 59.1319, from a straight line.
    """
    end = np.array([1, np.pi, 0, 0])
    return ocrl.rk4(cart(1, 0.3, 0.5), 0.04), ocrl.Task(
        x0=[0, 0, 0, 0], dt=0.04, steps=50, u_bounds=(-20, 20),
        cost=lambda x, u: 0.04 * u @ u, final_equality=lambda x: x - end,
    )  # fmt: skip


COURSES = {circle: 23.5993, table: 2371.036, post: 55.4137, exact_end: 58.3426}

if __name__ == "__main__":
    print("| Problem | Cost | Reference | Converged | Iterations | CPU (s) |\n" + "|---" * 6 + "|")
    for problem, reference in COURSES.items():
        start = time.process_time()
        plan = ocrl.collocation(*problem())
        cells = f"{plan.cost:.7g} | {reference} | {'yes' if plan.converged else plan.reason}"
        seconds = time.process_time() - start
        print(f"| `{problem.__name__}` | {cells} | {plan.iterations} | {seconds:.2f} |")
