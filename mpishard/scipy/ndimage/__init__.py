"""`scipy.ndimage`, whose filters, morphology, labels, measurements and linear interpolation take DistArrays."""

# ruff: noqa: F401
from mpishard.scipy._own import complete_from_scipy as _complete_from_scipy
from mpishard.scipy.ndimage._binary_morphology import BINARY_MORPHOLOGY as _BINARY_MORPHOLOGY
from mpishard.scipy.ndimage._filters import FILTERS as _FILTERS
from mpishard.scipy.ndimage._labelling import label
from mpishard.scipy.ndimage._measurements import MEASUREMENTS as _MEASUREMENTS
from mpishard.scipy.ndimage._resampling import map_coordinates, zoom

globals().update(_FILTERS | _BINARY_MORPHOLOGY | _MEASUREMENTS)
_complete_from_scipy(__name__)
