from functools import partial

import autograd.numpy as np

from grading.judging import graded
from grading.problems import Smooth, all_at_once, simulate, within_bounds
from grading.results import Wrong, expect, require

part = partial(graded, "Assignment 2")


def cost(problem, x, u):
    return sum(map(problem.cost, x[:-1], u, strict=True)) + problem.final_cost(x[-1])


def stepped(problem, x_bar, u_bar, k, K, alpha):
    def law(i, x):
        return np.clip(u_bar[i] + alpha * k[i] + K[i] @ (x - x_bar[i]), problem.low, problem.high)

    return simulate(problem.f, law, problem.x0, len(k))


def searched(problem, x, u, k, K):
    tried = (stepped(problem, x, u, k, K, 2.0**-j) for j in range(11))
    return next((new for new in tried if cost(problem, *new) < cost(problem, x, u)), (x, u))


def law_along(smooth, x, u, low, high):
    return within_bounds(*smooth.linearized(x, u), *smooth.expanded(x, u), u, low, high)


@part(1, "ilqr.total_cost")
def test_total_cost(yours, draw):
    smooth = Smooth(draw)
    expect(yours(smooth.problem, smooth.x, smooth.u), J=cost(smooth.problem, smooth.x, smooth.u))


@part(2, "ilqr.linearize", examples=10)
def test_linearize_along(yours, draw):
    smooth = Smooth(draw)
    A, B = smooth.linearized(smooth.x, smooth.u)
    expect(yours(smooth.problem, smooth.x, smooth.u), A=A, B=B)


@part(2, "ilqr.expand", examples=10)
def test_expand(yours, draw):
    smooth = Smooth(draw)
    c, C, c_N, C_N = smooth.expanded(smooth.x, smooth.u)
    expect(yours(smooth.problem, smooth.x, smooth.u), c=c, C=C, c_N=c_N, C_N=C_N)


@part(3, "ilqr.box_qp ilqr.control_law scipy.optimize", examples=10)
def test_box_qp(yours, draw):
    """The answer is drawn first, and then a problem whose optimality conditions it meets."""
    m = draw.m + 1
    for sides in [0, 1, 0, -1], [-1, 0, 0, 0], [0, 0, 0, 0], [1, -1, 1, 1]:
        side = draw.rng.permutation(sides[:m])  # -1: on the lower bound, 0: free, 1: on the upper
        H, k = draw.definite(m) + 3, draw.normal(m)
        below, above = np.where(draw.normal(2, m) > 0.5, np.inf, draw.positive(2, m))
        low, high = np.where(side < 0, k, k - below), np.where(side > 0, k, k + above)
        result = yours(H, -H @ k - side * draw.positive(m), low, high)
        expect(result, k=k, free=side == 0)
        require(np.array(result[1]).dtype == bool, "free must hold True and False, not numbers.")


@part(4, "ilqr.backward_pass ilqr.riccati_step", examples=10)
def test_backward_pass(yours, draw):
    smooth = Smooth(draw)
    x, u, low, high = smooth.x, smooth.u, smooth.problem.low, smooth.problem.high
    local = A, B, c, C, c_N, C_N = *smooth.linearized(x, u), *smooth.expanded(x, u)
    tails = [all_at_once(A[i:], B[i:], c[i:], C[i:], c_N, C_N) for i in range(draw.N)]
    k, K, _ = zip(*tails, strict=True)
    expect(yours(*local, u, low - np.inf, high + np.inf), k=k, K=K)
    try:
        k, K = within_bounds(*local, u, low, high)
        expect(yours(*local, u, low, high), k=k, K=K)
    except Wrong as wrong:
        wrong.args = (f"It is right until a bound is met. {wrong}",)
        raise


@part(2, "ilqr.rollout")
def test_rollout(yours, draw):
    smooth = Smooth(draw)
    law = draw.normal(draw.N, draw.m) / 2, draw.normal(draw.N, draw.m, draw.n) / 2
    arguments = smooth.problem, smooth.x, smooth.u, *law, draw.positive() / 3
    x, u = stepped(*arguments)
    expect(yours(*arguments), x=x, u=u)


@part(3, "ilqr.ilqr", examples=4)
def test_line_search(yours, draw):
    smooth = Smooth(draw)
    free = smooth.problem._replace(low=np.full(draw.m, -np.inf), high=np.full(draw.m, np.inf))
    k, K = law_along(smooth, smooth.x, smooth.u, free.low, free.high)
    edge = np.abs(smooth.u).max() + np.abs(k).max()
    fragile = free._replace(f=lambda x, u: free.f(x, u) + 0 * np.log(edge - np.abs(u).max()))
    # Whole steps, steps that are too long by various amounts, a step uphill, and a blow-up
    tries = [(free, length) for length in (1, 1.5, 7, 50, 1100, -1)] + [(fragile, 20)]
    calls = [(problem, smooth.x, smooth.u, length * k, K) for problem, length in tries]
    x, u = zip(*(searched(*call) for call in calls), strict=True)
    results = [yours(*call) for call in calls]
    expect(results[0], x=x[0], u=u[0])
    expect([*zip(*results, strict=True)], x=x, u=u)  # together, they tell the mistakes apart


@part(3, "ilqr.ilqr extensions.planning", examples=2)
def test_ilqr(yours, draw):
    smooth = Smooth(draw)
    problem = smooth.problem._replace(low=4 * smooth.problem.low, high=4 * smooth.problem.high)
    for iterations, epsilon in (2, 1e-9), (12, 1e-3), (12, 0.1):
        path = [(smooth.x, smooth.u)]
        for _ in range(iterations):
            law = law_along(smooth, *path[-1], problem.low, problem.high)
            path.append(searched(problem, *path[-1], *law))
            if cost(problem, *path[-2]) - cost(problem, *path[-1]) < epsilon:
                break
        result = yours(problem, smooth.u, iterations, epsilon)
        pairs = isinstance(result, list | tuple) and all(len(pair) == 2 for pair in result)
        require(pairs and len(result), "It must return a list of pairs (x, u).")
        x, u = zip(*path, strict=True)
        expect([*zip(*result, strict=True)], **{"the list of x": x, "the list of u": u})
