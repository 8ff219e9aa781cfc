"""Sorting, and what is built on it."""

from mpishard._ops.ordering import quantiles, searching, sorting  # noqa: F401
