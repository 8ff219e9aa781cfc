"""Functions that combine many elements."""

from mpishard._ops.reductions import histograms, scans, statistics, totals  # noqa: F401
