"""Fluid flow."""

import numpy as np

from ..catalog import benchmark


def pressure_poisson(p, b, dx, sweeps):
    for _ in range(sweeps):
        pn = p.copy()
        p[1:-1, 1:-1] = (pn[1:-1, 2:] + pn[1:-1, :-2] + pn[2:, 1:-1] + pn[:-2, 1:-1] - dx**2 * b) / 4
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[:, 0] = p[:, 1]
        p[-1, :] = 0


def ddx(f, dx):
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * dx)


def ddy(f, dx):
    return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * dx)


def laplacian(f, dx):
    return (f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1] - 4 * f[1:-1, 1:-1]) / dx**2


@benchmark(lambda rng, n: (n, 40, 1e-4), race_size=129, test_size=19)
def cavity_flow(n, steps, dt, rho=1.0, nu=0.1):
    """Incompressible flow in a square box whose lid slides."""
    dx = 2 / (n - 1)
    u, v, p = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    for _ in range(steps):
        ux, uy, vx, vy = ddx(u, dx), ddy(u, dx), ddx(v, dx), ddy(v, dx)
        b = rho * ((ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2)
        pressure_poisson(p, b, dx, sweeps=30)
        uc, vc = u[1:-1, 1:-1], v[1:-1, 1:-1]
        du = -uc * ux - vc * uy - ddx(p, dx) / rho + nu * laplacian(u, dx)
        dv = -uc * vx - vc * vy - ddy(p, dx) / rho + nu * laplacian(v, dx)
        uc += dt * du
        vc += dt * dv
        u[-1, :] = 1
    return u, v, p
