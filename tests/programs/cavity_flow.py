"""Lid-driven cavity flow by projection, written with only `np` and no word of distribution."""


def run(np):
    n, dt, nu = 14, 0.002, 0.1
    x = np.linspace(0, 1, n)
    X, Y = np.meshgrid(x, x)
    h = x[1] - x[0]
    u, v, p = np.zeros((n, n)), np.zeros_like(X), np.zeros((n, n))

    def laplacian(f):
        return (f[2:, 1:-1] + f[:-2, 1:-1] + f[1:-1, 2:] + f[1:-1, :-2] - 4 * f[1:-1, 1:-1]) / h**2

    for _ in range(4):
        u[-1, :] = 16 * x**2 * (1 - x) ** 2
        for f, (fy, fx) in [(u, np.gradient(u, h)), (v, np.gradient(v, h))]:
            f[1:-1, 1:-1] += dt * (nu * laplacian(f) - (u * fx + v * fy)[1:-1, 1:-1])
        divergence = np.gradient(u, h, axis=1) + np.gradient(v, x, axis=0)
        for _ in range(5):
            p[1:-1, 1:-1] += h**2 / 4 * (laplacian(p) - divergence[1:-1, 1:-1] / dt)
            p[:, -1], p[:, 0], p[0, :] = p[:, -2], p[:, 1], p[1, :]
            p[-1] = 0
        u[1:-1, 1:-1] -= dt * (p[1:-1, 2:] - p[1:-1, :-2]) / (2 * h)
        v[1:-1, 1:-1] -= dt * (p[2:, 1:-1] - p[:-2, 1:-1]) / (2 * h)

    speed = np.hypot(u, v)
    fastest = np.unravel_index(np.argmax(speed[:-1]), (n - 1, n))
    return {"u": u, "p": p - p.mean(), "where": (X[fastest], Y[fastest]), "text": f"{speed.max():.6f}"}
