"""The frequencies that a series holds."""

import math

import numpy as np

# Rows are put on a grid this much finer than their mean spacing, and the spectrum is this much finer than its peaks.
_FINER_GRID, _FINER_SPECTRUM = 8, 4


def strongest_waves(x: np.ndarray, values: np.ndarray, count: int) -> list[tuple[float, float]]:
    """The highest peaks, as the w and p of sin(w*x + p).

    It looks no further than two points a period. On even steps anything faster is an alias of something slower.
    """
    low, span = float(x.min()), float(np.ptp(x))
    if not (0 < span < math.inf and np.isfinite(values).all()):
        return []
    gaps = len(np.unique(x)) - 1
    cells = _FINER_GRID * gaps
    length = 1 << (_FINER_SPECTRUM * cells).bit_length()
    series = np.bincount(np.rint((x - low) * (cells / span)).astype(int), values - values.mean())
    spectrum = np.fft.rfft(series, length)[: length // (2 * _FINER_GRID) + 1]
    heights = np.abs(spectrum)
    peaks = 1 + np.flatnonzero((heights[1:-1] >= heights[:-2]) & (heights[1:-1] > heights[2:]))
    waves = []
    for peak in peaks[np.argsort(-heights[peaks], kind="stable")[:count]]:
        frequency = 2 * math.pi * peak / length * cells / span
        phase = float(np.angle(spectrum[peak])) + math.pi / 2 - frequency * low
        waves.append((float(frequency), math.remainder(phase, 2 * math.pi)))
    return waves
