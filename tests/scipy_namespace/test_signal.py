"""`scipy.signal`."""

import itertools

import numpy as np
import pytest
import scipy.signal

import mpishard as ms
from mpishard.scipy import signal
from tests.support.against_scipy import assert_close, assert_like_scipy, samples, spreads, whole_of

pytestmark = pytest.mark.mpi

KERNEL = np.arange(12).reshape(4, 3) ** 2 % 7 - 2
B, A = scipy.signal.butter(3, 0.2)
SOS = scipy.signal.butter(5, 0.1, output="sos")
VECTOR, MATRIX = (150,), (40, 8)

CASES = {
    "convolve": (VECTOR, int, lambda m, x: (m.convolve(x, KERNEL[0]), m.convolve(KERNEL[:, 0], x, "same"))),
    "convolve by fft": (MATRIX, np.int32, lambda m, x: m.convolve(x, KERNEL, "same", "fft")),
    "correlate": (MATRIX, complex, lambda m, x: m.correlate(KERNEL, x, "valid", "direct")),
    "few lags": (MATRIX, float, lambda m, x: m.correlate(x, x[1:, 1:], "valid", "direct")),
    "fftconvolve": (MATRIX, np.float32, lambda m, x: m.fftconvolve(x, x[:5], axes=0)),
    "broadcast": (MATRIX, float, lambda m, x: (m.fftconvolve(x[:, :1], KERNEL), m.fftconvolve(x[:1], KERNEL, "same"))),
    "oaconvolve": (VECTOR, complex, lambda m, x: m.oaconvolve(x, B, "valid")),
    "convolve2d": (MATRIX, float, lambda m, x: (m.convolve2d(x, KERNEL, "full", "symm"), m.convolve2d(x, KERNEL))),
    "correlate2d": (MATRIX, int, lambda m, x: m.correlate2d(x, KERNEL, "same", fillvalue=3)),
    "wrap": (MATRIX, float, lambda m, x: m.correlate2d(KERNEL, x, "same", "wrap")),
    "lfilter": (VECTOR, np.float32, lambda m, x: m.lfilter(B, A, x, zi=[1, 2, 3])),
    "complex poles": (VECTOR, float, lambda m, x: m.lfilter([1, 2j], [2, -1.99j], x[::-1])),
    "no poles": (MATRIX, int, lambda m, x: m.lfilter(B, 2, x, 0, np.ones((3, 1)))),
    "sosfilt": (MATRIX, complex, lambda m, x: m.sosfilt(SOS, x, 0, np.arange(48).reshape(3, 2, 8))),
    "filtfilt": (VECTOR, float, lambda m, x: (m.filtfilt(B, A, x), m.filtfilt(B, A, x, padtype=None))),
    "sosfiltfilt": (MATRIX, int, lambda m, x: m.sosfiltfilt(SOS, x, 0, "even")),
    "welch": (VECTOR, np.float32, lambda m, x: m.welch(x, 3.0, nperseg=16, detrend="linear", average="median")),
    "two-sided": (MATRIX, complex, lambda m, x: m.welch(x, 2, np.hanning(9), 9, 2, 11, "c", False, "spectrum", 0)),
    "csd": (VECTOR, float, lambda m, x: m.csd(x, x[:140] ** 2, nperseg=12, average="median")),
    "coherence": (MATRIX, float, lambda m, x: m.coherence(x, x[:, :1] ** 2, nperseg=8, axis=0)),
    "periodogram": (MATRIX, int, lambda m, x: m.periodogram(x, nfft=30, detrend=False, axis=0)),
    "detrend": (MATRIX, np.float32, lambda m, x: (m.detrend(x, 0, bp=[7, 8]), m.detrend(x, type="constant"))),
    "spectrogram": (MATRIX, np.float32, lambda m, x: m.spectrogram(x, 3.0, nperseg=9, axis=0)),
    "decimate": (VECTOR, int, lambda m, x: m.decimate(x, 4, 2)),
    "medfilt": (MATRIX, np.int16, lambda m, x: (m.medfilt(x[:, 0], 7), m.medfilt2d(x, (5, 3)))),
    "wiener": (MATRIX, float, lambda m, x: (m.wiener(x), m.wiener(x, (5, 2), 9.0), m.wiener(x[:, 0].astype(int), 5))),
    "savgol": (MATRIX, int, lambda m, x: (m.savgol_filter(x, 8, 3, 1, 0.1, 0), m.savgol_filter(x, 9, 2, mode="wrap"))),
    "waves": (VECTOR, float, lambda m, x: (m.chirp(x, 1, 2, 3), m.square(x, abs(x) / 20), m.sawtooth(x))),
    "hilbert": (VECTOR, float, lambda m, x: (m.hilbert(x), m.hilbert(x, 35))),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_dtypes_are_scipys(name, mesh, grid, rng, on_host, monkeypatch):
    monkeypatch.setattr("mpishard._device.host.Host.strip_bytes", 512)
    shape, dtype, call = CASES[name]
    whole = samples(rng, shape, dtype)
    assert_like_scipy(call, signal, scipy.signal, whole, spreads(whole, mesh, grid, rng))


@pytest.mark.table
def test_each_driver_on_any_device(mesh, rng):
    whole = samples(rng, (64, 2))

    def call(m, x):
        filters = m.sosfilt(SOS, x[:, 1]), m.lfilter(B, A, x, 0), m.savgol_filter(x, 5, 2, axis=0)
        return m.oaconvolve(x, 1.0 * KERNEL), m.convolve2d(x, 1.0 * KERNEL), *filters, m.welch(x[:, 0], nperseg=4)[1]

    assert_like_scipy(call, signal, scipy.signal, whole, [ms.distribute(whole, root=None)])


@pytest.mark.table
def test_many_lines_are_filtered_on_any_device(mesh, rng):
    whole, zi = samples(rng, (130 * mesh.size, 20)), samples(rng, (3, 130 * mesh.size, 2))
    whole[5, 3] = np.nan

    def call(m, x):
        return *m.sosfilt(SOS, x, zi=zi), *m.lfilter(B[:2], 2 * A, x, zi=np.ones((1, 3))), m.lfilter(B, 2, x)

    assert_like_scipy(call, signal, scipy.signal, whole, [ms.distribute(whole, root=None)])


def test_kernels_and_segments_longer_than_a_shard(mesh, rng, on_host):
    whole = samples(rng, 30_000)

    def call(m, x):
        return m.correlate(x, x, "same"), *m.periodogram(x, window="hann"), m.welch(x, nperseg=20_000, noverlap=1e4)[1]

    assert_like_scipy(call, signal, scipy.signal, whole, [ms.distribute(whole, root=None)])


def test_a_long_vector_sends_only_halos_states_and_spectra(mesh, rng, on_host):
    x = ms.distribute(samples(rng, 20_000), root=None)
    with ms.trace() as seen:
        signal.sosfiltfilt(SOS, x)
        signal.fftconvolve(x, np.ones(31), "same")
        signal.welch(x, nperseg=32)
    assert seen.bytes_sent < 4000


@pytest.mark.wide
@pytest.mark.parametrize(
    ("name", "coefficients"),
    [
        ("sosfilt", [scipy.signal.butter(12, 1e-3, output="sos")]),
        ("sosfilt", [scipy.signal.ellip(4, 1, 60, [0.01, 0.0102], "bandpass", output="sos")]),
        ("sosfilt", [scipy.signal.butter(6, 2e-4, "highpass", output="sos")]),
        ("lfilter", scipy.signal.butter(5, 2e-3)),
        ("lfilter", ([1.0], [1.0, -1.0])),
        ("lfilter", ([1.0], [1.0, -1.9, 1.0])),
    ],
)
def test_filters_with_a_long_memory_are_as_accurate_as_scipys(name, coefficients, mesh, rng, on_host, low_thresholds):
    whole, serial = samples(rng, 12_000) + 100, getattr(scipy.signal, name)
    exact = serial(*(np.array(each, np.longdouble) for each in coefficients), whole)
    found = whole_of(getattr(signal, name)(*coefficients, ms.distribute(whole, root=None)))
    assert abs(found - exact).max() <= 30 * abs(serial(*coefficients, whole) - exact).max()


def test_a_response_is_followed_however_small_it_gets(mesh, on_host):
    impulse = scipy.signal.unit_impulse(2000)
    found = signal.lfilter([1], [1, -0.75], ms.distribute(impulse, root=None))
    np.testing.assert_allclose(whole_of(found), 0.75 ** np.arange(2000), rtol=1e-12)


def test_a_nan_spreads_as_in_scipy(mesh, rng, on_host):
    whole = samples(rng, 4000)
    whole[499] = np.nan

    def call(m, x):
        return m.sosfilt(SOS, x), m.lfilter(B, A, x), m.lfilter(B, 1, x), m.convolve(x, B), m.fftconvolve(x, B)

    x = ms.distribute(whole, root=None)
    assert_like_scipy(call, signal, scipy.signal, whole, [x])
    with pytest.warns(RuntimeWarning, match="direct"):
        assert_close(signal.convolve(x, B, method="fft"), np.full(4003, np.nan))


def test_bad_arguments_are_refused_on_every_rank(mesh, on_host):
    x = ms.distribute(np.ones((2, 6)), root=None)
    for text, call in (
        ("dimensionality", lambda: signal.convolve(x, B)),
        ("at least as large", lambda: signal.fftconvolve(x, KERNEL, "valid")),
        (r"\(2, 6\) and \(4, 3\)", lambda: signal.oaconvolve(x, KERNEL, axes=1)),
        ("boundary", lambda: signal.convolve2d(x, KERNEL, boundary="mirror")),
        (r"zi must have shape \(2, 3\)", lambda: signal.lfilter(B, A, x, zi=np.ones((2, 1)))),
        (r"zi must have shape \(3, 2, 2\)", lambda: signal.sosfilt(SOS, x, zi=np.ones((3, 2)))),
        ("padlen, which is 12", lambda: signal.filtfilt(B, A, x)),
        ("odd", lambda: signal.medfilt(x, (1, 4))),
        ("window_length", lambda: signal.savgol_filter(x, 7, 2)),
        ("noverlap=4", lambda: signal.welch(x, nperseg=4, noverlap=4)),
        ("NaN", lambda: signal.detrend(x * [[1], [np.nan]])),
    ):
        with pytest.raises(ValueError, match=text):
            call()
    with pytest.warns(UserWarning, match="nperseg=256"):
        signal.welch(x)
    if mesh.size > 1:
        with ms.options(gather_limit=0), pytest.raises(NotImplementedError, match="gust"):
            signal.filtfilt(B, A, x, method="gust")


@pytest.mark.parametrize("decimals", [0, 9], ids=["plateaus", "points"])
def test_find_peaks(decimals, mesh, grid, rng):
    whole = rng.normal(size=90).round(decimals)
    whole[40] = np.nan
    ramp = np.linspace(-1, 2, 90)
    conditions = [
        {},
        {"height": (ramp, 2), "plateau_size": (None, 2)},
        {"threshold": (0.2, 2.5), "height": 0, "distance": 4.5},
        {"height": [99], "distance": 3},
    ]
    for x, options in itertools.product(spreads(whole, mesh, grid, rng), conditions):
        with ms.options(gather_limit=whole.nbytes - 1):
            peaks, properties = signal.find_peaks(x, **options)
        expected_peaks, expected = scipy.signal.find_peaks(whole, **options)
        assert list(properties) == list(expected)
        assert_close((peaks, *properties.values()), (expected_peaks, *expected.values()))
    assert signal.find_peaks(x[:2])[0].size == 0
    with pytest.raises(ValueError, match="1-D"):
        signal.find_peaks(x[None])
