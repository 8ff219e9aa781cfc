"""LU factorisation with partial pivoting, and a solve by substitution, written with only `np`."""


def run(np):
    n = 9
    matrix = np.random.default_rng(2).random((n, n)) + np.eye(n)[::-1]
    a, rows = matrix.copy(), np.arange(n)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        rows[k], rows[pivot] = rows[pivot], rows[k]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])

    b = np.ones(n)
    x = b[rows]
    for i in range(n):
        x[i] -= a[i, :i] @ x[:i]
    for i in reversed(range(n)):
        x[i] = (x[i] - np.dot(a[i, i + 1 :], x[i + 1 :])) / a[i, i]

    lower, upper = np.tril(a, -1) + np.identity(n), np.triu(a)
    checks = [np.allclose(lower @ upper, matrix[rows]), np.allclose(matrix @ x, b)]
    return {"x": x, "rows": rows, "determinant": np.prod(np.diag(a)), "checks": checks}
