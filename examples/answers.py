"""Our answers to the lessons' exercises. Each stands in until the student has written theirs."""

import autograd.numpy as np
from autograd import grad, jacobian


def riccati_step(A, B, Q, R, P):
    Q_xx = Q + A.T @ P @ A
    Q_ux = B.T @ P @ A
    Q_uu = R + B.T @ P @ B
    K = -np.linalg.solve(Q_uu, Q_ux)
    return K, Q_xx + K.T @ Q_uu @ K + K.T @ Q_ux + Q_ux.T @ K


def control(plan, k, x):
    if k < len(plan.u):
        u = plan.K[k] @ (x - plan.x[k]) + plan.u[k]
    else:
        u = plan.K_hold @ (x - plan.goal) + plan.u_goal
    return np.clip(u, *plan.u_bounds)


def difference(x, dv, dt):
    v = x[len(dv) :]
    return np.concatenate([dt * (v + dv / 2), dv])


def surprising(model, x, u, epsilon):
    p = x.shape[1] // 2
    errors = (x[1:] - model(x[:-1], u))[:, p:] / model.outputs.spread
    return np.sum(errors**2, axis=1) > epsilon


def residual(cost, policy, q, discount):
    def p(q):
        return grad(cost, 1)(q, policy(q))

    v = policy(q)
    return grad(cost, 0)(q, v) - jacobian(p)(q) @ v + discount * p(q)


def noise_term(momentum, q, sigma):
    second = jacobian(jacobian(momentum))(q)
    laplacian = sum(second[:, i, i] for i in range(len(q)))
    return -(sigma**2) / 2 * laplacian


def shifted(x, u, measured):
    x = np.vstack([x[1:], x[-1]])
    u = np.vstack([u[1:], u[-1]])
    x[0] = measured
    return x, u
