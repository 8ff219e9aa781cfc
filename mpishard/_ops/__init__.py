"""NumPy's functions on DistArray, one family a module. Importing a module registers its functions."""

from mpishard._ops import (  # noqa: F401
    assembly,
    covariance,
    creation,
    einsum,
    factorisations,
    fallback,
    fourier,
    histograms,
    indexing,
    norms,
    products,
    quantiles,
    reductions,
    reshaping,
    scans,
    selection,
    sorting,
    statistics,
    ufuncs,
    views,
)
