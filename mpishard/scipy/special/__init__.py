"""`scipy.special`, whose ufuncs, other elementwise functions, `logsumexp` and softmaxes take DistArrays."""

# ruff: noqa: F401
from mpishard.scipy._own import complete_from_scipy as _complete_from_scipy
from mpishard.scipy.special._exponential_sums import log_softmax, logsumexp, softmax
from mpishard.scipy.special._pointwise import POINTWISE as _POINTWISE

globals().update(_POINTWISE)
_complete_from_scipy(__name__)
