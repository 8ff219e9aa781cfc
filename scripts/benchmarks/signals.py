"""`mpishard.scipy`'s signal, fft and integrate, as time over that of SciPy on one rank. Run under mpiexec."""

import argparse
import math
import statistics

import numpy as np
import scipy
from timing import clock, comm, on_root, show_heading, show_row

import mpishard as ms
import mpishard.scipy

TAPS = scipy.signal.firwin(1001, 0.1)
BLUR = np.outer(np.hanning(33), np.hanning(33))
B, A = scipy.signal.butter(4, 0.1)
SOS, NARROW = (scipy.signal.butter(8, cutoff, output="sos") for cutoff in (0.1, 1e-3))


def heat(s, y0, method):
    def slope(t, y):
        return np.roll(y, 1) + np.roll(y, -1) - 2 * y

    return s.integrate.solve_ivp(slope, (0, 0.5), y0[::4].copy(), method, t_eval=[0.5]).y


# Whether the values are a vector or a square, and the call.
CASES = {
    "convolve, 5 taps": (1, lambda s, x: s.signal.convolve(x, B, "same")),
    "fftconvolve, 1001 taps": (1, lambda s, x: s.signal.fftconvolve(x, TAPS, "same")),
    "oaconvolve, 1001 taps": (1, lambda s, x: s.signal.oaconvolve(x, TAPS, "same")),
    "correlate with itself": (1, lambda s, x: s.signal.correlate(x, x)),
    "fftconvolve, 33 by 33": (2, lambda s, x: s.signal.fftconvolve(x, BLUR, "same")),
    "convolve2d, 3 by 3": (2, lambda s, x: s.signal.convolve2d(x, BLUR[15:18, 15:18], "same", "symm")),
    "lfilter": (1, lambda s, x: s.signal.lfilter(B, A, x)),
    "lfilter, running sum": (1, lambda s, x: s.signal.lfilter([1.0], [1.0, -1.0], x)),
    "lfilter, undamped": (1, lambda s, x: s.signal.lfilter([1.0], [1.0, -1.9, 1.0], x)),
    "lfilter, columns": (2, lambda s, x: s.signal.lfilter(B, A, x, 0)),
    "sosfilt": (1, lambda s, x: s.signal.sosfilt(SOS, x)),
    "sosfilt, narrow": (1, lambda s, x: s.signal.sosfilt(NARROW, x)),
    "sosfiltfilt": (1, lambda s, x: s.signal.sosfiltfilt(SOS, x)),
    "welch": (1, lambda s, x: s.signal.welch(x, nperseg=4096)[1]),
    "periodogram": (1, lambda s, x: s.signal.periodogram(x)[1]),
    "detrend": (1, lambda s, x: s.signal.detrend(x)),
    "hilbert": (1, lambda s, x: s.signal.hilbert(x)),
    "rfft": (1, lambda s, x: s.fft.rfft(x)),
    "fft": (1, lambda s, x: s.fft.fft(x)),
    "fft2, complex": (2, lambda s, x: s.fft.fft2(x + 0j)),
    "fft2": (2, lambda s, x: s.fft.fft2(x)),
    "rfft2": (2, lambda s, x: s.fft.rfft2(x)),
    "rfft2, float32": (2, lambda s, x: s.fft.rfft2(x.astype(np.float32))),
    "dct": (1, lambda s, x: s.fft.dct(x)),
    "idct": (1, lambda s, x: s.fft.idct(x)),
    "dst, type 1": (1, lambda s, x: s.fft.dst(x[1:], 1)),
    "dct, type 4": (1, lambda s, x: s.fft.dct(x, 4)),
    "dctn": (2, lambda s, x: s.fft.dctn(x)),
    "simpson": (1, lambda s, x: s.integrate.simpson(x)),
    "cumulative_trapezoid": (1, lambda s, x: s.integrate.cumulative_trapezoid(x, initial=0)),
    "solve_ivp, RK45": (1, lambda s, x: heat(s, x, "RK45")),
    "solve_ivp, DOP853": (1, lambda s, x: heat(s, x, "DOP853")),
}


def race(ndim, call, size, rounds):
    whole = np.random.default_rng(0).normal(size=(math.isqrt(size),) * 2 if ndim == 2 else size)
    x = ms.distribute(whole, root=None)
    ways = on_root(lambda: call(scipy, whole)), lambda: call(mpishard.scipy, x)
    expected, found = (way() for way in ways)
    found = found.gather() if isinstance(found, ms.DistArray) else found
    if comm.rank == 0:
        assert abs(found - expected).max() <= 1e-5 * abs(expected).max(), "the results differ"
    times = [[clock(way) for way in ways] for _ in range(rounds)]
    return statistics.median(serial for serial, _ in times), statistics.median(ours / serial for serial, ours in times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="the beginnings of the names of the cases to run (default: all)")
    parser.add_argument("--rounds", type=int, default=5, help="how often to time each (default: 5)")
    parser.add_argument("--quick", action="store_true", help="small arrays, only to see that it runs")
    args = parser.parse_args()
    size, rounds = (1 << 12, 1) if args.quick else (1 << 22, args.rounds)
    show_heading(f"{size:,} values", "SciPy, ms", f"{comm.size} ranks over SciPy")
    for name, case in CASES.items():
        if name.startswith(tuple(args.cases) or ""):
            seconds, ratio = race(*case, size, rounds)
            show_row(name, f"{1e3 * seconds:.0f}", f"{ratio:.2f}")


if __name__ == "__main__":
    main()
