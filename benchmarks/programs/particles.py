"""Molecular dynamics and statistical physics."""

import numpy as np

from ..catalog import benchmark


def cubic_lattice(rng, side, spacing=1.15):
    positions = spacing * np.indices((side, side, side)).reshape(3, -1).T.copy()
    return positions, rng.normal(0, 0.5, positions.shape), side * spacing, side**2 // 2


def lennard_jones_forces(pos, box, cutoff=2.5):
    delta = pos[:, np.newaxis] - pos[np.newaxis, :]
    delta -= box * np.round(delta / box)
    r2 = np.sum(delta**2, axis=-1)
    np.fill_diagonal(r2, np.inf)
    inv6 = np.where(r2 < cutoff**2, 1 / r2**3, 0.0)
    forces = np.einsum("ij,ijk->ik", 24 * inv6 * (2 * inv6 - 1) / r2, delta)
    return forces, 2 * np.sum(inv6 * (inv6 - 1))


@benchmark(cubic_lattice, race_size=6, test_size=3)
def lennard_jones(pos, vel, box, steps, dt=0.004):
    """Velocity Verlet in a periodic box: the last positions, and the total energy at each step."""
    energies = []
    forces, _ = lennard_jones_forces(pos, box)
    for _ in range(steps):
        vel += 0.5 * dt * forces
        pos = (pos + dt * vel) % box
        forces, potential = lennard_jones_forces(pos, box)
        vel += 0.5 * dt * forces
        energies.append(potential + 0.5 * np.sum(vel**2))
    return pos, np.array(energies)


def random_spins(rng, n, sweeps=20):
    return rng.choice([-1, 1], (n, n)).astype(np.int8), 0.44, rng.random((sweeps, n, n))


@benchmark(random_spins, race_size=64, test_size=9)
def ising(spins, beta, noise):
    """Metropolis sweeps of a periodic lattice, and its magnetisation after each."""
    size = spins.shape[0]
    magnetisation = np.zeros(len(noise))
    accepted = 0
    for sweep, uniform in enumerate(noise):
        for i in range(size):
            for j in range(size):
                around = spins[(i + 1) % size, j] + spins[i - 1, j] + spins[i, (j + 1) % size] + spins[i, j - 1]
                cost = 2 * spins[i, j] * around
                if cost <= 0 or uniform[i, j] < np.exp(-beta * cost):
                    spins[i, j] *= -1
                    accepted += 1
        magnetisation[sweep] = abs(spins.mean())
    return magnetisation, accepted / noise.size
