"""Fourier transforms."""

from mpishard._ops.fft import transforms  # noqa: F401
