"""`scipy.signal`, whose convolutions, filters and spectra take DistArrays."""

# ruff: noqa: F401
from mpishard.scipy._own import complete_from_scipy as _complete_from_scipy
from mpishard.scipy.signal._convolving import convolve, convolve2d, correlate, correlate2d, fftconvolve, oaconvolve
from mpishard.scipy.signal._peaks import find_peaks
from mpishard.scipy.signal._power_spectra import coherence, csd, hilbert, periodogram, spectrogram, welch
from mpishard.scipy.signal._recursive import decimate, filtfilt, lfilter, sosfilt, sosfiltfilt
from mpishard.scipy.signal._smoothing import medfilt, medfilt2d, savgol_filter, wiener
from mpishard.scipy.signal._trends import detrend
from mpishard.scipy.signal._waveforms import chirp, sawtooth, square

_complete_from_scipy(__name__)
