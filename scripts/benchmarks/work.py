"""The benchmarks' cases, and the plain NumPy code that every contender with a global view runs."""

import math
from typing import Any, NamedTuple

import numpy as np

VISCOSITY, TIME_STEP = 0.000625, 0.01
STACKED = 8


class Case(NamedTuple):
    kind: str  # the contenders' method
    shape: tuple[int, ...]  # of the float64 input
    axis: int | None = None  # the method's argument, if it has one

    def shrunk(self) -> "Case":
        return self._replace(shape=tuple(min(length, 16 + length % 2) for length in self.shape))


MATRIX, UNEVEN, CUBE = (4096, 4096), (4099, 4093), (255, 257, 259)
SIZES = {"1KiB": (8, 16), "32KiB": (64, 64), "1MiB": (256, 512), "32MiB": (2048, 2048), "1GiB": (8192, 16384)}
CASES = {
    "add_tiny": Case("add", (64,)),
    "sum_tiny": Case("sum", (64,)),
    **{f"{name}_small": Case(name, (64, 64)) for name in ("largest", "element", "column_sums", "roll", "rows")},
    "expr": Case("expr", MATRIX),
    "expr_3d": Case("expr", CUBE),
    "unshard0": Case("unshard", MATRIX, 0),
    "unshard1": Case("unshard", MATRIX, 1),
    "unshard0_uneven": Case("unshard", UNEVEN, 0),
    "unshard1_uneven": Case("unshard", UNEVEN, 1),
    "unshard1_wide": Case("unshard", (3200, 5600), 1),
    "unshard1_3d": Case("unshard", CUBE, 1),
    **{f"unshard0_{size}": Case("unshard", shape, 0) for size, shape in SIZES.items()},
    "reshard": Case("reshard", MATRIX),
    "reshard_uneven": Case("reshard", UNEVEN),
    "reshard_3d": Case("reshard", CUBE),
    **{f"reshard_{size}": Case("reshard", shape) for size, shape in SIZES.items()},
    "stack0": Case("stack", MATRIX, 0),
    "stack1": Case("stack", MATRIX, 1),
    "jacobi": Case("jacobi", (2800, 2800)),
    "jacobi_uneven": Case("jacobi", (3501, 2239)),
    "jacobi_3d": Case("jacobi", (199, 201, 203)),
    "jacobi_small": Case("jacobi", (256, 256)),
    "stencil": Case("stencil", (2800, 2800)),
    "stencil_tall": Case("stencil", (3500, 2100)),
    "stencil_3d": Case("stencil", (199, 201, 203)),
    "matmul": Case("matmul", (2048, 2048)),
    "matmul_uneven": Case("matmul", (2051, 2051)),
    "rfftn": Case("rfftn", (192, 192, 192)),
    "rfftn_uneven": Case("rfftn", (175, 189, 200)),
    "rfftn_box": Case("rfftn", (160, 200, 216)),
    "rfftn_box_numpy": Case("rfftn_by_numpy", (160, 200, 216)),
    "fft_long": Case("complex_vector", (1 << 22,)),
    "rfft_long": Case("real_vector", (6_000_000,)),
    "fft_prime": Case("complex_vector", (1_000_003,)),
    "sort": Case("sort", (4_000_000,)),
    "conjugate_gradient": Case("solve", (4_000_000,)),
    "taylor_green": Case("vortex", (96, 96, 96)),
    "taylor_green_fused": Case("fused_vortex", (96, 96, 96)),
    "taylor_green_fused_numpy": Case("fused_vortex_by_numpy", (96, 96, 96)),
    "new_slices": Case("slices", (3000, 3000)),
}
# For one rank against plain CuPy: large enough that a call's kernels outlast its Python.
ON_ONE_GPU = {
    "expr_1GiB": Case("expr", SIZES["1GiB"]),
    "sum_1GiB": Case("sum", SIZES["1GiB"]),
    "jacobi_1GiB": Case("jacobi", SIZES["1GiB"]),
    "matmul_4096": Case("matmul", MATRIX),
    "rfftn_384": Case("rfftn", (384, 384, 384)),
    "sort_64M": Case("sort", (64_000_000,)),
}


def interior(a: Any) -> tuple[slice, ...]:
    return (slice(1, -1),) * a.ndim


def neighbours_mean(a: Any) -> Any:
    if a.ndim == 2:
        return 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
    i = slice(1, -1)
    return (a[i, i, i] + a[i, i, :-2] + a[i, i, 2:] + a[i, :-2, i] + a[i, 2:, i] + a[2:, i, i] + a[:-2, i, i]) / 7


def jacobi(a: Any, b: Any) -> Any:
    b[interior(a)] = neighbours_mean(a)
    return b


def tridiagonal(diagonal: Any, v: Any) -> Any:
    out = diagonal * v
    out[1:] -= v[:-1]
    out[:-1] -= v[1:]
    return out


def conjugate_gradient(diagonal: Any, b: Any, apply: Any = tridiagonal, dot: Any = lambda u, v: float(u @ v)) -> Any:
    x, r = b * 0, b * 1
    p = r / diagonal
    rz = dot(r, p)
    for _ in range(100):
        ap = apply(diagonal, p)
        alpha = rz / dot(p, ap)
        x += alpha * p
        r -= alpha * ap
        if math.sqrt(dot(r, r)) < 1e-8:
            return x
        z = r / diagonal
        rz, before = dot(r, z), rz
        p = z + (rz / before) * p
    raise ArithmeticError("no convergence")


def wavenumbers(n: int) -> tuple[Any, ...]:
    return np.meshgrid(np.fft.fftfreq(n, 1 / n), np.fft.fftfreq(n, 1 / n), np.fft.rfftfreq(n, 1 / n), indexing="ij")


def vortex(n: int, put: Any, put_like: Any, forward: Any, backward: Any) -> Any:
    """A function that makes one Runge-Kutta step of the Taylor-Green vortex, and returns a velocity component."""
    x, y, z = np.meshgrid(*[np.linspace(0, 2 * np.pi, n, endpoint=False)] * 3, indexing="ij")
    start = [forward(put(u)) for u in (np.sin(x) * np.cos(y) * np.cos(z), -np.cos(x) * np.sin(y) * np.cos(z), 0 * x)]
    k2 = sum(k**2 for k in wavenumbers(n))
    k = [put_like(k, start[0]) for k in wavenumbers(n)]
    k_over_k2 = [put_like(k / np.maximum(k2, 1), start[0]) for k in wavenumbers(n)]
    damping = put_like(VISCOSITY * k2, start[0])

    def cross(a: Any, b: Any) -> list[Any]:
        return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]

    def rate(spectrum: list[Any]) -> list[Any]:
        vorticity = [backward(component * 1j) for component in cross(k, spectrum)]
        force = [forward(component) for component in cross([backward(u) for u in spectrum], vorticity)]
        pressure = k[0] * force[0] + k[1] * force[1] + k[2] * force[2]
        return [force[i] - k_over_k2[i] * pressure - damping * spectrum[i] for i in range(3)]

    def step() -> Any:
        slopes = [rate(start)]
        for fraction in (0.5, 0.5, 1):
            slopes.append(rate([u + fraction * TIME_STEP * du for u, du in zip(start, slopes[-1], strict=True)]))
        ends = [u + TIME_STEP / 6 * (a + 2 * b + 2 * c + d) for u, a, b, c, d in zip(start, *slopes, strict=True)]
        return backward(ends[0])

    return step


def growing_products(a: Any, b: Any) -> float:
    """Every slice is new, so no cache helps."""
    return sum(float(a[i, :i] @ b[:i]) for i in range(1, len(a)))
