"""Assertions for tests that run under mpiexec. The pytest plugin needs no import: see docs/debugging.md."""

from mpishard.testing._assertions import assert_allclose, assert_array_equal

__all__ = ["assert_allclose", "assert_array_equal"]
