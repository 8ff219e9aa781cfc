"""The Taylor-Green vortex: pseudo-spectral Navier-Stokes in a periodic cube, in plain NumPy.

mpiexec -n 4 python taylor_green.py [points along each side]
"""

import sys

import mpishard as ms
import mpishard.numpy as np

VISCOSITY, TIME_STEP, STEPS = 0.000625, 0.01, 10
PUBLISHED_ENERGY = 0.124953117517  # as in mpi4py-fft's Navier-Stokes example


def cross(a, b):
    return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]


def final_energy(n):
    x, y, z = np.meshgrid(*[np.linspace(0, 2 * np.pi, n, endpoint=False)] * 3, indexing="ij")
    velocity = [np.sin(x) * np.cos(y) * np.cos(z), -np.cos(x) * np.sin(y) * np.cos(z), np.zeros_like(x)]
    spectrum = np.stack([np.fft.rfftn(component) for component in velocity])

    # Laid out like the spectra, so that only the transforms communicate.
    frequencies = [np.fft.fftfreq(n, 1 / n), np.fft.fftfreq(n, 1 / n), np.fft.rfftfreq(n, 1 / n)]
    k = np.stack(np.meshgrid(*frequencies, indexing="ij", placements=spectrum[0].layout))
    k2 = np.sum(k**2, axis=0)
    k_over_k2 = k / np.where(k2 == 0, 1, k2)

    def rate(spectrum):
        velocity = [np.fft.irfftn(component) for component in spectrum]
        vorticity = [np.fft.irfftn(1j * component) for component in cross(k, spectrum)]
        force = np.stack([np.fft.rfftn(component) for component in cross(velocity, vorticity)])
        return force - k_over_k2 * np.sum(k * force, axis=0) - VISCOSITY * k2 * spectrum

    for _ in range(STEPS):
        first = rate(spectrum)
        second = rate(spectrum + TIME_STEP / 2 * first)
        third = rate(spectrum + TIME_STEP / 2 * second)
        fourth = rate(spectrum + TIME_STEP * third)
        spectrum += TIME_STEP / 6 * (first + 2 * second + 2 * third + fourth)
    return sum(np.mean(np.fft.irfftn(component) ** 2) for component in spectrum) / 2


if __name__ == "__main__":
    energy = final_energy(int(sys.argv[1]) if len(sys.argv) > 1 else 32)
    if ms.DeviceMesh().rank == 0:
        print(f"kinetic energy {energy:.12f}, published {PUBLISHED_ENERGY}")
