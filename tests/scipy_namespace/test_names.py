"""What has no distributed form is SciPy's own, however it is imported."""

import importlib

import numpy as np
import pytest
import scipy.optimize
import scipy.signal.windows
import scipy.stats

import mpishard.scipy
from mpishard._array.registry import NoDistributedForm
from mpishard.scipy._standing_in import stands_for


def test_subpackages_have_scipys_own_names():
    from mpishard.scipy.optimize import minimize
    from mpishard.scipy.signal.windows import hann
    from mpishard.scipy.stats.qmc import Sobol

    from mpishard.scipy import constants

    assert minimize is scipy.optimize.minimize
    assert hann is scipy.signal.windows.hann
    assert Sobol is scipy.stats.qmc.Sobol
    assert constants.c == 299792458
    assert mpishard.scipy.stats.kstest is scipy.stats.kstest
    assert mpishard.scipy.__version__ == scipy.__version__


def test_what_scipy_lacks_is_missing():
    with pytest.raises(ModuleNotFoundError, match="optimise"):
        importlib.import_module("mpishard.scipy.optimise")
    with pytest.raises(AttributeError, match="minimise"):
        _ = mpishard.scipy.optimize.minimise


@pytest.mark.mpi
def test_an_argument_that_is_not_covered_is_named(mesh):
    @stands_for(scipy.stats.zscore)
    def zscore(a, axis=0):
        raise NoDistributedForm(f"with axis={axis}")

    whole = np.arange(12.0).reshape(6, 2) ** 2
    x = mpishard.distribute(whole)
    assert np.array_equal(zscore(whole, axis=1), scipy.stats.zscore(whole, axis=1))
    assert np.array_equal(zscore(x, axis=1).unshard(device="cpu"), scipy.stats.zscore(whole, axis=1))
    if mesh.size > 1:
        with mpishard.options(gather_limit=0), pytest.raises(NotImplementedError, match=r"scipy.stats.zscore .*axis=1"):
            zscore(x, axis=1)
