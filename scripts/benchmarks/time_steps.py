"""Whole time steps in plain NumPy, and the shapes of their state. Each takes its state and returns the next."""

import numpy as np

IN = slice(1, -1)


def jacobi(a, b):
    b[IN, IN] = 0.2 * (a[IN, IN] + a[IN, :-2] + a[IN, 2:] + a[2:, IN] + a[:-2, IN])
    return b, a


def heat_3d(u):
    around = u[2:, IN, IN] + u[:-2, IN, IN] + u[IN, 2:, IN] + u[IN, :-2, IN] + u[IN, IN, 2:] + u[IN, IN, :-2]
    u[IN, IN, IN] = u[IN, IN, IN] + 0.1 * (around - 6 * u[IN, IN, IN])
    return (u,)


def heat_in_place(u):
    u[IN] += 0.1 * (u[2:] - 2 * u[IN] + u[:-2])
    return (u,)


def laplacian(f):
    return np.roll(f, 1, 0) + np.roll(f, -1, 0) + np.roll(f, 1, 1) + np.roll(f, -1, 1) - 4 * f


def gray_scott(u, v):
    reaction = u * v * v
    return (
        u + 0.1 * (0.16 * laplacian(u) - reaction + 0.06 * (1 - u)),
        v + 0.1 * (0.08 * laplacian(v) + reaction - 0.12 * v),
    )


def burgers(u):
    left, right = u[:-1], u[1:]
    flux = 0.25 * (left * left + right * right) - 0.5 * np.maximum(abs(left), abs(right)) * (right - left)
    u[IN] = u[IN] - 0.2 * (flux[1:] - flux[:-1])
    return (u,)


def option_prices(spot, years):
    spread = 0.3 * np.sqrt(years + 0.5)
    d = (np.log(spot + 0.5) + 0.065 * (years + 0.5)) / spread
    price = (spot + 0.5) / (1 + np.exp(-1.7 * d)) - np.exp(-0.02 * years) / (1 + np.exp(-1.7 * (d - spread)))
    return np.where(price > 0, price, 0.0), years


def conjugate_gradient(x, r, p, q):
    q[IN, IN] = 4.5 * p[IN, IN] - p[2:, IN] - p[:-2, IN] - p[IN, 2:] - p[IN, :-2]
    before = (r * r).sum()
    alpha = before / (p * q).sum()
    x, r = x + alpha * p, r - alpha * q
    return x, r, r + (r * r).sum() / before * p, q


def shallow_water(depth, along, across):
    """Lax-Friedrichs on a periodic grid, with a time step that follows the fastest wave."""
    h = depth + 1
    dt = 0.2 / ((abs(along) + abs(across)) / h + np.sqrt(9.81 * h)).max()

    def advanced(q, first_flux, second_flux):
        mean = 0.25 * (np.roll(q, 1, 0) + np.roll(q, -1, 0) + np.roll(q, 1, 1) + np.roll(q, -1, 1))
        first = np.roll(first_flux, -1, 0) - np.roll(first_flux, 1, 0)
        return mean - 0.5 * dt * (first + np.roll(second_flux, -1, 1) - np.roll(second_flux, 1, 1))

    pressure, shear = 0.5 * 9.81 * h**2, along * across / h
    return (
        advanced(depth, along, across),
        advanced(along, along**2 / h + pressure, shear),
        advanced(across, shear, across**2 / h + pressure),
    )


def maxwell(ex, ey, ez, hx, hy, hz):
    """Yee's scheme in a metal box, updated in place."""
    hx[:, :-1, :-1] -= 0.4 * (np.diff(ez, axis=1)[:, :, :-1] - np.diff(ey, axis=2)[:, :-1])
    hy[:-1, :, :-1] -= 0.4 * (np.diff(ex, axis=2)[:-1] - np.diff(ez, axis=0)[:, :, :-1])
    hz[:-1, :-1] -= 0.4 * (np.diff(ey, axis=0)[:, :-1] - np.diff(ex, axis=1)[:-1])
    ex[:, 1:, 1:] += 0.4 * (hz[:, 1:, 1:] - hz[:, :-1, 1:] - hy[:, 1:, 1:] + hy[:, 1:, :-1])
    ey[1:, :, 1:] += 0.4 * (hx[1:, :, 1:] - hx[1:, :, :-1] - hz[1:, :, 1:] + hz[:-1, :, 1:])
    ez[1:, 1:] += 0.4 * (hy[1:, 1:] - hy[:-1, 1:] - hx[1:, 1:] + hx[1:, :-1])
    return ex, ey, ez, hx, hy, hz


def cahn_hilliard(c):
    """Heun's method, for an equation of fourth order."""

    def rate(c):
        return laplacian(c * c * c - c - 0.5 * laplacian(c))

    first = rate(c)
    return (c + 0.005 * (first + rate(c + 0.01 * first)),)


# Each has its number of arrays, their shape and their dtype.
STEPS = {
    jacobi: (2, (2800, 2800), "f8"),
    heat_3d: (1, (200, 200, 200), "f8"),
    heat_in_place: (1, (8_000_000,), "f8"),
    gray_scott: (2, (2400, 2400), "f8"),
    burgers: (1, (8_000_000,), "f8"),
    option_prices: (2, (4_000_000,), "f8"),
    conjugate_gradient: (4, (2000, 2000), "f8"),
    shallow_water: (3, (1301, 3100), "f8"),
    maxwell: (6, (181, 150, 230), "f4"),
    cahn_hilliard: (1, (3500, 1500), "f8"),
}
