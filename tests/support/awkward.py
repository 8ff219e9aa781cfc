"""Values that kernels get wrong, and how closely results made from them must match NumPy's."""

from typing import NamedTuple

import numpy as np

import mpishard as ms
from tests.support.arrays import host

DTYPES = {
    "b": ["?"],
    "i": ["i8", "i8", "u8", "u8", "i4", "u4", "i1", "u1"],
    "f": ["f8", "f8", "f4"],
    "c": ["c16", "c8"],
}
SWAPPED_DTYPES = {"b": ["?"], "i": [">i4", ">u8", "i8"], "f": [">f8", ">f4", "f8"], "c": [">c16"]}


class Rule(NamedTuple):
    """What NumPy's answer fixes for a function, whatever the order of the arithmetic."""

    signs_zeros: bool = True
    rounds: bool = False  # the error goes with the largest input
    takes_special: str = "fc"  # the kinds of dtype that may hold infinities, NaN and subnormals
    takes_huge: bool = True  # integers
    is_swapped: bool = False  # in byte order, which only the host can hold

    @property
    def dtypes(self):
        return SWAPPED_DTYPES if self.is_swapped else DTYPES


def values(dtype, rule=Rule()):  # noqa: B008 - immutable
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        ends = np.iinfo(dtype)
        huge = [ends.min, ends.max, ends.max - 1, 2**31, 2**32, 2**53, 2**53 + 1, -(2**53) - 1, 2**60 + 3]
        numbers = [0, 1, -1, -7, 10, 63, 64, *(huge if rule.takes_huge else [])]
        return np.array([number for number in numbers if ends.min <= number <= ends.max], dtype)
    parts = [0.0, -0.0, 1.0, -1.0, 0.1, -2.5]
    if dtype.kind in rule.takes_special:
        parts += [np.inf, -np.inf, np.nan]
        if np.finfo(dtype).bits == 64:  # a real GPU flushes the others to zero
            parts += [3e-320]
    return np.array(parts if dtype.kind == "f" else [complex(x, y) for x in parts for y in parts], dtype)


def rounding_of(array):
    """The error that one sum with these elements may make."""
    eps = np.finfo(array.dtype if array.dtype.kind in "fc" else float).eps
    return float(eps) ** 0.7 * float(np.abs(array[np.isfinite(array)].astype(complex)).max(initial=1))


def assert_close(rule, rounding, ours, theirs, note):
    """Every rank compares the whole, so all reach one verdict."""
    ours = host(ours.unshard() if isinstance(ours, ms.DistArray) else ours)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), note
    precision = np.finfo(theirs.dtype)
    relative = 10 * float(precision.eps) ** 0.7
    absolute = 3 * relative + 30 * rounding if rule.rounds else 4 * float(precision.smallest_subnormal)
    for part in (np.real, np.imag):
        found, expected = np.asarray(part(ours)), np.asarray(part(theirs))
        with np.errstate(all="ignore"):
            size = np.nan_to_num(np.where(np.isfinite(theirs), abs(theirs), abs(expected)), posinf=0)
            is_right = (found == expected) | (abs(found - expected) <= absolute + relative * size)
        if rule.signs_zeros:
            is_right &= (found != 0) | (expected != 0) | (np.signbit(found) == np.signbit(expected))
            is_right |= np.isnan(found) & np.isnan(expected)
        else:  # nor is it fixed which of several NaN is picked
            is_right |= np.isnan(ours) & np.isnan(theirs)
        assert is_right.all(), f"{np.asarray(ours)[~is_right][:4]}, not {np.asarray(theirs)[~is_right][:4]}; {note}"
