"""Leapfrog steps of a small star cluster, written with only `np`."""


def run(np):
    rng = np.random.default_rng(7)
    position, velocity = rng.uniform(-1, 1, (11, 3)), 0.1 * rng.random((11, 3))
    mass = np.arange(1, 12) / 11
    velocity -= np.average(velocity, axis=0, weights=mass)

    def separations():
        d = position[None, :, :] - position[:, None, :]
        r = np.sqrt(np.sum(d**2, axis=-1) + 0.01)
        np.fill_diagonal(r, np.inf)
        return d, r

    for _ in range(3):
        d, r = separations()
        velocity += 0.01 * np.einsum("ijk,ij,j->ik", d, r**-3, mass)
        position += 0.01 * velocity
        outside = np.abs(position) > 0.9
        velocity[outside] *= -1

    potential = -np.sum(np.triu(np.outer(mass, mass) / separations()[1], 1))
    order = np.argsort(np.linalg.norm(position, axis=1))
    centre = np.array([position[:, axis] @ mass for axis in range(3)])
    return {"position": position, "potential": potential, "inner": mass[order[:4]], "centre": centre}
