"""Every function that NumPy hands over has a distributed form, or is listed here with the reason why not."""

import importlib

import pytest
from numpy.testing.overrides import get_overridable_numpy_array_functions

import mpishard.io  # noqa: F401 - it registers np.save
from mpishard._array.protocols import MAKERS
from mpishard._array.registry import IMPLEMENTATIONS
from tests.support.versions import IS_BEFORE_2_4

REMAINING = {
    "each step needs the one before, and rounding ruins the result at a degree of some hundreds": "poly polydiv",
    "it is the eigenvalues of one matrix that is not symmetric": "roots",
    "they give lists, and no DistArray holds objects": "strings._split strings._rsplit strings._splitlines",
    "it takes only masked arrays": "lib.recfunctions.find_duplicates",
    "they give a recarray; the functions without rec_ give a DistArray": (
        "lib.recfunctions.rec_append_fields lib.recfunctions.rec_drop_fields lib.recfunctions.rec_join"
    ),
    # The rest are handed over only for `like=`.
    "they read one stream from its start": "frombuffer fromiter fromstring genfromtxt",
    "mpishard.numpy's own are distributed, given mesh= or placements=": "fromfile loadtxt",
    "they ask for an order in memory, which a DistArray does not have": "asfortranarray require",
    "it takes no array; np.tril of ones is distributed": "tri",
}


def without_a_form():
    # NumPy knows of a function once its module is imported.
    for module in ("char", "fft", "lib.recfunctions", "polynomial", "strings"):
        importlib.import_module(f"numpy.{module}")
    functions = get_overridable_numpy_array_functions()

    def names(some):
        return {f"{function.__module__}.{function.__name__}".removeprefix("numpy.") for function in some}

    # Those that take `like=` are known to it twice.
    return names(functions) - names(functions & {*IMPLEMENTATIONS, *MAKERS})


@pytest.mark.skipif(IS_BEFORE_2_4, reason="older versions hand over fewer functions")
def test_each_function_without_a_distributed_form_has_its_reason():
    assert without_a_form() == {name for names in REMAINING.values() for name in names.split()}
