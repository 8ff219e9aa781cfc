"""Waves, sampled at distributed times."""

from functools import partial

import scipy.signal

from mpishard.scipy._blockwise import broadcasting
from mpishard.scipy._standing_in import stands_for

chirp = stands_for(scipy.signal.chirp)(partial(broadcasting, scipy.signal.chirp, 1))
sawtooth = stands_for(scipy.signal.sawtooth)(partial(broadcasting, scipy.signal.sawtooth, 2))
square = stands_for(scipy.signal.square)(partial(broadcasting, scipy.signal.square, 2))
