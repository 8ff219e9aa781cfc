"""What older versions of NumPy do otherwise, for the tests that scripts/versions-check runs on them."""

import numpy as np
import pytest

IS_BEFORE_2_4 = np.lib.NumpyVersion(np.__version__) < "2.4.0"
IS_DLPACK_WRITEABLE = np.from_dlpack(np.ones(1)).flags.writeable


def skip_before_2_4(reason):
    if IS_BEFORE_2_4:
        pytest.skip(f"this NumPy {reason}")
