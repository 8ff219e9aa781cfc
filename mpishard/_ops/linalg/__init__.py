"""Linear algebra."""

from mpishard._ops.linalg import covariance, einsum, factorisations, norms, products  # noqa: F401
